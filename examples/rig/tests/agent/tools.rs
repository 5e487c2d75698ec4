//! Tools for the agent: an MCP server's, and some in this process.

use std::sync::Arc;
use std::time::Duration;

use rig_core::message::ToolName;
use rig_core::tool::{DynamicTool, ToolExecutionError, ToolOutput};
use rmcp::{ErrorData, ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use serde_json::json;
use tokio::sync::Notify;
use turnscope::testing::Capture;

use crate::model::CONTENT;

pub const SLOW: Duration = Duration::from_millis(30);

struct Files;

#[tool_router]
impl Files {
    #[tool(description = "Succeeds")]
    fn read(&self) -> String {
        CONTENT.into()
    }

    #[tool(description = "Fails with a result")]
    fn missing(&self) -> Result<String, String> {
        Err(CONTENT.into())
    }

    #[tool(description = "Fails with a JSON-RPC error")]
    fn broken(&self) -> Result<String, ErrorData> {
        Err(ErrorData::internal_error(CONTENT, None))
    }
}

#[tool_handler]
impl ServerHandler for Files {}

/// rmcp's tasks take the thread's subscriber, so the server gets a thread that `capture` covers.
pub async fn on_server(capture: &Arc<Capture>) -> Vec<DynamicTool> {
    let (near, far) = tokio::io::duplex(1 << 16);
    let serve = async {
        let server = turnscope::mcp::server("files", Files).serve(far).await;
        server.unwrap().waiting().await.unwrap();
    };
    let capture = Arc::clone(capture);
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        capture.run_blocking(|| runtime.unwrap().block_on(serve));
    });
    let connection = ().serve(near).await.unwrap();
    let client = turnscope::mcp::client("files", connection.peer().clone());
    tokio::spawn(connection.waiting());
    rig_example::mcp_tools(&client).await.unwrap()
}

/// `hang` notifies `reached`, and never returns.
pub fn in_process(reached: &Arc<Notify>) -> Vec<DynamicTool> {
    let tool = |name: &'static str| {
        let reached = Arc::clone(reached);
        let schema = json!({"type": "object"});
        DynamicTool::new(ToolName::new(name).unwrap(), name, schema, move |_| {
            let reached = Arc::clone(&reached);
            Box::pin(async move {
                match name {
                    "slow" => tokio::time::sleep(SLOW).await,
                    "fail" => return Err(ToolExecutionError::invalid_args(CONTENT)),
                    "refuse" => return Err(ToolExecutionError::refused(CONTENT)),
                    "hang" => {
                        reached.notify_one();
                        std::future::pending().await
                    }
                    _ => {}
                }
                Ok(ToolOutput::text(CONTENT))
            })
        })
    };
    ["quick", "slow", "fail", "refuse", "hang"].map(tool).into()
}
