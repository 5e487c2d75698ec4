//! What the readers of replies find out.

use crate::model::skim::Json;
use crate::names::{Name, bounded};

/// Tokens by our rule: the cache is part of `input`, and reasoning is part of `output`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tokens {
    pub(crate) input: Option<u64>,
    pub(crate) output: Option<u64>,
    pub(crate) cached: Option<u64>,
    pub(crate) cache_write: Option<u64>,
    pub(crate) cache_write_1h: Option<u64>,
    pub(crate) reasoning: Option<u64>,
}

/// An error that a reply's body reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// The provider's word for it, such as `overloaded_error`.
    pub(crate) kind: String,
    /// It may quote the prompt, so it is content.
    pub(crate) text: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reply {
    pub(crate) model: Option<Name>,
    pub(crate) id: Option<Name>,
    pub(crate) tokens: Tokens,
    /// The counts are a running total, which the stream has yet to confirm as its last.
    pub(crate) is_counting: bool,
    pub(crate) finish_reason: Option<Name>,
    pub(crate) tool_calls: Option<u32>,
    pub(crate) failure: Option<Failure>,
    /// The stream's last event has come.
    pub(crate) has_ended: bool,
}

impl Reply {
    /// Takes the first of each that is not empty: Azure opens a stream with empty ones.
    pub(super) fn identify(&mut self, id: Json<'_>, model: Json<'_>) {
        for (known, found) in [(&mut self.id, id), (&mut self.model, model)] {
            if known.is_none() {
                *known = found.text().map(|text| bounded(&text));
            }
        }
    }

    pub(super) fn finish(&mut self, reason: Json<'_>) {
        if let Some(reason) = reason.text() {
            self.finish_reason = Some(bounded(&reason));
        }
    }

    pub(super) fn add_tool_calls(&mut self, count: usize) {
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        self.tool_calls = Some(count.saturating_add(self.tool_calls.unwrap_or(0)));
    }

    /// For an event that has an `error`, or is one.
    pub(super) fn fail_if_error(&mut self, event: Json<'_>) {
        match event.pick(["error", "type"]) {
            [error, _] if error.exists() => self.fail(error),
            [_, kind] if kind.word() == b"error" => self.fail(event),
            _ => {}
        }
    }

    /// `error` is an object or a text. Any other value, such as null, is no error.
    pub(super) fn fail(&mut self, error: Json<'_>) {
        if !matches!(error.0, [b'{' | b'"', _, _, ..]) {
            return;
        }
        let [code, kind, status, message] = error.pick(["code", "type", "status", "message"]);
        // The kind is recorded without opt-in, so a sentence in its place is not taken.
        let is_identifier = |word: &str| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.".contains(&byte);
            word.len() <= 64 && word.bytes().all(is_allowed)
        };
        let mut words = [code, kind, status].into_iter().filter_map(Json::text);
        let word = words.find(|word| is_identifier(word)).map(String::from);
        let number = || code.count().map(|code| code.to_string());
        self.has_ended = true;
        self.failure = Some(Failure {
            kind: word.or_else(number).unwrap_or("provider_error".into()),
            text: message.text().or(error.text()).map(String::from),
        });
    }
}

/// Replaces each count by the one beside it, if that is there.
pub(super) fn update<const N: usize>(counts: [&mut Option<u64>; N], found: [Json<'_>; N]) {
    for (count, found) in counts.into_iter().zip(found) {
        *count = found.count().or(*count);
    }
}

/// The sum of those counts that are there.
pub(super) fn sum<const N: usize>(counts: [Option<u64>; N]) -> u64 {
    counts.into_iter().flatten().fold(0, u64::saturating_add)
}
