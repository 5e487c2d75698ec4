//! Reads the GenAI attributes from the fields of a span that we did not open.

use std::fmt;

use serde_transcode::Transcoder;
use tracing::field::{Field, FieldSet, Visit};

use super::node::Live;
use super::{Detail, ModelDetail, ToolDetail, Usage};
use crate::keys;
use crate::measure::size_and_hash;
use crate::outcome::Outcome;
use crate::redact::name;

#[derive(Default)]
pub(super) struct GenAiFields {
    operation: Option<String>,
    tool: Option<String>,
    server: Option<String>,
    arguments: Option<(u64, u64)>,
    result_bytes: Option<u64>,
    provider: Option<String>,
    model: Option<String>,
    finish_reason: Option<String>,
    usage: Usage,
    error_type: Option<String>,
    /// What the span says of itself, which outranks an ERROR event.
    stated: Option<Outcome>,
    /// rig records how each tool call ended, so no outcome means that the call was dropped.
    pub(super) is_rig_tool: bool,
    /// rig records nothing of a model call that fails or is dropped: only the reply is missing.
    is_rig_chat: bool,
    has_reply: bool,
    pub(super) logged_error: bool,
    pub(super) panicked: bool,
}

impl GenAiFields {
    pub(super) fn new(declared: &FieldSet) -> Self {
        Self {
            is_rig_tool: declared.field(keys::RIG_TOOL_OUTCOME).is_some(),
            is_rig_chat: declared.field(keys::RIG_REQUEST_ID).is_some(),
            ..Self::default()
        }
    }

    /// None until the fields say that this is a tool or model call.
    pub(super) fn detail(&self) -> Option<Detail> {
        match self.operation.as_deref() {
            Some(keys::EXECUTE_TOOL) | None => Some(Detail::Tool(ToolDetail {
                name: self.tool.clone()?,
                server: self.server.clone(),
                ..ToolDetail::default()
            })),
            Some(keys::CHAT | "generate_content" | "text_completion") => {
                let (provider, model) = (self.provider.clone(), self.model.clone());
                Some(Detail::Model(ModelDetail {
                    provider,
                    model,
                    ..ModelDetail::default()
                }))
            }
            Some(_) => None,
        }
    }

    /// A model call's tokens. Those of an agent's span are totals, and count elsewhere.
    pub(super) fn usage(&self) -> Option<Usage> {
        let is_model = matches!(self.detail(), Some(Detail::Model(_)));
        (is_model && self.usage != Usage::default()).then_some(self.usage)
    }

    /// The provider is named when the request is made.
    fn lacks_reply(&self) -> bool {
        self.is_rig_chat && self.provider.is_some() && !self.has_reply && self.usage().is_none()
    }

    pub(super) fn outcome(&self) -> Outcome {
        match self.stated {
            Some(Outcome::Ok) | None if self.error_type.is_some() => Outcome::Error,
            Some(stated) => stated,
            None if self.panicked => Outcome::Crash,
            None if self.logged_error || self.lacks_reply() => Outcome::Error,
            None if self.is_rig_tool => Outcome::Cancelled,
            None => Outcome::Ok,
        }
    }

    /// Adds what was recorded while the span was open. An MCP wrapper inside it knows better.
    pub(super) fn complete(self, live: &mut Live) {
        if live.failure.is_none() {
            let no_reply = self.lacks_reply().then_some("no_reply".into());
            live.error_type = self.error_type.map(Into::into).or(no_reply);
        }
        match &mut live.detail {
            Detail::Tool(tool) => {
                tool.server = tool.server.take().or(self.server);
                tool.bytes_in = tool.bytes_in.or(self.arguments.map(|(bytes, _)| bytes));
                tool.args_hash = tool.args_hash.or(self.arguments.map(|(_, hash)| hash));
                tool.bytes_out = tool.bytes_out.or(self.result_bytes);
            }
            Detail::Model(model) => {
                model.provider = self.provider.or(model.provider.take());
                model.model = self.model.or(model.model.take());
                model.finish_reason = self.finish_reason.or(model.finish_reason.take());
                if !model.usage_on_child && self.usage != Usage::default() {
                    model.usage = self.usage;
                }
            }
            _ => {}
        }
    }
}

/// The size and hash of JSON text, or of other text as a JSON string.
fn measure_text(text: &str) -> Option<(u64, u64)> {
    let mut json = serde_json::Deserializer::from_str(text);
    size_and_hash(&Transcoder::new(&mut json))
        .filter(|_| json.end().is_ok())
        .or_else(|| size_and_hash(text))
}

impl Visit for GenAiFields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            keys::OPERATION => self.operation = Some(name(value)),
            keys::TOOL_NAME => self.tool = Some(name(value)),
            keys::SERVER => self.server = Some(name(value)),
            keys::PROVIDER => self.provider = Some(name(value)),
            keys::REQUEST_MODEL => self.model = Some(name(value)),
            keys::RESPONSE_ID | keys::RESPONSE_MODEL => self.has_reply = true,
            keys::FINISH_REASONS => {
                self.finish_reason = Some(name(value.trim_matches(['[', ']', '"'])))
            }
            keys::ERROR_TYPE | keys::RIG_TOOL_ERROR_TYPE => self.error_type = Some(name(value)),
            keys::TOOL_ARGUMENTS => self.arguments = measure_text(value),
            keys::TOOL_RESULT => self.result_bytes = measure_text(value).map(|(bytes, _)| bytes),
            "otel.status_description" => self.stated = Some(Outcome::Error),
            keys::RIG_TOOL_OUTCOME | "otel.status_code" => {
                self.stated = match value.to_ascii_lowercase().as_str() {
                    "ok" | "success" => Some(Outcome::Ok),
                    "skipped" | "denied" => Some(Outcome::Refused),
                    "unset" => None,
                    _ => Some(Outcome::Error),
                }
            }
            _ => {
                if let Ok(count) = value.parse() {
                    self.record_u64(field, count);
                }
            }
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        let tokens = match field.name() {
            keys::INPUT_TOKENS => &mut self.usage.input,
            keys::OUTPUT_TOKENS => &mut self.usage.output,
            keys::CACHED_TOKENS => &mut self.usage.cached,
            keys::CACHE_WRITE_TOKENS => &mut self.usage.cache_write,
            keys::REASONING_TOKENS | keys::RIG_REASONING_TOKENS => &mut self.usage.reasoning,
            _ => return,
        };
        *tokens = Some(value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if ["gen_ai.", "otel.status", keys::ERROR_TYPE, keys::SERVER]
            .iter()
            .any(|key| field.name().starts_with(key))
        {
            self.record_str(field, &format!("{value:?}"));
        }
    }
}
