//! `turnscope tree`.

use serde_json::json;

use crate::support::events::{Events, Folder, column};

fn direct(events: &mut Events, id: &str) {
    events
        .start(id, json!({"prompt_sha": "aa"}))
        .model(json!({}))
        .calls(2, 0)
        .model(json!({}));
    events.end(json!({}));
}

fn wandering(events: &mut Events) {
    events.start("wander", json!({"tenant": "acme", "prompt_sha": "bb"}));
    for _ in 0..3 {
        events
            .model(json!({}))
            .call("Read", json!({"args_hash": "a", "label": "src/lib.rs"}));
        events
            .model(json!({}))
            .call("Grep", json!({"args_hash": "a"}));
    }
    for attempt in [1, 2] {
        let keys = json!({"args_hash": "b", "error_channel": "tool_result", "attempt": attempt, "retries_exhausted": attempt == 2, "latency_ms": 20.0});
        events.call("Bash", keys);
    }
    events.end(json!({}));
}

pub(crate) fn three_runs() -> Events {
    let mut events = Events::default();
    direct(&mut events, "direct-1");
    wandering(&mut events);
    direct(&mut events, "direct-2");
    events
}

#[test]
fn the_findings_explain_a_wandering_run() {
    let folder = Folder::with(three_runs());
    let expected = "
Findings
- 6 turns, where the median of this agent's 2 other runs is 2
- 6600 tokens, where the median of this agent's 2 other runs is 2200
- Loop: Read src/lib.rs → Grep, 3 times in a row, in turns 0, 1, 2, 3, 4, 5
- Repeated: Read src/lib.rs was called 3 times with the same arguments, in turns 0, 2, 4; the repeats took 20.0 ms
- Repeated: Grep was called 3 times with the same arguments, in turns 1, 3, 5; the repeats took 20.0 ms
- Retried unchanged: Bash failed in the same way 2 times with the same arguments, in turn 5; the repeat took 20.0 ms
- Retries exhausted: Bash still failed after 2 attempts, in turn 5
- Time: model 600 ms (86%), tools 100 ms (14%); by tool: Bash 40.0 ms, Grep 30.0 ms, Read 30.0 ms
";
    folder.run("tree --run wander").expect(0, expected);
    assert_eq!(
        column(&folder.json("tree")["runs"][0]["findings"], "kind"),
        json!(["time"])
    );
}

#[test]
fn parallel_calls_count_once_in_the_split_of_time() {
    let mut events = Events::default();
    events.start("r1", json!({})).model(json!({}));
    for start_ms in [100, 105, 108] {
        events.call(
            "Read",
            json!({"start_us": 1_800_000_000_000_000_u64 + start_ms * 1000}),
        );
    }
    let time = &Folder::with(events.end(json!({}))).json("tree")["runs"][0]["findings"][0];
    assert_eq!(
        json!([time["model_ms"], time["tools_ms"], time["other_ms"]]),
        json!([100.0, 18.0, 12.0])
    );
}

#[test]
fn runs_are_picked_by_id_tenant_time_or_failure() {
    let folder = Folder::with(three_runs());
    for (options, expected) in [
        ("", json!(["direct-2"])),
        ("--all", json!(["direct-1", "wander", "direct-2"])),
        ("--list --last=2", json!(["wander", "direct-2"])),
        ("--run wa --run direct-1", json!(["direct-1", "wander"])),
        ("--tenant acme", json!(["wander"])),
        ("--failed", json!(["wander"])),
        ("--until 2027-01-15T09:00:00.1+01:00", json!(["direct-1"])),
        ("--list --since 2027-01-16", json!([])),
        ("--list --agent other", json!([])),
    ] {
        assert_eq!(
            column(&folder.json(&format!("tree {options}"))["runs"], "run_id"),
            expected,
            "{options}"
        );
    }
    folder
        .run("tree --run direct")
        .expect(2, "could be any of direct-1, direct-2");
    folder
        .run("tree --tenant nobody")
        .expect(2, "no run matches");
    folder.run("tree --since soon").expect(2, "write it like");
    folder.run("tree --list").expect(0, "wander    reviewer  acme    2027-01-15T08:00:00Z  ok         700 ms      6      8       2    6600");
}

#[test]
fn a_run_that_never_ended_names_what_was_in_flight() {
    let mut events = Events::default();
    let open = json!({"schema": "spans.v1", "event": "open", "kind": "tool", "label": "cargo test", "latency_ms": null});
    events
        .start("r1", json!({}))
        .model(json!({}))
        .call("Bash", open);
    events
        .start("sub", json!({"agent": "scout", "parent_run_id": "r1"}))
        .calls(1, 0)
        .end(json!({}));
    let folder = Folder::with(events);
    folder
        .run("tree")
        .expect(0, "- Never ended: Bash cargo test, in turn 0")
        .expect(0, "└─ agent.run scout");
    assert!(!folder.run("tree").stdout.contains('\u{1b}'));
    folder
        .run("tree --color always")
        .expect(0, "\u{1b}[33min flight");
}
