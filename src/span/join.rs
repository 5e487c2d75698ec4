//! One call that is wrapped twice has one span and one row.

use crate::layer::{Detail, ModelDetail, Side, ToolDetail, Usage};

pub(super) fn is_same_call(outer: &Detail, inner: &Detail) -> bool {
    match (outer, inner) {
        (Detail::Tool(outer), Detail::Tool(inner)) => wraps(outer, inner),
        (Detail::Model(outer), Detail::Model(inner)) => wraps_model(outer, inner),
        _ => false,
    }
}

/// Moves what `inner` knows into `outer`.
pub(super) fn join(outer: &mut Detail, inner: &mut Detail) {
    match (outer, inner) {
        (Detail::Tool(outer), Detail::Tool(inner)) => absorb(outer, std::mem::take(inner)),
        (Detail::Model(outer), Detail::Model(inner)) => {
            outer.joined = true;
            outer.provider = outer.provider.take().or(inner.provider.take());
            outer.model = outer.model.take().or(inner.model.take());
            outer.purpose = outer.purpose.take().or(inner.purpose.take());
        }
        _ => {}
    }
}

/// A call is one of its own if it is the second inside, comes after the outer one's reply, or is
/// described otherwise.
fn wraps_model(outer: &ModelDetail, inner: &ModelDetail) -> bool {
    let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
    let has_reply = outer.usage != Usage::default() || outer.finish_reason.is_some();
    !outer.joined
        && !has_reply
        && agree(&outer.provider, &inner.provider)
        && agree(&outer.model, &inner.model)
        && agree(&outer.purpose, &inner.purpose)
}

fn wraps(outer: &ToolDetail, inner: &ToolDetail) -> bool {
    let same_call = match (outer.side, inner.side) {
        // A tool that calls itself has other arguments.
        (None, None) => {
            outer.args_hash == inner.args_hash
                || [outer.bytes_in, inner.bytes_in]
                    .iter()
                    .any(|bytes| bytes.is_none_or(|bytes| bytes <= 2))
        }
        (None, Some(Side::Client)) | (Some(Side::Server), None) => true,
        _ => false,
    };
    // However many wrappers there are, the one on the wire is the last to join.
    let has_room = !outer.joined || (outer.side.is_none() && inner.side.is_some());
    same_call && has_room && outer.name == inner.name
}

fn absorb(outer: &mut ToolDetail, inner: ToolDetail) {
    outer.joined = true;
    // What went over the wire counts; without a wire, whichever wrapper was given the arguments.
    if inner.side.is_some() || (outer.side.is_none() && inner.bytes_in > outer.bytes_in) {
        (outer.bytes_in, outer.args_hash) = (inner.bytes_in, inner.args_hash);
    }
    outer.side = outer.side.or(inner.side);
    outer.server = outer.server.take().or(inner.server);
    outer.attempt = outer.attempt.or(inner.attempt);
    outer.model_call_id = outer.model_call_id.take().or(inner.model_call_id);
    outer.label = outer.label.take().or(inner.label);
    outer.tools_sha = outer.tools_sha.take().or(inner.tools_sha);
}
