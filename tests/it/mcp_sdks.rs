//! Real processes: our example server, the proxy, and the official Python and TypeScript SDKs.

use std::collections::HashMap;

use rmcp::model::*;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{RoleClient, ServiceError};
use serde_json::{Value, json};
use turnscope::{Export, mcp};

use crate::support::collector::{Span, SpanKind, wait_until};
use crate::support::mcp::*;
use crate::support::scratch::traced;
use crate::support::stage::{Argv, Stage, built, node, python, with};

/// What every peer's client calls, and how each call must end.
const CALLS: [(&str, &str); 4] = [
    ("echo", "héllo"),
    ("fail", "no"),
    ("reject", "no"),
    ("echo", "error"),
];
const OUTCOMES: [&str; 4] = ["echo:ok", "fail:tool_result", "reject:protocol", "echo:ok"];

impl Stage {
    async fn connect(
        &self,
        target: &[String],
        mode: ClientLifecycleMode,
    ) -> RunningService<RoleClient, ()> {
        if target[0].starts_with("http://") {
            crate::support::http::choose_tls();
            return ().serve_with_lifecycle(StreamableHttpClientTransport::from_uri(&*target[0]), mode).await.unwrap();
        }
        let child = TokioChildProcess::new(tokio::process::Command::from(self.command(target)));
        ().serve_with_lifecycle(child.unwrap(), mode).await.unwrap()
    }

    fn run_our_client(&self, target: &[String], mode: ClientLifecycleMode) {
        let builder = self
            .scratch
            .builder()
            .service("agent")
            .export(Export::new().endpoint(self.collector.url()));
        traced(builder, || {
            block_on(async {
                let client = mcp::client("peer", self.connect(target, mode).await);
                turnscope::run("agent")
                    .trace(async |_| {
                        assert_eq!(client.list_all_tools().await.unwrap().len(), 3);
                        for (tool, text) in CALLS {
                            let _ = client.call_tool(call(tool, json!({"text": text}))).await;
                        }
                    })
                    .await;
                client.into_inner().cancel().await.unwrap();
            })
        });
    }

