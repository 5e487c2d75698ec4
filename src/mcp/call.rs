//! The span of one MCP request, on whichever side, and the log event at its end.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use opentelemetry::KeyValue;
use opentelemetry::trace::SpanContext;
use tracing::Level;

use super::context::HttpContext;
use super::reply::ToolOutput;
use crate::Outcome;
use crate::keys::{self, TOOLS_CALL};
use crate::record::{bounded, millis};
use crate::span::{
    self, Caller, Carrier, Handle, Open, RawHandle, Request, Run, Side, SpanBuilder, ToolCall,
};

const LOG_TARGET: &str = "turnscope::mcp";
pub(super) const SUBSCRIPTIONS_LISTEN: &str = "subscriptions/listen";

/// A request whose span has not started yet.
pub(super) struct CallBuilder<'a> {
    side: Side,
    server: Option<&'a Arc<str>>,
    method: &'a str,
    /// The tool or the prompt.
    name: Option<&'a str>,
    attributes: Vec<KeyValue>,
    /// Set on the receiving side.
    caller: Option<Option<Caller>>,
    http_span: Option<SpanContext>,
    run: Option<&'a Run>,
}

impl<'a> CallBuilder<'a> {
    pub(super) fn new(
        side: Side,
        server: Option<&'a Arc<str>>,
        method: &'a str,
        name: Option<&'a str>,
    ) -> Self {
        Self {
            side,
            server,
            method,
            name,
            attributes: Vec::new(),
            caller: None,
            http_span: None,
            run: None,
        }
    }

    pub(super) fn request_id(self, id: impl Display) -> Self {
        self.attribute(keys::REQUEST_ID, Some(id))
    }

    pub(super) fn protocol_version(self, version: Option<impl Display>) -> Self {
        self.attribute(keys::PROTOCOL_VERSION, version)
    }

    /// The context in `_meta` is the parent and that of the HTTP request a link, unless it is alone.
    pub(super) fn received(mut self, caller: Option<Caller>, http: Option<&HttpContext>) -> Self {
        let over_http = http.and_then(|http| http.caller.as_ref());
        if let Some((caller, over_http)) = caller.as_ref().zip(over_http) {
            self.http_span =
                Some(over_http.ids.clone()).filter(|ids| ids.span_id() != caller.ids.span_id());
        }
        self.caller = Some(caller.or_else(|| over_http.cloned()));
        if http.is_some() || self.side == Side::Proxy {
            self.attributes.push(KeyValue::new(
                keys::TRANSPORT,
                if http.is_some() { "tcp" } else { "pipe" },
            ));
        }
        self
    }

    pub(super) fn proxied(self, run: &'a Run) -> Self {
        let run = Some(run);
        Self { run, ..self }
    }

    /// `describe` adds the arguments, which each side has in a form of its own.
    pub(super) fn tool(
        mut self,
        describe: impl FnOnce(SpanBuilder<ToolCall>) -> SpanBuilder<ToolCall>,
    ) -> Call {
        let mut tool = describe(span::tool(self.name.unwrap_or_default()));
        if let Some(server) = self.server {
            tool = tool.server(server);
        }
        let span = CallSpan::Tool(self.open(tool), bounded(self.name.unwrap_or_default()));
        self.call(span)
    }

    pub(super) fn request(mut self) -> Call {
        let mut request = span::request(self.method, self.name);
        if let Some(server) = self.server {
            request = request.server(server);
        }
        let span = CallSpan::Request(self.open(request), bounded(self.method));
        let prompt = self.name;
        self.attribute(keys::PROMPT_NAME, prompt).call(span)
    }

    fn attribute(mut self, key: &'static str, value: Option<impl Display>) -> Self {
        self.attributes
            .extend(value.map(|value| KeyValue::new(key, bounded(&value.to_string()))));
        self
    }

    fn open<K: Handle>(&mut self, span: SpanBuilder<K>) -> Open<K> {
        let mut span = span.mcp(self.side);
        if let Some(caller) = self.caller.take() {
            span = span.caller(caller);
        }
        if let Some(run) = self.run {
            span = span.within(run);
        }
        span.start()
    }

    fn call(self, span: CallSpan) -> Call {
        let call = Call {
            span,
            server: self.server.cloned(),
            caller: None,
            logged: false,
        };
        call.raw().annotate(self.attributes, self.http_span);
        call
    }
}

/// With the name of the tool, or of the method.
enum CallSpan {
    Tool(Open<ToolCall>, String),
    Request(Open<Request>, String),
}

/// Dropping it ends the request as cancelled.
pub(super) struct Call {
    span: CallSpan,
    server: Option<Arc<str>>,
    /// The `traceparent` that came with the request.
    caller: Option<String>,
    logged: bool,
}

