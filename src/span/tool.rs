//! Calls to a tool.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use opentelemetry::KeyValue;
use serde::Serialize;

use super::builder::SpanBuilder;
use super::completion::Completion;
use super::handle::{RawHandle, handle};
use crate::events::Side;
use crate::keys;
use crate::layer::discovery;
use crate::measure::{measure_text, size, size_and_hash};
use crate::propagation::Caller;
use crate::record::{Detail, Outcome, ToolCallRecord, bounded};

handle! {
    /// One attempt at a tool call: the `tool.<name>` span, and its row.
    pub ToolCall
}

/// The hash of `{}`, which stands for absent arguments.
static NO_ARGUMENTS: LazyLock<Option<u64>> =
    LazyLock::new(|| size_and_hash(&serde_json::Map::new()).map(|(_, hash)| hash));

/// One call to the tool named `tool`. Calls through the [`mcp`](crate::mcp) wrappers need none.
///
/// ```
/// # async fn example(path: &str) -> std::io::Result<String> {
/// let arguments = serde_json::json!({ "path": path });
/// turnscope::tool("Read").arguments(&arguments).label(path).trace(|_| tokio::fs::read_to_string(path)).await
/// # }
/// ```
pub fn tool(tool: impl AsRef<str>) -> SpanBuilder<ToolCall> {
    SpanBuilder::new(|| {
        Detail::ToolCall(ToolCallRecord {
            name: bounded(tool.as_ref()),
            bytes_in: Some(2),
            args_hash: *NO_ARGUMENTS,
            ..ToolCallRecord::default()
        })
    })
}

impl SpanBuilder<ToolCall> {
    /// The call's arguments. Only their size and a keyed hash are kept, unless content capture is on.
    pub fn arguments(self, arguments: &(impl Serialize + ?Sized)) -> Self {
        self.measured_arguments(arguments, |json| match json {
            Some(json) => measure_text(json),
            None => size_and_hash(arguments),
        })
    }

    /// `measure` gets the JSON where that is captured, since some values can be serialised only once.
    pub(crate) fn measured_arguments(
        self,
        arguments: &(impl Serialize + ?Sized),
        measure: impl FnOnce(Option<&str>) -> Option<(u64, u64)>,
    ) -> Self {
        self.with(|draft| {
            let json = discovery::any_captures_content().then(|| serde_json::to_string(arguments));
            let json = json.and_then(Result::ok);
            if let Detail::ToolCall(tool) = &mut draft.detail {
                (tool.bytes_in, tool.args_hash) = measure(json.as_deref()).unzip();
                tool.kept_arguments = json.as_deref().map(Into::into);
            }
            (draft.attributes).extend(json.map(|json| KeyValue::new(keys::TOOL_ARGUMENTS, json)));
        })
    }

    /// The MCP server that the call goes to. Leave it out for an in-process tool.
    pub fn server(self, server: impl AsRef<str>) -> Self {
        self.with_tool(|tool| tool.server = Some(bounded(server.as_ref())))
    }

    /// Which attempt this is, from 1.
    pub fn attempt(self, attempt: u32) -> Self {
        self.with_tool(|tool| tool.attempt = Some(attempt.max(1)))
    }

    /// A short text that tells this call from others, such as a path. Findings use it.
    /// It is redacted and cut to 200 bytes.
    pub fn label(self, label: impl AsRef<str>) -> Self {
        self.with_tool(|tool| tool.label = Some(label.as_ref().to_owned()))
    }

    /// The id that the model gave this call.
    pub fn tool_call_id(self, id: impl AsRef<str>) -> Self {
        self.with_tool(|tool| tool.tool_call_id = Some(bounded(id.as_ref())))
    }

