//! Turns any API's messages into parts. Each is known by its shape, so no API has to be named.

use serde_json::Value;

use super::part::{Kind, Part, unquoted};
use crate::names::bounded;

/// The instructions and the messages of a request.
pub(crate) fn request_parts(request: &Value) -> Vec<Part> {
    let mut parts = Vec::new();
    for key in [
        "system",
        "instructions",
        "systemInstruction",
        "system_instruction",
    ] {
        let instructions = request[key].get("parts").unwrap_or(&request[key]);
        add_content(instructions, "system", &mut parts);
    }
    for key in ["messages", "input", "contents"] {
        parts.extend(message_parts(&request[key], "user"));
    }
    parts
}

/// The parts of a message, or of a list of them. What names no role has `role`.
pub(crate) fn message_parts(messages: &Value, role: &str) -> Vec<Part> {
    let mut parts = Vec::new();
    for message in each(messages) {
        let start = parts.len();
        add_message(message, role, &mut parts);
        // The Responses API lists an assistant's tool calls as items after its message.
        if let Some(first) = parts.get_mut(start) {
            first.starts_message |= first.kind != Kind::ToolCall || message.get("role").is_some();
        }
    }
    parts.dedup_by(join_texts);
    parts
}

/// The items of a list, or a single value as a list of one.
pub(super) fn each(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        single => std::slice::from_ref(single),
    }
}

/// The first of these keys that has a value.
fn first<'a>(object: &'a Value, keys: &[&str]) -> &'a Value {
    let mut values = keys.iter().map(|&key| &object[key]);
    values
        .find(|value| !value.is_null())
        .unwrap_or(&Value::Null)
}

pub(super) fn add_message(message: &Value, role: &str, parts: &mut Vec<Part>) {
    let is_message = message.get("role").is_some()
        || (message.get("type").is_none()
            && ["content", "parts"]
                .iter()
                .any(|key| message.get(key).is_some()));
    if !is_message {
        return add_block(message, role, parts);
    }
    let role = match message["role"].as_str().unwrap_or(role) {
        "model" => "assistant",
        "developer" => "system",
        role => bounded(role),
    };
    if matches!(role, "tool" | "function") && message.get("parts").is_none() {
        return parts.push(result(message, &message["content"]));
    }
    let thoughts = first(message, &["reasoning_content", "reasoning", "thinking"]);
    add_text(thoughts, role, Kind::Reasoning, parts);
    add_content(first(message, &["content", "parts"]), role, parts);
    add_text(&message["refusal"], role, Kind::Text, parts);
    parts.extend(
        each(first(message, &["tool_calls", "function_call"]))
            .iter()
            .map(call),
    );
}

fn add_content(content: &Value, role: &str, parts: &mut Vec<Part>) {
    for block in each(content) {
        add_block(block, role, parts);
    }
}

fn add_text(text: &Value, role: &str, kind: Kind, parts: &mut Vec<Part>) {
    if text.as_str().is_some_and(|text| !text.is_empty()) {
        parts.push(Part::new(role, kind, text.clone()));
    }
}

/// Joins an assistant's texts, as its stream did, so that they are known when they are sent back.
fn join_texts(next: &mut Part, earlier: &mut Part) -> bool {
    let goes_on = !next.starts_message && next.kind == earlier.kind && next.role == earlier.role;
    let is_said = matches!(next.kind, Kind::Text | Kind::Reasoning) && next.role == "assistant";
    match (&mut earlier.payload, &next.payload) {
        (Value::String(text), Value::String(more)) if goes_on && is_said => text.push_str(more),
        _ => return false,
    }
    true
}

fn add_block(block: &Value, role: &str, parts: &mut Vec<Part>) {
    let other = |kind: &str| Part::new(role, Kind::Other(bounded(kind)), Value::Null);
    let Some(kind) = block["type"].as_str() else {
        let asked = first(block, &["functionCall", "function_call"]);
        let answered = first(block, &["functionResponse", "function_response"]);
        let media = ["inlineData", "inline_data", "fileData", "file_data"];
        return match block {
            Value::String(_) => add_text(block, role, Kind::Text, parts),
            _ if block["thought"] == true => add_text(&block["text"], role, Kind::Reasoning, parts),
            _ if block["text"].is_string() => add_text(&block["text"], role, Kind::Text, parts),
            _ if asked.is_object() => parts.push(call(asked)),
            _ if answered.is_object() => parts.push(result(answered, &answered["response"])),
            _ if first(block, &media).is_object() => parts.push(other("media")),
            _ => parts.push(Part::new(role, Kind::Text, block.clone())),
        };
    };
    let text = first(block, &["text", "thinking", "refusal", "content"]);
    match kind {
        "text" | "input_text" | "output_text" | "refusal" => {
            add_text(text, role, Kind::Text, parts);
        }
        "thinking" | "reasoning" => {
            for thought in each(text).iter().chain(each(&block["summary"])) {
                add_text(
                    thought.get("text").unwrap_or(thought),
                    role,
                    Kind::Reasoning,
                    parts,
                );
            }
        }
        "tool_use" | "server_tool_use" | "mcp_tool_use" | "tool_call" => parts.push(call(block)),
        "tool_result" | "mcp_tool_result" | "tool_call_response" => {
            parts.push(result(block, first(block, &["content", "response"])));
        }
        _ if kind.ends_with("_call") => parts.push(call(block)),
        _ if kind.ends_with("_call_output") => parts.push(result(block, &block["output"])),
        _ => parts.push(other(kind)),
    }
}

pub(super) fn call(call: &Value) -> Part {
    let function = call.get("function").or(call.get("custom")).unwrap_or(call);
    let arguments = first(function, &["arguments", "args", "input", "action"]);
    Part {
        id: first(call, &["call_id", "id"]).as_str().map(bounded),
        name: first(function, &["name", "type"]).as_str().map(bounded),
        ..Part::new("", Kind::ToolCall, arguments.clone())
    }
}

fn result(holder: &Value, content: &Value) -> Part {
    let id = first(holder, &["tool_call_id", "tool_use_id", "call_id", "id"]);
    Part {
        id: id.as_str().map(bounded),
        name: first(holder, &["name", "tool_name"]).as_str().map(bounded),
        is_error: holder["is_error"] == true,
        ..result_part(content)
    }
}

/// A tool's result. A list of content blocks, as MCP and Anthropic have, becomes its text, also
/// where a harness hands the list or MCP's whole result on as JSON text.
pub(crate) fn result_part(content: &Value) -> Part {
    let text_of = |block: &Value| match block["type"].as_str()? {
        "text" | "input_text" => block["text"].as_str().map(String::from),
        media @ ("image" | "input_image" | "audio") => Some(format!("[{media}]")),
        _ => None,
    };
    let content = unquoted(content.clone());
    let is_mcps = |key: &String| {
        [
            "content",
            "structuredContent",
            "isError",
            "resultType",
            "_meta",
        ]
        .contains(&key.as_str())
    };
    let blocks = match &content {
        Value::Object(result) if result.keys().all(is_mcps) => content["content"].as_array(),
        other => other.as_array(),
    };
    let blocks = blocks.filter(|blocks| !blocks.is_empty());
    let texts: Option<Vec<_>> = blocks.and_then(|blocks| blocks.iter().map(text_of).collect());
    let payload = texts.map_or(content, |texts| texts.join("\n").into());
    Part::new("", Kind::ToolResult, payload)
}
