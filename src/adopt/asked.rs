//! The tool calls that a model asked for. Frameworks have no span for a call that they could not
//! make, and a span that was open at a kill is never sent.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::received::{Attributes, is_word};
use crate::measure::measure_text;
use crate::record::{ToolCallRecord, bounded};

/// More than any model asks for in one reply.
const MAX_ASKED: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(crate) struct AskedCall {
    id: Option<String>,
    /// None where only the finish reason tells of the call.
    name: Option<String>,
    /// The size and hash of its arguments.
    arguments: Option<(u64, u64)>,
    /// The request offered no tool of this name.
    pub(crate) is_unknown: bool,
}

impl AskedCall {
    pub(super) fn new(id: Option<&str>, name: &str, arguments: Option<&str>) -> Self {
        Self {
            id: id.map(bounded),
            // A model that invents a name may put anything in it.
            name: is_word(name).then(|| name.to_owned()),
            arguments: arguments.and_then(measure_text),
            is_unknown: false,
        }
    }

    pub(crate) fn is_answered_by(&self, call: &ToolCallRecord) -> bool {
        match self.id.as_ref().zip(call.tool_call_id.as_ref()) {
            Some((asked, reported)) => asked == reported,
            None => self.name.as_ref().is_none_or(|name| *name == call.name),
        }
    }

    pub(crate) fn into_record(self) -> ToolCallRecord {
        let (bytes_in, args_hash) = self.arguments.unzip();
        ToolCallRecord {
            name: self.name.unwrap_or_else(|| "unreported".into()),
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

/// Marks the calls of tools that are not among those `offered`. A provider's own tool has no name
/// there, so beside one nothing is marked.
pub(super) fn checked(
    calls: impl Iterator<Item = AskedCall>,
    offered: impl FnOnce() -> Option<Vec<Definition>>,
) -> Vec<AskedCall> {
    let mut calls: Vec<_> = calls.take(MAX_ASKED).collect();
    let offered = (!calls.is_empty()).then(offered).flatten();
    let names: Option<Vec<_>> = offered.iter().flatten().map(Definition::name).collect();
    if let Some(names) = names.filter(|names| !names.is_empty()) {
        for call in &mut calls {
            call.is_unknown = !names.contains(&call.name.as_deref().unwrap_or_default());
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
    let calls = parts.filter(|part| part.r#type == "tool_call" && !part.builtin);
    let call = |part: &Part<'_>| {
        // Arguments are an object, or a string that holds one.
        let json = part.arguments.map(RawValue::get);
        let text = json.and_then(|json| serde_json::from_str::<String>(json).ok());
        let name = part.name.as_deref().unwrap_or_default();
        AskedCall::new(part.id.as_deref(), name, text.as_deref().or(json))
    };
    checked(calls.map(call), || {
        serde_json::from_str(&attributes.text("gen_ai.tool.definitions")?).ok()
    })
}
