//! What crosses an MCP connection with a request: its run, its trace state and its ids.
#![allow(
    deprecated,
    reason = "servers of the older protocol still ask for sampling"
)]

use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::{ClientHandler, RoleClient, RoleServer, ServerHandler};
use serde_json::{Value, json};
use turnscope::mcp;
use turnscope::mcp::tap::Tap;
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
fn tracestate_may_come_in_several_headers() {
    Capture::new().run_blocking(|| {
        let request = http::Request::builder()
            .header("traceparent", format!("00-{:032x}-{:016x}-01", 1, 1))
            .header("tracestate", "a=1")
            .header("tracestate", "b=2,c=3");
        let run = turnscope::run("proxy").start();
        let exchange = Tap::new(&run, "files").http(&request.body(()).unwrap().into_parts().0);
        let mut body = br#"{"id":1,"method":"tools/call","params":{"name":"Read"}}"#.to_vec();
        exchange.request_body(&body).apply(&mut body);
        let passed = String::from_utf8(body).unwrap();
        assert!(passed.contains(r#",a=1,b=2,c=3""#), "{passed}");
    });
}

#[test]
fn the_client_and_the_proxy_give_their_runs_the_same_hash_of_each_listed_tool() {
    let capture = captured(async {
        let client = mcp::client("s", connect((), Asking, legacy()).await);
        let listing = turnscope::run("agent").trace(|_| client.list_all_tools());
        listing.await.unwrap();
        turnscope::run("proxy").trace_blocking(|run| {
            let channel = Tap::new(&run, "s").pipe();
            let _ = channel.client_sent(br#"{"id":1,"method":"tools/list"}"#);
            channel.server_sent(format!("{:#}", json!({"id": 1, "result": tools()})).as_bytes());
        });
    });
    let runs = rows_with(&capture, "tool_shas");
    let shas = &runs[0]["tool_shas"];
    assert!(shas["Read"].is_string() && shas["Read"] != shas["Write"]);
    assert_eq!(*shas, runs[1]["tool_shas"]);
}

#[test]
fn the_proxy_and_the_server_record_the_id_that_an_agent_gave_a_call() {
    let capture = captured(async {
        let client = connect((), mcp::server("tools", Tools::default()), legacy()).await;
        let run = turnscope::run("proxy").start();
        let channel = Tap::new(&run, "tools").pipe();
        for meta in [
            json!({"claudecode/toolUseId": "toolu_1"}),
            json!({"callId": "call_2"}),
        ] {
            let params = json!({"name": "echo", "_meta": meta});
            let request = json!({"id": 1, "method": "tools/call", "params": params});
            let _ = channel.client_sent(request.to_string().as_bytes());
            channel.server_sent(br#"{"id":1,"result":{}}"#);
            client.call_tool(from_json(params)).await.unwrap();
        }
    });
    for side in ["proxy", "server"] {
        let rows = rows(&capture.events(), side);
        let ids: Value = rows.iter().map(|row| row["tool_call_id"].clone()).collect();
        assert_eq!(ids, json!(["toolu_1", "call_2"]));
    }
}
