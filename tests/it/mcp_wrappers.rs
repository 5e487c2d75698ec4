//! The rmcp client and server wrappers, talking to each other.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use opentelemetry::baggage::BaggageExt;
use opentelemetry::context::FutureExt;
use opentelemetry::trace::{SpanKind, Status};
use rmcp::ServiceError;
use rmcp::model::*;
use rmcp::service::ClientServiceExt;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::streamable_http_server::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use serde_json::{Value, json};
use tracing_subscriber::layer::SubscriberExt;
use turnscope::mcp;

use crate::support::mcp::*;
use crate::support::scratch::{Scratch, assert_child_of, attribute, named};

fn server() -> mcp::Server<Tools> {
    mcp::server("tools", Tools::default())
}

async fn serve_http() -> String {
    crate::support::http::choose_tls();
    let sessions = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(|| Ok(server()), sessions, Default::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, axum::Router::new().nest_service("/mcp", service)).into_future(),
    );
    url
}

fn meta_seen_by_server(result: CallToolResult) -> Value {
    serde_json::from_str(&result.content[0].as_text().unwrap().text).unwrap()
}

#[test]
fn the_servers_span_is_a_child_of_the_tool_span_on_each_transport_and_generation() {
    for (http, mode) in [
        (false, legacy()),
        (false, modern()),
        (true, legacy()),
        (true, modern()),
    ] {
        let is_modern = mode == modern();
        let capture = captured(async {
            let connection = match http {
                true => ()
                    .serve_with_lifecycle(
                        StreamableHttpClientTransport::from_uri(serve_http().await),
                        mode,
                    )
                    .await
                    .unwrap(),
                false => connect((), server(), mode).await,
            };
            let client = mcp::client("tools", connection);
            turnscope::run("agent")
                .trace(async |_| {
                    client.list_all_tools().await.unwrap();
                    client
                        .call_tool(call("echo", json!({"text": "error"})))
                        .await
                        .unwrap();
                })
                .await;
        });
        let spans = capture.spans();
        assert_child_of(&spans, "tool.echo", "agent.run");
        assert_child_of(&spans, "tools/call echo", "tool.echo");
        let (sent, served) = (named(&spans, "tool.echo"), named(&spans, "tools/call echo"));
        assert_eq!(
            [&sent.span_kind, &served.span_kind],
            [&SpanKind::Client, &SpanKind::Server]
        );
        assert_eq!(
            attribute(served, "mcp.protocol.version").unwrap().as_str() == "2026-07-28",
            is_modern
        );
        let listings: Vec<_> = spans
            .iter()
            .filter(|span| span.name == "tools/list")
            .collect();
        assert_eq!(
            listings[0].parent_span_id,
            listings[1].span_context.span_id()
        );

        let calls = capture.tool_calls();
        assert_eq!(
            (calls.len(), calls[0].ok, calls[0].bytes_in),
            (1, Some(true), Some(16))
        );
        let [client, server] =
            ["client", "server"].map(|side| rows(&capture.events(), side).remove(0));
        for key in ["call_id", "run_id", "server", "bytes_in", "bytes_out"] {
            assert!(
                client[key] == server[key] && !client[key].is_null(),
                "{key}"
            );
        }
    }
}

#[test]
fn a_tool_error_a_protocol_error_a_refusal_and_a_panic_are_told_apart_and_say_nothing() {
    let capture = captured(async {
        let client = mcp::client("tools", connect((), server(), modern()).await);
        for tool in ["fail", "reject", "refuse", "panic"] {
            let reply = client
                .call_tool(call(tool, json!({"text": "planted"})))
                .await;
            assert_eq!(reply.is_ok(), tool == "fail");
        }
    });
    let (events, spans) = (capture.events(), capture.spans());
    assert_eq!(
        outcomes(&events, "server"),
        [
            "fail:tool_result",
            "reject:protocol",
            "refuse:protocol",
            "panic:crash"
        ]
    );
    assert_eq!(
        outcomes(&events, "client"),
        [
            "fail:tool_result",
            "reject:protocol",
            "refuse:protocol",
            "panic:protocol"
        ]
    );
    let refused: Vec<_> = rows(&events, "client")
        .iter()
        .map(|row| row["refused"] == true)
        .collect();
    assert_eq!(refused, [false, false, true, false]);
    assert_eq!(
        named(&spans, "tools/call fail").status,
        Status::error("tool_error")
    );
    assert_eq!(named(&spans, "tool.reject").status, Status::error("-32603"));
    assert!(!format!("{events}{spans:?}").contains("planted"));
}

