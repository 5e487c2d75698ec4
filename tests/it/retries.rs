//! Only what is safe is tried again, and each attempt is recorded.

use std::future::ready;
use std::io;
use std::sync::atomic::Ordering::SeqCst;

use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServiceError};
use serde_json::{Value, json};
use turnscope::mcp;
use turnscope::retry::{Policy, Refusal};

use crate::support::mcp::*;
use crate::support::scratch::named;

/// Calls `tool` under `policy`, and says how often the server's handler ran.
async fn attempts(
    policy: &Policy,
    tool: &'static str,
    arguments: Value,
) -> (u32, Result<CallToolResult, ServiceError>) {
    let tools = Tools::default();
    let client = mcp::client(
        "tools",
        connect((), mcp::server("tools", tools.clone()), modern()).await,
    );
    let result = policy
        .call(tool, arguments, |arguments, _| {
            client.call_tool(call(tool, arguments))
        })
        .await;
    (tools.calls.load(SeqCst), result)
}

fn column(events: &str, side: &str, key: &str) -> Value {
    rows(events, side)
        .iter()
        .map(|row| row[key].clone())
        .collect()
}

#[test]
fn a_read_only_tool_is_retried_up_to_the_limit_and_each_attempt_has_its_row() {
    let capture = captured(async {
        let (count, result) =
            attempts(&Policy::new(2).read_only(["fail"]), "fail", json!({})).await;
        assert_eq!((count, result.unwrap().is_error), (3, Some(true)));
    });
    let events = capture.events();
    assert_eq!(outcomes(&events, "client"), ["fail:tool_result"; 3]);
    assert_eq!(column(&events, "client", "attempt"), json!([1, 2, 3]));
    assert_eq!(column(&events, "server", "attempt"), json!([1, 2, 3]));
    assert_eq!(
        column(&events, "client", "retries_exhausted"),
        json!([false, false, true])
    );
    assert_eq!(
        capture
            .spans()
            .iter()
            .filter(|span| span.name == "tool.fail")
            .count(),
        3
    );
}

#[test]
fn nothing_else_is_retried_whether_or_not_it_is_traced() {
    let check = async || {
        let policy = Policy::new(5).idempotent(["echo", "reject", "refuse", "panic"]);
        for tool in ["fail", "echo", "reject", "refuse", "panic"] {
            assert_eq!(attempts(&policy, tool, json!({})).await.0, 1, "{tool}");
        }
        let contradictory = Policy::new(5).side_effects(["fail"]).read_only(["fail"]);
        assert_eq!(
            attempts(&contradictory, "fail", json!({"request_id": "a"}))
                .await
                .0,
            1
        );
        assert_eq!(
            attempts(&policy.read_only(["fail"]), "fail", json!({}))
                .await
                .0,
            6
        );
    };
    block_on(check());
    let exhausted = rows(&captured(check()).events(), "client")
        .into_iter()
        .filter(|row| row["retries_exhausted"] == true);
    assert_eq!(exhausted.count(), 1);
}

