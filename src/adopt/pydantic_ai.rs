//! What pydantic-ai's spans say beyond the GenAI conventions.

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::Event;

use super::received::{Attributes, Received, Role, UnreportedTool};
use crate::keys;
use crate::record::{Detail, ModelCallRecord, Outcome, STREAM_CUT, ToolCallRecord};

pub(crate) const LIBRARY: &str = "pydantic-ai";

pub(crate) fn read_span(sent: &Span, span: &mut Received) {
    span.unreported_tool = UnreportedTool::Harmless;
    let is_of_agent = Attributes::new(&sent.attributes).has(keys::AGENT_NAME);
    span.is_inner = is_of_agent && matches!(span.role, Role::Call(_));
    let tells_of_time_out = |event: &Event| {
        let message = Attributes::new(&event.attributes).text("exception.message");
        message.is_some_and(|message| message.starts_with("Timed out after "))
    };
    if span.tool_call().is_some() && sent.events.iter().any(tells_of_time_out) {
        span.time_out();
    }
    if let Role::Call(Detail::ModelCall(call)) = &mut span.role
        && call.finish_reason.is_none()
        && call.purpose.is_none()
    {
        let has_stand_in = has_stand_in_output(call);
        call.usage.output.take_if(|_| has_stand_in);
        let has_no_reply = call.usage.totals() == (0, 0)
            && (call.first_chunk_ms.is_some() || call.response_model.is_none());
        // A model call that is cancelled has no error.
        if span.outcome == Outcome::Ok && (has_stand_in || has_no_reply) {
            span.fail(Some("CancelledError"));
        } else if span.has_broken_off() {
            span.fail(Some(STREAM_CUT));
        }
    }
}

/// For a call with no finish reason. Anthropic's stream begins with its usage, and a few tokens
/// stand in for the output until its end.
fn has_stand_in_output(call: &ModelCallRecord) -> bool {
    let is_few = call.usage.output.is_some_and(|tokens| tokens <= 32);
    call.provider.as_deref() == Some("anthropic") && (is_few || call.first_chunk_ms.is_some())
}

/// A call that is denied approval has no span, but an event on its agent's.
pub(crate) fn read_denial(event: &Event) -> Option<Role> {
    let attributes = Attributes::new(&event.attributes);
    if !attributes.is("pydantic_ai.approval.approved", "false") {
        return None;
    }
    Some(Role::Call(Detail::ToolCall(ToolCallRecord {
        name: attributes.name(keys::TOOL_NAME)?,
        tool_call_id: attributes.name(keys::TOOL_CALL_ID),
        refused: true,
        ..ToolCallRecord::default()
    })))
}