#[test]
fn a_time_out_and_a_dropped_future_reach_the_server_as_cancellations() {
    let scratch = Scratch::new();
    crate::support::scratch::traced(scratch.builder(), || {
        block_on(async {
            let tools = Tools::default();
            let connection = connect((), mcp::server("tools", tools.clone()), legacy()).await;
            let patient = mcp::client("tools", &connection);
            tokio::select! {
                _ = patient.call_tool(call("hang", json!({}))) => unreachable!(),
                () = tools.hanging.notified() => {}
            }
            let hasty =
                mcp::client("tools", connection.peer().clone()).timeout(Duration::from_millis(20));
            assert!(matches!(
                hasty.call_tool(call("hang", json!({}))).await,
                Err(ServiceError::Timeout { .. })
            ));
            while outcomes(&scratch.text(), "server").len() < 2 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        })
    });
    assert_eq!(
        outcomes(&scratch.text(), "client"),
        ["hang:cancelled", "hang:transport"]
    );
    assert_eq!(outcomes(&scratch.text(), "server"), ["hang:cancelled"; 2]);
    assert_eq!(scratch.rows("events.v1").len(), 2);
}

#[test]
fn a_server_that_goes_away_mid_call_is_a_transport_failure() {
    let capture = captured(async {
        let (tools, (near, mut wire), (mut wire_on, far)) = (
            Tools::default(),
            tokio::io::duplex(4096),
            tokio::io::duplex(4096),
        );
        let hanging = Arc::clone(&tools.hanging);
        tokio::spawn(async {
            rmcp::serve_server(tools, far)
                .await
                .unwrap()
                .waiting()
                .await
        });
        tokio::spawn(async move {
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut wire, &mut wire_on) => {}
                () = hanging.notified() => {}
            }
        });
        let client = mcp::client("tools", rmcp::serve_client((), near).await.unwrap());
        client.call_tool(call("hang", json!({}))).await.unwrap_err();
    });
    assert_eq!(outcomes(&capture.events(), "client"), ["hang:transport"]);
}

#[test]
fn input_required_rounds_are_one_call_with_the_final_outcome() {
    for by_hand in [false, true] {
        let capture = captured(async {
            let client = mcp::client(
                "tools",
                connect(mcp::client_handler("tools", ()), server(), modern()).await,
            );
            let mut params = call("rounds", json!({}));
            if by_hand {
                let CallToolResponse::InputRequired(round) =
                    client.call_tool_once(params.clone()).await.unwrap()
                else {
                    panic!()
                };
                params.request_state = round.request_state;
            }
            client.call_tool(params).await.unwrap();
        });
        for side in ["client", "server"] {
            assert_eq!(outcomes(&capture.events(), side), ["rounds:tool_result"]);
        }
        assert_eq!(capture.tool_calls().len(), 1);
        if !by_hand {
            assert_child_of(&capture.spans(), "roots/list", "tool.rounds");
        }
    }
}

#[test]
fn a_task_is_one_call_that_ends_when_its_outcome_is_known() {
    let capture = captured(async {
        let mut config = ClientConfig::default();
        config.capabilities = ClientCapabilities::builder().enable_tasks().build();
        // Each request meets a new handler here.
        let transport = StreamableHttpClientTransport::from_uri(serve_http().await);
        let client = mcp::client(
            "tools",
            config
                .serve_with_lifecycle(transport, modern())
                .await
                .unwrap(),
        );
        for id in ["works on", "breaks", "fails"] {
            client
                .call_tool_once(call("task", json!({"id": id})))
                .await
                .unwrap();
        }
        for id in ["works on", "fails", "fails", "breaks"] {
            client.get_task(GetTaskParams::new(id)).await.unwrap();
        }
        client
            .cancel_task(CancelTaskParams::new("works on"))
            .await
            .unwrap();
    });
    for side in ["client", "server"] {
        assert_eq!(
            outcomes(&capture.events(), side),
            ["task:tool_result", "task:protocol", "task:cancelled"]
        );
    }
}

