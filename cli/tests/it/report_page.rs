//! The HTML report, in a real browser.

use serde_json::{Value, json};

use crate::support::browser::Browser;
use crate::support::events::{Events, Folder};

const IDS: &str = "texts('#runs .id')";
const OPEN: &str = "texts('[aria-expanded=true] .id')";
const FOCUS: &str =
    "document.activeElement.id || document.activeElement.querySelector('.id')?.textContent";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// Writes the page, at prices that make a call of `Events::model` cost 2 cents, and opens it.
fn visit(folder: &Folder, options: &str) -> Browser {
    let small = json!({"input_per_million": 10, "output_per_million": 100});
    folder.write(
        "p.json",
        json!({"currency": "USD", "models": {"small": small}}).to_string(),
    );
    folder
        .run(&format!(
            "report --format html -o page.html --prices p.json {options}"
        ))
        .expect(0, "");
    let mut browser = Browser::start();
    browser.open(&folder.path("page.html"), "");
    browser
}

fn graded(score: f64) -> Value {
    json!({"eval_name": "correct", "eval_score": score, "eval_verdict": if score < 0.5 { "fail" } else { "pass" }})
}

/// A run of each kind that the page tells apart.
fn six_runs() -> Folder {
    let mut events = Events::default();
    events
        .start("wrong", json!({"trace_id": TRACE}))
        .model(json!({}))
        .end(graded(0.0));
    events.start("looping", json!({}));
    for _ in 0..3 {
        events
            .model(json!({"cached_tokens": 0}))
            .call("Grep", json!({"args_hash": "a", "label": "todo"}));
    }
    events
        .call("Bash", json!({"error_channel": "tool_result"}))
        .end(graded(1.0));
    events
        .start("killed", json!({}))
        .model(json!({"latency_ms": 200.0}));
    events
        .start("partial", json!({}))
        .model(json!({"input_tokens": 2100}));
    events
        .model(json!({"input_tokens": null, "output_tokens": null}))
        .end(json!({}));
    events
        .start("boss", json!({}))
        .model(json!({}))
        .calls(1, 0)
        .end(json!({}));
    events
        .start("sub", json!({"agent": "scout", "parent_run_id": "boss"}))
        .model(json!({}))
        .end(json!({}));
    events
        .start("crashed", json!({}))
        .end(json!({"outcome": "crash"}));
    Folder::with(events)
}

fn choose(browser: &mut Browser, menu: &str, value: &str) {
    let menu = format!("one('#{menu}')");
    browser.get(&format!(
        "{menu}.value = '{value}', {menu}.dispatchEvent(new Event('input'))"
    ));
}