impl Call {
    pub(super) fn called_by(mut self, traceparent: Option<&str>) -> Self {
        self.caller = traceparent.map(bounded);
        self
    }

    /// For a name that the server gives only in its reply.
    pub(super) fn rename_server(&mut self, server: &Arc<str>) {
        if self.server.as_ref() != Some(server) {
            self.raw().set_server(server);
            self.server = Some(Arc::clone(server));
        }
    }

    pub(super) fn add_event(&self, name: &'static str, attributes: Vec<KeyValue>) {
        self.raw().add_event(name, attributes);
    }

    /// Leaves the time since `at` out of the latency.
    pub(super) fn backdate_end(&mut self, at: Instant) {
        match &mut self.span {
            CallSpan::Tool(call, _) => call.end_at(at),
            CallSpan::Request(request, _) => request.end_at(at),
        }
    }

    pub(super) fn caller(&self) -> Option<&str> {
        self.caller.as_deref()
    }

    pub(super) fn method(&self) -> &str {
        match &self.span {
            CallSpan::Tool(..) => TOOLS_CALL,
            CallSpan::Request(_, method) => method,
        }
    }

    pub(super) fn tool(&self) -> Option<&str> {
        match &self.span {
            CallSpan::Tool(_, tool) => Some(tool),
            CallSpan::Request(..) => None,
        }
    }

    pub(super) fn raw(&self) -> &RawHandle {
        match &self.span {
            CallSpan::Tool(call, _) => &call.0,
            CallSpan::Request(request, _) => &request.0,
        }
    }

    pub(super) fn carrier(&self) -> Option<Carrier> {
        self.raw().carrier()
    }

    /// Writes the span's context into a request's `_meta`.
    pub(super) fn inject(&self, meta: &mut serde_json::Map<String, serde_json::Value>) {
        if let Some(carrier) = self.carrier() {
            super::context::write(carrier, meta);
        }
    }

    /// The caller pins the future: rmcp's are large, and each move would copy one.
    pub(super) async fn wrap<F: Future>(&self, future: std::pin::Pin<&mut F>) -> F::Output {
        match &self.span {
            CallSpan::Tool(call, _) => call.wrap(future).await,
            CallSpan::Request(request, _) => request.wrap(future).await,
        }
    }

    /// For a call that HTTP failed with no JSON-RPC error.
    pub(super) fn http_status(&self, status: StatusCode) {
        self.raw()
            .update(|state| state.error_type = Some(status.as_str().to_owned().into()));
    }

    pub(super) fn end_with(self, outcome: Outcome, output: Option<&dyn ToolOutput>) {
        if let CallSpan::Tool(call, _) = &self.span {
            if let Some(output) = output {
                output.record(call);
            }
            // Absent content is empty, or a wrapper further out would size the whole reply.
            if outcome.is_error().is_some() {
                call.result(&[(); 0]);
            }
        }
        self.end(outcome);
    }

    /// Ends the span of a request that is not known to have ended its call.
    pub(super) fn end_unfinished(mut self) {
        self.log("unfinished");
        self.end_uncounted(Outcome::Ok);
    }

    /// Ends the span with no tool row.
    pub(super) fn end_uncounted(self, outcome: Outcome) {
        if let CallSpan::Tool(call, _) = &self.span {
            call.unfinished();
        }
        self.end(outcome);
    }

    pub(super) fn end(mut self, outcome: Outcome) {
        // Cancelling is the ordinary way to end a subscription.
        let unsubscribed = outcome == Outcome::Cancelled && self.method() == SUBSCRIPTIONS_LISTEN;
        let outcome = if unsubscribed { Outcome::Ok } else { outcome };
        self.log(outcome.channel().unwrap_or("ok"));
        match &mut self.span {
            CallSpan::Tool(call, _) => call.presume(outcome),
            CallSpan::Request(request, _) => request.presume(outcome),
        }
    }

    fn log(&mut self, outcome: &str) {
        if std::mem::replace(&mut self.logged, true)
            || !tracing::event_enabled!(target: LOG_TARGET, Level::INFO)
        {
            return;
        }
        let raw = self.raw();
        let Some(summary) = raw.summary() else {
            return;
        };
        // The peer chose the method and the tool, so they go in as strings, which log formats escape.
        tracing::info!(
            target: LOG_TARGET,
            parent: None,
            method = &*raw.redact(self.method()),
            tool = self.tool().map(|tool| raw.redact(tool)).as_deref(),
            server = self.server.as_deref(),
            tenant = summary.tenant.as_deref(),
            latency_ms = millis(summary.elapsed),
            outcome,
            trace_id = %summary.trace_id,
            "mcp request"
        );
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.log(if std::thread::panicking() {
            "crash"
        } else {
            "cancelled"
        });
    }
}