#[test]
fn an_expired_task_ends_its_call_and_structured_content_is_sized_on_both_sides() {
    let capture = captured(async {
        let mut config = ClientConfig::default();
        config.capabilities = ClientCapabilities::builder().enable_tasks().build();
        let server = mcp::server("expiring", Tools::default());
        let client = mcp::client("expiring", connect(config, server, modern()).await);
        let task = call("task", json!({"id": "expired"}));
        client.call_tool_once(task).await.unwrap();
        client
            .get_task(GetTaskParams::new("expired"))
            .await
            .unwrap_err();
        client
            .call_tool(call("structured", json!({"a": 1})))
            .await
            .unwrap();
    });
    for side in ["client", "server"] {
        let events = capture.events();
        assert_eq!(outcomes(&events, side), ["task:protocol", "structured:ok"]);
        assert_eq!(rows(&events, side)[1]["structured_bytes"], 7);
    }
}

#[test]
fn progress_reaches_the_client_and_a_request_from_the_server_stays_in_the_trace() {
    struct Listener(Arc<tokio::sync::Notify>);
    impl rmcp::ClientHandler for Listener {
        async fn on_progress(
            &self,
            _: ProgressNotificationParam,
            _: rmcp::service::NotificationContext<rmcp::RoleClient>,
        ) {
            self.0.notify_one();
        }
    }
    let capture = captured(async {
        let heard = Arc::default();
        let handler = mcp::client_handler("tools", Listener(Arc::clone(&heard)));
        let client = mcp::client("tools", connect(handler, server(), legacy()).await);
        client.call_tool(call("progress", json!({}))).await.unwrap();
        heard.notified().await;
        client.call_tool(call("ask", json!({}))).await.unwrap();
    });
    assert_eq!(
        outcomes(&capture.events(), "client"),
        ["progress:ok", "ask:ok"]
    );
    let spans = capture.spans();
    let roots: Vec<_> = spans
        .iter()
        .filter(|span| span.name == "roots/list")
        .collect();
    assert_eq!(roots[0].parent_span_id, roots[1].span_context.span_id());
    assert_eq!(
        roots[1].parent_span_id,
        named(&spans, "tools/call ask").span_context.span_id()
    );
}

#[test]
fn other_requests_have_spans_and_no_rows() {
    let capture = captured(async {
        let client = mcp::client("tools", connect((), server(), legacy()).await);
        client
            .get_prompt(GetPromptRequestParams::new("greet"))
            .await
            .unwrap_err();
        client
            .read_resource(ReadResourceRequestParams::new("file:///planted"))
            .await
            .unwrap_err();
        client
            .send_request(from_json(json!({"method": "ping"})))
            .await
            .unwrap();
    });
    assert_eq!(capture.events(), "");
    let spans = capture.spans();
    let seen: Vec<_> = spans
        .iter()
        .map(|span| (&*span.name, matches!(span.status, Status::Error { .. })))
        .collect();
    // An unknown method is the client's error, not the server's.
    #[rustfmt::skip]
    assert_eq!(seen, [
        ("initialize", false), ("prompts/get greet", false), ("prompts/get greet", true),
        ("resources/read", false), ("resources/read", true), ("ping", false), ("ping", false),
    ]);
    assert!(!format!("{spans:?}").contains("planted"));
}

#[test]
fn a_call_wrapped_twice_has_one_span_and_the_outcome_on_the_wire() {
    let capture = captured(async {
        let client = mcp::client("tools", connect((), Tools::default(), modern()).await);
        let own = turnscope::tool("fail").label("mine");
        own.trace(|_| client.call_tool(call("fail", json!({}))))
            .await
            .unwrap();
    });
    let rows = rows(&capture.events(), "client");
    assert_eq!(
        json!([
            rows.len(),
            rows[0]["label"],
            rows[0]["server"],
            rows[0]["is_error"]
        ]),
        json!([1, "mine", "tools", true])
    );
    assert_eq!(capture.spans().len(), 1);
}