    /// Makes this the server's span for a call that came over MCP: its parent is `caller`, and the
    /// current span is only linked.
    pub fn served_for(self, caller: Option<Caller>) -> Self {
        self.mcp(Side::Server).caller(caller)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn tools_sha(self, sha: Option<Arc<str>>) -> Self {
        self.with_tool(|tool| tool.tools_sha = sha)
    }

    fn with_tool(self, change: impl FnOnce(&mut ToolCallRecord)) -> Self {
        self.with(|draft| {
            if let Detail::ToolCall(tool) = &mut draft.detail {
                change(tool);
            }
        })
    }
}

impl ToolCall {
    /// The result's content, which `trace` records by itself. Only its size is kept, unless content
    /// capture is on. The first result counts.
    pub fn result(&self, content: &(impl Serialize + ?Sized)) {
        self.measured_result(content, |json| match json {
            Some(json) => measure_text(json).map(|(bytes, _)| bytes),
            None => size(content),
        });
    }

    /// As [`SpanBuilder::measured_arguments`].
    pub(crate) fn measured_result(
        &self,
        content: &(impl Serialize + ?Sized),
        size: impl FnOnce(Option<&str>) -> Option<u64>,
    ) {
        let mut known = true;
        self.with_tool(|tool| known = std::mem::replace(&mut tool.has_result, true));
        if known {
            return;
        }
        let json = (self.0.wants_content()).then(|| serde_json::to_string(content));
        let json = json.and_then(Result::ok);
        let bytes = size(json.as_deref());
        let kept = json.as_deref().map(Into::into);
        self.with_tool(|tool| (tool.bytes_out, tool.kept_result) = (bytes, kept));
        if let Some(json) = json {
            self.0
                .set_attribute(|| KeyValue::new(keys::TOOL_RESULT, json));
        }
    }

    #[cfg(any(feature = "rmcp", feature = "cli"))]
    pub(crate) fn structured_bytes(&self, bytes: Option<u64>) {
        self.with_tool(|tool| tool.structured_bytes = bytes);
    }

    /// Says that policy refused the call before it had any effect. Whatever the work then returns,
    /// the call fails on the `protocol` channel, and a [`Policy`](crate::retry::Policy) does not
    /// retry it.
    pub fn refused(&self) {
        self.0.1.iter().for_each(|flag| flag.store(true, Relaxed));
        self.with_tool(|tool| tool.refused = true);
    }

    /// A handle whose clones remember a refusal even if no layer records the span.
    pub(crate) fn watching_refusal(&self) -> Self {
        Self(RawHandle(self.0.0.clone(), Some(Arc::default())))
    }

    pub(crate) fn was_refused(&self) -> bool {
        let mut refused = self.0.1.as_ref().is_some_and(|flag| flag.load(Relaxed));
        self.with_tool(|tool| refused |= tool.refused);
        refused
    }

    /// Whether this is a server's span for a call that came over MCP.
    pub(crate) fn is_served(&self) -> bool {
        let mut side = None;
        self.with_tool(|tool| side = tool.side);
        side == Some(Side::Server)
    }

    /// Says that this was the last attempt allowed, and that it failed.
    pub fn retries_exhausted(&self) {
        self.with_tool(|tool| tool.retries_exhausted = true);
    }

    /// The outcome of a step that checked the call's effect.
    pub fn verified(&self, passed: bool) {
        self.with_tool(|tool| tool.verified = Some(passed));
    }

    /// Says that the call goes on in another request, so that this span is not counted as one.
    pub(crate) fn unfinished(&self) {
        self.with_tool(|tool| tool.unfinished = true);
    }

    fn with_tool(&self, change: impl FnOnce(&mut ToolCallRecord)) {
        self.0.update(|state| {
            if let Detail::ToolCall(tool) = &mut state.detail {
                change(tool);
            }
        });
    }
}

impl<T: Serialize, E: Display> Completion<ToolCall> for Result<T, E> {
    fn conclude(&self, call: &ToolCall) -> Outcome {
        match self {
            Ok(result) => call.result(result),
            Err(error) => call.result(&format_args!("{error}")),
        }
        self.as_ref().map_or(Outcome::Error, |_| Outcome::Ok)
    }
}
