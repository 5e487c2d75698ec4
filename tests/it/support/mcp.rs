//! An rmcp server with a tool for each way that a call can go, and ways to connect to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use rmcp::model::*;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RequestContext, RunningService};
use rmcp::{RoleClient, RoleServer, ServerHandler, Service, ServiceExt};
use serde_json::{Value, json};
use turnscope::retry::Refusal;
use turnscope::testing::Capture;

pub(crate) use super::captured::{outcomes, rows};
use super::scratch::PATIENCE;

#[derive(Clone, Default)]
pub(crate) struct Tools {
    pub(crate) calls: Arc<AtomicU32>,
    pub(crate) hanging: Arc<tokio::sync::Notify>,
}

fn text(text: impl ToString) -> Vec<ContentBlock> {
    vec![ContentBlock::text(text.to_string())]
}

pub(crate) fn from_json<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn task(id: &str, mut state: Value) -> Value {
    let common = json!({"taskId": id, "createdAt": "2027-01-01T00:00:00Z", "lastUpdatedAt": "2027-01-01T00:00:00Z"});
    state
        .as_object_mut()
        .unwrap()
        .extend(from_json::<JsonObject>(common));
    state
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(
            ServerCapabilities::builder()
                .enable_tools()
                .enable_prompts()
                .enable_tasks()
                .build(),
        )
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.calls.fetch_add(1, SeqCst);
        let arguments = Value::from(params.arguments.unwrap_or_default());
        let result = match &*params.name {
            "meta" => CallToolResult::success(text(json!(context.meta))),
            "fail" if arguments["fixed"] != true => CallToolResult::error(text(arguments)),
            "structured" => from_json(json!({"content": [], "structuredContent": arguments})),
            "reject" => return Err(ErrorData::internal_error(arguments.to_string(), None)),
            "refuse" => return Err(Refusal::new("not that").into()),
            "panic" => std::panic::resume_unwind(Box::new("on purpose")),
            "hang" => {
                self.hanging.notify_one();
                context.ct.cancelled().await;
                CallToolResult::success(text("too late"))
            }
            "progress" => {
                let token = context.meta.get_progress_token().unwrap();
                context
                    .peer
                    .notify_progress(ProgressNotificationParam::new(token, 1.0))
                    .await
                    .unwrap();
                CallToolResult::success(text("done"))
            }
            "ask" => {
                let roots = from_json(json!({"method": "roots/list"}));
                turnscope::mcp::ask_client(&context.peer, roots)
                    .await
                    .unwrap();
                CallToolResult::success(text("asked"))
            }
            "rounds" if params.request_state.is_none() => {
                let round = json!({"resultType": "input_required", "requestState": "s", "inputRequests": {"a": {"method": "roots/list"}}});
                return Ok(from_json::<InputRequiredResult>(round).into());
            }
            "rounds" => CallToolResult::error(text("after a round")),
            "task" => {
                let handle = task(
                    arguments["id"].as_str().unwrap(),
                    json!({"resultType": "task", "status": "working"}),
                );
                return Ok(from_json::<CreateTaskResult>(handle).into());
            }
            _ => CallToolResult::success(text(arguments)),
        };
        Ok(result.into())
    }

    /// A task's id says how it ends.
    async fn get_task(
        &self,
        params: GetTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        let state = match &*params.task_id {
            "fails" => json!({"status": "completed", "result": {"content": [], "isError": true}}),
            "breaks" => json!({"status": "failed", "error": {"code": -32603, "message": "no"}}),
            "expired" => return Err(ErrorData::invalid_params("no such task", None)),
            _ => json!({"status": "working"}),
        };
        Ok(from_json(task(&params.task_id, state)))
    }

    async fn cancel_task(
        &self,
        _: CancelTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }
}

pub(crate) fn legacy() -> ClientLifecycleMode {
    ClientLifecycleMode::Initialize
}

pub(crate) fn modern() -> ClientLifecycleMode {
    ClientLifecycleMode::Discover {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
    }
}

pub(crate) async fn connect<S: Service<RoleClient>>(
    client: S,
    server: impl ServerHandler,
    mode: ClientLifecycleMode,
) -> RunningService<RoleClient, S> {
    let (near, far) = tokio::io::duplex(4096);
    tokio::spawn(async { server.serve(far).await.unwrap().waiting().await });
    client.serve_with_lifecycle(near, mode).await.unwrap()
}

pub(crate) fn call(tool: &'static str, arguments: Value) -> CallToolRequestParams {
    CallToolRequestParams::new(tool).with_arguments(from_json(arguments))
}

/// On one thread, so that the tasks that rmcp spawns see this thread's subscriber.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime
        .block_on(async { tokio::time::timeout(4 * PATIENCE, work).await })
        .unwrap()
}

pub(crate) fn captured(work: impl Future<Output = ()>) -> Capture {
    let capture = Capture::new();
    capture.run_blocking(|| block_on(work));
    capture
}
