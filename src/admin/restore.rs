//! From a row back to what the layer knew, and through the layer's own mapping to a span.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use opentelemetry::KeyValue;
use opentelemetry::trace::{
    Event, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use super::RecordedSpan;
use crate::events::{Kind, Node, Row, RunRow, Side, State, Text};
use crate::layer::{
    Detail, Ending, Evaluation, Heritage, ModelDetail, RunDetail, RunState, Shas, ToolDetail,
    describe,
};
use crate::{Outcome, Usage, keys};

const UNFINISHED: &str = "unfinished";

/// A span with nothing on it yet.
pub(super) fn bare_span(
    name: String,
    trace_id: TraceId,
    span_id: SpanId,
    start: SystemTime,
) -> SpanData {
    SpanData {
        span_context: SpanContext::new(
            trace_id,
            span_id,
            TraceFlags::SAMPLED,
            false,
            TraceState::NONE,
        ),
        parent_span_id: SpanId::INVALID,
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: name.into(),
        start_time: start,
        end_time: start,
        attributes: Vec::new(),
        dropped_attributes_count: 0,
        events: SpanEvents::default(),
        links: SpanLinks::default(),
        status: Status::Unset,
        instrumentation_scope: crate::setup::scope(),
    }
}

/// `None` if the row has no time that OTLP can carry.
pub(super) fn restore(recorded: &RecordedSpan<'_>) -> Option<SpanData> {
    let time = |us: u64| Some(UNIX_EPOCH + Duration::from_nanos(us.checked_mul(1000)?));
    let node = recorded.node;
    let mut span = bare_span(
        node.name(),
        recorded.trace_id,
        recorded.span_id,
        time(node.start_us?)?,
    );
    span.end_time = time(node.end_us()?)?;
    span.parent_span_id = recorded.parent_id.unwrap_or(SpanId::INVALID);
    span.parent_span_is_remote = node.kind == Kind::Served;

    let detail = detail(node);
    // A proxy's span is that of a client.
    if let Detail::Tool(tool) = &detail
        && tool.side == Some(Side::Proxy)
    {
        span.name = [keys::TOOL_SPAN_PREFIX, &tool.name].concat().into();
    }
    span.span_kind = match &detail {
        Detail::Tool(tool) if tool.side == Some(Side::Server) => SpanKind::Server,
        Detail::Tool(tool) if tool.side.is_some() || tool.server.is_some() => SpanKind::Client,
        Detail::Model(_) => SpanKind::Client,
        _ => SpanKind::Internal,
    };
    let run = run_row(node);
    let shas = || Shas {
        prompt: run.and_then(|run| shared(&run.prompt_sha)),
        tools: run.and_then(|run| shared(&run.tools_sha)),
    };
    let state = run_state(&node.row, recorded.run.and_then(run_row));
    (span.attributes, span.status) =
        describe(Some(&state), node.row.turn(), shas, detail, ending(node));
    span.attributes.push(KeyValue::new(keys::REPLAYED, true));
    if node.state != State::Ended {
        span.attributes
            .retain(|attribute| attribute.key.as_str() != keys::OUTCOME);
        span.attributes
            .push(KeyValue::new(keys::OUTCOME, UNFINISHED));
    }
    span.events
        .events
        .extend(run.and_then(|run| evaluation(run, span.end_time)));
    Some(span)
}

fn run_row(node: &Node) -> Option<&RunRow<'static>> {
    match &node.row {
        Row::Run(run) => Some(run),
        _ => None,
    }
}

fn owned(text: &Option<Text<'_>>) -> Option<String> {
    text.as_deref().map(str::to_owned)
}

fn shared(text: &Option<Text<'_>>) -> Option<Arc<str>> {
    text.as_deref().map(Arc::from)
}