#[test]
#[ignore = "needs Chromium"]
fn peer_chromium_opens_with_failures_scores_cost_and_scope() {
    let folder = six_runs();
    let mut browser = visit(&folder, "--agent reviewer");
    browser.expect("texts('h1')", json!(["3 of 6 runs failed"]));
    let tiles = json!([
        "3 (50%)",
        "1 ended badly, 1 failed an evaluation, 1 never ended",
        "1",
        "1 never ended",
        "≥ $0.171",
        "some prices, usage or calls are missing",
        "Bash",
        "1 of 1 call failed (100%)",
    ]);
    browser.expect("texts('.tile dd')", tiles);
    browser.expect(
        "texts('#scores td')",
        json!(["correct", "0.5", "0", "2", "1"]),
    );
    let scope = json!([
        "events.jsonl",
        "--agent reviewer",
        "2027-01-15 08:00:00 to 2027-01-15 08:00:01 UTC"
    ]);
    browser.expect("texts('#scope dd').slice(0, 3)", scope);
    browser.expect(
        "texts('#scope dd')[3].includes('genai-prices 0.')",
        json!(true),
    );
    browser.expect(
        IDS,
        json!(["crashed", "killed", "wrong", "boss", "partial", "looping"]),
    );
    browser.expect("all('.panel').length", json!(0));

    for (link, runs) in [
        (
            ".tile:nth-child(1) a",
            json!(["crashed", "killed", "wrong"]),
        ),
        (".tile:nth-child(2) a", json!(["killed"])),
        (".tile:nth-child(4) a", json!(["looping"])),
        ("#scores a", json!(["wrong"])),
    ] {
        browser.click(link);
        browser.expect(IDS, runs);
        browser.expect(FOCUS, json!("runs-heading"));
    }
    assert_eq!(browser.complaints, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn peer_chromium_marks_filters_searches_and_sorts_runs() {
    let folder = six_runs();
    let mut browser = visit(&folder, "");
    browser.expect(
        "texts('.chip').filter((mark) => mark !== 'outlier')",
        json!([
            "✗ correct",
            "↳ scout",
            "loop",
            "repeated call",
            "Bash: 1 failed"
        ]),
    );
    for (menu, value, word, run) in [
        ("finding", "repeated_call", "REPEATED", "looping"),
        ("evaluation", "correct", "correct", "wrong"),
        ("tool", "Grep", "grep", "looping"),
        ("subagent", "scout", "scout", "boss"),
        ("q", TRACE, &TRACE[..8], "wrong"),
    ] {
        choose(&mut browser, menu, value);
        browser.expect(IDS, json!([run]));
        browser.click("#clear");
        browser.expect("all('#runs > li').length", json!(6));
        browser.click("#q");
        browser.type_text(word);
        browser.expect(IDS, json!([run]));
        browser.click("#clear");
    }

    // A lower bound stands at its value, ahead of an exact equal, and what has no value comes last.
    choose(&mut browser, "sort", "tokens");
    browser.expect(
        "texts('#runs .tokens')",
        json!(["3,300", "≥ 2,200", "2,200", "≥ 1,100", "1,100", ""]),
    );
    choose(&mut browser, "sort", "time");
    browser.expect(
        "texts('#runs .time').slice(0, 4)",
        json!(["340 ms", "≥ 200 ms", "200 ms", "110 ms"]),
    );
    assert_eq!(browser.complaints, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn peer_chromium_puts_findings_above_a_waterfall_that_fits_a_phone() {
    let folder = six_runs();
    let mut browser = visit(&folder, "");
    browser.open(&folder.path("page.html"), "#run=looping");
    let top = |selector| format!("one('{selector}').getBoundingClientRect().top");
    browser.expect(
        &format!("{} < {}", top(".findings"), top(".spans")),
        json!(true),
    );
    browser.expect(
        "texts('.concerned .words > :first-child')",
        json!(vec!["tool.Grep → files"; 3]),
    );
    browser.expect(
        "texts('.axis span')",
        json!(["0 ms", "100 ms", "200 ms", "300 ms"]),
    );
    browser.expect(
        "texts('.waterfall .legend li')",
        json!(["run or turn", "model call", "tool call", "failed"]),
    );
    browser.expect(
        "texts('.turn:last-child > *')",
        json!(["turn 2", "", "1,100", "$0.0200"]),
    );
    // The first call of Grep starts at 100 ms, where the axis says so.
    let left = |selector| format!("one('{selector}').getBoundingClientRect().left");
    let is_aligned = format!(
        "Math.abs({} - {}) < 1",
        left(".concerned i"),
        left(".axis span:nth-child(2)")
    );
    browser.expect(&is_aligned, json!(true));
    browser.click(".findings button");
    browser.expect("all('.highlighted').length", json!(3));

    browser.set_width(390);
    browser.expect(&is_aligned, json!(true));
    let spilling = "all('body *:not(.scroll *, .headings *, .name *)').filter((node) => node.getBoundingClientRect().right > 390).map((node) => node.outerHTML)";
    browser.expect(spilling, json!([]));
    browser.expect("one('.track').offsetWidth > 300", json!(true));
    assert_eq!(browser.complaints, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn peer_chromium_keeps_its_state_in_the_address_and_keeps_the_focus() {
    let folder = Folder::with(Events::random(1, 60));
    let mut browser = visit(&folder, "");
    browser.click("#q");
    browser.type_text("run-1");
    browser.expect("texts('#range')", json!(["1–11 of 11"]));
    browser.expect(FOCUS, json!("q"));
    while browser.get(FOCUS) != "run-18" {
        browser.press("Tab");
    }
    browser.press("Enter");
    browser.expect(OPEN, json!(["run-18"]));
    browser.expect(FOCUS, json!("run-18"));
    browser.expect("location.hash", json!("#q=run-1&run=run-18"));

    browser.reload();
    browser.expect(
        &format!("[one('#q').value, {OPEN}, all('.panel').length]"),
        json!(["run-1", ["run-18"], 1]),
    );
    browser.get("history.back()");
    browser.expect(
        &format!("[one('#q').value, {OPEN}, all('.panel').length]"),
        json!(["run-1", [], 0]),
    );
    // The typed word is one step, and the focus stays with its run while the list is made anew.
    browser.get("history.back()");
    browser.expect(
        "[one('#q').value, one('#range').textContent]",
        json!(["", "1–25 of 60"]),
    );
    browser.expect(FOCUS, json!("runs-heading"));

    browser.click("#next");
    browser.press("Enter");
    browser.press("Enter");
    browser.expect("texts('#range')", json!(["51–60 of 60"]));
    browser.expect(FOCUS, json!("next"));
    browser.get("history.back()");
    browser.expect("texts('#range')", json!(["26–50 of 60"]));

    browser.open(&folder.path("page.html"), "#run=run-0");
    browser.expect(&format!("[{OPEN}, {FOCUS}]"), json!([["run-0"], "run-0"]));
    browser.press("Tab");
    browser.press("Escape");
    browser.expect(&format!("[{OPEN}, {FOCUS}]"), json!([[], "run-0"]));
    browser.open(
        &folder.path("page.html"),
        "#run=gone&tool=Nothing&page=-3&sort=constructor",
    );
    browser.expect(
        "texts('#range, #missing')",
        json!(["No run matches", "Run gone is not in this page."]),
    );
    assert_eq!(browser.complaints, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn peer_chromium_lists_failed_runs_first_among_too_many_and_loads_nothing() {
    let markup = "</script><!--<img src=x.png>\"'&";
    let mut events = Events::default();
    events.start(
        markup,
        json!({"agent": markup, "attributes": {"case": markup}}),
    );
    events.call(
        markup,
        json!({"label": markup, "error_channel": "protocol"}),
    );
    for _ in 0..1200 {
        events.call("Read", json!({}));
    }
    events
        .call("Last", json!({"args_hash": "a"}))
        .call("Last", json!({"args_hash": "a"}));
    events.end(json!({"eval_name": markup, "eval_verdict": "fail"}));
    for run in 0..20_001 {
        events
            .start(&format!("run-{run}"), json!({}))
            .end(json!({}));
    }
    let folder = Folder::with(events);
    let mut browser = visit(&folder, "");
    browser.expect(
        "texts('h1, #range')",
        json!(["1 of 20,002 runs failed", "1–25 of 20,000"]),
    );
    browser.expect(
        "texts('.left-out')[0].includes('the failed runs first')",
        json!(true),
    );
    browser.expect(
        "texts('#runs .id').slice(0, 2)",
        json!([markup, "run-20000"]),
    );
    browser.expect("all('*').length < 1000", json!(true));

    for link in ["#scores a", ".tile:nth-child(4) a"] {
        browser.click(link);
        browser.expect(IDS, json!([markup]));
    }
    browser.click("#runs button");
    browser.reload();
    browser.expect(
        "texts('.words > :first-child').slice(0, 2)",
        json!([
            format!("agent.run {markup}"),
            format!("tool.{markup} → files")
        ]),
    );
    // A finding reaches its calls even where they have not been drawn yet.
    browser.expect("all('.words').length", json!(500));
    browser.click(".findings li:nth-last-child(2) button");
    browser.expect(
        "texts('.highlighted .words > :first-child')",
        json!(vec!["tool.Last → files"; 2]),
    );
    browser.click(".more");
    browser.expect(
        "[all('.words').length, document.activeElement.dataset.position]",
        json!([1002, "500"]),
    );
    browser.expect("document.images.length", json!(0));
    assert_eq!(browser.complaints, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn peer_chromium_opens_with_the_comparison_and_links_to_a_run() {
    let ten_runs = |score| {
        let mut events = Events::default();
        for run in 0..10 {
            events
                .start(&format!("run #{run}"), json!({}))
                .model(json!({}))
                .end(graded(score));
        }
        events.to_string()
    };
    let folder = Folder::with(ten_runs(0.0));
    folder.write("main.jsonl", ten_runs(1.0));
    let mut browser = visit(&folder, "--baseline main.jsonl");
    browser.expect(
        "texts('h1, h2').slice(0, 2)",
        json!(["Worse than the baseline", "10 of 10 runs failed"]),
    );
    let cause = folder.json("check --baseline main.jsonl")["comparison"]["causes"][0].take();
    browser.expect(
        &format!("texts('.causes li')[0].startsWith({})", cause["message"]),
        json!(true),
    );
    browser.expect("all('.panel').length", json!(0));
    browser.set_width(390);
    browser.expect(
        "[document.documentElement.scrollWidth <= 390, one('.scroll').scrollWidth <= 390]",
        json!([true, true]),
    );
    browser.click(".causes a");
    browser.expect(OPEN, json!([cause["run_id"]]));
    assert_eq!(browser.complaints, [] as [Value; 0]);
}

#[test]
fn a_baseline_needs_the_page_and_is_never_overwritten() {
    let folder = six_runs();
    folder.write("main.jsonl", folder.read("events.jsonl"));
    folder
        .run("report --baseline main.jsonl")
        .expect(2, "needs --format html");
    folder
        .run("report --format html --baseline main.jsonl -o main.jsonl")
        .expect(2, "would be overwritten");
}

#[test]
fn the_headline_claims_no_outcome_that_the_rows_do_not_give() {
    let headline = |rows: &[Value]| {
        let lines: Vec<String> = rows.iter().map(|row| format!("{row}\n")).collect();
        let page = Folder::with(lines.concat())
            .run("report --format html")
            .stdout;
        let (_, rest) = page.split_once("<title>").unwrap();
        rest.split_once(" · ").unwrap().0.to_owned()
    };
    let call = |run: Option<&str>| json!({"schema": "events.v1", "ok": false, "run_id": run});
    assert_eq!(
        headline(&[call(None)]),
        "No runs are recorded; 1 of 1 tool call failed"
    );
    assert_eq!(
        headline(&[call(Some("r1"))]),
        "No outcome is recorded for 1 of 1 run"
    );
    let mut events = Events::default();
    events.start("r1", json!({})).calls(1, 1).end(json!({}));
    assert_eq!(
        headline(&events.proxy("idle").end(json!({})).rows),
        "1 of 1 run ended well"
    );
    assert_eq!(headline(&events.proxy("killed").rows), "1 of 2 runs failed");
}