#[test]
fn the_caller_revises_the_arguments_or_stops_and_records_a_verification() {
    for (revised, expected) in [
        (Some(json!({"fixed": true})), json!([false, true])),
        (None, json!([false])),
    ] {
        let capture = captured(async {
            let client = mcp::client("tools", connect((), Tools::default(), modern()).await);
            let harness = async move {
                let attempt = |arguments, span: turnscope::ToolCall| {
                    let client = &client;
                    async move {
                        let result = client.call_tool(call("fail", arguments)).await;
                        result.inspect(|result| span.verified(result.is_error != Some(true)))
                    }
                };
                let policy = Policy::new(3).read_only(["fail"]);
                policy
                    .call_revising("fail", json!({}), attempt, |_, _| ready(revised.clone()))
                    .await
                    .unwrap();
            };
            tokio::spawn(harness).await.unwrap();
        });
        assert_eq!(column(&capture.events(), "client", "ok"), expected);
        assert_eq!(column(&capture.events(), "client", "verified"), expected);
        assert!(!capture.events().contains(r#""retries_exhausted":true"#));
    }
}

fn guarding_echo() -> Policy {
    Policy::new(1)
        .side_effects(["echo"])
        .rule(|_, arguments| match arguments["text"].as_str() {
            Some("rm") => Err(Refusal::new("not rm")),
            _ => Ok(()),
        })
}

fn guarded_calls() -> [(Value, u32); 4] {
    [
        (json!({}), 0),
        (json!({"request_id": " "}), 0),
        (json!({"request_id": "a", "text": "rm"}), 0),
        (json!({"request_id": "a"}), 1),
    ]
}

#[test]
fn the_harness_refuses_before_the_effect_on_the_protocol_channel() {
    let capture = captured(async {
        for (arguments, effects) in guarded_calls() {
            let (count, result) = attempts(&guarding_echo(), "echo", arguments).await;
            assert_eq!((count, result.is_ok()), (effects, effects == 1));
        }
    });
    assert_eq!(
        column(&capture.events(), "client", "refused"),
        json!([true, true, true, false])
    );
    assert_eq!(
        outcomes(&capture.events(), "client")[..3],
        ["echo:protocol"; 3]
    );
}

#[test]
fn a_servers_refusal_is_counted_by_its_client_too() {
    let capture = captured(async {
        let tools = Tools::default();
        let server = mcp::server("tools", tools.clone()).policy(guarding_echo());
        let client = mcp::client("tools", connect((), server, legacy()).await);
        for (arguments, effects) in guarded_calls() {
            let _ = client.call_tool(call("echo", arguments)).await;
            assert_eq!(tools.calls.load(SeqCst), effects);
        }
    });
    for side in ["client", "server"] {
        assert_eq!(
            column(&capture.events(), side, "refused"),
            json!([true, true, true, false])
        );
    }
}

#[test]
fn an_in_process_tool_is_retried_after_an_err() {
    let capture = captured(async {
        let mut results = [Err(io::Error::other("busy")), Ok("text")].into_iter();
        let policy = Policy::new(3).read_only(["Read"]);
        assert_eq!(
            policy
                .call("Read", (), |(), _| ready(results.next().unwrap()))
                .await
                .unwrap(),
            "text"
        );
    });
    assert_eq!(
        outcomes(&capture.events(), "client"),
        ["Read:tool_result", "Read:ok"]
    );
}

#[test]
fn an_in_process_refusal_is_not_retried() {
    let capture = captured(async {
        let refuse = |(), _| ready(Err::<(), io::Error>(Refusal::new("not that file").into()));
        let policy = Policy::new(3).read_only(["Read"]);
        policy.call("Read", (), refuse).await.unwrap_err();
    });
    assert_eq!(outcomes(&capture.events(), "client"), ["Read:protocol"]);
}

#[test]
fn a_wrapper_around_all_attempts_ends_with_the_first() {
    let capture = captured(async {
        let mut results = [Err(io::Error::other("busy")), Ok("text")].into_iter();
        let policy = Policy::new(1).read_only(["Read"]);
        let attempts = policy.call("Read", (), |(), _| ready(results.next().unwrap()));
        turnscope::tool("Read").trace(|_| attempts).await.unwrap();
    });
    assert_eq!(
        column(&capture.events(), "client", "attempt"),
        json!([1, 2])
    );
    assert_eq!(
        column(&capture.events(), "client", "ok"),
        json!([false, true])
    );
}

#[test]
fn an_attempt_that_marks_its_span_refused_is_not_retried_whether_or_not_it_is_traced() {
    let check = async || {
        let mut attempts = 0;
        let refuse = |(), span: turnscope::ToolCall| {
            attempts += 1;
            std::thread::spawn(move || span.refused()).join().unwrap();
            ready(Err::<(), _>(io::Error::other("not that file")))
        };
        let policy = Policy::new(3).read_only(["Read"]);
        policy.call("Read", (), refuse).await.unwrap_err();
        assert_eq!(attempts, 1);
    };
    block_on(check());
    let events = captured(check()).events();
    assert_eq!(outcomes(&events, "client"), ["Read:protocol"]);
    assert_eq!(
        column(&events, "client", "retries_exhausted"),
        json!([false])
    );
}

/// Fails twice before it has its result, under a policy of its own.
struct Retrying;

impl rmcp::ServerHandler for Retrying {
    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let busy = || Err(io::Error::other("busy"));
        let mut results = [busy(), busy(), Ok("a text")].into_iter();
        let policy = Policy::new(2).read_only(["Read"]);
        let attempt = |(), _| ready(results.next().unwrap());
        let text = policy.call(&params.name, (), attempt).await.unwrap();
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }
}

#[test]
fn a_handler_s_retries_are_one_call() {
    let capture = captured(async {
        let server = mcp::server("tools", Retrying);
        let client = mcp::client("tools", connect((), server, modern()).await);
        client.call_tool(call("Read", json!({}))).await.unwrap();
    });
    let events = capture.events();
    assert_eq!(outcomes(&events, "client"), ["Read:ok"]);
    assert_eq!(outcomes(&events, "server"), ["Read:ok"]);
    assert_eq!(
        column(&events, "server", "bytes_out"),
        column(&events, "client", "bytes_out")
    );
    assert_eq!(named(&capture.spans(), "tools/call Read").events.len(), 2);
}
