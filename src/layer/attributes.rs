//! Puts what we know of a finished span on its OpenTelemetry span.

use opentelemetry::trace::{SpanRef, Status};
use opentelemetry::{Array, KeyValue, Value};

use super::node::Ending;
use super::{Detail, ModelDetail, Node, RunState, Shas, Side, ToolDetail};
use crate::keys;
use crate::outcome::Outcome;

struct Attributes(Vec<KeyValue>);

impl Attributes {
    fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.0.push(KeyValue::new(key, value));
    }

    fn maybe(&mut self, key: &'static str, value: Option<impl Into<Value>>) {
        self.0.extend(value.map(|value| KeyValue::new(key, value)));
    }

    fn count(&mut self, key: &'static str, count: Option<u64>) {
        self.maybe(
            key,
            count.map(|count| i64::try_from(count).unwrap_or(i64::MAX)),
        );
    }

    fn inherited(run: Option<&RunState>) -> Self {
        let mut attributes = Vec::with_capacity(16);
        attributes.extend(run.iter().flat_map(|run| run.heritage.attributes()));
        Self(attributes)
    }

    /// All but the operation, which a foreign span has already.
    fn model_call(&mut self, model: ModelDetail) {
        self.maybe(keys::PROVIDER, model.provider);
        self.maybe(keys::REQUEST_MODEL, model.model);
        self.maybe(keys::PURPOSE, model.purpose);
        let reasons = |reason: String| Value::Array(Array::String(vec![reason.into()]));
        self.maybe(keys::FINISH_REASONS, model.finish_reason.map(reasons));
        self.maybe(keys::REQUEST_STREAM, model.first_chunk_ms.map(|_| true));
        self.maybe(
            keys::TIME_TO_FIRST_CHUNK,
            model.first_chunk_ms.map(|ms| ms / 1000.0),
        );
        if !model.usage_on_child {
            self.count(keys::INPUT_TOKENS, model.usage.input);
            self.count(keys::OUTPUT_TOKENS, model.usage.output);
            self.count(keys::CACHED_TOKENS, model.usage.cached);
            self.count(keys::CACHE_WRITE_TOKENS, model.usage.cache_write);
            self.count(keys::REASONING_TOKENS, model.usage.reasoning);
        }
    }

    /// All but the operation and the name, which a foreign span has already.
    fn tool_call(&mut self, tool: ToolDetail) {
        self.maybe(
            keys::MCP_METHOD,
            (tool.side.is_some() || tool.server.is_some()).then_some(keys::TOOLS_CALL),
        );
        self.maybe(keys::SERVER, tool.server);
        self.set(keys::ATTEMPT, i64::from(tool.attempt.unwrap_or(1)));
        self.count(keys::BYTES_IN, tool.bytes_in);
        self.count(keys::BYTES_OUT, tool.bytes_out);
        self.maybe(keys::TOOL_CALL_ID, tool.model_call_id);
        self.maybe(keys::LABEL, tool.label);
        self.maybe(keys::REFUSED, tool.refused.then_some(true));
        self.maybe(
            keys::RETRIES_EXHAUSTED,
            tool.retries_exhausted.then_some(true),
        );
        self.maybe(keys::VERIFIED, tool.verified);
    }

    /// Adds the error's attributes, and gives the status. It names the kind of error, never its text.
    fn ending(&mut self, ending: Ending, side: Option<Side>) -> Status {
        if let Outcome::Protocol(code) = ending.outcome {
            self.set(keys::RPC_STATUS_CODE, code.to_string());
        }
        match ending.error_type {
            // `Ok` outranks the error status that an ERROR log inside the span has left.
            None => Status::Ok,
            Some(_) if side == Some(Side::Server) && ending.outcome.is_callers_fault() => {
                Status::Unset
            }
            Some(error_type) => {
                self.set(keys::ERROR_TYPE, error_type.clone());
                Status::error(error_type)
            }
        }
    }
}

pub(crate) fn complete(node: &Node, span: &SpanRef<'_>, detail: Detail, ending: Ending) {
    if !span.is_recording() {
        return;
    }
    let (run, turn) = (node.place.run.as_deref(), node.place.turn);
    let (attributes, status) = describe(run, turn, || node.shas(), detail, ending);
    span.set_status(status);
    span.set_attributes(attributes);
}

/// The attributes and status of a span of ours, live or replayed.
pub(crate) fn describe(
    state: Option<&RunState>,
    turn: Option<u32>,
    shas: impl FnOnce() -> Shas,
    detail: Detail,
    ending: Ending,
) -> (Vec<KeyValue>, Status) {
    let (mut attributes, side) = (Attributes::inherited(state), detail.side());
    match detail {
        Detail::Run(run) => {
            let shas = shas();
            attributes.set(keys::OPERATION, keys::INVOKE_AGENT);
            attributes.set(keys::AGENT_NAME, run.agent);
            attributes.maybe(keys::RUN_ID, state.and_then(|run| run.id.clone()));
            attributes.maybe(keys::GOAL, run.goal);
            attributes.maybe(keys::SERVER, run.server);
            attributes.maybe(keys::PROMPT_SHA, shas.prompt);
            attributes.maybe(keys::TOOLS_SHA, shas.tools);
            attributes.set(keys::OUTCOME, ending.outcome.word());
            // Its event is lost if the run's log has used up the span's room for events.
            if let Some(evaluation) = run.evaluation {
                attributes.set(keys::SCORE, evaluation.score);
                attributes.set(keys::VERDICT, evaluation.verdict);
            }
        }
        Detail::Turn => attributes.maybe(keys::TURN, turn.map(i64::from)),
        Detail::Model(model) => {
            attributes.set(keys::OPERATION, keys::CHAT);
            attributes.model_call(model);
        }
        Detail::Tool(mut tool) => {
            attributes.set(keys::OPERATION, keys::EXECUTE_TOOL);
            attributes.set(keys::TOOL_NAME, std::mem::take(&mut tool.name));
            let no_failure = if tool.unfinished { "unfinished" } else { "ok" };
            attributes.set(
                keys::OUTCOME,
                ending.outcome.channel().unwrap_or(no_failure),
            );
            attributes.tool_call(tool);
        }
        Detail::Request(request) => {
            attributes.set(keys::MCP_METHOD, request.method);
            attributes.maybe(keys::SERVER, request.server);
        }
    }
    let status = attributes.ending(ending, side);
    (attributes.0, status)
}

/// Adds only what the span's owner cannot know.
pub(crate) fn complete_foreign(node: &Node, span: &SpanRef<'_>, detail: Detail, ending: Ending) {
    let mut attributes = Attributes::inherited(node.place.run.as_deref());
    match detail {
        Detail::Tool(tool) => attributes.tool_call(tool),
        Detail::Model(model) if model.joined => attributes.model_call(model),
        _ => {}
    }
    if ending.outcome != Outcome::Ok {
        span.set_status(attributes.ending(ending, None));
    }
    span.set_attributes(attributes.0);
}
