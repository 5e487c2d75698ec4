//! The four spans: their tree, attributes and rows.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use opentelemetry::trace::{SpanKind, Status};
use opentelemetry::{Array, Value};
use serde_json::json;
use turnscope::testing::Capture;
use turnscope::{Usage, model_call, run, tool, turn};

use crate::support::scratch::{assert_child_of, attribute, call, in_a_turn, named};

const SHA_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn review() -> Capture {
    let capture = Capture::new();
    let run = || {
        run("reviewer")
            .id("r1")
            .tenant("acme")
            .conversation("c7")
            .user("u3")
            .attribute("team", "infra")
    };
    capture.run_blocking(|| {
        run().goal("Review").prompt("abc").trace_blocking(|run| {
            run.tools(b"abc");
            turn().trace_blocking(|_| {
                model_call("openai", "gpt-5")
                    .purpose("plan")
                    .trace_blocking(|call| {
                        call.usage(Usage::new(100, 20).cached(80).reasoning(5));
                        call.finish_reason("tool_calls");
                    });
                let read = tool("Read")
                    .server("files")
                    .arguments(&json!({"path": "é"}))
                    .label("a.rs");
                read.trace_blocking(|_| Ok::<_, String>("four")).unwrap();
            });
            run.evaluation("quality", 0.93, "pass");
        });
    });
    capture
}

#[test]
fn spans_carry_the_conventions_attributes_with_their_types() {
    let spans = review().spans();
    let expected: [(_, _, Vec<(&str, Value)>); 4] = [
        (
            "agent.run",
            SpanKind::Internal,
            vec![
                ("gen_ai.operation.name", "invoke_agent".into()),
                ("gen_ai.agent.name", "reviewer".into()),
                ("turnscope.run.id", "r1".into()),
                ("turnscope.goal", "Review".into()),
                ("turnscope.outcome", "ok".into()),
                ("turnscope.prompt_sha", SHA_OF_ABC.into()),
            ],
        ),
        (
            "agent.turn",
            SpanKind::Internal,
            vec![("turnscope.turn", 0.into())],
        ),
        (
            "agent.model_call",
            SpanKind::Client,
            vec![
                ("gen_ai.operation.name", "chat".into()),
                ("gen_ai.provider.name", "openai".into()),
                ("gen_ai.request.model", "gpt-5".into()),
                ("gen_ai.usage.input_tokens", 100.into()),
                ("gen_ai.usage.cache_read.input_tokens", 80.into()),
                ("gen_ai.usage.reasoning.output_tokens", 5.into()),
                (
                    "gen_ai.response.finish_reasons",
                    Value::Array(Array::String(vec!["tool_calls".into()])),
                ),
                ("turnscope.purpose", "plan".into()),
            ],
        ),
        (
            "tool.Read",
            SpanKind::Client,
            vec![
                ("gen_ai.operation.name", "execute_tool".into()),
                ("gen_ai.tool.name", "Read".into()),
                ("mcp.method.name", "tools/call".into()),
                ("turnscope.server", "files".into()),
                ("turnscope.attempt", 1.into()),
                ("turnscope.bytes_in", 13.into()),
                ("turnscope.bytes_out", 6.into()),
            ],
        ),
    ];
    let inherited = [
        ("turnscope.tenant", "acme"),
        ("gen_ai.conversation.id", "c7"),
        ("user.id", "u3"),
        ("team", "infra"),
    ];
    for (name, kind, attributes) in expected {
        let span = named(&spans, name);
        assert_eq!(
            (&span.span_kind, &span.status),
            (&kind, &Status::Ok),
            "{name}"
        );
        for (key, value) in attributes
            .into_iter()
            .chain(inherited.map(|(key, value)| (key, value.into())))
        {
            assert_eq!(attribute(span, key), Some(value), "{key} of {name}");
        }
    }
    let evaluation = &named(&spans, "agent.run").events[0];
    assert_eq!(evaluation.name, "gen_ai.evaluation.result");
    assert!(
        evaluation
            .attributes
            .contains(&opentelemetry::KeyValue::new(
                "gen_ai.evaluation.score.value",
                0.93
            ))
    );
}