#[test]
fn meta_is_the_parent_and_the_http_span_a_link_unless_it_is_alone() {
    const HTTP_SPAN: &str = "00f067aa0ba902b7";
    for (header, meta) in [(true, true), (true, false), (false, true)] {
        let capture = captured(async {
            let mut config = StreamableHttpClientTransportConfig::with_uri(serve_http().await);
            if header {
                let traceparent = format!("00-{}-{HTTP_SPAN}-01", "ab".repeat(16));
                config
                    .custom_headers
                    .insert("traceparent".parse().unwrap(), traceparent.parse().unwrap());
            }
            let transport = StreamableHttpClientTransport::from_config(config);
            let bare = ().serve_with_lifecycle(transport, modern()).await.unwrap();
            match meta {
                true => mcp::client("tools", &bare)
                    .call_tool(call("echo", json!({})))
                    .await
                    .unwrap(),
                false => bare.call_tool(call("echo", json!({}))).await.unwrap(),
            };
        });
        let spans = capture.spans();
        let served = named(&spans, "tools/call echo");
        match meta {
            true => assert_child_of(&spans, "tools/call echo", "tool.echo"),
            false => assert_eq!(served.parent_span_id.to_string(), HTTP_SPAN),
        }
        let links: Vec<_> = served
            .links
            .iter()
            .map(|link| link.span_context.span_id().to_string())
            .collect();
        assert_eq!(links, Vec::from_iter((header && meta).then_some(HTTP_SPAN)));
    }
}

#[test]
fn baggage_and_the_tenant_are_sent_only_on_request() {
    let capture = captured(async {
        let connection = connect((), server(), modern()).await;
        let run = turnscope::run("agent").tenant("acme ü");
        run.trace(async |_| {
            let baggage =
                opentelemetry::Context::current_with_baggage([opentelemetry::KeyValue::new(
                    "plan", "gold",
                )]);
            async {
                let client = mcp::client("tools", &connection);
                let meta =
                    meta_seen_by_server(client.call_tool(call("meta", json!({}))).await.unwrap());
                assert!(
                    meta["traceparent"].is_string()
                        && !meta.to_string().contains("acme")
                        && meta["baggage"].is_null()
                );
                let meta = meta_seen_by_server(
                    client
                        .send_baggage()
                        .call_tool(call("meta", json!({})))
                        .await
                        .unwrap(),
                );
                assert_eq!(meta["baggage"], "plan=gold,turnscope.tenant=acme%20%C3%BC");
            }
            .with_context(baggage)
            .await;
        })
        .await;
    });
    let served = rows(&capture.events(), "server");
    assert_eq!(
        [&served[0]["tenant"], &served[1]["tenant"]],
        [&Value::Null, &json!("acme ü")]
    );
}

#[test]
fn each_request_yields_one_redacted_log_event() {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let (scratch, log) = (Scratch::new(), Log::default());
    let (layer, _telemetry) = scratch.builder().build().unwrap();
    let writer = log.clone();
    let printer = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_writer(move || writer.clone());
    tracing::subscriber::with_default(
        tracing_subscriber::registry().with(layer).with(printer),
        || {
            block_on(async {
                let client = mcp::client("tools", connect((), Tools::default(), modern()).await);
                turnscope::run("agent")
                    .tenant("acme")
                    .trace(async |_| {
                        client.list_all_tools().await.unwrap();
                        client
                            .call_tool(call("fail", json!({"text": "planted"})))
                            .await
                            .unwrap();
                        client
                            .call_tool(call("zoe@example.org", json!({})))
                            .await
                            .unwrap();
                    })
                    .await;
            })
        },
    );
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let events: Vec<_> = log
        .lines()
        .filter(|line| line.contains("turnscope::mcp"))
        .collect();
    assert_eq!(events.len(), 3, "{log}");
    let trace_id = format!(
        "trace_id={}",
        scratch.rows("events.v1")[0]["trace_id"].as_str().unwrap()
    );
    for part in [
        r#"method="tools/call" tool="fail" server="tools" tenant="acme" latency_ms="#,
        r#"outcome="tool_result""#,
        &trace_id,
    ] {
        assert!(events[1].contains(part), "{part} in {}", events[1]);
    }
    assert!(!events.concat().contains("planted") && !events[2].contains("zoe"));
}

#[test]
fn with_no_layer_a_call_goes_through_with_no_context() {
    block_on(async {
        let client = mcp::client("tools", Arc::new(connect((), server(), modern()).await));
        let result = tokio::spawn(async move { client.call_tool(call("meta", json!({}))).await });
        assert!(meta_seen_by_server(result.await.unwrap().unwrap())["traceparent"].is_null());
    });
}
