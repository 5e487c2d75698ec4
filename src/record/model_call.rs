//! One request to a model.

use std::borrow::Cow;

use opentelemetry::{Array, Value};

use super::attributes::Attributes;
use super::history::RequestShape;
use super::outcome::Outcome;
#[cfg(feature = "cli")]
use super::position::owned;
use super::position::{RowBase, text};
use super::reading::Reading;
use super::usage::Usage;
use crate::content::Part;
use crate::events::SpanRow;
use crate::events::row::SPANS;
use crate::keys;
use crate::names::Name;

/// The `error_type` of a stream that ended before its finish reason.
pub(crate) const STREAM_CUT: &str = "stream_cut";

/// How far a client layer is with the call. What it reads outranks what wrappers record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(
    not(any(feature = "reqwest-middleware", feature = "async-openai")),
    allow(dead_code)
)]
pub(crate) enum Wire {
    /// No client layer has seen the call.
    #[default]
    Unseen,
    Reading,
    /// The wrapper around it has returned, and left the span's end to the client layer.
    Outlives,
    Done,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ModelCallRecord {
    pub(crate) provider: Option<Name>,
    pub(crate) model: Option<Name>,
    pub(crate) response_model: Option<Name>,
    pub(crate) purpose: Option<Name>,
    pub(crate) finish_reason: Option<Name>,
    pub(crate) first_chunk_ms: Option<f64>,
    pub(crate) response_id: Option<Name>,
    pub(crate) http_status: Option<u32>,
    pub(crate) tool_calls_asked: Option<u32>,
    pub(crate) attempt: Option<u32>,
    pub(crate) usage: Usage,
    /// How far the stream of an inner wrapper is, which may outlive the outer one too.
    pub(crate) inner_stream: Wire,
    pub(crate) request: Option<RequestShape>,
    /// The reply as far as it has come. Its facts become fields when the span ends.
    pub(crate) reading: Option<Box<Reading>>,
    /// What `ModelCall::output` was given, where content is wanted.
    pub(crate) output: Option<Vec<Part>>,
    pub(crate) wire: Wire,
    /// What frameworks' spans of this call have reported below it, and export themselves.
    pub(crate) child_usage: Option<Usage>,
    /// An inner wrapper of the same call has joined this span.
    pub(crate) joined: bool,
}

impl ModelCallRecord {
    /// Makes an inner wrapper of the same call part of this span.
    pub(crate) fn join(&mut self, mut inner: Self) {
        self.joined = true;
        if inner.wire == Wire::Reading {
            self.wire = inner.wire;
            self.model = inner.model.take().or(self.model.take());
        }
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
        self.response_id = self.response_id.take().or(other.response_id);
        self.http_status = self.http_status.or(other.http_status);
        self.tool_calls_asked = self.tool_calls_asked.or(other.tool_calls_asked);
        self.attempt = self.attempt.or(other.attempt);
        self.request = self.request.or(other.request);
        self.reading = self.reading.take().or(other.reading);
        self.output = self.output.take().or(other.output);
    }

    /// Takes the last values of a framework's span, which outrank those at its start.
    pub(crate) fn update_from(&mut self, mut latest: Self) {
        if latest.usage == Usage::default() {
            latest.usage = self.usage;
        }
        self.overrule(latest);
    }

    /// Takes all that `better` knows.
    fn overrule(&mut self, mut better: Self) {
        (better.child_usage, better.joined) = (self.child_usage, self.joined);
        better.wire = self.wire;
        better.fill_from(std::mem::take(self));
        *self = better;
    }

    pub(crate) fn has_reply(&self) -> bool {
        self.usage != Usage::default()
            || self.child_usage.is_some()
            || self.finish_reason.is_some()
            || self.reading.is_some()
    }

    fn has_finish_reason(&self) -> bool {
        let read = |reading: &Reading| reading.reader.reply.finish_reason.is_some();
        self.finish_reason.is_some() || self.reading.as_deref().is_some_and(read)
    }

    /// Whether the work has ended well, though nothing came of the stream that it asked for.
    /// Gemini's and Ollama's requests need not say that they stream.
    fn awaits_stream(&self, outcome: Outcome) -> bool {
        let may_stream =
            |request: RequestShape| request.stream.unwrap_or(self.http_status.is_some());
        let is_silent = !self.has_reply() && self.first_chunk_ms.is_none();
        outcome == Outcome::Ok && is_silent && self.request.is_some_and(may_stream)
    }

