//! Spans of MCP requests, on the sending and the receiving side.

use std::sync::atomic::Ordering::Relaxed;

use super::builder::SpanBuilder;
use super::handle::{Handle, handle};
use super::parent::Origin;
use super::run::Run;
use crate::events::Side;
use crate::record::{Detail, RequestRecord, bounded};

handle! {
    /// An MCP request other than a tool call. It has a span but no row.
    pub(crate) Request
}

/// `target` is what the span's name adds to the method, such as a prompt's name.
pub(crate) fn request(method: &str, target: Option<&str>) -> SpanBuilder<Request> {
    SpanBuilder::new(|| {
        Detail::Request(RequestRecord {
            method: bounded(method),
            target: target.map(bounded),
            ..RequestRecord::default()
        })
    })
}

impl SpanBuilder<Request> {
    pub(crate) fn server(self, server: impl AsRef<str>) -> Self {
        self.with(|draft| {
            if let Detail::Request(request) = &mut draft.detail {
                request.server = Some(bounded(server.as_ref()));
            }
        })
    }
}

impl<K: Handle> SpanBuilder<K> {
    pub(crate) fn mcp(self, side: Side) -> Self {
        self.with(|draft| match &mut draft.detail {
            Detail::ToolCall(tool) => tool.side = Some(side),
            Detail::Request(request) => request.side = Some(side),
            _ => {}
        })
    }

    /// After `caller`: the run for a call whose caller has none.
    pub(crate) fn within(self, run: &Run) -> Self {
        self.with(|draft| {
            let tracker = run.0.0.as_ref().map(|run| &run.tracker);
            draft.tracker = tracker.filter(|it| !it.yields.load(Relaxed)).cloned();
            if !matches!(&draft.parent.origin, Origin::Caller(caller) if caller.run_id.is_some()) {
                draft.parent.live = run.0.0.clone();
            }
        })
    }
}
