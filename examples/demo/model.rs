//! The model: a script, or any endpoint that speaks OpenAI's chat completions.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use turnscope::Usage;
use ureq::tls::{RootCerts, TlsConfig};

use crate::script::{self, Scenario};

const MAX_TOKENS: u32 = 512;

pub(crate) enum Model {
    Scripted(Scenario),
    Endpoint { url: String, name: String },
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
        let traced = turnscope::model_call(provider, name)
            .purpose(purpose)
            .trace(async |call| {
                let mut reply = match self {
                    Self::Scripted(scenario) => script::reply(*scenario, messages).await,
                    Self::Endpoint { url, .. } => {
                        // Left to choose, a small model answers in prose and never looks at the code.
                        let request = json!({
                            "model": name, "messages": messages, "max_tokens": MAX_TOKENS,
                            "tools": tools, "tool_choice": "required",
                        });
                        let url = format!("{}/chat/completions", url.trim_end_matches('/'));
                        tokio::task::spawn_blocking(move || post(&url, &request)).await??
                    }
                };
                if let Some(usage) = usage(&reply["usage"]) {
                    call.usage(usage);
                }
                let choice = reply
                    .pointer_mut("/choices/0")
                    .context("the model's reply has no choices")?;
                if let Some(reason) = choice["finish_reason"].as_str() {
                    call.finish_reason(reason);
                }
                Ok(choice["message"].take())
            });
        traced.await
    }
}

fn usage(usage: &Value) -> Option<Usage> {
    let mut counted = Usage::new(
        usage["prompt_tokens"].as_u64()?,
        usage["completion_tokens"].as_u64()?,
    );
    if let Some(cached) = usage["prompt_tokens_details"]["cached_tokens"].as_u64() {
        counted = counted.cached(cached);
    }
    if let Some(reasoning) = usage["completion_tokens_details"]["reasoning_tokens"].as_u64() {
        counted = counted.reasoning(reasoning);
    }
    Some(counted)
}

#[allow(deprecated, reason = "`ring` builds without CMake")]
fn post(url: &str, body: &Value) -> Result<Value> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::config::Config::builder()
        .tls_config(tls.build())
        .http_status_as_error(false);
    let mut request = config
        .timeout_global(Some(Duration::from_secs(300)))
        .build()
        .new_agent()
        .post(url);
    if let Ok(key) = std::env::var("OPENAI_API_KEY") {
        request = request.header("authorization", format!("Bearer {key}"));
    }
    let mut response = request
        .content_type("application/json")
        .send(body.to_string())
        .context("cannot reach the model")?;
    let text = response.body_mut().read_to_string()?;
    ensure!(
        response.status().is_success(),
        "the model answered {}: {text}",
        response.status()
    );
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