    /// The outcome that counts when the work ended with `outcome`, and the kind of failure if the
    /// status or the reply tells it.
    pub(crate) fn judge(&self, outcome: Outcome) -> (Outcome, Option<Cow<'static, str>>) {
        let reading = self.reading.as_deref();
        let reply = reading.map(|reading| &reading.reader.reply);
        let status = self.http_status.filter(|&status| status >= 400);
        let reported = reply.and_then(|reply| Some(reply.failure.as_ref()?.kind.clone()));
        let failure = status.map(|status| status.to_string()).or(reported);
        let is_cut = reading.map_or_else(|| self.awaits_stream(outcome), Reading::is_cut);
        let is_cut = is_cut && self.finish_reason.is_none();
        let has_ended = reply.is_some_and(|reply| reply.has_ended);
        match outcome {
            Outcome::Crash => (outcome, None),
            _ if failure.is_some() => (Outcome::Error, failure.map(Cow::Owned)),
            // Whoever has the finish reason need not read on.
            Outcome::Cancelled if reply.is_some() && self.has_finish_reason() => {
                (Outcome::Ok, None)
            }
            Outcome::Cancelled if !has_ended => (outcome, None),
            Outcome::Ok | Outcome::Error | Outcome::Disconnected | Outcome::Cancelled if is_cut => {
                (Outcome::Error, Some(STREAM_CUT.into()))
            }
            _ => (outcome, None),
        }
    }

    /// Takes the facts of the reply, as the span ends, and gives the outcome that counts.
    pub(crate) fn conclude(
        &mut self,
        outcome: Outcome,
        error_type: &mut Option<Cow<'static, str>>,
    ) -> Outcome {
        let was_read_out = outcome == Outcome::Ok;
        let (outcome, told) = self.judge(outcome);
        *error_type = error_type.take().or(told);
        self.take_reply(was_read_out && outcome == Outcome::Ok);
        self.usage = self.usage.at_least(self.child_usage.unwrap_or_default());
        outcome
    }

    fn take_reply(&mut self, ended_well: bool) {
        let Some(reading) = &self.reading else { return };
        let (reply, mut usages) = (
            &reading.reader.reply,
            [reading.usage(ended_well), self.usage],
        );
        let read = Self {
            response_model: reply.model.clone(),
            response_id: reply.id.clone(),
            finish_reason: reply.finish_reason.clone(),
            tool_calls_asked: reply.tool_calls,
            ..Self::default()
        };
        if self.wire == Wire::Unseen {
            self.fill_from(read);
            usages.reverse();
        } else {
            self.overrule(read);
        }
        let mut known = usages
            .into_iter()
            .filter(|&usage| usage != Usage::default());
        self.usage = known.next().unwrap_or_default();
    }

    /// Takes the usage of a framework's span below. Several add up, as they do in a backend.
    pub(crate) fn add_usage_of_child(&mut self, usage: Usage) {
        self.child_usage = Some(usage.plus(self.child_usage.unwrap_or_default()));
    }

    /// The usage that no span below exports.
    pub(crate) fn own_usage(&self) -> Usage {
        let Some(below) = self.child_usage else {
            return self.usage;
        };
        match (self.usage.totals(), below.totals()) {
            (all, below) if all == below => Usage::default(),
            (all, below) => {
                Usage::new(all.0.saturating_sub(below.0), all.1.saturating_sub(below.1))
            }
        }
    }

    pub(super) fn add_attributes(self, out: &mut Attributes) {
        out.set(keys::OPERATION, keys::CHAT);
        self.add_own_attributes(out);
    }

    /// All but the operation, which a framework's span has already.
    pub(super) fn add_own_attributes(self, out: &mut Attributes) {
        let reasons = |reason: Name| Value::Array(Array::String(vec![reason.into_string().into()]));
        let usage = self.own_usage();
        let first_chunk = self.first_chunk_ms.map(|ms| ms / 1000.0);
        out.name(keys::PROVIDER, self.provider);
        out.name(keys::REQUEST_MODEL, self.model);
        out.name(keys::RESPONSE_MODEL, self.response_model);
        out.name(keys::RESPONSE_ID, self.response_id);
        out.maybe("http.response.status_code", self.http_status.map(i64::from));
        out.maybe("turnscope.attempt", self.attempt.map(i64::from));
        out.maybe(
            "turnscope.tool_calls_asked",
            self.tool_calls_asked.map(i64::from),
        );
        out.name(keys::PURPOSE, self.purpose);
        out.maybe(keys::FINISH_REASONS, self.finish_reason.map(reasons));
        out.maybe("gen_ai.request.stream", first_chunk.map(|_| true));
        out.maybe("gen_ai.response.time_to_first_chunk", first_chunk);
        out.count(keys::INPUT_TOKENS, usage.input);
        out.count(keys::OUTPUT_TOKENS, usage.output);
        out.count(keys::CACHED_TOKENS, usage.cached);
        out.count(keys::CACHE_WRITE_TOKENS, usage.cache_write);
        out.count(keys::REASONING_TOKENS, usage.reasoning);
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
            cache_write_1h_tokens: self.usage.cache_write_1h,
            response_id: text(&self.response_id),
            http_status: self.http_status,
            tool_calls_asked: self.tool_calls_asked,
            attempt: self.attempt,
            ..RequestShape::add_to(self.request.as_ref(), base.span_row("model_call"))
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
            response_id: owned(&row.response_id),
            http_status: row.http_status,
            tool_calls_asked: row.tool_calls_asked,
            attempt: row.attempt,
            usage: Usage {
                input: row.input_tokens,
                output: row.output_tokens,
                cached: row.cached_tokens,
                cache_write: row.cache_write_tokens,
                cache_write_1h: row.cache_write_1h_tokens,
                reasoning: row.reasoning_tokens,
            },
            ..Self::default()
        }
    }
}
