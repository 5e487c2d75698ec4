//! A run that began before a rotation is read whole, or said not to be.

use serde_json::json;

use crate::support::events::{Events, Folder, column};

/// An earlier run that failed all its calls, then a long one with a sub-agent, in three files.
fn rotated(oldest: &str, older: &str) -> Folder {
    let mut events = Events::default();
    events
        .start("earlier", json!({}))
        .calls(0, 5)
        .end(json!({}));
    events.start("long", json!({})).calls(30, 0).end(json!({}));
    events
        .start("sub", json!({"parent_run_id": "long"}))
        .calls(2, 0)
        .end(json!({}));
    let file = events.to_string();
    let lines: Vec<&str> = file.split_inclusive('\n').collect();
    let folder = Folder::with(lines[30..39].concat());
    folder.write(
        oldest,
        ["{\"torn\n", &lines[..15].concat(), &lines[39..].concat()].concat(),
    );
    folder.write(older, lines[15..30].concat());
    folder
}

#[test]
fn a_run_is_followed_into_rotated_files_across_a_gap_in_their_numbers() {
    for names in [
        ["events.jsonl.2", "events.jsonl.1"],
        ["events.jsonl.10", "events.jsonl.3"],
    ] {
        let folder = rotated(names[0], names[1]);
        let runs = &folder.json("tree --list")["runs"];
        assert_eq!(
            json!([column(runs, "run_id"), column(runs, "calls")]),
            json!([["long"], [32]])
        );
        assert_eq!(folder.json("report")["calls"], 32);
        folder.run("gate").expect(0, "(0/32)");
        assert_eq!(folder.run("tree").expect(0, "run long").stderr, "");
        assert_eq!(folder.json("report --rotated")["calls"], 37);
        folder
            .run(&format!("report -o {}", names[0]))
            .expect(2, "would be overwritten");
    }
}

#[test]
fn rows_that_rotation_deleted_are_said_to_be_missing() {
    let folder = rotated("deleted", "events.jsonl.1");
    let words = "run long declares 30 tool calls, but the files have 23";
    for (command, status) in [("tree --list", 0), ("tree", 0), ("report", 0), ("gate", 2)] {
        folder.run(command).expect(status, words);
    }
}

#[test]
fn a_late_evaluation_finds_its_run_in_a_rotated_file() {
    let folder = Folder::with(json!({"schema": "evals.v1", "run_id": "r1", "verdict": "fail"}));
    let mut events = Events::default();
    folder.write(
        "events.jsonl.1",
        events.start("r1", json!({})).end(json!({})).to_string(),
    );
    assert_eq!(
        column(&folder.json("tree --list")["runs"], "failed"),
        json!([true])
    );
}
