//! A whole process under `init`: what its file, its OTLP bytes and its stderr give away.

use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::json;

use crate::support::again::{agent_process, is_agent};
use crate::support::collector::Collector;
use crate::support::scratch::{PATIENCE, Scratch};

const MARKER: &str = "plum-harbour";
const KEY: &str = concat!("sk-ant-", "api03-Zx81Lq0vT5mN2wYb7");

struct Talkative;

impl ServerHandler for Talkative {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let content = vec![ContentBlock::text(MARKER)];
        match &*request.name {
            "succeeds" => Ok(CallToolResult::success(content).into()),
            "fails" => Ok(CallToolResult::error(content).into()),
            _ => Err(ErrorData::internal_error(MARKER, Some(json!(MARKER)))),
        }
    }
}

#[tokio::main]
async fn agent() {
    let telemetry = turnscope::init().unwrap();
    let work = async |_| {
        let (near, far) = tokio::io::duplex(4096);
        let (client, _server) = tokio::join!(
            ().serve(near),
            turnscope::mcp::server("s", Talkative).serve(far)
        );
        let client = turnscope::mcp::client("s", client.unwrap());
        for tool in ["succeeds", "fails", "breaks"] {
            let arguments = json!({ "text": MARKER }).as_object().cloned().unwrap();
            let reply = client
                .call_tool(CallToolRequestParams::new(tool).with_arguments(arguments))
                .await;
            assert!(format!("{reply:?}").contains(MARKER));
        }
        tracing::warn!("the key is {KEY}");
    };
    turnscope::run("agent")
        .goal(format!("deploy with {KEY}"))
        .trace(work)
        .await;
    telemetry.shutdown_within(PATIENCE).unwrap();
}

#[test]
fn no_content_and_no_key_reaches_the_file_the_collector_or_stderr() {
    if is_agent() {
        return agent();
    }
    let (scratch, collector) = (Scratch::new(), Collector::start());
    let output = agent_process(scratch.folder.path(), &collector.url())
        .env("RUST_LOG", "trace")
        .output()
        .unwrap();
    let (stderr, file) = (String::from_utf8(output.stderr).unwrap(), scratch.text());
    assert!(
        output.status.success() && stderr.contains("the key is [redacted]"),
        "{stderr}"
    );
    assert!(file.contains("deploy with [redacted]") && collector.saw("deploy with [redacted]"));
    assert_eq!(scratch.rows("events.v1").len(), 3);
    for secret in [MARKER, "Zx81Lq0v"] {
        assert!(
            !file.contains(secret) && !stderr.contains(secret) && !collector.saw(secret),
            "{secret}: {stderr}"
        );
    }
}
