//! An OpenAI-compatible endpoint that follows a script.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing::post};
use futures_util::{StreamExt, stream};
use rig_agent::AgentBuilder;
use rig_core::providers::openai::OpenAIConfig;
use serde_json::{Value, json};
use tokio::sync::Notify;

/// In every prompt, argument and answer.
pub const CONTENT: &str = "marmalade";
/// How long a streamed reply takes after its first chunk.
pub const STREAMING_TIME: Duration = Duration::from_millis(40);

#[derive(Clone)]
pub enum Step {
    Call(&'static [&'static str]),
    Answer,
    Fail,
    /// Says that the request has come, and never answers.
    Hang(Arc<Notify>),
}

/// Each reply costs 100 input tokens, 60 of them cached, and 7 output tokens, 2 of them reasoning.
pub async fn scripted(steps: &[Step]) -> AgentBuilder {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let routes = Router::new().route("/v1/chat/completions", post(reply));
    tokio::spawn(axum::serve(listener, routes.with_state(steps.to_vec())).into_future());
    let provider = OpenAIConfig::new("key").with_base_url(url).client();
    AgentBuilder::new(provider.chat("tiny")).default_max_turns(8)
}

async fn reply(State(steps): State<Vec<Step>>, Json(request): Json<Value>) -> Response {
    let messages = request["messages"].as_array().unwrap().iter();
    let turn = messages
        .filter(|message| message["role"] == "assistant")
        .count();
    let call = |(index, name)| {
        let function = json!({"name": name, "arguments": json!({"text": CONTENT}).to_string()});
        json!({"index": index, "id": format!("call_{turn}_{index}"), "type": "function", "function": function})
    };
    let (message, reason) = match &steps[turn] {
        Step::Call(tools) => {
            let calls: Vec<_> = tools.iter().enumerate().map(call).collect();
            (
                json!({"role": "assistant", "tool_calls": calls}),
                "tool_calls",
            )
        }
        Step::Answer => (json!({"role": "assistant", "content": CONTENT}), "stop"),
        Step::Fail => return (StatusCode::BAD_REQUEST, CONTENT).into_response(),
        Step::Hang(reached) => {
            reached.notify_one();
            std::future::pending().await
        }
    };
    let usage = json!({
        "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens": 7, "completion_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 107,
    });
    let streamed = request["stream"] == true;
    let object = if streamed {
        "chat.completion.chunk"
    } else {
        "chat.completion"
    };
    let body = |choice: Value, usage: Value| json!({"id": "r1", "object": object, "created": 1, "model": "tiny-1", "choices": [choice], "usage": usage});
    if !streamed {
        let choice = json!({"index": 0, "message": message, "finish_reason": reason});
        return Json(body(choice, usage)).into_response();
    }
    let first = body(json!({"index": 0, "delta": message}), Value::Null);
    let last = body(
        json!({"index": 0, "delta": {}, "finish_reason": reason}),
        usage,
    );
    let rest = async move {
        tokio::time::sleep(STREAMING_TIME).await;
        format!("data: {last}\n\ndata: [DONE]\n\n")
    };
    let chunks = stream::iter([format!("data: {first}\n\n")]).chain(stream::once(rest));
    let body = Body::from_stream(chunks.map(Ok::<_, std::convert::Infallible>));
    ([("content-type", "text/event-stream")], body).into_response()
}
