//! A piece of a message, as the GenAI conventions have it.

use serde_json::{Value, json};

use crate::redact::Redactor;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Text,
    Reasoning,
    ToolCall,
    ToolResult,
    /// An image, a file or the like. Only its type is kept.
    Other(String),
}

/// A conversation is a flat list of parts, so that it can be cut and compared part by part.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub(crate) role: String,
    /// Whether it opens a message even after a part of the same role.
    pub(crate) starts_message: bool,
    pub(crate) kind: Kind,
    /// The id and the tool of a call or a result.
    pub(crate) id: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) is_error: bool,
    /// The text, the arguments or the result.
    pub(crate) payload: Value,
}

impl Part {
    /// Arguments and results that are JSON in a string become that JSON, so that they are the same
    /// whichever way they came.
    pub(crate) fn new(role: &str, kind: Kind, payload: Value) -> Self {
        let role = match kind {
            Kind::ToolCall | Kind::Reasoning => "assistant",
            Kind::ToolResult => "tool",
            _ => role,
        };
        Self {
            role: role.into(),
            starts_message: kind == Kind::ToolResult,
            payload: match kind {
                Kind::ToolCall | Kind::ToolResult => unquoted(payload),
                _ => payload,
            },
            kind,
            id: None,
            name: None,
            is_error: false,
        }
    }

    /// A copy whose payload is redacted and cut. A structure that is too long becomes text.
    pub(super) fn redacted(&self, redactor: &Redactor, max_bytes: usize) -> Self {
        let clean = |text: &str| Value::from(redactor.clean_to(text, max_bytes));
        self.with_payload(match &self.payload {
            Value::Null => Value::Null,
            Value::String(text) => clean(text),
            other if self.kind == Kind::Text => clean(&other.to_string()),
            other => unquoted(clean(&other.to_string())),
        })
    }

    pub(super) fn with_payload(&self, payload: Value) -> Self {
        Self {
            role: self.role.clone(),
            kind: self.kind.clone(),
            id: self.id.clone(),
            name: self.name.clone(),
            payload,
            ..*self
        }
    }

    pub(super) fn to_json(&self) -> Value {
        let payload = &self.payload;
        let mut json = match &self.kind {
            Kind::Text => json!({"type": "text", "content": payload}),
            Kind::Reasoning => json!({"type": "reasoning", "content": payload}),
            Kind::ToolCall => json!({"type": "tool_call", "name": "", "arguments": payload}),
            Kind::ToolResult => json!({"type": "tool_call_response", "response": payload}),
            Kind::Other(kind) => json!({"type": kind}),
        };
        for (key, text) in [("id", &self.id), ("name", &self.name)] {
            if let Some(text) = text {
                json[key] = text.as_str().into();
            }
        }
        if self.is_error {
            json["is_error"] = true.into();
        }
        json
    }
}

/// The parts of each message.
pub(super) fn messages(parts: &[Part]) -> impl Iterator<Item = &[Part]> {
    parts.chunk_by(|earlier, part| earlier.role == part.role && !part.starts_message)
}

/// The object or array that a string holds, or else the value as it is.
pub(super) fn unquoted(value: Value) -> Value {
    let json = value.as_str().filter(|text| text.starts_with(['{', '[']));
    json.and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or(value)
}
