//! Puts a model's answer together from a reply, or from a stream's events.

use serde_json::Value;

use super::convert::{add_message, call, each};
use super::part::{Kind, Part, unquoted};

/// More parts than this are dropped, so that an endless stream cannot fill the memory.
const MAX_PARTS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(crate) struct Answer {
    /// Each with the index under which a stream sends the rest of a tool call's arguments.
    parts: Vec<(Option<u64>, Part)>,
}

impl Answer {
    /// Adds one event. A text stops growing at `max_bytes`.
    pub(crate) fn add(&mut self, event: &[u8], max_bytes: usize) {
        let Ok(event) = serde_json::from_slice::<Value>(event) else {
            return;
        };
        let (index, delta) = (event["index"].as_u64(), &event["delta"]);
        match event["type"].as_str().unwrap_or_default() {
            "content_block_start" => self.add_message(&event["content_block"], index, max_bytes),
            "content_block_delta" => {
                self.add_text(Kind::Text, &delta["text"], max_bytes);
                self.add_text(Kind::Reasoning, &delta["thinking"], max_bytes);
                self.add_arguments(index, &delta["partial_json"], max_bytes);
            }
            "response.output_text.delta" | "response.refusal.delta" => {
                self.add_text(Kind::Text, delta, max_bytes);
            }
            "response.output_item.done" if event["item"]["type"] != "message" => {
                self.add_message(&event["item"], None, max_bytes);
            }
            "response.completed" | "response.incomplete" => {
                let items = each(&event["response"]["output"]);
                if !items.is_empty() {
                    self.parts.clear();
                }
                for item in items {
                    self.add_message(item, None, max_bytes);
                }
            }
            "message" => self.add_message(&event, None, max_bytes),
            "" => self.add_untyped(&event, max_bytes),
            _ => {}
        }
    }

    /// Chat Completions, a whole reply of the Responses API, Gemini and Ollama.
    fn add_untyped(&mut self, event: &Value, max_bytes: usize) {
        let is_first = |choice: &&Value| choice["index"].as_u64().unwrap_or(0) == 0;
        let choices = each(&event["choices"])
            .iter()
            .chain(each(&event["candidates"]));
        for choice in choices.filter(is_first) {
            self.add_message(&choice["message"], None, max_bytes);
            self.add_message(&choice["content"], None, max_bytes);
            let delta = &choice["delta"];
            let thoughts = delta
                .get("reasoning_content")
                .unwrap_or(&delta["reasoning"]);
            self.add_text(Kind::Reasoning, thoughts, max_bytes);
            self.add_text(Kind::Text, &delta["content"], max_bytes);
            self.add_text(Kind::Text, &delta["refusal"], max_bytes);
            for piece in each(&delta["tool_calls"]) {
                self.add_piece_of_call(piece, max_bytes);
            }
        }
        for message in each(&event["output"]).iter().chain([&event["message"]]) {
            self.add_message(message, None, max_bytes);
        }
    }

    fn add_piece_of_call(&mut self, piece: &Value, max_bytes: usize) {
        let (index, mut part) = (piece["index"].as_u64(), call(piece));
        part.id.take_if(|id| id.is_empty());
        let begun = self
            .call_at(index)
            .filter(|_| index.is_some() || part.name.is_none());
        if begun.is_some_and(|begun| part.id.is_none() || begun.id == part.id) {
            return self.add_arguments(index, &piece["function"]["arguments"], max_bytes);
        }
        self.push(index, part, max_bytes);
    }

    fn add_message(&mut self, message: &Value, index: Option<u64>, max_bytes: usize) {
        let mut parts = Vec::new();
        if message.is_object() {
            add_message(message, "assistant", &mut parts);
        }
        for part in parts {
            self.push(index, part, max_bytes);
        }
    }

    fn add_text(&mut self, kind: Kind, text: &Value, max_bytes: usize) {
        if text.as_str().is_some_and(|text| !text.is_empty()) {
            self.push(None, Part::new("assistant", kind, text.clone()), max_bytes);
        }
    }

    fn add_arguments(&mut self, index: Option<u64>, piece: &Value, max_bytes: usize) {
        if let Some(piece) = piece.as_str().filter(|piece| !piece.is_empty())
            && let Some(call) = self.call_at(index)
        {
            append(&mut call.payload, piece, max_bytes);
        }
    }

    fn call_at(&mut self, index: Option<u64>) -> Option<&mut Part> {
        let mut calls = self.parts.iter_mut().rev();
        let found = calls.find(|(at, part)| *at == index && part.kind == Kind::ToolCall);
        found.map(|(_, part)| part)
    }

    /// Text goes on from the text before it.
    fn push(&mut self, index: Option<u64>, part: Part, max_bytes: usize) {
        if let (Kind::Text | Kind::Reasoning, Some(text)) = (&part.kind, part.payload.as_str())
            && let Some((_, last)) = self.parts.last_mut()
            && last.kind == part.kind
            && last.payload.is_string()
        {
            append(&mut last.payload, text, max_bytes);
        } else if self.parts.len() < MAX_PARTS {
            self.parts.push((index, part));
        }
    }

    pub(crate) fn into_parts(self) -> Vec<Part> {
        let whole = |(_, mut part): (_, Part)| {
            if part.kind == Kind::ToolCall {
                part.payload = unquoted(part.payload);
            }
            part
        };
        self.parts.into_iter().map(whole).collect()
    }
}

/// What is no text yet, such as the empty arguments that a call begins with, is replaced.
fn append(payload: &mut Value, piece: &str, max_bytes: usize) {
    match payload {
        Value::String(text) if text.len() > max_bytes => {}
        Value::String(text) => text.push_str(piece),
        _ => *payload = piece.into(),
    }
}
