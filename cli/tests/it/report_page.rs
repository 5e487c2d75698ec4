//! The HTML report, in a real browser.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder, Ran, peer_program};

/// Uses the page as a person would, and leaves what it saw in the title.
const VISIT: &str = r##"<script type="module">
const one = (selector) => document.querySelector(selector);
const texts = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
const enter = (selector, value) => {
  one(selector).value = value;
  one(selector).dispatchEvent(new Event("input"));
};
const seen = { range: one("#range").textContent, elements: document.querySelectorAll("*").length };
seen.bars = [...document.querySelectorAll(".chart .tool")].filter((bar) => bar.offsetWidth > 1).length;
seen.latest = texts("details[open] .span > :first-child");
one("#next").click();
seen.next = one("#range").textContent;
enter("#search", "run-777");
one("details:not([open]) summary").click();
seen.found = [one("#range").textContent, texts("details[open] .span:first-of-type").length];
enter("#search", "");
enter("#order", "latency_ms");
seen.slowest = one("summary span").textContent;
one("#failed").click();
seen.failed = one("#range").textContent;
seen.loaded = performance.getEntriesByType("resource").length + document.images.length;
document.title = JSON.stringify(seen).replaceAll("<", "\\u003c").replaceAll(">", "\\u003e");
</script></body>"##;

#[test]
#[ignore = "needs Chromium"]
fn peer_chromium_shows_ten_thousand_runs_and_loads_nothing() {
    let mut events = Events::random(7, 9_998);
    events
        .start("slow", json!({}))
        .call("Bash", json!({"latency_ms": 9e4}))
        .end(json!({}));
    let markup = "</script><img src=x.png>";
    events
        .start("last", json!({"agent": markup}))
        .call(markup, json!({"label": markup}));
    let folder = Folder::with(events);
    let page = folder.run("report --format html").stdout;
    folder.write("page.html", page.replace("</body>", VISIT));

    let mut chromium = peer_program("TURNSCOPE_TEST_CHROMIUM");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--enable-logging=stderr",
        "--dump-dom",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]);
    chromium.arg(format!(
        "--user-data-dir={}",
        folder.path("profile").display()
    ));
    #[cfg(unix)]
    chromium.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    let ran = Ran::of(chromium.arg(folder.path("page.html")));

    // A script's error is logged there, and so is any load that the page's policy had to block.
    assert!(!ran.stderr.contains("CONSOLE"), "{}", ran.stderr);
    let title = ran
        .stdout
        .split("title>")
        .nth(1)
        .unwrap()
        .trim_end_matches("</");
    let mut seen: Value = serde_json::from_str(title).unwrap();
    assert!(seen["elements"].take().as_u64().unwrap() < 1000);
    let failed = folder.json("tree --list --failed")["runs"]
        .as_array()
        .unwrap()
        .len();
    let expected = json!({
        "range": "1–25 of 10000", "next": "26–50 of 10000", "found": ["1–11 of 11", 2],
        "failed": format!("1–25 of {failed}"), "slowest": "slow", "bars": 12, "loaded": 0, "elements": null,
        "latest": [format!("agent.run {markup}never ended"), format!("tool.{markup} → files{markup}")],
    });
    assert_eq!(seen, expected);
}
