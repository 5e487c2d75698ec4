//! The gates never pass for want of evidence, and don't refuse evidence that is whole.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder, column};

fn runs(crashed: usize, working: usize) -> Events {
    let mut events = Events::default();
    for number in 0..crashed + working {
        events.start(&format!("r{number}"), json!({}));
        match number < crashed {
            true => events.end(json!({"outcome": "error"})),
            false => events.calls(1, 0).end(json!({})),
        };
    }
    events
}

#[test]
fn runs_that_ended_badly_before_any_tool_call_are_no_pass() {
    for (crashed, working, status, words) in [
        (50, 0, 2, "50 of 50 runs ended badly before any tool call"),
        (49, 1, 2, "49 of 50 runs ended badly before any tool call"),
        (1, 49, 0, "1 of 50 runs ended badly\n"),
        (0, 50, 0, "0 of 50 runs ended badly\n"),
    ] {
        let folder = Folder::with(runs(crashed, working));
        folder.run("gate --expect-runs 50").expect(status, words);
        assert_eq!(folder.json("gate")["runs_ended_badly"], crashed);
    }
}

#[test]
fn a_run_whose_sub_agent_made_the_calls_is_judged_on_them() {
    let mut events = runs(1, 0);
    events
        .start("sub", json!({"parent_run_id": "r0"}))
        .calls(2, 0)
        .end(json!({}));
    Folder::with(events)
        .run("gate")
        .expect(0, "1 of 1 run ended badly\npass");
}

#[test]
fn leaving_out_every_call_is_no_pass() {
    let mut events = Events::default();
    events.start("r1", json!({})).calls(0, 3).end(json!({}));
    Folder::with(events)
        .run("gate --ignore-channel tool_result")
        .expect(2, "every call failed");
}

#[test]
fn a_telemetry_gap_stops_both_gates_for_its_run_alone() {
    let mut events = Events::default();
    for id in ["r1", "r2"] {
        events
            .start(id, json!({}))
            .model(json!({}))
            .calls(1, 0)
            .end(json!({}));
    }
    let alert = json!({"schema": "alerts.v1", "kind": "telemetry_gap", "run_id": "r1", "message": "a reply was unreadable"});
    events.rows.push(alert);
    let (folder, words) = (
        Folder::with(events),
        "evidence of run r1 is missing: a reply",
    );
    for (option, status, words) in [
        ("", 2, words),
        ("--run r1", 2, words),
        ("--last", 0, "pass"),
    ] {
        folder.run(&format!("gate {option}")).expect(status, words);
        folder.run(&format!("usage {option}")).expect(0, "wrote");
        folder
            .run("cost-gate --token-cap 9999")
            .expect(status, words);
    }
    folder.run("tree --run r1").expect(0, words);
    folder.run("report").expect(0, words);
}

/// A proxy's run of 50 ms, in front of a server called `npx`.
fn session(events: &mut Events, id: &str, at_ms: u64, keys: Value, end: Option<Value>) {
    let mut start = json!({"agent": "proxy", "server": "npx", "writer": id});
    start
        .as_object_mut()
        .unwrap()
        .extend(keys.as_object().unwrap().clone());
    events.at(at_ms).start(id, start);
    if id == "good" {
        events.call("Read", json!({"side": "proxy"}));
    }
    end.into_iter()
        .for_each(|end| _ = events.at(at_ms + 50).end(end));
}

fn failed(error_type: &str) -> Option<Value> {
    Some(json!({"outcome": "error", "error_type": error_type}))
}

#[test]
fn a_later_good_start_clears_an_earlier_one() {
    for first_end in [failed("server_start_failed"), failed("server_died"), None] {
        for keys in [json!({}), json!({"run_id": "shared"})] {
            let mut events = Events::default();
            session(&mut events, "slow", 0, keys.clone(), first_end.clone());
            Folder::with(&events).run("gate").expect(2, "npx");
            session(&mut events, "good", 100, keys, Some(json!({})));
            let folder = Folder::with(&events);
            folder
                .run("gate")
                .expect(0, "npx came up only at a later start");
            folder.run("gate --last").expect(0, "(0/1)");
            assert_eq!(folder.json("tree --list --failed")["runs"], json!([]));
        }
    }
}

#[test]
fn an_earlier_start_or_another_server_clears_nothing() {
    let command = |sha: &str| json!({"attributes": {"server_sha": sha}});
    for (failed_at, good_at, failed_keys, good_keys, status) in [
        (100, 0, json!({}), json!({}), 2),
        (0, 10, json!({}), json!({}), 2),
        (0, 100, json!({}), json!({"server": "uvx"}), 2),
        (0, 100, command("aaaa"), command("bbbb"), 2),
        (0, 10, command("aaaa"), command("aaaa"), 0),
    ] {
        let mut events = Events::default();
        session(
            &mut events,
            "bad",
            failed_at,
            failed_keys,
            failed("server_start_failed"),
        );
        session(&mut events, "good", good_at, good_keys, Some(json!({})));
        Folder::with(events)
            .run("gate")
            .expect(status, "the server npx");
    }
}

