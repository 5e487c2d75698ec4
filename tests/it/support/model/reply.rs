//! What a script answers, and what that is billed as.

use serde_json::Value;

use super::request::{Api, Request};

/// Tokens by turnscope's rule: the cache is part of `input`, and reasoning is part of `output`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// Part of `cache_write`.
    pub cache_write_1h: u64,
    pub reasoning: u64,
}

impl Tokens {
    /// Without the splits that `api` cannot report.
    fn as_reported_by(mut self, api: Api) -> Self {
        if api != Api::Anthropic {
            self.cache_write_1h = 0;
        }
        if matches!(api, Api::Gemini | Api::Ollama) {
            self.cache_write = 0;
        }
        if api == Api::Ollama {
            (self.cache_read, self.reasoning) = (0, 0);
        }
        self
    }
}

#[derive(Clone, Debug)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Value,
    /// The group of tools that it belongs to, in the Responses API.
    pub namespace: Option<String>,
}

/// What the model does with a request.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// By default, figures that differ from call to call and use every split.
    pub tokens: Option<Tokens>,
    /// By default, the model that was asked for.
    pub model: Option<String>,
    pub fault: Option<Fault>,
}

/// No reply with a fault is billed.
#[derive(Clone, Debug)]
pub enum Fault {
    /// This HTTP status, with this message in the API's error format.
    Status(u16, String),
    /// The stream ends in good order, but before its finish reason.
    Cut,
    /// The connection closes in the middle of the body.
    Disconnect,
    /// The stream reports an error with this message, after a status of 200.
    InStream(String),
    /// A status of 200, with this content type and body.
    Raw(&'static str, Vec<u8>),
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn call(name: impl Into<String>, arguments: Value) -> Self {
        Self::default().and_call(name, arguments)
    }

    pub fn status(status: u16) -> Self {
        Self::default().fault(Fault::Status(status, "The mock refuses.".into()))
    }

    pub fn and_call(mut self, name: impl Into<String>, arguments: Value) -> Self {
        self.calls.push(ToolCall {
            name: name.into(),
            arguments,
            namespace: None,
        });
        self
    }

    pub fn tokens(mut self, tokens: Tokens) -> Self {
        self.tokens = Some(tokens);
        self
    }

    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    pub fn fault(mut self, fault: Fault) -> Self {
        self.fault = Some(fault);
        self
    }
}

/// One answered call.
#[derive(Clone, Debug)]
pub struct Bill {
    pub api: Api,
    /// Ollama does not send it.
    pub id: String,
    /// The model that answered.
    pub model: String,
    pub tokens: Tokens,
    /// In the API's word. The Responses API has none, so this is Chat's there.
    pub finish_reason: &'static str,
    pub text: String,
    /// Each with its id.
    pub calls: Vec<(String, ToolCall)>,
}

impl Bill {
    pub(super) fn new(request: &Request, reply: &Reply, number: u64) -> Self {
        let tokens = reply.tokens.unwrap_or(Tokens {
            input: 1000 + 101 * number,
            output: 50 + 7 * number,
            cache_read: 400 + number,
            cache_write: 200 + number,
            cache_write_1h: 30 + number,
            reasoning: 10 + number,
        });
        let (id, call_id, stop, tool_stop) = match request.api {
            Api::Chat => ("chatcmpl-", "call_", "stop", "tool_calls"),
            Api::Responses => ("resp_", "call_", "stop", "tool_calls"),
            Api::Anthropic => ("msg_", "toolu_", "end_turn", "tool_use"),
            Api::Gemini => ("gemini-", "call_", "STOP", "STOP"),
            Api::Ollama => ("ollama-", "call_", "stop", "stop"),
        };
        let calls = reply.calls.iter().cloned().enumerate();
        Self {
            api: request.api,
            id: format!("{id}{number:04}"),
            model: reply.model.as_ref().unwrap_or(&request.model).clone(),
            tokens: tokens.as_reported_by(request.api),
            finish_reason: [tool_stop, stop][usize::from(reply.calls.is_empty())],
            text: reply.text.clone(),
            calls: calls
                .map(|(index, call)| (format!("{call_id}{number:04}x{index}"), call))
                .collect(),
        }
    }
}
