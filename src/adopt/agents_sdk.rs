//! What the OpenAI Agents SDK's spans say beyond OpenInference's keys.

use opentelemetry_proto::tonic::trace::v1::Span;

use super::received::{Attributes, Received, Role, UnreportedTool, http_status_in, key, text};
use crate::recent::Recent;
use crate::record::{Detail, Outcome, ToolCallRecord, bounded};

pub(crate) const LIBRARY: &str = "openinference.instrumentation.openai_agents";

/// The SDK names no exception, so the start of its message gives the `error_type`.
const ERRORS: [(&str, &str); 5] = [
    ("Function span cancelled", "CancelledError"),
    ("Tool execution cancelled", "cancelled"),
    ("Guardrail tripwire triggered", "guardrail_tripwire"),
    ("Max turns exceeded", "max_turns"),
    ("Tool not found", "tool_not_found"),
];

/// The part that a span of the SDK plays in a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SdkSpan {
    /// An agent that only groups others.
    Workflow,
    /// A tool call that hands the task on to the next sibling of its agent.
    Handoff,
    /// A model call whose input is known, with the [`key`] of the last call that it has a result of.
    Prompted(Option<u64>),
    /// A span of the application's own, or a task that it has named.
    Group,
    Other,
}

#[derive(Default)]
pub(crate) struct AgentsSdk {
    /// The traces in which a model's reply has been reported.
    with_replies: Recent<()>,
}

impl AgentsSdk {
    pub(crate) fn read_span(&mut self, sent: &Span, span: &mut Received) {
        let attributes = Attributes::new(&sent.attributes);
        span.unreported_tool = UnreportedTool::Harmless;
        // The SDK marks the handoff that it makes, when it drops the others.
        if message(sent).starts_with("Multiple handoffs requested") {
            (span.outcome, span.error_type) = (Outcome::Ok, None);
        }
        span.sdk = Some(part(sent, attributes, span));
        span.is_inner = span.sdk != Some(SdkSpan::Workflow);
        if let Role::Call(Detail::ToolCall(call)) = &mut span.role
            && let Some(agent) = handed_to(sent, attributes)
        {
            // Its input and output are the agents' names, whose sizes would pass for a drifting loop.
            (call.name, call.bytes_in, call.bytes_out) = (bounded(agent), None, None);
        }
        if span.outcome != Outcome::Ok {
            read_error(sent, span);
        } else if let Some(call) = span.tool_call() {
            let result = attributes.text("output.value");
            let timed_out = time_out_message(call);
            let has = |key| attributes.has(key);
            span.may_be_paused =
                has("tool.parameters") && has("input.value") && !has("output.value");
            // The SDK tells the model of a time-out, and calls that a success.
            if result.is_some_and(|result| result.starts_with(&timed_out)) {
                span.time_out();
            }
        } else if let Some(call) = span.model_call() {
            // A cancelled call is a success with no reply. So is each call of the Responses API in
            // a trace that leaves out sensitive data.
            let trace = span.key().trace;
            if attributes.has("output.value") {
                self.with_replies.insert(trace, ());
            } else if call.usage.totals() == (0, 0)
                && (attributes.has("input.value") || self.with_replies.contains(trace))
            {
                span.fail(Some("CancelledError"));
            }
        }
    }
}

fn part(sent: &Span, attributes: Attributes<'_>, span: &Received) -> SdkSpan {
    let has_messages =
        || (attributes.pairs.iter()).any(|pair| pair.key.starts_with("llm.input_messages."));
    match &span.role {
        // The span of a whole trace is an `AGENT` too.
        Role::Agent(_) if !attributes.has("graph.node.id") && !attributes.has("agent.name") => {
            SdkSpan::Workflow
        }
        Role::Call(Detail::ToolCall(_))
            if span.outcome == Outcome::Ok && handed_to(sent, attributes).is_some() =>
        {
            SdkSpan::Handoff
        }
        Role::Call(Detail::ModelCall(_)) if has_messages() => {
            let mut pairs = attributes.pairs.iter();
            let result = pairs.rfind(|pair| pair.key.ends_with(".message.tool_call_id"));
            let id = result.and_then(|pair| text(pair.value.as_ref()?));
            SdkSpan::Prompted(id.as_deref().map(key))
        }
        Role::Other(_)
            if attributes.is("openinference.span.kind", "CHAIN")
                && !matches!(&*sent.name, "turn" | "mcp_tools" | "Agent workflow") =>
        {
            SdkSpan::Group
        }
        _ => SdkSpan::Other,
    }
}

fn handed_to<'a>(sent: &'a Span, attributes: Attributes<'_>) -> Option<&'a str> {
    (sent.name.strip_prefix("handoff to ")).filter(|_| !attributes.has("tool.name"))
}

fn time_out_message(call: &ToolCallRecord) -> String {
    format!("Tool '{}' timed out after ", call.name)
}

fn message(sent: &Span) -> &str {
    sent.status.as_ref().map_or("", |status| &status.message)
}

fn read_error(sent: &Span, span: &mut Received) {
    let message = message(sent);
    if let Some((_, kind)) = ERRORS.iter().find(|(start, _)| message.starts_with(start)) {
        span.fail(Some(kind));
    } else if let Some(call) = span.tool_call() {
        if message.contains(&time_out_message(call)) {
            span.time_out();
        } else if message.ends_with("was manually rejected by user.'}") {
            span.outcome = Outcome::Refused;
        }
    } else if let Some(status) = http_status_in(message) {
        span.fail(Some(&status.to_string()));
    } else if let Role::Call(Detail::ModelCall(call)) = &mut span.role
        && message.contains("terminal event `response.incomplete`")
    {
        call.finish_reason = Some("incomplete".into());
        span.fail(Some("incomplete"));
    }
}
