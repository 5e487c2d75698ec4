//! A damaged line is the same thing to every command, and blocks only the runs that may own it.

use serde_json::json;

use crate::support::events::{Events, Folder};

const TORN: &str = r#"{"schema":"events.v1","mcp_method":"too"#;

/// Three runs of four lines each, with `line` put in after `lines_before` of them.
fn damaged(lines_before: usize, line: &str) -> Folder {
    let mut events = Events::default();
    for id in ["a", "b", "c"] {
        events
            .start(id, json!({}))
            .model(json!({}))
            .calls(1, 0)
            .end(json!({}));
    }
    let mut lines: Vec<String> = events.rows.iter().map(ToString::to_string).collect();
    lines.insert(lines_before, line.into());
    Folder::with(lines.join("\n"))
}

#[track_caller]
fn assert_blocks(folder: &Folder, blocked: &[&str]) {
    for option in ["--run a", "--run b", "--run c", "--last", "--last 2", ""] {
        let is_blocked = option.is_empty() || blocked.contains(&option);
        let (status, words) = if is_blocked {
            (2, "damaged line at")
        } else {
            (0, "pass")
        };
        folder.run(&format!("gate {option}")).expect(status, words);
        folder.run(&format!("usage {option}")).expect(0, "wrote");
        folder
            .run("cost-gate --token-cap 9999")
            .expect(status, words);
    }
}

#[test]
fn a_torn_line_blocks_only_the_runs_that_were_being_written() {
    assert_blocks(&damaged(2, TORN), &["--run a"]);
    assert_blocks(&damaged(4, TORN), &[]);
    assert_blocks(&damaged(6, TORN), &["--run b", "--last 2"]);
}

#[test]
fn a_torn_last_line_may_be_a_later_run() {
    assert_blocks(&damaged(12, TORN), &["--last", "--last 2"]);
}

#[test]
fn a_whole_line_blocks_the_run_that_it_names() {
    let line = r#"{"schema":"events.v1","ok":"maybe","run_id":"a"}"#;
    assert_blocks(&damaged(10, line), &["--run a"]);
}

#[test]
fn a_wrong_type_or_a_contradiction_is_damage_to_every_command() {
    for line in [
        r#"{"schema":"events.v1","ok":true,"is_error":"maybe"}"#,
        r#"{"schema":"events.v1","ok":true,"is_error":true}"#,
        r#"{"schema":"events.v1","ok":true,"error_channel":"crash"}"#,
        r#"{"schema":"events.v1","ok":true,"label":[]}"#,
        r#"{"schema":"events.v1","ok":true,"verified":true,"verified":false}"#,
        r#"{"schema":"runs.v1","event":"end","run_id":"a","turns":-1}"#,
        r#"{"schema":"spans.v1","event":"end","kind":"turn","sampled":3}"#,
    ] {
        let folder = damaged(2, line);
        folder
            .run("gate")
            .expect(2, "damaged line at events.jsonl:3");
        for command in ["report", "tree --list"] {
            assert_eq!(folder.json(command)["damaged_lines"], 1, "{command} {line}");
        }
    }
}
