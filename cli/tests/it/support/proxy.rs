//! Runs the real proxy in a scratch folder, with export off.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::events::{Folder, Ran};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Proxy {
    pub(crate) process: Child,
    pub(crate) folder: TempDir,
}

impl Proxy {
    pub(crate) fn start(args: &[&str]) -> Self {
        Self::start_in(
            TempDir::new().unwrap(),
            args,
            &[("EVENTS_FILE", "events.jsonl")],
        )
    }

    pub(crate) fn start_in(folder: TempDir, args: &[&str], env: &[(&str, &str)]) -> Self {
        let process = Self::command(&folder, args)
            .envs(env.iter().copied())
            .spawn()
            .unwrap();
        Self { process, folder }
    }

    pub(crate) fn command(folder: &TempDir, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_turnscope"));
        command
            .arg("proxy")
            .args(args)
            .current_dir(folder)
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| ["PATH", "SystemRoot"].contains(&&**name)))
            .env("HOME", folder.path())
            .env("OTEL_TRACES_EXPORTER", "none")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// What `turnscope gate` makes of its file.
    pub(crate) fn gate(&self) -> Ran {
        let events = std::fs::read_to_string(self.folder.path().join("events.jsonl"));
        Folder::with(events.unwrap()).run("gate")
    }

    pub(crate) fn rows(&self, schema: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.folder.path().join("events.jsonl"));
        let text = text.unwrap_or_default();
        let whole_lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        let rows = whole_lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        rows.filter(|row| row["schema"] == schema).collect()
    }

    /// Each tool row as `tool:channel`.
    pub(crate) fn calls(&self) -> Vec<String> {
        let describe = |row: &Value| {
            let channel = row["error_channel"].as_str().unwrap_or("ok");
            format!("{}:{channel}", row["tool"].as_str().unwrap())
        };
        self.rows("events.v1").iter().map(describe).collect()
    }

    pub(crate) fn alerts(&self, kind: &str) -> Vec<Value> {
        let mut alerts = self.rows("alerts.v1");
        alerts.retain(|alert| alert["kind"] == kind);
        alerts
    }

    /// The run of each alert about missing evidence.
    pub(crate) fn gaps(&self) -> Vec<Value> {
        let gaps = self.alerts("telemetry_gap");
        gaps.iter().map(|gap| gap["run_id"].clone()).collect()
    }

    pub(crate) fn marker(&self) -> Value {
        eventually(|| {
            self.rows("runs.v1")
                .into_iter()
                .find(|row| row["event"] == "end")
        })
    }

    pub(crate) fn exit(&mut self) -> ExitStatus {
        eventually(|| self.process.try_wait().unwrap())
    }

    pub(crate) fn stderr(&mut self) -> String {
        std::io::read_to_string(self.process.stderr.take().unwrap()).unwrap()
    }

    #[cfg(unix)]
    pub(crate) fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process), signal)
            .unwrap();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub(crate) fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The lines of a pipe, each with its ending, read so that a test can time out.
pub(crate) struct Lines(Receiver<Vec<u8>>);

impl Lines {
    pub(crate) fn of(pipe: impl Read + Send + 'static) -> Self {
        let (lines, inbox) = mpsc::channel();
        std::thread::spawn(move || {
            let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
            while pipe.read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
                let _ = lines.send(std::mem::take(&mut line));
            }
        });
        Self(inbox)
    }

    /// Empty at the end of the pipe.
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let line = self.0.recv_timeout(PATIENCE);
        assert_ne!(line, Err(mpsc::RecvTimeoutError::Timeout));
        line.unwrap_or_default()
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }
}

pub(crate) fn tool_call(id: u32, tool: &str) -> String {
    let params = json!({"name": tool, "arguments": {}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string()
}

pub(crate) fn tool_result(id: u32, is_error: bool) -> String {
    let result = json!({"content": [], "isError": is_error});
    json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string()
}
