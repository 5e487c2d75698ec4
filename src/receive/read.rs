//! From OTLP spans to what they mean, by the conventions and the dialects.

use opentelemetry::trace::{SpanId, SpanKind, TraceId};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, span};

use super::pool::Pool;
use crate::adopt::received::{
    Attributes, Received, Role, agent_name, http_status_in, is_word, key, text,
};
use crate::adopt::{
    GenAi, asked, claude_code, codex, evaluation, gemini_cli, openinference, pydantic_ai,
    turnscope, vercel,
};
use crate::events::Side;
use crate::keys;
use crate::record::{Detail, ModelCallRecord, Outcome, bounded};

/// Where a batch comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    /// One of a command's processes. A turnscope library among them writes its own rows.
    Agent,
    /// `turnscope proxy`, which leaves its rows to the receiver.
    Proxy,
    /// A saved file.
    File,
}

pub(super) fn span_id(bytes: &[u8]) -> Option<SpanId> {
    Some(SpanId::from_bytes(bytes.try_into().ok()?)).filter(|&id| id != SpanId::INVALID)
}

pub(super) fn trace_id(bytes: &[u8]) -> TraceId {
    TraceId::from_bytes(bytes.try_into().unwrap_or_default())
}

/// The span, not yet read.
#[inline(always)]
pub(super) fn identify(span: &Span) -> Received {
    let id = span_id(&span.span_id).unwrap_or(SpanId::INVALID);
    let end = span.end_time_unix_nano.max(span.start_time_unix_nano);
    Received::new(trace_id(&span.trace_id), id, end)
}

pub(super) fn span(
    span: &Span,
    library: &str,
    sender: Sender,
    pool: &Pool<ModelCallRecord>,
    received: &mut Received,
) {
    if library == gemini_cli::LIBRARY
        || codex::LIBRARIES
            .iter()
            .any(|name| library.starts_with(name))
    {
        return;
    }
    received.parent_id = span_id(&span.parent_span_id);
    received.start = Some(span.start_time_unix_nano)
        .filter(|&start| start > 0)
        .unwrap_or(received.end);

    let (attributes, mut facts) = (Attributes::new(&span.attributes), GenAi::default());
    openinference::read(library, &span.name, attributes, &mut facts);
    vercel::read(attributes, &mut facts);
    for pair in span
        .attributes
        .iter()
        .filter(|pair| GenAi::reads(&pair.key))
    {
        let Some(value) = &pair.value else { continue };
        if let Some(Value::IntValue(number)) = value.value {
            facts.read_text(&pair.key, itoa::Buffer::new().format(number));
        } else if let Some(text) = text(value) {
            facts.read_text(&pair.key, &text);
        }
    }
    facts.model.finish_reason.take_if(|reason| !is_word(reason));
    let status = attributes.count("http.response.status_code");
    facts.model.http_status = (status.and_then(|status| status.try_into().ok()))
        .or_else(|| http_status_in(&span.status.as_ref()?.message));
    let anthropics = attributes.count("anthropic.usage.cache_creation.ephemeral_1h_input_tokens");
    facts.model.usage.cache_write_1h = facts.model.usage.cache_write_1h.or(anthropics);
    received.conversation =
        (attributes.name(keys::CONVERSATION_ID)).or_else(|| attributes.name("session.id"));
    read_failure(span, &facts, received);
    read_role(
        span,
        attributes,
        &mut facts,
        sender,
        pool,
        &mut received.role,
    );

    openinference::read_structure(library, span, attributes, received);
    if let Role::Call(Detail::ModelCall(call)) = &mut received.role {
        received.agent_name = attributes.name(keys::AGENT_NAME);
        received.asked.extend(asked::read(attributes));
        call.tool_calls_asked = u32::try_from(
            received
                .asked
                .iter()
                .filter(|call| !call.is_hosted())
                .count(),
        )
        .ok()
        .filter(|&calls| calls > 0);
    }
    if library == pydantic_ai::LIBRARY {
        pydantic_ai::read_span(span, received);
    }
    let is_ours = library == turnscope::LIBRARY || attributes.text(keys::OUTCOME).is_some();
    if library.starts_with(claude_code::LIBRARY) {
        claude_code::read_span(&span.name, attributes, received);
    } else if is_ours && sender == Sender::Agent {
        let tool_call = received.tool_call().cloned().map(Box::new);
        received.role = Role::Recorded(kind(span), tool_call);
    } else if is_ours {
        turnscope::read_span(attributes, received);
    }
}

