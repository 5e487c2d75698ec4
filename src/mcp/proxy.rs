//! What `turnscope proxy` needs to record calls as the wrappers do. It reads the messages itself.
#![allow(missing_docs, reason = "hidden, and for the command alone")]

use std::sync::Arc;
use std::time::Instant;

use opentelemetry::KeyValue;
use serde::Serialize;

use super::call::CallSpan;
pub use super::call::{Call, CallBuilder, HttpContext, SUBSCRIPTIONS_LISTEN, TOOL_CALL_IDS};
pub use super::context::{BAGGAGE, META, TRACEPARENT, TRACESTATE, caller};
pub use super::reply::{REFUSED, Reply, ToolOutput};
pub use super::unfinished::Unfinished;
pub use super::waiting::Waiting;
use crate::record::bounded;
use crate::span::Side;
use crate::{Alert, AlertKind, Run, ToolCall, keys};

pub fn alert(run: &Run, kind: AlertKind, message: String) {
    match kind {
        AlertKind::TelemetryGap => run.0.report_gap(message),
        _ => run.0.announce(Alert::new(kind, message)),
    }
}

/// `page` is the JSON of some tools, and `list_sha` the hash of the whole list so far.
pub fn record_tools(run: &Run, page: &[u8], list_sha: &Arc<str>) {
    run.0.tool_shas(crate::model::tool_shas(page));
    run.tools_sha(|| Some(Arc::clone(list_sha)));
}

/// Sizes are given, since the proxy measures as it parses. Values are serialised only for capture.
pub fn record_result(call: &ToolCall, content: &impl Serialize, bytes: Option<u64>) {
    call.measured_result(content, |_| bytes);
}

pub fn record_structured_bytes(call: &ToolCall, bytes: Option<u64>) {
    call.structured_bytes(bytes);
}

impl<'a> CallBuilder<'a> {
    /// A call whose client has no run of its own belongs to `run`.
    pub fn proxied(
        run: &'a Run,
        server: &'a Arc<str>,
        method: &'a str,
        name: Option<&'a str>,
    ) -> Self {
        let mut builder = Self::new(Side::Proxy, Some(server), method, name);
        builder.run = Some(run);
        builder
    }

    /// `measure` is the size and a hash of the arguments.
    pub fn measured_tool(
        self,
        arguments: &impl Serialize,
        measure: Option<(u64, u64)>,
        tools_sha: Option<Arc<str>>,
        tool_call_id: Option<&str>,
    ) -> Call {
        self.tool(tool_call_id, |span| {
            (span.tools_sha(tools_sha)).measured_arguments(arguments, |_| measure)
        })
    }
}

impl Call {
    pub fn called_by(mut self, traceparent: Option<&str>) -> Self {
        self.caller = traceparent.map(bounded);
        self
    }

    /// The span's `traceparent` and `tracestate`.
    pub fn context(&self) -> Option<[String; 2]> {
        let carrier = self.raw().carrier()?;
        Some([carrier.traceparent, carrier.tracestate])
    }

    /// For a name that the server gives only in its reply.
    pub fn rename_server(&mut self, server: &Arc<str>) {
        if self.server.as_ref() != Some(server) {
            self.raw().set_server(bounded(server));
            self.server = Some(Arc::clone(server));
        }
    }

    pub fn progress(&self, numbers: impl Iterator<Item = (&'static str, f64)>) {
        let numbers = numbers.map(|(key, number)| KeyValue::new(key, number));
        self.raw()
            .add_event(keys::PROGRESS_EVENT, numbers.collect());
    }

    /// For a call that HTTP failed with no JSON-RPC error.
    pub fn http_status(&self, status: http::StatusCode) {
        let status = status.as_str().to_owned();
        self.raw()
            .update(|state| state.error_type = Some(status.into()));
    }

    /// Says that some evidence of this call's run is missing.
    pub fn report_gap(&self, message: String) {
        self.raw().report_gap(message);
    }

    /// Leaves the time since `at` out of the latency.
    pub fn backdate_end(&mut self, at: Instant) {
        match &mut self.span {
            CallSpan::Tool(call, _) => call.end_at(at),
            CallSpan::Request(request, _) => request.end_at(at),
        }
    }
}
