//! Claude Code. Its spans follow the GenAI conventions, but a tool's failure is only on a child
//! span, and its arguments are only in the log.

use std::path::Path;

use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::Value;

use super::received::{Attributes, Received, Role, SubAgent, UnreportedTool, key};
use crate::measure::measure_text;
use crate::names::Name;
use crate::record::{Detail, ModelCallRecord, Outcome, ToolCallRecord, Usage};

pub(crate) const LIBRARY: &str = "com.anthropic.claude_code";
/// With `--json-schema`, a call of this tool is the answer.
const ANSWER_TOOL: &str = "StructuredOutput";

fn alias(attributes: Attributes<'_>, id: &str) -> Option<u64> {
    Some(key((attributes.text("session.id"), attributes.text(id)?)))
}

/// Corrects what the conventions made of a span.
pub(crate) fn read_span(name: &str, attributes: Attributes<'_>, span: &mut Received) {
    match (name.trim_start_matches("claude_code."), &mut span.role) {
        ("llm_request", Role::Call(Detail::ModelCall(call))) => {
            let is_errand = |source: &Name| {
                !["sdk", "repl_main", "agent"]
                    .iter()
                    .any(|main| source.starts_with(main))
            };
            call.purpose = attributes.name("query_source_safe").filter(is_errand);
            span.unreported_tool = UnreportedTool::Failed;
            call.attempt = attributes
                .count("attempt")
                .and_then(|attempt| attempt.try_into().ok());
            span.alias = alias(attributes, "request_id");
            span.is_dead_end = matches!(
                call.finish_reason.as_deref(),
                Some("max_tokens" | "model_context_window_exceeded" | "refusal")
            );
            if attributes.is("cache_ttl", "1h") {
                call.usage.cache_write_1h = call.usage.cache_write;
            }
            if attributes.is("success", "false") {
                // Until a stream ends, it has only a stand-in for its output tokens.
                call.usage.output.take_if(|_| call.finish_reason.is_none());
                match attributes.is("error_class", "aborted") {
                    true => span.fail(Some("cancelled")),
                    false => span.fail(attributes.text("status_code").as_deref()),
                }
            }
        }
        ("tool", Role::Call(Detail::ToolCall(call))) => {
            (span.may_precede_reply, span.is_answer) = (true, call.name == ANSWER_TOOL);
            call.server = attributes.name("anthropic.mcp.server.name");
            span.alias = alias(attributes, "tool_use_id");
        }
        ("tool.blocked_on_user", _)
            if attributes
                .text("source")
                .is_some_and(|by| by.starts_with("user")) =>
        {
            return span.pause();
        }
        ("tool.blocked_on_user", _) if attributes.is("decision", "reject") => {
            span.role = Role::Note(Detail::ToolCall(ToolCallRecord::default()));
            (span.alias, span.outcome) = (alias(attributes, "tool_use_id"), Outcome::Refused);
            return;
        }
        // A session is the run, and a sub-agent's calls are below `tool.execution`.
        ("interaction" | "tool.blocked_on_user", _) => return span.role = Role::Ignored,
        _ => return,
    }
    match attributes.text("agent_id") {
        Some(id) => {
            let source = attributes.name("query_source_safe").unwrap_or_default();
            let name = source.rsplit('.').next().filter(|name| !name.is_empty());
            span.sub_agents = vec![SubAgent::new(key(id), name.unwrap_or("sub-agent"))];
        }
        None if attributes.is("llm_request.context", "tool") => {}
        None => span.parent_id = None,
    }
}

/// The note that a step makes on its tool call. The step stays, since a sub-agent may be below it.
pub(crate) fn failure_note(sent: &Span, step: &Received) -> Option<Received> {
    if step.outcome == Outcome::Ok || sent.name != "claude_code.tool.execution" {
        return None;
    }
    let mut note = step.outline(Role::Note(Detail::ToolCall(ToolCallRecord::default())));
    note.alias = alias(Attributes::new(&sent.attributes), "tool_use_id");
    Some(note)
}