#[test]
fn usage_summed_over_the_trace_is_what_was_billed() {
    let tokens: Vec<_> = review()
        .spans()
        .iter()
        .filter_map(|span| attribute(span, "gen_ai.usage.output_tokens"))
        .collect();
    assert_eq!(tokens, [20.into()]);
}

#[test]
fn a_tool_span_has_one_row_with_its_ids() {
    let capture = review();
    let (spans, rows) = (capture.spans(), capture.tool_calls());
    let ([row], span) = (&rows[..], named(&spans, "tool.Read")) else {
        panic!("{rows:?}")
    };
    assert_eq!(
        row.trace_id.as_deref().unwrap(),
        span.span_context.trace_id().to_string()
    );
    assert_eq!(
        row.span_id.as_deref().unwrap(),
        span.span_context.span_id().to_string()
    );
    assert_eq!(
        row.parent_span_id.as_deref().unwrap(),
        span.parent_span_id.to_string()
    );
    assert_eq!(
        (row.run_id.as_deref(), row.turn, row.tenant.as_deref()),
        (Some("r1"), Some(0), Some("acme"))
    );
    assert_eq!(
        (row.prompt_sha.as_deref(), row.tools_sha.as_deref()),
        (Some(SHA_OF_ABC), Some(SHA_OF_ABC))
    );
    assert_eq!(
        (row.bytes_in, row.bytes_out, row.label.as_deref()),
        (Some(13), Some(6), Some("a.rs"))
    );

    let marker: serde_json::Value =
        serde_json::from_str(capture.events().lines().last().unwrap()).unwrap();
    for (key, value) in json!({"event": "end", "turns": 1, "tool_calls": 1, "model_calls": 1, "eval_verdict": "pass"}).as_object().unwrap() {
        assert_eq!(&marker[key], value, "{key}");
    }
}

#[test]
fn equal_arguments_hash_equally_within_a_run_only() {
    #[derive(serde::Serialize)]
    struct Backwards {
        z: u8,
        a: u8,
    }
    let capture = Capture::new();
    for _ in 0..2 {
        capture.run_blocking(|| {
            in_a_turn(|| {
                tool("t")
                    .arguments(&json!({"a": 1, "z": 2}))
                    .trace_blocking(|_| ());
                tool("t")
                    .arguments(&Backwards { z: 2, a: 1 })
                    .trace_blocking(|_| ());
                tool("t")
                    .arguments(&Backwards { z: 1, a: 2 })
                    .trace_blocking(|_| ());
            });
        });
    }
    let hashes: Vec<_> = capture
        .tool_calls()
        .into_iter()
        .map(|row| row.args_hash.unwrap())
        .collect();
    assert!(
        hashes[0] == hashes[1] && hashes[0] != hashes[2] && hashes[0] != hashes[3],
        "{hashes:?}"
    );
}

