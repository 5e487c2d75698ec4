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
        // Anthropic's stream has usage from its start, with a stand-in for the output.
        (call.usage.output).take_if(|_| call.provider.as_deref() == Some("anthropic"));
        let is_empty = call.usage.output.unwrap_or(0) == 0;
        // A model call that is cancelled has no error.
        if is_empty && span.outcome == Outcome::Ok && !is_bare_reply(call) {
            span.fail(Some("CancelledError"));
        } else if span.has_broken_off() {
            span.fail(Some(STREAM_CUT));
        }
    }
}

/// A whole reply, from a server that gives no usage.
fn is_bare_reply(call: &ModelCallRecord) -> bool {
    call.response_model.is_some() && call.first_chunk_ms.is_none() && call.usage.input.is_none()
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