fn run_state(row: &Row<'_>, run: Option<&RunRow<'_>>) -> RunState {
    // A server is not told who the user is.
    let run = run.filter(|run| run.writer.as_deref() == row.writer());
    let conversation = match row {
        Row::Tool(call) => shared(&call.conversation_id),
        _ => run.and_then(|run| shared(&run.conversation_id)),
    };
    RunState {
        id: row.run_id().map(Arc::from),
        heritage: Heritage {
            tenant: row.tenant().map(Arc::from),
            conversation,
            user: run.and_then(|run| shared(&run.user_id)),
            ..Heritage::default()
        },
        ..RunState::default()
    }
}

fn detail(node: &Node) -> Detail {
    let row = &node.row;
    let call = || ToolDetail {
        name: row.tool().unwrap_or("unknown").to_owned(),
        server: row.server().map(str::to_owned),
        // A row says `client` of an in-process tool too.
        side: row.side().filter(|&side| side != Side::Client),
        attempt: row.attempt(),
        label: row.label().map(str::to_owned),
        ..ToolDetail::default()
    };
    match (row, node.kind) {
        (Row::Run(run), _) => Detail::Run(RunDetail {
            agent: owned(&run.agent).unwrap_or_default(),
            goal: owned(&run.goal),
            server: owned(&run.server),
            evaluation: run.eval_score.map(|score| Evaluation {
                name: owned(&run.eval_name).unwrap_or_default(),
                score,
                verdict: owned(&run.eval_verdict).unwrap_or_default(),
            }),
        }),
        (_, Kind::Turn) => Detail::Turn,
        (Row::Span(model), Kind::ModelCall) => Detail::Model(ModelDetail {
            provider: owned(&model.provider),
            model: owned(&model.model),
            purpose: owned(&model.purpose),
            finish_reason: owned(&model.finish_reason),
            first_chunk_ms: model.first_chunk_ms,
            usage: Usage {
                input: model.input_tokens,
                output: model.output_tokens,
                cached: model.cached_tokens,
                cache_write: model.cache_write_tokens,
                reasoning: model.reasoning_tokens,
            },
            ..ModelDetail::default()
        }),
        (Row::Tool(ended), _) => Detail::Tool(ToolDetail {
            bytes_in: ended.bytes_in,
            bytes_out: ended.bytes_out,
            refused: ended.refused == Some(true),
            retries_exhausted: ended.retries_exhausted == Some(true),
            verified: ended.verified,
            ..call()
        }),
        _ => Detail::Tool(call()),
    }
}

fn ending(node: &Node) -> Ending {
    let given = node.row.error_type();
    let outcome = match node.failure() {
        _ if node.state != State::Ended => Outcome::Cancelled,
        None => Outcome::Ok,
        Some("crash") => Outcome::Crash,
        Some("cancelled") => Outcome::Cancelled,
        Some("transport") => Outcome::Disconnected,
        Some("protocol") => given
            .and_then(|code| code.parse().ok())
            .map_or(Outcome::Refused, Outcome::Protocol),
        Some(_) => Outcome::Error,
    };
    let error_type = match (node.state, outcome) {
        (_, Outcome::Ok) => None,
        // Another tool's row gives only the channel, which does not say why.
        (State::Ended, _) => given
            .or(node.failure())
            .map(|kind| Cow::Owned(kind.to_owned())),
        _ => Some(UNFINISHED.into()),
    };
    Ending {
        outcome,
        error_type,
        took: Duration::ZERO,
    }
}

fn evaluation(run: &RunRow<'_>, time: SystemTime) -> Option<Event> {
    let mut attributes = vec![KeyValue::new(keys::EVALUATION_NAME, owned(&run.eval_name)?)];
    attributes.extend(
        run.eval_score
            .map(|score| KeyValue::new(keys::EVALUATION_SCORE, score)),
    );
    attributes.extend(
        owned(&run.eval_verdict).map(|verdict| KeyValue::new(keys::EVALUATION_LABEL, verdict)),
    );
    Some(Event::new(keys::EVALUATION_EVENT, time, attributes, 0))
}
