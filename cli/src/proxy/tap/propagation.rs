//! Adds the trace context to requests, for as long as the server takes it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::json::Json;
use super::message::PROTOCOL_VERSION;
use turnscope::Outcome;
use turnscope::mcp::proxy::{META, TRACEPARENT, TRACESTATE};

/// Parse error, invalid request and invalid params: the codes for a key that is not known.
const INVALID: [i64; 3] = [-32700, -32600, -32602];
/// If this many calls with context fail and none has succeeded, the context is suspected.
const MAX_FAILURES: u32 = 3;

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

/// What a request gained.
#[derive(Default)]
pub(super) struct Added {
    /// The new keys. A reply can name them only to refuse them, since the arguments do not.
    keys: [Option<&'static str>; 3],
    /// The client sent no context, and its protocol does not reserve the keys.
    may_be_unknown: bool,
}

/// Whether a failure was the server's answer to what was added.
#[derive(PartialEq)]
pub(super) enum Refused {
    No,
    /// No call with context has succeeded, and the failure does not say what is wrong.
    Perhaps,
    Yes,
}

#[derive(Default)]
pub(super) struct Propagation {
    is_off: AtomicBool,
    /// A tool call with our context has succeeded.
    is_accepted: AtomicBool,
    failures: AtomicU32,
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
        let keys = [
            (META, meta),
            (TRACEPARENT, &meta[TRACEPARENT]),
            (TRACESTATE, &meta[TRACESTATE]),
        ];
        let is_new = |(key, old): &(&str, &Json<'_>)| {
            !old.is_given() && !has_word(params["arguments"].text(), key)
        };
        Added {
            keys: keys.map(|key| is_new(&key).then_some(key.0)),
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
        if outcome == Outcome::Ok {
            self.is_accepted
                .fetch_or(tool.is_some() && self.is_on(), Relaxed);
            return Refused::No;
        }
        let says = |word: &str| has_word(error_text, word);
        let is_invalid = matches!(outcome, Outcome::Protocol(code) if INVALID.contains(&code));
        // Once a call has succeeded, a tool's own words or an echo of the request prove nothing.
        let may_refuse = !self.is_accepted.load(Relaxed)
            || (matches!(outcome, Outcome::Protocol(_)) && !says("arguments"));
        if may_refuse && added.keys.into_iter().flatten().any(says) {
            return Refused::Yes;
        }
        // A server that gives a result, or names the tool, has got past the keys around it.
        let is_suspect = self.is_unproven(added)
            && outcome != Outcome::Error
            && tool.is_some_and(|tool| !says(tool));
        let is_bare = says(r#""Internal error""#);
        if is_suspect
            && (is_invalid || is_bare || self.failures.fetch_add(1, Relaxed) + 1 >= MAX_FAILURES)
        {
            Refused::Perhaps
        } else {
            Refused::No
        }
    }

    /// Whether the request gained keys that the server has not yet been seen to take.
    pub(super) fn is_unproven(&self, added: &Added) -> bool {
        added.may_be_unknown && !self.is_accepted.load(Relaxed)
    }
}

fn has_word(text: &[u8], word: &str) -> bool {
    let is_letter = |at: usize| text.get(at).is_some_and(u8::is_ascii_alphanumeric);
    // In JSON, a word at the start of a line follows the `n` of `\n`.
    let starts = |at: usize| !is_letter(at.wrapping_sub(1)) || text[..at].ends_with(br"\n");
    memchr::memmem::find_iter(text, word).any(|at| starts(at) && !is_letter(at + word.len()))
}
