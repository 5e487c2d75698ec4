//! The span of one MCP request, on whichever side, and the log event at its end.

use std::fmt::Display;
use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanContext;
use tracing::Level;

use super::context::{TRACEPARENT, TRACESTATE, caller};
use super::reply::ToolOutput;
use crate::Outcome;
use crate::keys::{self, TOOLS_CALL};
use crate::record::{bounded, millis};
use crate::span::{
    self, Caller, Handle, Open, RawHandle, Request, Run, Side, SpanBuilder, ToolCall,
};

const LOG_TARGET: &str = "turnscope::mcp";
pub const SUBSCRIPTIONS_LISTEN: &str = "subscriptions/listen";
/// Where Claude Code and Codex put the id that the model gave a tool call.
pub const TOOL_CALL_IDS: [&str; 2] = ["claudecode/toolUseId", "callId"];

/// The context in an HTTP request. Its other headers hold credentials and arguments.
pub struct HttpContext {
    pub(super) caller: Option<Caller>,
}

impl HttpContext {
    pub fn read(head: &http::request::Parts) -> Self {
        let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        // W3C lets a sender split `tracestate` over several headers.
        let parts = head.headers.get_all(TRACESTATE).iter();
        let tracestate: Vec<_> = parts.filter_map(|part| part.to_str().ok()).collect();
        Self {
            caller: caller(text(TRACEPARENT), Some(&tracestate.join(",")), None),
        }
    }
}

/// A request whose span has not started yet.
pub struct CallBuilder<'a> {
    side: Side,
    server: Option<&'a Arc<str>>,
    method: &'a str,
    /// The tool or the prompt.
    name: Option<&'a str>,
    attributes: Vec<KeyValue>,
    /// Set on the receiving side.
    caller: Option<Option<Caller>>,
    http_span: Option<SpanContext>,
    pub(super) run: Option<&'a Run>,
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

    pub fn request_id(self, id: impl Display) -> Self {
        self.attribute(keys::REQUEST_ID, Some(id))
    }

    pub fn protocol_version(self, version: Option<impl Display>) -> Self {
        self.attribute(keys::PROTOCOL_VERSION, version)
    }

    /// The context in `_meta` is the parent and that of the HTTP request a link, unless it is alone.
    pub fn received(mut self, caller: Option<Caller>, http: Option<&HttpContext>) -> Self {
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

    /// `describe` adds the arguments, which each side has in a form of its own.
    pub(super) fn tool(
        mut self,
        tool_call_id: Option<&str>,
        describe: impl FnOnce(SpanBuilder<ToolCall>) -> SpanBuilder<ToolCall>,
    ) -> Call {
        let mut tool = describe(span::tool(self.name.unwrap_or_default()));
        if let Some(id) = tool_call_id {
            tool = tool.tool_call_id(id);
        }
        if let Some(server) = self.server {
            tool = tool.server(server);
        }
        let span = CallSpan::Tool(self.open(tool), bounded(self.name.unwrap_or_default()));
        self.call(span)
    }

    pub fn request(mut self) -> Call {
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
            .extend(value.map(|value| KeyValue::new(key, bounded::<String>(&value.to_string()))));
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
pub(super) enum CallSpan {
    Tool(Open<ToolCall>, String),
    Request(Open<Request>, String),
}

/// Dropping it ends the request as cancelled.
pub struct Call {
    pub(super) span: CallSpan,
    pub(super) server: Option<Arc<str>>,
    /// The `traceparent` that came with the request.
    pub(super) caller: Option<String>,
    logged: bool,
}

impl Call {
    pub fn method(&self) -> &str {
        match &self.span {
            CallSpan::Tool(..) => TOOLS_CALL,
            CallSpan::Request(_, method) => method,
        }
    }

    pub fn tool(&self) -> Option<&str> {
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

    /// Writes the span's context into a request's `_meta`.
    #[cfg(feature = "rmcp")]
    pub(super) fn inject(&self, meta: &mut serde_json::Map<String, serde_json::Value>) {
        if let Some(carrier) = self.raw().carrier() {
            super::context::write(carrier, meta);
        }
    }

    /// The caller pins the future: rmcp's are large, and each move would copy one.
    #[cfg(feature = "rmcp")]
    pub(super) async fn wrap<F: Future>(&self, future: std::pin::Pin<&mut F>) -> F::Output {
        match &self.span {
            CallSpan::Tool(call, _) => call.wrap(future).await,
            CallSpan::Request(request, _) => request.wrap(future).await,
        }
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
    pub fn end_unfinished(mut self) {
        self.log("unfinished");
        self.end_uncounted(Outcome::Ok);
    }

    /// Ends the span with no tool row.
    pub fn end_uncounted(self, outcome: Outcome) {
        if let CallSpan::Tool(call, _) = &self.span {
            call.unfinished();
        }
        self.end(outcome);
    }

    pub fn end(mut self, outcome: Outcome) {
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
