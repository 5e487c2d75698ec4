//! Spans of MCP requests, on the sending and the receiving side.

use super::handle::handle;
use super::{Caller, Handle, Run, SpanBuilder};
use crate::layer::{Detail, RequestDetail, Side};
use crate::redact::name;

handle! {
    /// An MCP request other than a tool call. It has a span but no row.
    pub(crate) Request
}

/// `target` is what the span's name adds to the method, such as a prompt's name.
pub(crate) fn request(method: &str, target: Option<&str>) -> SpanBuilder<Request> {
    SpanBuilder::new(|| {
        Detail::Request(RequestDetail {
            method: name(method),
            target: target.map(name),
            ..RequestDetail::default()
        })
    })
}

impl SpanBuilder<Request> {
    pub(crate) fn server(self, server: impl AsRef<str>) -> Self {
        self.with(|draft| {
            if let Detail::Request(request) = &mut draft.detail {
                request.server = Some(name(server.as_ref()));
            }
        })
    }
}

impl<K: Handle> SpanBuilder<K> {
    pub(crate) fn mcp(self, side: Side) -> Self {
        self.with(|draft| match &mut draft.detail {
            Detail::Tool(tool) => tool.side = Some(side),
            Detail::Request(request) => request.side = Some(side),
            _ => {}
        })
    }

    /// On the receiving side: the parent is the caller, if it sent its context, and the ambient
    /// span is only linked.
    pub(crate) fn caller(self, caller: Option<Caller>) -> Self {
        self.with(|draft| (draft.caller, draft.parent) = (Some(caller), None))
    }

    /// After `caller`: the run for a call whose caller has none.
    pub(crate) fn within(self, run: &Run) -> Self {
        self.with(|draft| {
            if !matches!(&draft.caller, Some(Some(caller)) if caller.has_run()) {
                draft.parent = run.0.0.clone();
            }
        })
    }
}
