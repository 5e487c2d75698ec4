//! The tool calls that a model asked for. Frameworks have no span for a call that they could not
//! make or that the provider made, and a span that was open at a kill is never sent.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::received::{Attributes, is_word};
use crate::measure::measure_text;
use crate::names::Name;
use crate::record::{Outcome, ToolCallRecord, bounded};

/// The name of a tool that no record gives.
pub const UNREPORTED: &str = "unreported";
/// More than any model asks for in one reply.
const MAX_ASKED: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AskedCall {
    id: Option<Name>,
    /// None where only the finish reason tells of the call.
    name: Option<Name>,
    /// The size and hash of its arguments.
    arguments: Option<(u64, u64)>,
    pub(crate) fate: Fate,
}

/// What became of a call if no span reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Fate {
    #[default]
    Unknown,
    /// The request offered no such tool, or the arguments are not JSON.
    Invalid,
    /// The provider made the call itself, and it ended so.
    Hosted(Outcome),
}

impl AskedCall {
    pub(super) fn new(id: Option<&str>, name: &str, arguments: Option<&str>) -> Self {
        Self {
            id: id.map(bounded),
            // A model that invents a name may put anything in it.
            name: is_word(name).then(|| name.into()),
            arguments: arguments.and_then(measure_text),
            fate: Fate::Unknown,
        }
    }

    pub(crate) fn of(call: &ToolCallRecord) -> Self {
        Self {
            id: call.tool_call_id.clone(),
            name: Some(call.name.clone()),
            arguments: call.bytes_in.zip(call.args_hash),
            fate: Fate::Unknown,
        }
    }

    pub(crate) fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub(super) fn has_id_of(&self, other: &Self) -> bool {
        self.id.is_some() && self.id == other.id
    }

    pub(crate) fn is_hosted(&self) -> bool {
        matches!(self.fate, Fate::Hosted(_))
    }

    pub(crate) fn is_answered_by(&self, call: &ToolCallRecord) -> bool {
        match self.id.as_ref().zip(call.tool_call_id.as_ref()) {
            Some((asked, reported)) => asked == reported,
            // One of the two may have a server's name or a namespace before it.
            None => (self.name.as_ref())
                .is_none_or(|name| name.ends_with(&*call.name) || call.name.ends_with(&**name)),
        }
    }

    pub(crate) fn into_record(self) -> ToolCallRecord {
        let (bytes_in, args_hash) = self.arguments.unzip();
        ToolCallRecord {
            name: self.name.unwrap_or_else(|| UNREPORTED.into()),
            tool_call_id: self.id,
            bytes_in,
            args_hash,
            ..ToolCallRecord::default()
        }
    }
}

/// A tool's definition, in the conventions' shape or a provider's.
#[derive(Deserialize)]
pub(super) struct Definition {
    name: Option<String>,
    function: Option<Box<Definition>>,
}

impl Definition {
    fn name(&self) -> Option<&str> {
        (self.name.as_deref()).or_else(|| self.function.as_ref()?.name())
    }
}

/// Marks the calls of tools that are not among those `offered`. Beside one that has no name there,
/// as a provider's own may have none, nothing is marked.
pub(super) fn checked(
    calls: impl Iterator<Item = AskedCall>,
    offered: impl FnOnce() -> Option<Vec<Definition>>,
) -> Vec<AskedCall> {
    let mut calls: Vec<_> = calls.take(MAX_ASKED).collect();
    let offered = (!calls.is_empty()).then(offered).flatten();
    let names: Option<Vec<_>> = offered.iter().flatten().map(Definition::name).collect();
    if let Some(names) = names.filter(|names| !names.is_empty()) {
        for call in calls.iter_mut().filter(|call| call.fate == Fate::Unknown) {
            if !names.contains(&call.name.as_deref().unwrap_or_default()) {
                call.fate = Fate::Invalid;
            }
        }
    }
    calls
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    parts: Vec<Part<'a>>,
}

#[derive(Deserialize)]
struct Part<'a> {
    r#type: Cow<'a, str>,
    id: Option<Cow<'a, str>>,
    name: Option<Cow<'a, str>>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    /// pydantic-ai's mark on a call that the provider makes itself.
    #[serde(default)]
    builtin: bool,
}

/// From the messages of the GenAI conventions.
pub(crate) fn read(attributes: Attributes<'_>) -> Vec<AskedCall> {
    let Some(output) = attributes.text("gen_ai.output.messages") else {
        return Vec::new();
    };
    let choices: Vec<Message<'_>> = serde_json::from_str(&output).unwrap_or_default();
    let parts = choices.iter().take(1).flat_map(|message| &message.parts);
    let calls = parts.filter(|part| matches!(&*part.r#type, "tool_call" | "server_tool_call"));
    let call = |part: &Part<'_>| {
        // Arguments are an object, or a string that holds one.
        let json = part.arguments.map(RawValue::get);
        let text = json.and_then(|json| serde_json::from_str::<String>(json).ok());
        let name = part.name.as_deref().unwrap_or_default();
        let mut call = AskedCall::new(part.id.as_deref(), name, text.as_deref().or(json));
        if part.builtin || part.r#type == "server_tool_call" {
            call.fate = Fate::Hosted(Outcome::Ok);
        }
        call
    };
    checked(calls.map(call), || {
        serde_json::from_str(&attributes.text("gen_ai.tool.definitions")?).ok()
    })
}

/// An item of a reply in OpenAI's Responses format, Anthropic's or LangChain's.
#[derive(Deserialize)]
struct Item {
    r#type: String,
    id: Option<String>,
    name: Option<String>,
    status: Option<String>,
    error: Option<IgnoredAny>,
}

/// The calls in a provider's own reply that no framework makes: hosted ones, and unreadable ones.
pub(super) fn read_reply(reply: &Value) -> impl Iterator<Item = AskedCall> {
    let message = &reply["generations"][0][0]["message"]["kwargs"];
    let lists = [
        &reply["output"],
        &reply["content"],
        &message["content"],
        &message["invalid_tool_calls"],
    ];
    lists
        .into_iter()
        .filter_map(Value::as_array)
        .flatten()
        .filter_map(|item| {
            let item = Item::deserialize(item).ok()?;
            let has_failed = item.error.is_some() || item.status.as_deref() == Some("failed");
            let hosted = Fate::Hosted(if has_failed {
                Outcome::Error
            } else {
                Outcome::Ok
            });
            let (name, fate) = match &*item.r#type {
                "invalid_tool_call" => (item.name.as_deref().unwrap_or_default(), Fate::Invalid),
                "mcp_call" | "mcp_tool_use" | "server_tool_use" => (item.name.as_deref()?, hosted),
                kind @ ("web_search_call"
                | "file_search_call"
                | "code_interpreter_call"
                | "image_generation_call") => (kind.trim_end_matches("_call"), hosted),
                _ => return None,
            };
            Some(AskedCall {
                fate,
                ..AskedCall::new(item.id.as_deref(), name, None)
            })
        })
        .take(MAX_ASKED)
}