/// With tracing on, a record adds to the call's span. Without, it is all there is of the call.
pub(crate) fn read_log(
    event: &str,
    attributes: Attributes<'_>,
    is_traced: bool,
    log: &mut Received,
) {
    let detail = match event {
        "api_request" => {
            log.alias = alias(attributes, "request_id");
            Detail::ModelCall(model_call(attributes))
        }
        "api_error" if !is_traced => {
            log.fail(attributes.text("status_code").as_deref());
            Detail::ModelCall(model_call(attributes))
        }
        "tool_result" => {
            if attributes.is("success", "false") {
                log.fail(None);
            }
            log.alias = alias(attributes, "tool_use_id");
            log.asked_by = alias(attributes, "request_id");
            Detail::ToolCall(tool_call(attributes))
        }
        "tool_decision" if attributes.is("decision", "reject") => {
            (log.alias, log.outcome) = (alias(attributes, "tool_use_id"), Outcome::Refused);
            Detail::ToolCall(tool_call(attributes))
        }
        "tool_decision" => {
            log.conversation = attributes.name("session.id");
            let call = ToolCallRecord {
                unfinished: true,
                ..tool_call(attributes)
            };
            return log.role = Role::Call(Detail::ToolCall(call));
        }
        _ => return,
    };
    log.conversation = attributes.name("session.id");
    log.took_ms(attributes.count("duration_ms"));
    if is_traced {
        log.role = Role::Note(detail);
    } else {
        log.is_answer = attributes.is("tool_name", ANSWER_TOOL);
        log.may_precede_reply = matches!(detail, Detail::ToolCall(_));
        (log.role, log.alias, log.asked_by) = (Role::Call(detail), None, None);
    }
}

fn model_call(attributes: Attributes<'_>) -> Box<ModelCallRecord> {
    let cached = attributes.count("cache_read_tokens");
    let cache_write = attributes.count("cache_creation_tokens");
    let cache = cached.unwrap_or(0).saturating_add(cache_write.unwrap_or(0));
    Box::new(ModelCallRecord {
        provider: Some("anthropic".into()),
        model: attributes.name("model"),
        usage: Usage {
            input: (attributes.count("input_tokens"))
                .map(|uncached| uncached.saturating_add(cache)),
            output: attributes.count("output_tokens"),
            cached,
            cache_write,
            cache_write_1h: attributes.count("cache_creation_1h_tokens"),
            ..Usage::default()
        },
        ..ModelCallRecord::default()
    })
}

/// Whether the call looks at a task in the background, as it may again and again.
fn is_poll(attributes: Attributes<'_>) -> bool {
    match attributes.text("tool_name").as_deref() {
        Some("TaskOutput" | "BashOutput") => true,
        Some("Read") => {
            let input = attributes.text("tool_input").unwrap_or_default();
            let input: Value = serde_json::from_str(&input).unwrap_or_default();
            let path = Path::new(input["file_path"].as_str().unwrap_or_default());
            path.extension().is_some_and(|kind| kind == "output")
                && path
                    .parent()
                    .is_some_and(|folder| folder.ends_with("tasks"))
        }
        _ => false,
    }
}

fn tool_call(attributes: Attributes<'_>) -> ToolCallRecord {
    let bytes_in = attributes.count("tool_input_size_bytes");
    // Long arguments are cut, and calls that differ only past the cut must not pass for a loop.
    let is_whole = |text: &str| {
        !text.contains("…[") && bytes_in.is_none_or(|bytes| text.len() as u64 >= bytes)
    };
    let arguments = attributes.text("tool_input").filter(|text| is_whole(text));
    let command = attributes
        .text("tool_parameters")
        .filter(|_| attributes.is("tool_name", "Bash"));
    let measured = arguments.or(command).and_then(|text| measure_text(&text));
    ToolCallRecord {
        name: attributes.name("tool_name").unwrap_or_default(),
        tool_call_id: attributes.name("tool_use_id"),
        bytes_in: bytes_in.or(measured.map(|(bytes, _)| bytes)),
        args_hash: measured
            .map(|(_, hash)| hash)
            .filter(|_| !is_poll(attributes)),
        bytes_out: attributes.count("tool_result_size_bytes"),
        ..ToolCallRecord::default()
    }
}