/// Finds the evaluations and denied calls among the events of `span`, which was read as `owner`, and
/// what it says of another span.
pub(super) fn others_in(span: &Span, owner: &Received, mut found: impl FnMut(Received)) {
    let read = |(index, event): (usize, &span::Event)| {
        let (id, time) = (key((owner.span_id, index)).into(), event.time_unix_nano);
        let role = match &*event.name {
            _ if matches!(owner.role, Role::Recorded(..)) => return None,
            keys::EVALUATION_EVENT => evaluation::read(Attributes::new(&event.attributes), time),
            "pydantic_ai.approval.decision" => pydantic_ai::read_denial(event)?,
            _ => return None,
        };
        let mut event = Received::new(owner.trace_id, id, time);
        (event.parent_id, event.role) = (Some(owner.span_id), role);
        event.conversation = owner.conversation.clone();
        Some(event)
    };
    (span.events.iter().enumerate().filter_map(read)).for_each(&mut found);
    if let Some(note) = claude_code::failure_note(span, owner) {
        found(note);
    }
}

fn read_failure(span: &Span, facts: &GenAi, received: &mut Received) {
    let has_error_status = span
        .status
        .as_ref()
        .is_some_and(|status| status.code() == StatusCode::Error);
    if has_error_status || facts.error_type.is_some() || facts.outcome == Some(Outcome::Error) {
        let mut events = span.events.iter().rev();
        let exception =
            events.find_map(|event| Attributes::new(&event.attributes).text("exception.type"));
        received.fail(facts.error_type.as_deref().or(exception.as_deref()));
    }
}

fn read_role(
    span: &Span,
    attributes: Attributes<'_>,
    facts: &mut GenAi,
    sender: Sender,
    pool: &Pool<ModelCallRecord>,
    role: &mut Role,
) {
    let is_mcp_call = attributes.is(keys::MCP_METHOD, keys::TOOLS_CALL);
    let operation = facts.operation.as_deref();
    if matches!(operation, Some(keys::INVOKE_AGENT | "invoke_workflow")) {
        let name = (attributes.name(keys::AGENT_NAME)).or_else(|| attributes.name("agent.name"));
        *role = Role::Agent(name.unwrap_or_else(|| agent_name(&span.name)));
        return;
    }
    // The conventions end such a span's name with the tool's.
    if facts.tool.name.is_empty() && (is_mcp_call || operation == Some(keys::EXECUTE_TOOL)) {
        facts.tool.name = bounded(span.name.rsplit(' ').next().unwrap_or_default());
    }
    // Libraries from before `gen_ai.operation.name` say only which model they asked.
    let is_old_model_call =
        operation.is_none() && facts.model.model.is_some() && facts.usage().is_some();
    if is_old_model_call && facts.tool.name.is_empty() {
        facts.operation = Some(keys::CHAT.into());
    }
    facts.tool.side = match (sender, kind(span)) {
        (Sender::Proxy, _) => Some(Side::Proxy),
        (_, SpanKind::Server) => Some(Side::Server),
        _ => is_mcp_call.then_some(Side::Client),
    };
    match facts.take_call(|call| pool.boxed(call)) {
        Some(call) => *role = Role::Call(call),
        None => *role = Role::Other(kind(span)),
    }
}

fn kind(span: &Span) -> SpanKind {
    match span.kind() {
        span::SpanKind::Server => SpanKind::Server,
        span::SpanKind::Client => SpanKind::Client,
        span::SpanKind::Producer => SpanKind::Producer,
        span::SpanKind::Consumer => SpanKind::Consumer,
        span::SpanKind::Internal | span::SpanKind::Unspecified => SpanKind::Internal,
    }
}
