//! Reads the GenAI conventions, one attribute at a time. The last value of a key counts.

use std::mem::take;

use opentelemetry::{Array, Value};

use crate::keys;
use crate::measure::{measure_text, size_of_text};
use crate::names::Name;
use crate::record::{Detail, ModelCallRecord, Outcome, ToolCallRecord, Usage, bounded};

/// What a span's attributes have said so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct GenAi {
    pub(crate) operation: Option<Name>,
    pub(crate) tool: ToolCallRecord,
    pub(crate) model: ModelCallRecord,
    pub(crate) error_type: Option<Name>,
    /// What the span says of its own end.
    pub(crate) outcome: Option<Outcome>,
    /// Tokens were billed, though perhaps under a key or in a form that we cannot read.
    pub(crate) has_usage: bool,
}

impl GenAi {
    /// Whether [`read`](Self::read) may find something under this key.
    pub(crate) fn reads(key: &str) -> bool {
        let prefixes = ["gen_ai.", "otel.status", keys::ERROR_TYPE, keys::SERVER];
        prefixes.iter().any(|prefix| key.starts_with(prefix))
    }

    pub(crate) fn read(&mut self, key: &str, value: &Value) {
        match value {
            Value::Array(Array::String(texts)) => {
                (texts.iter().take(1)).for_each(|first| self.read_text(key, first.as_str()));
            }
            value => self.read_text(key, &value.as_str()),
        }
    }

    pub(crate) fn read_text(&mut self, key: &str, text: &str) {
        let (tool, model, name) = (&mut self.tool, &mut self.model, || Some(bounded(text)));
        match key {
            keys::OPERATION => self.operation = name(),
            keys::ERROR_TYPE => self.error_type = name(),
            keys::TOOL_NAME => tool.name = bounded(text),
            keys::TOOL_CALL_ID => tool.tool_call_id = name(),
            keys::SERVER => tool.server = name(),
            keys::TOOL_ARGUMENTS => (tool.bytes_in, tool.args_hash) = measure_text(text).unzip(),
            keys::TOOL_RESULT => tool.bytes_out = size_of_text(text),
            keys::PROVIDER => model.provider = name(),
            "gen_ai.system" => model.provider = model.provider.take().or_else(name),
            keys::REQUEST_MODEL => model.model = name(),
            keys::RESPONSE_MODEL => model.response_model = name(),
            keys::RESPONSE_ID => model.response_id = name(),
            "gen_ai.response.time_to_first_chunk" => {
                let seconds = text
                    .parse()
                    .ok()
                    .filter(|seconds: &f64| (0.0..1e9).contains(seconds));
                model.first_chunk_ms = seconds.map(|seconds| (seconds * 1e6).round() / 1e3);
            }
            // A `tracing` field holds no array, so frameworks write one as text.
            keys::FINISH_REASONS => {
                let first = text.split(',').next().unwrap_or_default();
                model.finish_reason = Some(bounded(first.trim_matches(['[', ']', '"'])));
            }
            "otel.status_description" => self.outcome = Some(Outcome::Error),
            "otel.status_code" => {
                self.outcome = match text.to_ascii_lowercase().as_str() {
                    "ok" => Some(Outcome::Ok),
                    "unset" => None,
                    _ => Some(Outcome::Error),
                }
            }
            _ => {
                if let Some(part) = key.strip_prefix(keys::USAGE_PREFIX) {
                    self.read_usage(part, text);
                }
            }
        }
    }

    /// The keys have been renamed twice, and frameworks of every age are in use.
    fn read_usage(&mut self, part: &str, text: &str) {
        let count = text.parse().ok().or_else(|| loose_count(text));
        self.has_usage |= part.ends_with("tokens") && count != Some(0) && text != "None";
        let usage = &mut self.model.usage;
        let tokens = match part {
            "input_tokens" | "prompt_tokens" => &mut usage.input,
            "output_tokens" | "completion_tokens" => &mut usage.output,
            "cache_read.input_tokens" | "cache_read_input_tokens" => &mut usage.cached,
            "cache_creation.input_tokens"
            | "cache_creation_input_tokens"
            | "cache_write.input_tokens" => &mut usage.cache_write,
            "details.ephemeral_1h_input_tokens" => &mut usage.cache_write_1h,
            "reasoning.output_tokens" | "reasoning_tokens" => &mut usage.reasoning,
            _ => return,
        };
        *tokens = count;
    }

    fn is_tool_call(&self) -> bool {
        !self.tool.name.is_empty()
            && matches!(self.operation.as_deref(), Some(keys::EXECUTE_TOOL) | None)
    }

    fn is_model_call(&self) -> bool {
        let operation = self.operation.as_deref().unwrap_or_default();
        let known = ["chat", "generate_content", "text_completion", EMBEDDINGS];
        known.iter().any(|known| operation.starts_with(known))
    }

    /// None until the attributes say that this is a tool or model call.
    pub(crate) fn call(&self) -> Option<Detail> {
        (self.is_tool_call() || self.is_model_call()).then(|| self.clone().take_call(Box::new))?
    }

    /// `boxed` puts a model call on the heap.
    #[inline(always)]
    pub(crate) fn take_call(
        &mut self,
        boxed: impl FnOnce(ModelCallRecord) -> Box<ModelCallRecord>,
    ) -> Option<Detail> {
        match self.is_tool_call() {
            true => Some(Detail::ToolCall(take(&mut self.tool))),
            false => (self.is_model_call())
                .then(|| Detail::ModelCall(boxed(take(self).into_model_call()))),
        }
    }

    /// The span as a model call, whatever it calls itself.
    #[inline]
    pub(crate) fn into_model_call(self) -> ModelCallRecord {
        let usage = self.usage().unwrap_or_default();
        let purpose = self.operation.filter(|operation| operation == EMBEDDINGS);
        ModelCallRecord {
            usage,
            purpose: purpose.or(self.model.purpose),
            ..self.model
        }
    }

    pub(crate) fn usage(&self) -> Option<Usage> {
        let mut usage = self.model.usage;
        if self.operation.as_deref() == Some(EMBEDDINGS) {
            // An embedding has no output, and so no key for it.
            usage.output = usage.output.or(usage.input.map(|_| 0));
        }
        (usage != Usage::default()).then_some(usage)
    }
}

/// A count as `Debug` writes an option, or as a float.
fn loose_count(text: &str) -> Option<u64> {
    let number = text.trim_start_matches("Some(").trim_end_matches(')');
    let whole = |count: &f64| *count >= 0.0 && count.fract() == 0.0;
    let from_float = || number.parse().ok().filter(whole).map(|count| count as u64);
    number.parse().ok().or_else(from_float)
}

const EMBEDDINGS: &str = "embeddings";
