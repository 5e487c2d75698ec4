//! The span of one MCP request, on whichever side, and the log event at its end.

use std::fmt::Display;
use std::sync::Arc;

use http::StatusCode;
use opentelemetry::KeyValue;
use opentelemetry::trace::SpanContext;
use serde::Serialize;
use tracing::Level;

use super::context::Http;
use crate::Outcome;
use crate::keys::{self, TOOLS_CALL};
use crate::layer::millis;
use crate::redact::name;
use crate::span::{
    self, Caller, Carrier, Handle, Link, Open, Request, Run, Side, SpanBuilder, ToolCall,
};

const LOG_TARGET: &str = "turnscope::mcp";

/// A request whose span has not started yet.
pub(super) struct Start<'a> {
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
    tools_sha: Option<Arc<str>>,
}

impl<'a> Start<'a> {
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
            tools_sha: None,
        }
    }

    pub(super) fn request_id(self, id: impl Display) -> Self {
        self.attribute(keys::REQUEST_ID, Some(id))
    }

    pub(super) fn protocol_version(self, version: Option<impl Display>) -> Self {
        self.attribute(keys::PROTOCOL_VERSION, version)
    }

    /// The context in `_meta` is the parent and that of the HTTP request a link, unless it is alone.
    pub(super) fn received(mut self, caller: Option<Caller>, http: Option<&Http>) -> Self {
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

    pub(super) fn proxied(self, run: &'a Run, tools_sha: Option<Arc<str>>) -> Self {
        Self {
            run: Some(run),
            tools_sha,
            ..self
        }
    }

    pub(super) fn tool(mut self, arguments: &impl Serialize) -> Call {
        let mut tool = span::tool(self.name.unwrap_or_default())
            .arguments(arguments)
            .tools_sha(self.tools_sha.take());
        if let Some(server) = self.server {
            tool = tool.server(server);
        }
        let span = Span::Tool(self.open(tool), name(self.name.unwrap_or_default()));
        self.call(span)
    }

    pub(super) fn request(mut self) -> Call {
        let mut request = span::request(self.method, self.name);
        if let Some(server) = self.server {
            request = request.server(server);
        }
        let span = Span::Request(self.open(request), name(self.method));
        let prompt = self.name;
        self.attribute(keys::PROMPT_NAME, prompt).call(span)
    }

    fn attribute(mut self, key: &'static str, value: Option<impl Display>) -> Self {
        self.attributes
            .extend(value.map(|value| KeyValue::new(key, name(&value.to_string()))));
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

    fn call(self, span: Span) -> Call {
        let call = Call {
            span,
            server: self.server.cloned(),
            caller: None,
            may_be_answered: false,
            logged: false,
        };
        call.link().annotate(self.attributes, self.http_span);
        call
    }
}

/// With the name of the tool, or of the method.
enum Span {
    Tool(Open<ToolCall>, String),
    Request(Open<Request>, String),
}

/// Dropping it ends the request as cancelled.
pub(super) struct Call {
    span: Span,
    server: Option<Arc<str>>,
    /// The `traceparent` that came with the request.
    caller: Option<String>,
    may_be_answered: bool,
    logged: bool,
}

impl Call {
    pub(super) fn called_by(mut self, traceparent: Option<&str>) -> Self {
        self.caller = traceparent.map(name);
        self
    }

    pub(super) fn may_be_answered(&mut self) {
        self.may_be_answered = true;
    }

    pub(super) fn caller(&self) -> Option<&str> {
        self.caller.as_deref()
    }

    pub(super) fn method(&self) -> &str {
        match &self.span {
            Span::Tool(..) => TOOLS_CALL,
            Span::Request(_, method) => method,
        }
    }

    pub(super) fn tool(&self) -> Option<&str> {
        match &self.span {
            Span::Tool(_, tool) => Some(tool),
            Span::Request(..) => None,
        }
    }

    pub(super) fn link(&self) -> &Link {
        match &self.span {
            Span::Tool(call, _) => &call.0,
            Span::Request(request, _) => &request.0,
        }
    }

    pub(super) fn carrier(&self) -> Option<Carrier> {
        self.link().carrier()
    }

    #[cfg(feature = "rmcp")]
    pub(super) async fn wrap<F: Future>(&self, future: F) -> F::Output {
        // Pinned here, so that the two arms do not each hold a copy of a large future.
        let future = std::pin::pin!(future);
        match &self.span {
            Span::Tool(call, _) => call.wrap(future).await,
            Span::Request(request, _) => request.wrap(future).await,
        }
    }

    /// For a call that HTTP failed with no JSON-RPC error.
    pub(super) fn http_status(&self, status: StatusCode) {
        self.link()
            .update(|live| live.error_type = Some(status.as_str().to_owned().into()));
    }

    pub(super) fn end_with(self, outcome: Outcome, content: Option<impl Serialize>) {
        if let Span::Tool(call, _) = &self.span {
            match content {
                Some(content) => call.result(&content),
                // Or a wrapper further out would size the whole reply in its place.
                None if outcome.is_error().is_some() => call.result(&[(); 0]),
                None => {}
            }
        }
        self.end(outcome);
    }

    /// Ends the span of a request that is not known to have ended its call, so that it is not counted as one.
    pub(super) fn end_unfinished(mut self) {
        if let Span::Tool(call, _) = &self.span {
            call.unfinished();
        }
        self.log("unfinished");
        self.end(Outcome::Ok);
    }

    pub(super) fn end(mut self, outcome: Outcome) {
        if self.may_be_answered && matches!(outcome, Outcome::Cancelled | Outcome::Disconnected) {
            return self.end_unfinished();
        }
        // That is the only way for a client to end a subscription.
        let unsubscribed = outcome == Outcome::Cancelled && self.method() == "subscriptions/listen";
        let outcome = if unsubscribed { Outcome::Ok } else { outcome };
        self.log(outcome.channel().unwrap_or("ok"));
        match &mut self.span {
            Span::Tool(call, _) => call.presume(outcome),
            Span::Request(request, _) => request.presume(outcome),
        }
    }

    fn log(&mut self, outcome: &str) {
        if std::mem::replace(&mut self.logged, true)
            || !tracing::event_enabled!(target: LOG_TARGET, Level::INFO)
        {
            return;
        }
        let link = self.link();
        let Some(summary) = link.summary() else {
            return;
        };
        // The peer chose the method and the tool, and as strings they are escaped by any log format.
        tracing::info!(
            target: LOG_TARGET,
            parent: None,
            method = &*link.redact(self.method()),
            tool = self.tool().map(|tool| link.redact(tool)).as_deref(),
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
