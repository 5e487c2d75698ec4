//! The model: a script, or any endpoint that speaks OpenAI's chat completions.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use turnscope::client::TraceModels;

use crate::script::Script;

const MAX_TOKENS: u32 = 512;

pub(crate) enum Model {
    Scripted(Script),
    Endpoint { url: String, name: String },
}

/// The model answered 429.
#[derive(Debug)]
pub(crate) struct RateLimited;

impl fmt::Display for RateLimited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the model answered 429 Too Many Requests")
    }
}

pub(crate) struct ToolRequest {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: Value,
}

impl ToolRequest {
    pub(crate) fn all_in(message: &Value) -> Vec<Self> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let request = |call: &Value| Self {
            id: text(&call["id"]),
            name: text(&call["function"]["name"]),
            // Broken JSON becomes a call without arguments, whose error the model gets to see.
            arguments: serde_json::from_str(&text(&call["function"]["arguments"]))
                .unwrap_or_default(),
        };
        message["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
            .map(request)
            .collect()
    }
}

impl Model {
    /// The assistant's next message.
    pub(crate) async fn chat(
        &self,
        purpose: &str,
        messages: &[Value],
        tools: &Value,
    ) -> Result<Value> {
        let (provider, name) = match self {
            Self::Scripted(_) => ("scripted", "scripted"),
            Self::Endpoint { name, .. } => ("openai", name.as_str()),
        };
        // Left to choose, a small model answers in prose and never looks at the code.
        let request = json!({
            "model": name, "messages": messages, "max_tokens": MAX_TOKENS,
            "tools": tools, "tool_choice": "required",
        });
        // The middleware needs no span around it. This one adds the purpose.
        let call = turnscope::model_call(provider, name).purpose(purpose);
        let traced = call.trace(async |call| match self {
            Self::Scripted(script) => {
                call.request(&request);
                let (status, reply) = script.reply(&request).await;
                call.http_status(status);
                call.response(&reply);
                ensure!(status != 429, RateLimited);
                Ok(reply)
            }
            Self::Endpoint { url, .. } => post(url, &request).await,
        });
        let mut reply = traced.await?;
        let message = reply.pointer_mut("/choices/0/message");
        Ok(message.context("the model's reply has no choices")?.take())
    }
}

/// reqwest is built here without a TLS provider of its own, and only HTTPS needs the system's roots.
#[allow(deprecated, reason = "`ring` builds without CMake")]
pub(crate) fn http_client(url: &str) -> reqwest::Result<reqwest::Client> {
    let _ = rustls::crypto::ring::default_provider().install_default();
    match url.starts_with("http://") {
        true => reqwest::Client::builder().tls_certs_only([]).build(),
        false => reqwest::Client::builder().build(),
    }
}

async fn post(base_url: &str, body: &Value) -> Result<Value> {
    let client = reqwest_middleware::ClientBuilder::new(http_client(base_url)?);
    let client = client.with(TraceModels::new()).build();
    let url = format!("{}/chat/completions", base_url.trim_end_matches('/'));
    let mut request = client
        .post(url)
        .json(body)
        .timeout(Duration::from_secs(300));
    if let Ok(key) = std::env::var("OPENAI_API_KEY") {
        request = request.bearer_auth(key);
    }
    let response = request.send().await.context("cannot reach the model")?;
    let (status, text) = (response.status(), response.text().await?);
    ensure!(status != 429, RateLimited);
    ensure!(status.is_success(), "the model answered {status}: {text}");
    serde_json::from_str(&text).context("the model's reply is not JSON")
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scripted(_) => {
                f.write_str("scripted (its tokens are estimates; --model-url uses a real one)")
            }
            Self::Endpoint { name, .. } => f.write_str(name),
        }
    }
}
