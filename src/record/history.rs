//! What a run remembers of its requests to models, and what a row says of each.

use crate::content::Transcript;
use crate::events::{SpanRow, Text};
use crate::measure::hash_within;
use crate::model::Request;

#[derive(Debug, Default)]
pub(crate) struct History {
    /// How many messages the call before sent.
    messages: Option<usize>,
    /// The hash of the tool list that the call before sent.
    tools: u64,
    pub(crate) transcript: Transcript,
}

/// The sizes and keyed hashes of a request's parts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestShape {
    system: (u64, u64),
    tools: (u64, u64),
    messages: (u64, u64),
    count: usize,
    prefix_hash: Option<u64>,
    /// The same for each attempt at the request within its run; none once its failure is noted.
    pub(crate) key: Option<u64>,
    pub(crate) has_other_tools: bool,
    pub(crate) stream: Option<bool>,
}

impl History {
    /// Takes `request` for the run's next one; none if it cannot be read.
    pub(crate) fn next(&mut self, run_id: &str, request: &Request<'_>) -> Option<RequestShape> {
        let count = request.message_count()?;
        let keyed = |hash| hash_within(run_id, hash);
        let earlier_count = self.messages.replace(count);
        let earlier_tools = std::mem::replace(&mut self.tools, request.tools.hash);
        Some(RequestShape {
            system: (request.system.bytes, keyed(request.system.hash)),
            tools: (request.tools.bytes, keyed(request.tools.hash)),
            messages: (request.messages.bytes, keyed(request.messages.hash)),
            count,
            stream: request.stream,
            prefix_hash: earlier_count.map(|count| keyed(request.prefix_hash(count))),
            key: Some(keyed(request.hash())),
            has_other_tools: earlier_tools != request.tools.hash,
        })
    }
}

impl RequestShape {
    #[inline(always)]
    pub(super) fn add_to<'a>(shape: Option<&Self>, row: SpanRow<'a>) -> SpanRow<'a> {
        let Some(shape) = shape else { return row };
        let hex = |hash: u64| Text::from(format!("{hash:016x}"));
        SpanRow {
            system_bytes: Some(shape.system.0),
            system_hash: Some(hex(shape.system.1)),
            tools_bytes: Some(shape.tools.0),
            tools_hash: Some(hex(shape.tools.1)),
            messages: shape.count.try_into().ok(),
            messages_bytes: Some(shape.messages.0),
            messages_hash: Some(hex(shape.messages.1)),
            prefix_hash: shape.prefix_hash.map(hex),
            ..row
        }
    }
}
