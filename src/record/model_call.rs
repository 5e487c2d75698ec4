//! One request to a model.

use opentelemetry::{Array, Value};

use super::attributes::Attributes;
#[cfg(feature = "cli")]
use super::position::owned;
use super::position::{RowBase, text};
use super::usage::Usage;
use crate::events::SpanRow;
use crate::events::row::SPANS;
use crate::keys;

#[derive(Clone, Debug, Default)]
pub(crate) struct ModelCallRecord {
    pub(crate) provider: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) response_model: Option<String>,
    pub(crate) purpose: Option<String>,
    pub(crate) finish_reason: Option<String>,
    pub(crate) first_chunk_ms: Option<f64>,
    pub(crate) usage: Usage,
    /// A framework's span below this one exports the usage, so this one must not repeat it.
    pub(crate) usage_on_child: bool,
    /// An inner wrapper of the same call has joined this span.
    pub(crate) joined: bool,
}

impl ModelCallRecord {
    /// Makes an inner wrapper of the same call part of this span.
    pub(crate) fn join(&mut self, inner: Self) {
        self.joined = true;
        self.fill_from(inner);
    }

    /// Takes what this does not know yet from another view of the same call.
    pub(crate) fn fill_from(&mut self, other: Self) {
        self.provider = self.provider.take().or(other.provider);
        self.model = self.model.take().or(other.model);
        self.response_model = self.response_model.take().or(other.response_model);
        self.purpose = self.purpose.take().or(other.purpose);
        self.finish_reason = self.finish_reason.take().or(other.finish_reason);
        self.first_chunk_ms = self.first_chunk_ms.or(other.first_chunk_ms);
    }

    /// Takes the last values of a framework's span, which outrank those at its start.
    pub(crate) fn update_from(&mut self, mut latest: Self) {
        if self.usage_on_child || latest.usage == Usage::default() {
            latest.usage = self.usage;
        }
        (latest.usage_on_child, latest.joined) = (self.usage_on_child, self.joined);
        latest.fill_from(std::mem::take(self));
        *self = latest;
    }

    /// Takes the usage of a framework's span below. Several add up, as they do in a backend.
    pub(crate) fn add_usage_of_child(&mut self, usage: Usage) {
        let earlier = std::mem::replace(&mut self.usage_on_child, true).then_some(self.usage);
        self.usage = usage.plus(earlier.unwrap_or_default());
    }

    pub(super) fn add_attributes(self, out: &mut Attributes) {
        out.set(keys::OPERATION, keys::CHAT);
        self.add_own_attributes(out);
    }

    /// All but the operation, which a framework's span has already.
    pub(super) fn add_own_attributes(self, out: &mut Attributes) {
        let reasons = |reason: String| Value::Array(Array::String(vec![reason.into()]));
        let first_chunk = self.first_chunk_ms.map(|ms| ms / 1000.0);
        out.maybe(keys::PROVIDER, self.provider);
        out.maybe(keys::REQUEST_MODEL, self.model);
        out.maybe(keys::RESPONSE_MODEL, self.response_model);
        out.maybe(keys::PURPOSE, self.purpose);
        out.maybe(keys::FINISH_REASONS, self.finish_reason.map(reasons));
        out.maybe("gen_ai.request.stream", first_chunk.map(|_| true));
        out.maybe("gen_ai.response.time_to_first_chunk", first_chunk);
        if !self.usage_on_child {
            out.count(keys::INPUT_TOKENS, self.usage.input);
            out.count(keys::OUTPUT_TOKENS, self.usage.output);
            out.count(keys::CACHED_TOKENS, self.usage.cached);
            out.count(keys::CACHE_WRITE_TOKENS, self.usage.cache_write);
            out.count(keys::REASONING_TOKENS, self.usage.reasoning);
        }
    }

    pub(crate) fn write_row(&self, base: &RowBase<'_>, out: &mut Vec<u8>) {
        let row = SpanRow {
            purpose: text(&self.purpose),
            provider: text(&self.provider),
            model: text(&self.model),
            response_model: text(&self.response_model),
            finish_reason: text(&self.finish_reason),
            first_chunk_ms: self.first_chunk_ms,
            input_tokens: self.usage.input,
            output_tokens: self.usage.output,
            cached_tokens: self.usage.cached,
            cache_write_tokens: self.usage.cache_write,
            reasoning_tokens: self.usage.reasoning,
            ..base.span_row("model_call")
        };
        row.write_line(SPANS, out);
    }

    #[cfg(feature = "cli")]
    pub(crate) fn from_row(row: &SpanRow<'_>) -> Self {
        Self {
            provider: owned(&row.provider),
            model: owned(&row.model),
            response_model: owned(&row.response_model),
            purpose: owned(&row.purpose),
            finish_reason: owned(&row.finish_reason),
            first_chunk_ms: row.first_chunk_ms,
            usage: Usage {
                input: row.input_tokens,
                output: row.output_tokens,
                cached: row.cached_tokens,
                cache_write: row.cache_write_tokens,
                reasoning: row.reasoning_tokens,
            },
            ..Self::default()
        }
    }
}
