//! What crosses an MCP connection with a request: its run, its tools and its ids.
#![allow(
    deprecated,
    reason = "servers of the older protocol still ask for sampling"
)]

use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::{ClientHandler, RoleClient, RoleServer, ServerHandler};
use serde_json::{Value, json};
use turnscope::mcp;
use turnscope::testing::Capture;

use crate::support::mcp::*;

fn ask_model(model: &str) {
    turnscope::model_call("acme", model).trace_blocking(|_| ());
}

fn tools() -> Value {
    let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
    json!({"tools": [tool("Read"), tool("Write")]})
}

fn rows_with(capture: &Capture, key: &str) -> Vec<Value> {
    let events = capture.events();
    let rows = events.lines().map(|line| line.parse::<Value>().unwrap());
    rows.filter(|row| !row[key].is_null() && row["event"] != "open")
        .collect()
}

struct Asking;

impl ServerHandler for Asking {
    async fn get_prompt(
        &self,
        _: GetPromptRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        ask_model("in the server");
        let params = json!({"messages": [], "maxTokens": 1});
        let sampling = from_json(json!({"method": "sampling/createMessage", "params": params}));
        mcp::ask_client(&context.peer, sampling).await.unwrap_err();
        Ok(GetPromptResult::new(Vec::new()).into())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(from_json(tools()))
    }
}

impl ClientHandler for Asking {
    async fn create_message(
        &self,
        _: CreateMessageRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<CreateMessageResult, ErrorData> {
        ask_model("in the client");
        Err(ErrorData::internal_error("no answer", None))
    }
}

#[test]
fn a_model_call_in_a_prompt_or_sampling_handler_belongs_to_the_callers_run() {
    let capture = captured(async {
        let (handler, server) = (mcp::client_handler("s", Asking), mcp::server("s", Asking));
        let connecting = turnscope::run("agent").id("that connected").start();
        let client = mcp::client(
            "s",
            connecting.wrap(connect(handler, server, legacy())).await,
        );
        let ask = client.get_prompt(GetPromptRequestParams::new("greet"));
        let run = turnscope::run("agent").id("that asked");
        run.trace(|_| ask).await.unwrap();
    });
    let calls = rows_with(&capture, "model");
    let runs = calls.iter().map(|row| json!([row["model"], row["run_id"]]));
    assert_eq!(
        runs.collect::<Value>(),
        json!([
            ["in the server", "that asked"],
            ["in the client", "that asked"]
        ])
    );
}

#[test]
fn the_client_gives_its_run_a_hash_of_each_listed_tool() {
    let capture = captured(async {
        let client = mcp::client("s", connect((), Asking, legacy()).await);
        let listing = turnscope::run("agent").trace(|_| client.list_all_tools());
        listing.await.unwrap();
        let by_hand = turnscope::run("agent").tools(format!("{:#}", tools()));
        by_hand.trace_blocking(|_| ());
    });
    let runs = rows_with(&capture, "tool_shas");
    let shas = &runs[0]["tool_shas"];
    assert!(shas["Read"].is_string() && shas["Read"] != shas["Write"]);
    assert_eq!(*shas, runs[1]["tool_shas"]);
}

#[test]
fn the_server_records_the_id_that_an_agent_gave_a_call() {
    let capture = captured(async {
        let client = connect((), mcp::server("tools", Tools::default()), legacy()).await;
        let params = json!({"name": "echo", "_meta": {"claudecode/toolUseId": "toolu_1"}});
        client.call_tool(from_json(params)).await.unwrap();
    });
    assert_eq!(
        rows(&capture.events(), "server")[0]["tool_call_id"],
        "toolu_1"
    );
}
