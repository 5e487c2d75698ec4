//! What a script is asked.

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

impl Api {
    pub const ALL: [Self; 5] = [
        Self::Chat,
        Self::Responses,
        Self::Anthropic,
        Self::Gemini,
        Self::Ollama,
    ];

    pub(super) fn of(path: &str) -> Option<Self> {
        let endings = [
            ("/chat/completions", Self::Chat),
            ("/responses", Self::Responses),
            ("/messages", Self::Anthropic),
            (":generateContent", Self::Gemini),
            (":streamGenerateContent", Self::Gemini),
            ("/api/chat", Self::Ollama),
        ];
        let found = endings.iter().find(|(ending, _)| path.ends_with(ending));
        found.map(|&(_, api)| api)
    }
}

/// A request for a model's answer.
#[derive(Clone, Debug)]
pub struct Request {
    pub api: Api,
    /// With its query.
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub model: String,
    pub stream: bool,
}

impl Request {
    /// The names of the tools on offer.
    pub fn tools(&self) -> Vec<&str> {
        let tools = items(&self.body["tools"]).flat_map(|tool| {
            let group = items(&tool["functionDeclarations"]).chain(items(&tool["tools"]));
            group.chain([tool, &tool["function"]])
        });
        tools.filter_map(|tool| tool["name"].as_str()).collect()
    }

    /// How many tool results the conversation holds, which tells a script how far it has come.
    pub fn tool_results(&self) -> usize {
        let lists = ["messages", "input", "contents"].into_iter();
        let messages = lists.flat_map(|key| items(&self.body[key]));
        let all = messages.flat_map(|message| {
            let parts = items(&message["content"]).chain(items(&message["parts"]));
            parts.chain([message])
        });
        all.filter(|item| {
            let kind = item["type"].as_str().unwrap_or_default();
            item["role"] == "tool"
                || kind == "tool_result"
                || kind.ends_with("_call_output")
                || item.get("functionResponse").is_some()
        })
        .count()
    }

    /// Whether the body, as JSON, holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.body.to_string().contains(text)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
