//! Whether a span directly inside another is the same call, which then has one row.

use super::detail::Detail;
use super::model_call::{ModelCallRecord, Wire};
use super::tool_call::ToolCallRecord;
use crate::events::Side;
use crate::names::Name;

/// For an inner span from one of our builders, which says all that it knows at its start.
pub(crate) fn is_same_call(outer: &Detail, inner: &Detail) -> bool {
    match (outer, inner) {
        (Detail::ToolCall(outer), Detail::ToolCall(inner)) => is_same_tool_call(outer, inner),
        (Detail::ModelCall(outer), Detail::ModelCall(inner)) => is_same_model_call(outer, inner),
        _ => false,
    }
}

/// For a framework's inner span, which may spell the provider and the model in its own way, and
/// records its arguments later.
pub(crate) fn adopts_same_call(outer: &Detail, inner: &Detail) -> bool {
    match (outer, inner) {
        (Detail::ToolCall(outer), Detail::ToolCall(inner)) => outer.name == inner.name,
        (Detail::ModelCall(outer), Detail::ModelCall(inner)) => {
            // Only an embedding has a purpose here, and it may be a step of a chat.
            inner.purpose.is_none() || (inner.model.is_some() && inner.model == outer.model)
        }
        _ => false,
    }
}

/// A call is one of its own if it is the second inside, comes after the outer one's reply, or is
/// described otherwise.
fn is_same_model_call(outer: &ModelCallRecord, inner: &ModelCallRecord) -> bool {
    let agree = |a: &Option<Name>, b: &Option<Name>| a.is_none() || b.is_none() || a == b;
    if inner.wire == Wire::Reading {
        // A client layer guesses the provider, and a gateway spells `gpt-5` as `openai/gpt-5`.
        let models = outer.model.as_deref().zip(inner.model.as_deref());
        let is_same_model = models.is_none_or(|(a, b)| a.contains(b) || b.contains(a));
        return outer.wire == Wire::Unseen && !outer.has_reply() && is_same_model;
    }
    !outer.joined
        && !outer.has_reply()
        && agree(&outer.provider, &inner.provider)
        && agree(&outer.model, &inner.model)
        && agree(&outer.purpose, &inner.purpose)
}

fn is_same_tool_call(outer: &ToolCallRecord, inner: &ToolCallRecord) -> bool {
    let lacks_arguments = |call: &ToolCallRecord| call.bytes_in.is_none_or(|bytes| bytes <= 2);
    let sides_fit = match (outer.side, inner.side) {
        // A tool that calls itself has other arguments.
        (None, None) => {
            outer.args_hash == inner.args_hash || lacks_arguments(outer) || lacks_arguments(inner)
        }
        (None, Some(Side::Client)) | (Some(Side::Server), None) => true,
        _ => false,
    };
    // However many wrappers there are, the one on the wire is the last to join.
    let has_room = !outer.joined || (outer.side.is_none() && inner.side.is_some());
    sides_fit && has_room && outer.name == inner.name
}
