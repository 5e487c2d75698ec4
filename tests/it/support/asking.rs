//! Requests to the mock model in each API's form, and the rows that they leave.

use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use serde_json::{Value, json};
use turnscope::Builder;
use turnscope::client::TraceModels;

use super::http;
use super::model::{Api, Bill, Model, Reply};
use super::scratch::{Scratch, traced};

pub(crate) const SYSTEM: &str = "Be brief.";
pub(crate) const ANSWER: &str = "I will \"read\" it: {ä} 🌍\n";

/// Each API, plain and streamed.
pub(crate) fn every_form() -> impl Iterator<Item = (Api, bool)> {
    (Api::ALL.into_iter()).flat_map(|api| [(api, false), (api, true)])
}

/// Text and two tool calls, from a more exact model than was asked for.
pub(crate) fn full_reply() -> Reply {
    (Reply::text(ANSWER).model("asked-2027"))
        .and_call("read", json!({"path": "b.txt"}))
        .and_call("list", json!({}))
}

/// A request with a system prompt, a tool, and a turn in which `read` answered "file text".
pub(crate) fn request(api: Api, stream: bool, prompt: &str) -> Value {
    let (arguments, result) = (json!({"path": "a.txt"}), "file text");
    let (schema, quoted) = (json!({"type": "object"}), arguments.to_string());
    let user = json!({"role": "user", "content": prompt});
    let chat = |arguments: Value| {
        let call = json!({"id": "c1", "type": "function", "function": {"name": "read", "arguments": arguments}});
        json!({
            "model": "asked", "stream": stream, "stream_options": {"include_usage": true},
            "tools": [{"type": "function", "function": {"name": "read", "parameters": schema}}],
            "messages": [
                {"role": "system", "content": SYSTEM}, user,
                {"role": "assistant", "content": null, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "c1", "content": result},
            ],
        })
    };
    match api {
        Api::Chat => chat(quoted.into()),
        Api::Ollama => chat(arguments),
        Api::Responses => json!({
            "model": "asked", "stream": stream, "instructions": SYSTEM,
            "tools": [{"type": "function", "name": "read", "parameters": schema}],
            "input": [
                user,
                {"type": "function_call", "call_id": "c1", "name": "read", "arguments": quoted},
                {"type": "function_call_output", "call_id": "c1", "output": result},
            ],
        }),
        Api::Anthropic => json!({
            "model": "asked", "stream": stream, "system": SYSTEM,
            "tools": [{"name": "read", "input_schema": schema}],
            "messages": [
                user,
                {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "read", "input": arguments}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": result}]},
            ],
        }),
        Api::Gemini => json!({
            "systemInstruction": {"parts": [{"text": SYSTEM}]},
            "tools": [{"functionDeclarations": [{"name": "read", "parameters": schema}]}],
            "contents": [
                {"role": "user", "parts": [{"text": prompt}]},
                {"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "read", "args": arguments}}]},
                {"role": "user", "parts": [{"functionResponse": {"id": "c1", "response": result}}]},
            ],
        }),
    }
}

pub(crate) fn url(model: &Model, api: Api, stream: bool) -> String {
    model.url()
        + match api {
            Api::Chat => "/v1/chat/completions",
            Api::Responses => "/v1/responses",
            Api::Anthropic => "/v1/messages",
            Api::Gemini if stream => "/v1beta/models/asked:streamGenerateContent?alt=sse",
            Api::Gemini => "/v1beta/models/asked:generateContent",
            Api::Ollama => "/api/chat",
        }
}

pub(crate) fn traced_client() -> ClientWithMiddleware {
    let client = ClientBuilder::new(http::client().build().unwrap());
    client.with(TraceModels::new()).build()
}

/// Sends `prompt` through the middleware, and leaves the reply unread.
pub(crate) async fn send(model: &Model, api: Api, stream: bool, prompt: &str) -> reqwest::Response {
    let post = traced_client().post(url(model, api, stream));
    let post = post.json(&request(api, stream, prompt));
    post.send().await.unwrap()
}

/// Sends `prompt` through the middleware, and reads the reply.
pub(crate) async fn ask(model: &Model, api: Api, stream: bool, prompt: &str) -> String {
    send(model, api, stream, prompt).await.text().await.unwrap()
}

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(work)
}

/// Does `work` in a run under a new layer, and shuts that down.
pub(crate) fn in_a_run(builder: Builder, work: impl Future<Output = ()>) {
    traced(builder, || {
        block_on(turnscope::run("agent").trace(|_| work))
    });
}

/// The end rows of the model calls in the file.
pub(crate) fn model_calls(scratch: &Scratch) -> Vec<Value> {
    let mut rows = scratch.rows("spans.v1");
    rows.retain(|row| row["kind"] == "model_call" && row["event"] == "end");
    rows
}

/// The rows of the model calls that `work` makes in a run.
pub(crate) fn calls_of(work: impl Future<Output = ()>) -> Vec<Value> {
    let scratch = Scratch::new();
    in_a_run(scratch.builder(), work);
    model_calls(&scratch)
}

/// These keys of each row.
pub(crate) fn columns(rows: &[Value], keys: &[&str]) -> Value {
    let of_row = |row: &Value| Value::from_iter(keys.iter().map(|&key| row[key].clone()));
    rows.iter().map(of_row).collect()
}

#[track_caller]
pub(crate) fn assert_as_billed(rows: &[Value], bills: &[Bill]) {
    assert!(!bills.is_empty());
    assert_eq!(rows.len(), bills.len(), "{rows:?}");
    for (row, bill) in rows.iter().zip(bills) {
        let expected = json!({
            "outcome": "ok", "model": "asked", "response_model": bill.model,
            "response_id": (bill.api != Api::Ollama).then_some(&bill.id),
            "finish_reason": bill.finish_reason, "tool_calls_asked": bill.calls.len(),
            "input_tokens": bill.tokens.input, "output_tokens": bill.tokens.output,
        });
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&row[key], value, "{key} of {:?} in {row}", bill.api);
        }
        for (key, tokens) in [
            ("cached_tokens", bill.tokens.cache_read),
            ("cache_write_tokens", bill.tokens.cache_write),
            ("cache_write_1h_tokens", bill.tokens.cache_write_1h),
            ("reasoning_tokens", bill.tokens.reasoning),
        ] {
            let recorded = row[key].as_u64().unwrap_or(0);
            assert_eq!(recorded, tokens, "{key} of {:?} in {row}", bill.api);
        }
    }
}
