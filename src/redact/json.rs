//! Splits JSON into tokens. The JSON may stop short, as the head of a large value does.

use std::borrow::Cow;

use serde::de::IgnoredAny;

/// How many strings deep JSON is followed. Deeper JSON is treated as text.
pub(super) const MAX_NESTING: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Open,
    Close,
    /// A comma or a colon.
    Separator,
    Key,
    String,
    /// A number, `true`, `false` or `null`.
    Scalar,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    /// As written, with its quotes.
    pub(super) text: &'a str,
}

/// Whether `text` is an object, an array or a string, or the start of one.
pub(super) fn is_json(text: &str) -> bool {
    let parse = |text| serde_json::from_str::<IgnoredAny>(text);
    // The parser calls a number that stops short invalid.
    let stops_short = || {
        parse(text.trim_end_matches(['-', '+', '.', 'e', 'E'])).is_err_and(|error| error.is_eof())
    };
    text.trim_start().starts_with(['{', '[', '"']) && (parse(text).is_ok() || stops_short())
}

/// The tokens of a text that `is_json` accepts.
pub(super) fn tokens(mut rest: &str) -> impl Iterator<Item = Token<'_>> {
    let (mut in_object, mut expects_key) = (Vec::new(), false);
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let first = rest.bytes().next()?;
        let (kind, length) = match first {
            b'{' | b'[' => (Kind::Open, 1),
            b'}' | b']' => (Kind::Close, 1),
            b',' | b':' => (Kind::Separator, 1),
            b'"' if expects_key => (Kind::Key, string_length(rest)),
            b'"' => (Kind::String, string_length(rest)),
            _ => {
                let end = rest.find([',', '}', ']', ' ', '\t', '\r', '\n']);
                (Kind::Scalar, end.unwrap_or(rest.len()))
            }
        };
        match kind {
            Kind::Open => in_object.push(first == b'{'),
            Kind::Close => drop(in_object.pop()),
            _ => {}
        }
        expects_key = matches!(first, b'{' | b',') && in_object.last() == Some(&true);
        let text;
        (text, rest) = rest.split_at(length);
        Some(Token { kind, text })
    })
}

fn string_length(text: &str) -> usize {
    closing_quote(text).map_or(text.len(), |at| at + 1)
}

fn closing_quote(string: &str) -> Option<usize> {
    let (bytes, mut at) = (string.as_bytes(), 1);
    loop {
        at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

impl<'a> Token<'a> {
    /// Whether this string has its closing quote.
    pub(super) fn is_closed(self) -> bool {
        closing_quote(self.text).is_some()
    }

    /// What this string holds. If an escape in it is no character, the string as written.
    pub(super) fn decoded(self) -> Cow<'a, str> {
        let inside = match closing_quote(self.text) {
            Some(end) => &self.text[1..end],
            None => without_last_escapes(&self.text[1..]),
        };
        if !inside.contains('\\') {
            return Cow::Borrowed(inside);
        }
        serde_json::from_str(&format!("\"{inside}\"")).map_or(Cow::Borrowed(inside), Cow::Owned)
    }
}

/// A string that stops short may do so inside an escape, or between two halves of a character.
fn without_last_escapes(inside: &str) -> &str {
    let near = inside.len().saturating_sub(r"\ud83d\ude00".len());
    match memchr::memchr(b'\\', &inside.as_bytes()[near..]) {
        Some(at) => inside[..near + at].trim_end_matches('\\'),
        None => inside,
    }
}

pub(super) fn encoded(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
