//! Chromium, driven as a person would drive it, through the DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::events::peer_program;
use super::proxy::PATIENCE;

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--no-first-run",
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

/// What scripts given to [`Browser::get`] may use.
const HELPERS: &str = "const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent.trim());";

pub(crate) struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Option<String>,
    sent: u64,
    /// Script errors, console output, and loads that the page tried.
    pub(crate) complaints: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub(crate) fn start() -> Self {
        let (chromium, profile) = (
            peer_program("TURNSCOPE_TEST_CHROMIUM"),
            TempDir::new().unwrap(),
        );
        // Chromium wants the protocol on descriptors 3 and 4.
        let mut process = Command::new("sh")
            .args([
                "-c",
                r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
            ])
            .arg(chromium.get_program())
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, messages) = mpsc::channel();
        let output = BufReader::new(process.stdout.take().unwrap()).split(0);
        std::thread::spawn(move || {
            for message in output.map_while(Result::ok) {
                let _ = sender.send(serde_json::from_slice(&message).unwrap());
            }
        });
        let mut browser = Self {
            process,
            messages,
            session: None,
            sent: 0,
            complaints: Vec::new(),
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call(
            "Target.attachToTarget",
            json!({"targetId": tab["targetId"], "flatten": true}),
        );
        browser.session = attached["sessionId"].as_str().map(Into::into);
        for domain in ["Runtime", "Log", "Network", "Page"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.set_width(1280);
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let mut request = json!({"id": self.sent, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = json!(session);
        }
        write!(self.process.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        let id = self.sent;
        let mut reply = self.receive(|message| message["id"] == id);
        assert!(reply["error"].is_null(), "{request}: {reply}");
        reply["result"].take()
    }

    fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let message = self.messages.recv_timeout(PATIENCE).unwrap();
            if is_wanted(&message) {
                return message;
            }
            let is_complaint = match message["method"].as_str().unwrap_or_default() {
                "Network.requestWillBeSent" => message["params"]["type"] != "Document",
                "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded" => true,
                _ => false,
            };
            self.complaints.extend(is_complaint.then_some(message));
        }
    }

    fn load(&mut self, method: &str, params: Value) {
        self.call(method, params);
        self.receive(|message| message["method"] == "Page.loadEventFired");
    }

    /// Loads a file anew. `fragment` is empty or starts with `#`.
    pub(crate) fn open(&mut self, file: &Path, fragment: &str) {
        // A query of its own keeps this from being a move within the open document.
        let url = format!("file://{}?{}{fragment}", file.display(), self.sent);
        self.load("Page.navigate", json!({"url": url}));
    }

    pub(crate) fn reload(&mut self) {
        self.load("Page.reload", json!({}));
    }

    pub(crate) fn set_width(&mut self, width: u32) {
        let metrics =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub(crate) fn get(&mut self, script: &str) -> Value {
        let expression = format!("{{ {HELPERS}\n({script}) }}");
        let mut result = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true}),
        );
        assert!(result["exceptionDetails"].is_null(), "{script}: {result}");
        result["result"]["value"].take()
    }

    /// Waits until `script` gives `expected`.
    #[track_caller]
    pub(crate) fn expect(&mut self, script: &str, expected: Value) {
        let start = Instant::now();
        while self.get(script) != expected && start.elapsed() < PATIENCE / 4 {
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(self.get(script), expected, "{script}");
    }

    /// Clicks with the mouse, so an element that something covers is missed.
    #[track_caller]
    pub(crate) fn click(&mut self, selector: &str) {
        let element = format!("one({})", json!(selector));
        self.get(&format!("{element}.scrollIntoView({{block: 'center'}})"));
        let area = self.get(&format!("{element}.getClientRects()[0].toJSON()"));
        let [x, y] = ["x", "y"].map(|axis| area[axis].as_f64().unwrap() + 4.0);
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Presses `Tab`, `Enter`, `Escape`, `ArrowDown` or a character's key.
    pub(crate) fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "ArrowDown" => (40, ""),
            _ => (0, key),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    pub(crate) fn type_text(&mut self, text: &str) {
        text.chars().for_each(|key| self.press(&key.to_string()));
    }
}

impl Drop for Browser {
    /// Chromium leaves when its pipe closes, and takes its helper processes with it.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
