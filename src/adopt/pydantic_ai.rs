//! What pydantic-ai's spans say beyond the GenAI conventions.

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::Event;

use super::received::{Attributes, Received, Role, UnreportedTool};
use crate::keys;
use crate::record::{Detail, ModelCallRecord, Outcome, ToolCallRecord};

pub(crate) const LIBRARY: &str = "pydantic-ai";

pub(crate) fn read_span(sent: &Span, span: &mut Received) {
    span.unreported_tool = UnreportedTool::Harmless;
    let tells_of_time_out = |event: &Event| {
        let message = Attributes::new(&event.attributes).text("exception.message");
        message.is_some_and(|message| message.starts_with("Timed out after "))
    };
    if span.outcome == Outcome::Ok && span.model_call().is_some_and(was_cut_short) {
        span.fail(Some("CancelledError"));
    } else if span.tool_call().is_some() && sent.events.iter().any(tells_of_time_out) {
        span.time_out();
    }
}

/// A model call that is cancelled has no error. Anthropic's stream has usage from its start.
fn was_cut_short(call: &ModelCallRecord) -> bool {
    let lacks_usage = call.usage.totals() == (0, 0);
    call.finish_reason.is_none()
        && match call.first_chunk_ms {
            Some(_) => lacks_usage || call.provider.as_deref() == Some("anthropic"),
            None => lacks_usage && call.response_model.is_none(),
        }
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
