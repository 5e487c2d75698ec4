//! The work that Codex hands to sub-agents and scripts.

use serde_json::{Value, json};

use super::otlp::{log, with};
use super::sessions::{codex, usage};
use super::timed::receive;
use super::traced::{Traced, import, shape};
use crate::support::events::Folder;

type Record = (&'static str, Value);

fn of(conversation: &str, (event, mut keys): Record) -> Record {
    keys["conversation.id"] = conversation.into();
    (event, keys)
}

fn refusal() -> Record {
    ("api_request", json!({"error.message": "http 400"}))
}

fn message(kind: &str, from: &str, to: &str) -> Record {
    let keys = json!({"kind": kind, "sender_thread_id": from, "receiver_thread_id": to});
    ("agent_communication", keys)
}

fn result(tool: &str, mut keys: Value) -> Record {
    keys["tool_name"] = tool.into();
    ("tool_result", keys)
}

/// Under `run` and in files, which must agree and pass.
fn passing_shape(records: &[Record]) -> String {
    let records = codex(records);
    let mut traced = Traced::start();
    traced.send(&records);
    let (live, saved) = (traced.finish(), import(&[records]));
    assert_eq!(live, shape(&saved));
    for folder in [&traced.folder, &saved] {
        folder.run("check --forbid loop").expect(0, "0 of 1 run");
    }
    live
}

#[test]
fn a_sub_agent_fails_alone_whatever_names_its_caller_and_whenever() {
    for link in [
        result("spawn_agent", json!({"output": r#"{"agent_id":"child"}"#})),
        result("resume_agent", json!({"arguments": r#"{"id":"child"}"#})),
        message("spawn", "main", "child"),
        message("followup", "main", "child"),
    ] {
        for at in 1..4 {
            let mut records = vec![
                usage("sse_event", 1),
                of("child", usage("sse_event", 5)),
                of("child", refusal()),
                usage("sse_event", 2),
            ];
            records.insert(at, link.clone());
            let sub_agent = "run:sub-agent!error[turn[model:5] turn!error[model:0!error]]";
            assert!(passing_shape(&records).contains(sub_agent), "{records:?}");
        }
    }
}

#[test]
fn sub_agents_nest_and_one_that_is_left_at_work_is_cancelled() {
    let records = [
        usage("sse_event", 1),
        of("a", usage("sse_event", 2)),
        message("spawn", "a", "b"),
        of("b", usage("sse_event", 3)),
        of("b", result("read", json!({}))),
        message("spawn", "main", "a"),
        message("followup", "b", "main"),
        message("followup", "main", "b"),
    ];
    assert_eq!(
        passing_shape(&records),
        "turn[model:1] run:sub-agent[turn[model:2] run:sub-agent!cancelled[turn[model:3 read]]]"
    );
}

#[test]
fn a_sub_agent_of_a_second_session_is_in_that_sessions_run() {
    let mut traced = Traced::start();
    traced.send(&codex(&[
        usage("sse_event", 1),
        of("second", usage("sse_event", 2)),
        message("spawn", "second", "child"),
        of("child", usage("sse_event", 3)),
    ]));
    let shape = traced.finish();
    assert!(
        shape.ends_with("[turn[model:2] run:sub-agent[turn[model:3]]]"),
        "{shape}"
    );
}

#[test]
fn two_commands_of_one_trace_may_each_have_a_part_of_a_sub_agent() {
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let rows = [("spawn", 1), ("followup", 2)].map(|(kind, tokens)| {
        let mut traced = Traced::with("run", &[("TRACEPARENT", parent)]);
        traced.send(&codex(&[
            usage("sse_event", tokens),
            message(kind, "main", "child"),
            of("child", usage("sse_event", tokens)),
        ]));
        traced.finish();
        traced.folder.read("events.jsonl")
    });
    let both = Folder::with(rows.concat());
    both.run("check").expect(0, "0 of 2 runs failed");
    assert_eq!(shape(&both).matches("run:sub-agent[turn").count(), 2);
}

#[test]
fn a_caller_that_is_named_after_its_sub_agent_has_rows_leaves_a_gap() {
    for (arrival, has_gap) in [(500, false), (5000, true)] {
        let records = [
            (1, of("main", usage("sse_event", 1))),
            (2, of("child", refusal())),
            (arrival, message("spawn", "main", "child")),
        ];
        let timed = records.map(|(at, (event, keys))| {
            (
                at,
                with(log(&format!("codex.{event}"), at, json!({})), keys),
            )
        });
        let folder = receive("codex_otel.log_only", timed.into());
        assert_eq!(
            folder.read("events.jsonl").contains("telemetry_gap"),
            has_gap
        );
        assert_eq!(shape(&folder).contains("run:sub-agent!error"), !has_gap);
    }
}

#[test]
fn a_script_counts_only_for_what_its_calls_do_not_say() {
    let inner = |success| {
        result(
            "read",
            json!({"call_id": "exec-1", "success": success, "output": "no\nfile"}),
        )
    };
    let script = |name, output: &str| {
        let success = !output.contains("error");
        result(
            name,
            json!({"success": success, "duration_ms": 2, "output": format!("Script {output}")}),
        )
    };
    let (done, runs) = (
        || script("exec", "completed"),
        || script("exec", "running with cell ID 1"),
    );
    let throws = |text| script("exec", &format!("failed\nScript error:\n{text}"));
    let keys =
        json!({"stage": "tool", "thread_id": "main", "call_id": "exec-1", "conversation.id": ""});
    let probe = || ("guardian_probe_comparison", keys.clone());
    let begins = || {
        (
            "tool_decision",
            json!({"tool_name": "read", "call_id": "exec-1"}),
        )
    };
    let pause = || ("turn_ttft", json!({}));
    for (calls, expected) in [
        (vec![probe(), begins(), inner(true), done()], "read"),
        (vec![inner(true), pause(), pause(), done()], "read exec"),
        (
            vec![
                runs(),
                script("wait", "running"),
                inner(true),
                script("wait", "completed"),
            ],
            "read",
        ),
        (vec![inner(false), throws("no\nfile")], "read!tool_result"),
        (
            vec![inner(false), throws("TypeError")],
            "exec!tool_result read!tool_result",
        ),
        (
            vec![probe(), begins(), runs(), script("wait", "terminated")],
            "read!cancelled",
        ),
        (vec![probe(), done()], "unreported!cancelled"),
        (vec![begins(), done(), inner(true)], "read"),
    ] {
        let records = [
            vec![usage("sse_event", 1), pause()],
            calls,
            vec![usage("sse_event", 2)],
        ];
        assert_eq!(
            passing_shape(&records.concat()),
            format!("turn[model:1 {expected}] turn[model:2]")
        );
    }
}

#[test]
fn a_call_with_no_name_may_be_of_a_forbidden_tool() {
    let probe = json!({"stage": "tool", "thread_id": "main", "call_id": "exec-1"});
    let folder = import(&[codex(&[
        usage("sse_event", 1),
        ("guardian_probe_comparison", probe),
        result(
            "exec",
            json!({"duration_ms": 2, "output": "Script completed"}),
        ),
        usage("sse_event", 2),
    ])]);
    folder
        .run("check --must-not-call fetch")
        .expect(2, "may be fetch");
    folder
        .run("check --must-call fetch")
        .expect(1, "may be fetch");
}
