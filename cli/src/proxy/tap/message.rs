//! The parts of a JSON-RPC message that the tap has to compare.

use std::fmt;

use super::json::Json;

pub(super) const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Party {
    Client,
    Server,
}

impl Party {
    pub(super) fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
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
    pub(super) fn read(id: &Json<'_>) -> Option<Self> {
        match id.string() {
            Some(text) => Some(Self::Text(text.into())),
            None => Self::number(&id.scalar()),
        }
    }

    /// Whether the two are equal once quotes are ignored, as the official clients compare them.
    pub(super) fn resembles(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(_), Self::Text(_)) => self == other,
            (Self::Text(text), number) | (number, Self::Text(text)) => {
                Self::number(text.trim()).as_ref() == Some(number)
            }
            _ => self == other,
        }
    }

    fn number(text: &str) -> Option<Self> {
        if let Ok(number) = text.parse() {
            return Some(Self::Number(number));
        }
        Some(match text.parse::<f64>().ok()? {
            number if number as i128 as f64 == number => Self::Number(number as i128),
            number => Self::Fraction(number),
        })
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

pub(super) fn says_jsonrpc(message: &Json<'_>) -> bool {
    message["jsonrpc"].text() == br#""2.0""#
}

/// Whether text that is no JSON may be a damaged tool call.
pub(super) fn may_be_tool_call(text: &[u8]) -> bool {
    contains_any(text, &["tools/call", r"tools\/call"])
}

/// Whether text that is no JSON may be a damaged reply, and not just a line of a log.
pub(super) fn may_be_reply(text: &[u8]) -> bool {
    contains_any(text, &[r#""result""#, r#""error""#, "'result'", "'error'"])
}

fn contains_any(text: &[u8], parts: &[&str]) -> bool {
    (parts.iter()).any(|part| memchr::memmem::find(text, part.as_bytes()).is_some())
}
