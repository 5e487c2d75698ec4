//! `turnscope import`.

use serde_json::json;

use super::otlp::*;
use super::traced::{marker, shape};
use crate::support::events::Folder;

#[test]
fn a_file_gives_the_same_run_however_it_was_saved() {
    let (spans, whole) = (small_run(), traces("framework", &small_run()));
    let lines = format!(
        "{}\r\n\r\n{}\r\n{{\"resourceMetrics\":[]}}",
        traces("framework", &spans[3..]),
        traces("framework", &spans[..3])
    );
    let utf16 = format!("\u{feff}{whole:#}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (name, content) in [
        ("collector.jsonl", lines.clone().into_bytes()),
        ("collector.jsonl.gz", gzip(lines.as_bytes())),
        (
            "jaeger.json",
            json!({"result": whole}).to_string().into_bytes(),
        ),
        (
            "growing.jsonl",
            format!("{lines}\n{}", &lines[..100]).into_bytes(),
        ),
        ("powershell.json", utf16),
    ] {
        let folder = Folder::with("");
        folder.write(name, content);
        folder
            .run(&format!("import {name}"))
            .expect(0, "Imported 1 run with 2 model calls and 2 tool calls");
        assert_eq!(shape(&folder), SMALL_RUN);
        let end = marker(&folder);
        assert_eq!(
            [&end["agent"], &end["latency_ms"]],
            [&json!("planner"), &json!(21.0)]
        );
    }
}

#[test]
fn importing_again_adds_nothing_that_a_reader_counts() {
    let (folder, saved) = (
        Folder::with(""),
        traces("framework", &small_run()).to_string(),
    );
    folder.pipe(&saved, "import -").expect(0, "");
    let once = folder.json("tree --list");
    folder
        .pipe(&saved, "import - --format json")
        .expect(0, r#""tokens": 320"#);
    assert_eq!(folder.json("tree --list"), once);
    folder.run("gate --max-error-rate 0.6").expect(0, "");
}

#[test]
fn each_trace_or_session_is_a_run_and_other_traffic_is_none() {
    let mut spans = small_run();
    let in_session = |span| with(span, json!({"gen_ai.conversation.id": "s"}));
    spans.extend([
        span("GET /health", (101, 0), (30, 31), json!({})),
        tool("other", (202, 201), (40, 41)),
        in_session(chat(1, (301, 0), (50, 51))),
        in_session(tool("read", (401, 0), (52, 53))),
    ]);
    let folder = Folder::with("");
    folder
        .pipe(&traces("framework", &spans).to_string(), "import -")
        .expect(0, "Imported 3 runs");
    assert_eq!(
        shape(&folder),
        format!("{SMALL_RUN} | other | turn[model:1 read]")
    );
}

#[test]
fn a_bad_file_is_named_with_its_fault_and_nothing_is_written() {
    let good = traces("framework", &small_run()).to_string();
    let folder = Folder::with("");
    folder.write("good.json", &good);
    for (content, reason) in [
        (format!("{good}\n{}\n{good}", &good[..100]), "not JSON"),
        (format!("{good}\n\n{good}\n{{oops"), "at line 4"),
        ("\0\0\u{1}".into(), "`format: json`"),
        (good.replace("0000000000000002", "02"), "span id 16"),
        (
            good.replace("0000000000000002", "AAAAAAAAAAI="),
            "32 hex digits",
        ),
        (r#"{"schema":"events.v1"}"#.into(), "needs no import"),
        (r#"{"spans":[]}"#.into(), "no resourceSpans"),
        ("[]".into(), "not a JSON object"),
    ] {
        folder.write("bad.json", content);
        folder
            .run("import good.json bad.json")
            .expect(2, reason)
            .expect(2, "bad.json");
        assert_eq!(folder.read("events.jsonl"), "");
    }
    folder.pipe("", "import -").expect(2, "among 0 records");
    folder
        .run("import good.json --events-file good.json")
        .expect(2, "is an input");
}

#[test]
fn our_own_spans_keep_their_waits_labels_goal_and_case() {
    let run = json!({"turnscope.run.id": "r1", "turnscope.goal": "Refund it", "case": "refund"});
    let spans = [
        span(
            "agent.wait",
            (3, 2),
            (2, 8),
            json!({"turnscope.reason": "approval"}),
        ),
        with(
            tool("pay", (2, 1), (1, 9)),
            json!({"turnscope.label": "order 7"}),
        ),
        with(agent("support", (1, 0), (0, 10)), run),
    ];
    let folder = Folder::with("");
    folder
        .pipe(&traces("turnscope", &spans).to_string(), "import -")
        .expect(0, "");
    assert_eq!(shape(&folder), "pay[wait]");
    let tree = folder.run("tree --run r1 --where case=refund");
    tree.expect(0, "Refund it").expect(0, "order 7");
}
