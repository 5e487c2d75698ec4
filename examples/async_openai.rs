//! An `async-openai` agent whose run, turns, model calls and tool calls are traced by five lines.
//!
//! `cargo run --example async_openai -- gpt-5 "Which crates does Cargo.toml name?"`, with
//! `OPENAI_API_KEY` or `OPENAI_BASE_URL` set. Then `turnscope tree` draws the run.

#![allow(clippy::print_stdout)]

use anyhow::{Context, Result, bail};
use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{
    ChatCompletionMessageToolCalls, CreateChatCompletionRequest, FunctionCall,
};
use serde_json::{Value, from_value, json};

const MAX_TURNS: usize = 8;

#[tokio::main]
async fn main() -> Result<()> {
    // Only needed where async-openai's default features are off, as they are in this repository.
    #[allow(deprecated, reason = "`ring` builds without CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let [_, model, question] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: async_openai MODEL QUESTION");
    };

    let _telemetry = turnscope::init()?;
    let client = Client::new().with_http_service(turnscope::client::openai_service());
    let answering = answer(&client, model, question);
    println!("{}", turnscope::run("reader").trace(|_| answering).await?);
    Ok(())
}

async fn answer(client: &Client<OpenAIConfig>, model: &str, question: &str) -> Result<String> {
    let parameters = json!({"type": "object", "properties": {"path": {"type": "string"}}});
    let mut request = from_value(json!({
        "model": model,
        "messages": [{"role": "user", "content": question}],
        "tools": [{"type": "function", "function": {"name": "read_file", "parameters": parameters}}],
    }))?;
    for _ in 0..MAX_TURNS {
        let turn = take_turn(client, &mut request);
        if let Some(answer) = turnscope::turn().trace(|_| turn).await? {
            return Ok(answer);
        }
    }
    bail!("no answer in {MAX_TURNS} turns")
}

/// The answer, once the model asks for no more tools.
async fn take_turn(
    client: &Client<OpenAIConfig>,
    request: &mut CreateChatCompletionRequest,
) -> Result<Option<String>> {
    let mut reply = client.chat().create(request.clone()).await?;
    let message = reply.choices.pop().context("no choices")?.message;
    request.messages.push(from_value(json!(message))?);
    let Some(calls) = message.tool_calls.filter(|calls| !calls.is_empty()) else {
        return Ok(Some(message.content.unwrap_or_default()));
    };
    for call in calls {
        let ChatCompletionMessageToolCalls::Function(call) = call else {
            bail!("the model asked for a kind of tool that was not offered");
        };
        let FunctionCall { name, arguments } = &call.function;
        let text = (turnscope::tool(name).arguments(arguments)).trace(|_| read_file(arguments));
        let text = text.await.unwrap_or_else(|error| error.to_string());
        let result = json!({"role": "tool", "tool_call_id": call.id, "content": text});
        request.messages.push(from_value(result)?);
    }
    Ok(None)
}

/// Reads only below the working folder, since the model chooses the path.
async fn read_file(arguments: &str) -> Result<String> {
    let arguments: Value = serde_json::from_str(arguments)?;
    let path = std::fs::canonicalize(arguments["path"].as_str().context("no path")?)?;
    if !path.starts_with(std::fs::canonicalize(".")?) {
        bail!("that file is outside the working folder");
    }
    Ok(tokio::fs::read_to_string(path).await?)
}
