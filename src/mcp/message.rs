//! Reads a JSON-RPC message in place, and writes the trace keys into its original bytes.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use super::context::{BAGGAGE, META, TRACEPARENT, TRACESTATE};
use super::json::{Json, pick};
use super::reply::{Judged, judge_error, judge_result};

pub(super) enum Message<'a> {
    Request(Box<Request<'a>>),
    Notification {
        method: Cow<'a, str>,
        params: Option<Json<'a>>,
    },
    Response {
        id: Option<Id>,
        result: Option<Json<'a>>,
        judged: Judged<'a>,
    },
}

impl<'a> Message<'a> {
    pub(super) fn read(message: Json<'a>) -> Option<Self> {
        let [id, method, params, result, error] =
            message.pick(["id", "method", "params", "result", "error"])?;
        let id = id.and_then(Id::read);
        let Some(method) = method.and_then(Json::string) else {
            let judged = error.and_then(judge_error).or(result.map(judge_result))?;
            return Some(Self::Response { id, result, judged });
        };
        Some(match id {
            Some(id) => Self::Request(Box::new(Request::read(message, id, method, params))),
            None => Self::Notification { method, params },
        })
    }
}

/// A request id or a progress token. `1` and `"1"` differ; `1` and `1.0` do not.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Id {
    Number(i128),
    Fraction(f64),
    Text(Box<str>),
}

impl Id {
    pub(super) fn read(id: Json<'_>) -> Option<Self> {
        if let Ok(number) = id.text().parse() {
            return Some(Self::Number(number));
        }
        match id.text().parse::<f64>() {
            Ok(number) if number as i128 as f64 == number => Some(Self::Number(number as i128)),
            Ok(number) => Some(Self::Fraction(number)),
            Err(_) => id.string().map(|text| Self::Text(text.into())),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Fraction(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

pub(super) struct Request<'a> {
    pub(super) id: Id,
    pub(super) method: Cow<'a, str>,
    pub(super) name: Option<Cow<'a, str>>,
    pub(super) arguments: Option<Json<'a>>,
    pub(super) request_state: Option<Cow<'a, str>>,
    pub(super) has_input_responses: bool,
    pub(super) has_cursor: bool,
    pub(super) task_id: Option<Cow<'a, str>>,
    pub(super) progress_token: Option<Id>,
    pub(super) protocol_version: Option<Cow<'a, str>>,
    pub(super) traceparent: Option<Json<'a>>,
    pub(super) tracestate: Option<Json<'a>>,
    pub(super) baggage: Option<Cow<'a, str>>,
    message: Json<'a>,
    params: Option<Json<'a>>,
    meta: Option<Json<'a>>,
}

impl<'a> Request<'a> {
    #[rustfmt::skip]
    fn read(message: Json<'a>, id: Id, method: Cow<'a, str>, params: Option<Json<'a>>) -> Self {
        let [meta, name, arguments, request_state, input_responses, cursor, task_id] =
            pick(params, [META, "name", "arguments", "requestState", "inputResponses", "cursor", "taskId"]);
        let [traceparent, tracestate, baggage, progress_token, protocol_version] =
            pick(meta, [TRACEPARENT, TRACESTATE, BAGGAGE, "progressToken", "io.modelcontextprotocol/protocolVersion"]);
        let given = |value: Option<Json<'a>>| value.filter(|value| !value.is("null"));
        Self {
            id,
            method,
            name: name.and_then(Json::string),
            arguments: given(arguments),
            request_state: request_state.and_then(Json::string),
            has_input_responses: given(input_responses).is_some(),
            has_cursor: given(cursor).is_some(),
            task_id: task_id.and_then(Json::string),
            progress_token: progress_token.and_then(Id::read),
            protocol_version: protocol_version.and_then(Json::string),
            traceparent,
            tracestate,
            baggage: baggage.and_then(Json::string),
            message,
            params,
            meta,
        }
    }

    /// Sets the trace keys, unless `params` or `_meta` is something that cannot hold keys.
    pub(super) fn set_trace_keys(
        &self,
        traceparent: &str,
        tracestate: &str,
        edits: &mut Edits<'a>,
    ) {
        let mut members = Vec::with_capacity(256);
        for (key, old, new) in [
            (TRACEPARENT, self.traceparent, traceparent),
            (TRACESTATE, self.tracestate, tracestate),
        ] {
            match old {
                Some(old) => edits.replace(old.text(), quoted(Vec::new(), new)),
                None if new.is_empty() => {}
                None => {
                    if !members.is_empty() {
                        members.push(b',');
                    }
                    members = quoted(members, key);
                    members.push(b':');
                    members = quoted(members, new);
                }
            }
        }
        if members.is_empty() {
            return;
        }
        // From the inside out, until something exists that the members can go into.
        for (key, place) in [(META, self.meta), ("params", self.params)] {
            match place {
                None => members = [b"\"", key.as_bytes(), b"\":{", &members, b"}"].concat(),
                Some(null) if null.is("null") => {
                    return edits.replace(null.text(), [b"{", &*members, b"}"].concat());
                }
                Some(object) => return edits.append(object, members),
            }
        }
        edits.append(self.message, members);
    }
}

fn quoted(mut json: Vec<u8>, text: &str) -> Vec<u8> {
    // Writing a string to memory cannot fail.
    let _ = serde_json::to_writer(&mut json, text);
    json
}

/// Changes to a text, which leave every other byte as it came.
pub(super) struct Edits<'a> {
    text: &'a [u8],
    edits: Vec<(Range<usize>, Vec<u8>)>,
}

impl<'a> Edits<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        let edits = Vec::new();
        Self { text, edits }
    }

    /// `old` must be a slice of the text.
    fn replace(&mut self, old: &'a str, new: Vec<u8>) {
        let start = old.as_ptr().addr() - self.text.as_ptr().addr();
        self.edits.push((start..start + old.len(), new));
    }

    fn append(&mut self, object: Json<'a>, mut members: Vec<u8>) {
        let inside = object.text().strip_prefix('{');
        if let Some(inside) = inside.and_then(|rest| rest.strip_suffix('}')) {
            if !inside.trim_ascii().is_empty() {
                members.insert(0, b',');
            }
            self.replace(&inside[inside.len()..], members);
        }
    }

    pub(super) fn apply(mut self) -> Cow<'a, [u8]> {
        if self.edits.is_empty() {
            return Cow::Borrowed(self.text);
        }
        self.edits.sort_by_key(|(range, _)| range.start);
        let added: usize = self.edits.iter().map(|(_, new)| new.len()).sum();
        let (mut edited, mut copied_to) = (Vec::with_capacity(self.text.len() + added), 0);
        for (range, new) in &self.edits {
            edited.extend_from_slice(&self.text[copied_to..range.start]);
            edited.extend_from_slice(new);
            copied_to = range.end;
        }
        edited.extend_from_slice(&self.text[copied_to..]);
        Cow::Owned(edited)
    }
}