#[test]
fn only_a_proxys_marker_speaks_of_a_server() {
    let mut events = Events::default();
    events
        .start("r1", json!({}))
        .calls(1, 0)
        .end(failed("server_died").unwrap());
    let folder = Folder::with(events);
    folder.run("gate").expect(0, "1 of 1 run ended badly");
    assert_eq!(folder.json("gate")["servers_that_died"], json!([]));
    assert_eq!(
        column(&folder.json("tree --list")["runs"], "outcome"),
        json!(["error"])
    );
}

#[test]
fn impossible_usage_is_a_gap() {
    for (keys, cause) in [
        (
            json!({"input_tokens": 0, "output_tokens": 0}),
            "0 input tokens",
        ),
        (json!({"input_tokens": 0}), "0 input tokens"),
        (
            json!({"cached_tokens": 1001}),
            "more cached tokens than input",
        ),
        (
            json!({"cached_tokens": 600, "cache_write_tokens": 600}),
            "more cached tokens",
        ),
        (
            json!({"reasoning_tokens": 101}),
            "more reasoning tokens than output",
        ),
        (
            json!({"outcome": "cancelled", "input_tokens": 0, "output_tokens": 0}),
            "gave no usage",
        ),
        (
            json!({"outcome": "error", "error_type": "stream_cut"}),
            "gave no usage",
        ),
        (
            json!({"outcome": "error", "first_chunk_ms": 1.0, "finish_reason": "stop"}),
            "gave no usage",
        ),
    ] {
        let mut events = Events::default();
        let folder = Folder::with(
            events
                .start("r1", json!({}))
                .model(json!({}))
                .model(keys)
                .end(json!({})),
        );
        folder.run("usage").expect(0, "wrote");
        folder.run("cost-gate --token-cap 9999").expect(2, cause);
    }
}

#[test]
fn impossible_usage_in_a_usage_file_of_the_first_release_is_a_gap() {
    let usage = include_str!("../fixtures/0.1.0/demo-usage.json");
    let folder = Folder::with("");
    folder.write(
        "usage.json",
        usage.replace("\"cached_tokens\": 0", "\"cached_tokens\": 99999"),
    );
    folder
        .run("cost-gate --token-cap 99999")
        .expect(2, "more cached tokens");
}

#[test]
fn the_start_of_an_id_gets_the_reason_and_the_whole_id() {
    let mut events = Events::default();
    let folder = Folder::with(events.start("4f2a77", json!({})).end(json!({})));
    for command in ["gate", "usage"] {
        let ran = folder.run(&format!("{command} --run 4f2a"));
        ran.expect(2, "only a whole run id")
            .expect(2, "Did you mean 4f2a77?");
    }
}

#[test]
fn a_tool_call_that_never_ended_is_a_gap_whatever_the_order_of_rows() {
    let notice = |event: &str, span: &str| json!({"schema": "spans.v1", "event": event, "kind": "tool", "run_id": "r0", "span_id": span, "call_id": span});
    for (more, status, words) in [
        (
            vec![notice("open", "x")],
            2,
            "1 tool call never ended in run r0",
        ),
        (vec![notice("open", "x"), notice("end", "x")], 0, "pass"),
        // The span of the run's one call.
        (vec![notice("open", "0000000000000002")], 0, "pass"),
    ] {
        let mut events = runs(0, 1);
        events.rows.splice(1..1, more);
        for _ in 0..2 {
            let folder = Folder::with(&events);
            folder.run("gate").expect(status, words);
            folder.run("check").expect(status, words);
            events.rows.reverse();
        }
    }
}

#[test]
fn an_end_with_no_outcome_is_not_taken_for_a_good_one() {
    for (calls, gate) in [(0, 2), (1, 0)] {
        let mut events = Events::default();
        let folder = Folder::with(
            events
                .start("r1", json!({}))
                .calls(calls, 0)
                .end(json!({"outcome": null})),
        );
        folder.run("gate").expect(gate, "tool_error_rate");
        folder
            .run("check")
            .expect(2, "the end of run r1 has no `outcome`");
        assert_eq!(
            column(&folder.json("tree --list")["runs"], "outcome"),
            json!([null])
        );
    }
}

#[test]
fn a_mistyped_usage_command_leaves_nothing_to_pass_on() {
    let mut events = Events::default();
    let folder = Folder::with(
        events
            .start("r1", json!({}))
            .model(json!({}))
            .end(json!({})),
    );
    for (output, file) in [
        ("", "usage.json"),
        ("-o a", "a"),
        ("-ob", "b"),
        ("--output=c", "c"),
        ("--output d", "d"),
    ] {
        let gate = format!("cost-gate {file} --token-cap 9999");
        for mistake in ["--since yesterdy", "--no-such-option"] {
            folder.run(&format!("usage {output}")).expect(0, "wrote");
            folder
                .run(&format!("usage --help {output}"))
                .expect(0, "Examples");
            folder.run(&gate).expect(0, "pass");
            folder
                .run(&format!("usage {mistake} {output}"))
                .expect(2, "error");
            folder.run(&gate).expect(2, "is empty");
        }
    }
    folder
        .run("usage --no-such-option -o events.jsonl")
        .expect(2, "error");
    folder.run("gate").expect(0, "pass");
}
