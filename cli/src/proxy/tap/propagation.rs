//! Adds the trace context to requests, for as long as the server takes it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::json::Json;
use super::message::PROTOCOL_VERSION;
use turnscope::Outcome;
use turnscope::mcp::proxy::{META, TRACEPARENT, TRACESTATE};

const INVALID_REQUEST: i64 = -32600;
const INVALID_PARAMS: i64 = -32602;

/// Changes to a message, which leave every other byte as it came.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    /// Changes the message that the edits were made for.
    pub(crate) fn apply(mut self, message: &mut Vec<u8>) {
        self.0.sort_by_key(|(range, _)| range.start);
        for (range, new) in self.0.into_iter().rev() {
            message.splice(range, new.bytes());
        }
    }

    fn append(&mut self, object: &Json<'_>, mut members: String) {
        let (text, close) = (object.text(), object.range().end - 1);
        if !text[1..text.len() - 1].trim_ascii().is_empty() {
            members.insert(0, ',');
        }
        self.0.push((close..close, members));
    }
}

/// What a request gained while it was not known whether the server takes it.
#[derive(Default)]
pub(super) struct Added {
    /// The new keys. A reply can name them only to refuse them, since the arguments do not.
    keys: Vec<&'static str>,
    /// The client sent no context, and its protocol does not reserve the keys.
    may_be_unknown: bool,
}

/// Whether a failure was the server's answer to what was added.
#[derive(PartialEq)]
pub(super) enum Refused {
    No,
    /// The error is the one for an unknown key, but does not say what is wrong.
    Perhaps,
    Yes,
}

#[derive(Default)]
pub(super) struct Propagation {
    is_off: AtomicBool,
    /// A tool call with our context has succeeded.
    is_accepted: AtomicBool,
}

impl Propagation {
    pub(super) fn is_on(&self) -> bool {
        !self.is_off.load(Relaxed)
    }

    /// Says whether it was on.
    pub(super) fn stop(&self) -> bool {
        !self.is_off.swap(true, Relaxed)
    }

    /// Some servers refuse `params` or `_meta` where they expect none, so only tool calls gain one.
    pub(super) fn applies_to(&self, params: &Json<'_>, is_tool_call: bool) -> bool {
        let meta = &params[META];
        self.is_on() && (meta.is_object() || (is_tool_call && !meta.is_given()))
    }

    pub(super) fn add(&self, context: &[String; 2], params: &Json<'_>, edits: &mut Edits) -> Added {
        let (meta, mut members) = (&params[META], String::new());
        for (key, value) in [TRACEPARENT, TRACESTATE].into_iter().zip(context) {
            let quoted = serde_json::to_string(value).unwrap_or_default();
            if meta[key].is_present() {
                edits.0.push((meta[key].range(), quoted));
            } else if !value.is_empty() {
                let comma = if members.is_empty() { "" } else { "," };
                members.extend([comma, "\"", key, "\":", &quoted]);
            }
        }
        match meta {
            _ if members.is_empty() => {}
            object if object.is_object() => edits.append(object, members),
            null if null.is_present() => edits.0.push((null.range(), format!("{{{members}}}"))),
            _ => edits.append(params, ["\"", META, "\":{", &members, "}"].concat()),
        }
        if self.is_accepted.load(Relaxed) {
            return Added::default();
        }
        let keys = [
            (META, meta),
            (TRACEPARENT, &meta[TRACEPARENT]),
            (TRACESTATE, &meta[TRACESTATE]),
        ];
        let is_new = |(key, old): &(&str, &Json<'_>)| {
            !old.is_given() && !has_word(params["arguments"].text(), key)
        };
        Added {
            keys: keys
                .into_iter()
                .filter(is_new)
                .map(|(key, _)| key)
                .collect(),
            may_be_unknown: !meta[TRACEPARENT].is_given() && !meta[PROTOCOL_VERSION].is_given(),
        }
    }

    /// Learns from the answer to a request. `error_text` is the text of its error.
    pub(super) fn was_refused(
        &self,
        added: &Added,
        tool: Option<&str>,
        outcome: Outcome,
        error_text: &[u8],
    ) -> Refused {
        if outcome == Outcome::Ok && tool.is_some() && self.is_on() {
            self.is_accepted.store(true, Relaxed);
        }
        let is_invalid = matches!(outcome, Outcome::Protocol(INVALID_REQUEST | INVALID_PARAMS));
        if outcome == Outcome::Ok || self.is_accepted.load(Relaxed) {
            Refused::No
        } else if added.keys.iter().any(|key| has_word(error_text, key)) {
            Refused::Yes
        } else if added.may_be_unknown
            && is_invalid
            // A server that names the tool has got past the keys around it.
            && tool.is_some_and(|tool| !has_word(error_text, tool))
        {
            Refused::Perhaps
        } else {
            Refused::No
        }
    }
}

fn has_word(text: &[u8], word: &str) -> bool {
    let is_letter = |at: usize| text.get(at).is_some_and(u8::is_ascii_alphanumeric);
    // In JSON, a word at the start of a line follows the `n` of `\n`.
    let starts = |at: usize| !is_letter(at.wrapping_sub(1)) || text[..at].ends_with(br"\n");
    memchr::memmem::find_iter(text, word).any(|at| starts(at) && !is_letter(at + word.len()))
}