#[test]
fn a_sub_agent_nests_in_its_tool_call_and_counts_its_own_turns() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        run("lead").id("outer").tenant("acme").trace_blocking(|_| {
            turn().trace_blocking(|_| ());
            turn().trace_blocking(|_| tool("Task").trace_blocking(|_| in_a_turn(|| call("Grep"))));
        });
    });
    let outline = "agent.run\n  agent.turn\n  agent.turn\n    tool.Task\n      agent.run\n        agent.turn\n          tool.Grep\n";
    assert_eq!(capture.outline(), outline);
    let [task, grep] = &capture.tool_calls()[..] else {
        panic!()
    };
    assert_eq!(
        (task.turn, grep.turn, grep.tenant.as_deref()),
        (Some(1), Some(0), Some("acme"))
    );
    assert_ne!(task.run_id, grep.run_id);
    assert!(capture.events().contains(r#""parent_run_id":"outer""#));
}

#[test]
fn the_applications_own_spans_nest_above_and_below() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        let _request = tracing::info_span!("request").entered();
        in_a_turn(|| {
            let _dispatching = tracing::info_span!("dispatch").entered();
            tool("Read").trace_blocking(|_| drop(tracing::info_span!("parse").entered()));
        });
    });
    let spans = capture.spans();
    for (child, parent) in [
        ("agent.run", "request"),
        ("dispatch", "agent.turn"),
        ("tool.Read", "dispatch"),
        ("parse", "tool.Read"),
    ] {
        assert_child_of(&spans, child, parent);
    }
    assert_eq!(
        capture.outline(),
        "agent.run\n  agent.turn\n    tool.Read\n"
    );
}

#[test]
fn a_call_wrapped_twice_has_one_span_and_one_row() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        tool("Read").label("a.rs").trace_blocking(|_| {
            let _ = tool("Read")
                .arguments(&[1, 2])
                .trace_blocking(|_| Err::<(), _>("missing"));
        });
    });
    let [row] = &capture.tool_calls()[..] else {
        panic!("{capture:?}")
    };
    assert_eq!(
        (row.ok, row.bytes_in, row.label.as_deref()),
        (Some(false), Some(5), Some("a.rs"))
    );
    assert_eq!(capture.spans().len(), 1);
}

#[test]
fn a_tool_that_calls_itself_makes_two_calls() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        tool("Walk")
            .arguments("a")
            .trace_blocking(|_| tool("Walk").arguments("a/b").trace_blocking(|_| ()))
    });
    assert_eq!(capture.outline(), "tool.Walk\n  tool.Walk\n");
}

#[tokio::test]
async fn a_background_task_does_not_hold_the_span_or_its_row() {
    use tracing::Instrument;
    let capture = Capture::new();
    let leave_a_task = async |_| {
        drop(tokio::spawn(
            tokio::time::sleep(Duration::from_secs(10))
                .instrument(tracing::info_span!("background")),
        ))
    };
    capture
        .run(async { tool("Bash").trace(leave_a_task).await })
        .await;
    assert_eq!((capture.tool_calls().len(), capture.spans().len()), (1, 1));
}

#[tokio::test]
async fn a_streamed_reply_has_its_first_chunk_and_usage() {
    let capture = Capture::new();
    let chunks = stream::iter([Ok::<_, String>(1), Ok(2), Ok(3)]);
    let chunks = capture
        .run_blocking(|| model_call("p", "m").start())
        .stream(chunks, |call, &count| call.usage(Usage::new(9, count)));
    assert_eq!(chunks.count().await, 3);
    let spans = capture.spans();
    assert_eq!(
        (
            &spans[0].status,
            attribute(&spans[0], "gen_ai.usage.output_tokens")
        ),
        (&Status::Ok, Some(3.into()))
    );
    assert!(matches!(
        attribute(&spans[0], "gen_ai.response.time_to_first_chunk"),
        Some(Value::F64(_))
    ));
}

#[test]
fn work_runs_the_same_with_no_layer() {
    assert_eq!(
        run("agent").trace_blocking(|run| Err::<(), _>(run.id().is_none())),
        Err(true)
    );
}

#[test]
fn a_crowded_run_keeps_its_own_attributes_and_its_evaluation() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        run("reviewer").trace_blocking(|run| {
            for step in 0..200 {
                run.attribute(format!("step.{step}"), step);
                tracing::info!(step);
            }
            run.evaluation("quality", 0.5, "fail");
        });
    });
    let span = &capture.spans()[0];
    assert_eq!(
        attribute(span, "gen_ai.agent.name"),
        Some("reviewer".into())
    );
    assert_eq!(attribute(span, "turnscope.verdict"), Some("fail".into()));
}