    fn run_their_client(&self, client: &[String], target: &[String], mode: &str) {
        let output = self
            .command(&[&with(client, &[mode]), target].concat())
            .output()
            .unwrap();
        let printed = String::from_utf8(output.stdout).unwrap().replace(' ', ":");
        assert_eq!(
            printed.lines().collect::<Vec<_>>(),
            OUTCOMES,
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    /// Each call is counted once and rightly, and is a chain of `hops` spans under one root.
    fn expect_one_tree(&self, counted_by: &str, root: &str, hops: usize) {
        assert_eq!(outcomes(&self.scratch.text(), counted_by), OUTCOMES);
        assert_eq!(self.scratch.rows("events.v1").len(), OUTCOMES.len());

        // The proxy has an `agent.run` too.
        let is_root = |span: &&Span| span.name == root && span.service != "turnscope";
        let is_call = |span: &&Span| {
            span.attributes
                .get("mcp.method.name")
                .is_some_and(|method| method == "tools/call")
        };
        wait_until("every side's spans", || {
            let spans = self.collector.spans();
            spans.iter().filter(is_call).count() >= hops * CALLS.len()
                && spans.iter().any(|span| is_root(&span))
        });
        let spans = self.collector.spans();
        let root = spans.iter().find(is_root).unwrap();
        let trace: HashMap<_, _> = spans
            .iter()
            .filter(|span| span.trace_id == root.trace_id)
            .map(|span| (&span.span_id, span))
            .collect();
        for span in trace.values().filter(|span| span.span_id != root.span_id) {
            assert!(
                trace.contains_key(&span.parent_span_id),
                "{} of {} is an orphan",
                span.name,
                span.service
            );
        }
        let served: Vec<_> = spans
            .iter()
            .filter(is_call)
            .filter(|span| span.kind == SpanKind::Server)
            .collect();
        assert_eq!(served.len(), CALLS.len());
        for span in served {
            let chain: Vec<_> =
                std::iter::successors(Some(span), |span| trace.get(&span.parent_span_id).copied())
                    .collect();
            assert_eq!((chain.len(), chain[chain.len() - 1]), (hops + 1, root));
        }
    }
}

/// Whether over HTTP, and the generation as rmcp and as the other SDKs name it.
fn settings() -> [(bool, ClientLifecycleMode, &'static str); 4] {
    [
        (false, legacy(), "legacy"),
        (false, modern(), "auto"),
        (true, legacy(), "legacy"),
        (true, modern(), "auto"),
    ]
}

#[test]
fn our_client_and_a_server_process_make_one_trace_with_and_without_the_proxy() {
    for proxied in [false, true] {
        for (http, mode, _) in settings() {
            let mut stage = Stage::new();
            let target = stage.serve(&built("examples/mcp_server"), http, proxied);
            stage.run_our_client(&target, mode);
            stage.expect_one_tree("client", "agent.run", 2 + usize::from(proxied));
        }
    }
}

fn in_each_pairing([their_client, their_server]: [Argv; 2]) {
    for (http, mode, their_mode) in settings() {
        eprintln!("http: {http}, {their_mode}");
        let mut stage = Stage::new();
        let target = stage.serve(&their_server, http, false);
        stage.run_our_client(&target, mode);
        stage.expect_one_tree("client", "agent.run", 2);

        let mut stage = Stage::new();
        let target = stage.serve(&built("examples/mcp_server"), http, false);
        stage.run_their_client(&their_client, &target, their_mode);
        stage.expect_one_tree("server", "work", 2);

        let mut stage = Stage::new();
        let target = stage.serve(&their_server, http, true);
        stage.run_their_client(&their_client, &target, their_mode);
        stage.expect_one_tree("proxy", "work", 3);
    }
}

#[test]
#[ignore = "needs the Python SDK"]
fn peer_the_oldest_python_sdk_forms_one_tree_with_us_in_each_pairing() {
    in_each_pairing(["client.py", "server.py"].map(|script| python("OLDEST", script)));
}

#[test]
#[ignore = "needs the Python SDK"]
fn peer_the_latest_python_sdk_forms_one_tree_with_us_in_each_pairing() {
    in_each_pairing(["client.py", "server.py"].map(|script| python("LATEST", script)));
}

#[test]
#[ignore = "needs the TypeScript SDK"]
fn peer_the_typescript_sdk_forms_one_tree_with_us_in_each_pairing() {
    in_each_pairing(["client.js", "server.js"].map(node));
}

#[test]
#[ignore = "needs server-everything"]
fn peer_a_published_server_gives_the_same_answers_with_and_without_the_proxy() {
    let tool = |name, arguments| json!({"method": "tools/call", "params": {"name": name, "arguments": arguments}});
    let requests = [
        json!({"method": "ping"}),
        json!({"method": "tools/list"}),
        json!({"method": "prompts/list"}),
        json!({"method": "resources/list"}),
        json!({"method": "resources/templates/list"}),
        json!({"method": "prompts/get", "params": {"name": "args-prompt", "arguments": {"city": "Kyōto"}}}),
        json!({"method": "resources/read", "params": {"uri": "demo://resource/static/document/features.md"}}),
        json!({"method": "no/such/method"}),
        tool(
            "echo",
            json!({"message": "héllo \u{2028} 🦀".repeat(50_000)}),
        ),
        tool("get-sum", json!({"a": 0.1, "b": 1e21})),
        tool("get-sum", json!({"a": "one"})),
        tool("get-tiny-image", json!({})),
        tool("get-structured-content", json!({"location": "Chicago"})),
        tool(
            "trigger-long-running-operation",
            json!({"duration": 0.2, "steps": 2}),
        ),
    ];
    let ask = |http, proxied| {
        let mut stage = Stage::new();
        let server = node("everything.js");
        let target = stage.serve(&server, http, proxied);
        let answers: Vec<Value> = block_on(async {
            let client = stage.connect(&target, legacy()).await;
            let mut answers = vec![json!(client.peer_info().as_deref())];
            for request in &requests {
                answers.push(
                    match client
                        .send_request(from_json::<ClientRequest>(request.clone()))
                        .await
                    {
                        Err(ServiceError::McpError(error)) => json!({"error": error}),
                        result => json!(result.unwrap()),
                    },
                );
            }
            client.cancel().await.unwrap();
            answers
        });
        (answers, stage)
    };
    for http in [false, true] {
        let ((direct, _), (proxied, stage)) = (ask(http, false), ask(http, true));
        assert!(direct == proxied);
        assert_eq!(
            direct
                .iter()
                .filter(|answer| answer["error"].is_object())
                .count(),
            1
        );
        let failed: Vec<_> = rows(&stage.scratch.text(), "proxy")
            .iter()
            .map(|row| row["ok"] == false)
            .collect();
        assert_eq!(failed, [false, false, true, false, false, false]);
    }
}
