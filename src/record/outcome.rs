//! How a span's work ended.

use std::borrow::Cow;
use std::time::Duration;

/// How a run, turn, model call or tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It gave a result, even one whose text says "error".
    Ok,
    /// It returned `Err`, or an MCP result with `isError: true`.
    Error,
    /// It was answered by a JSON-RPC error with this code.
    Protocol(i64),
    /// Policy refused it before it had any effect.
    Refused,
    /// It panicked.
    Crash,
    /// The client's own time-out passed.
    Timeout,
    /// The connection was lost.
    Disconnected,
    /// It was cancelled, abandoned or dropped.
    Cancelled,
}

impl Outcome {
    /// A tool row's `error_channel`.
    pub(crate) fn channel(self) -> Option<&'static str> {
        match self {
            Self::Ok => None,
            Self::Error => Some("tool_result"),
            Self::Protocol(_) | Self::Refused => Some("protocol"),
            Self::Crash => Some("crash"),
            Self::Timeout | Self::Disconnected => Some("transport"),
            Self::Cancelled => Some("cancelled"),
        }
    }

    /// The `outcome` of a span that is no tool call.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Crash => "crash",
            Self::Cancelled => "cancelled",
            _ => "error",
        }
    }

    /// The way back from a row's `error_channel` or `outcome`, with its `error_type`.
    #[cfg(feature = "cli")]
    pub(crate) fn from_row(failure: Option<&str>, error_type: Option<&str>) -> Self {
        let code = error_type.and_then(|code| code.parse().ok());
        match failure {
            None => Self::Ok,
            Some("crash") => Self::Crash,
            Some("cancelled") => Self::Cancelled,
            Some("transport") => Self::Disconnected,
            Some("protocol") => code.map_or(Self::Refused, Self::Protocol),
            // A positive number is an HTTP status.
            Some(_) => (code.filter(|code| *code < 0)).map_or(Self::Error, Self::Protocol),
        }
    }

    /// A tool row's `is_error`, which only a result has.
    pub(crate) fn is_error(self) -> Option<bool> {
        matches!(self, Self::Ok | Self::Error).then_some(self == Self::Error)
    }

    /// The `error.type` attribute, where the caller named no better one.
    pub(crate) fn error_type(self, of_tool: bool) -> Option<Cow<'static, str>> {
        Some(Cow::Borrowed(match self {
            Self::Ok => return None,
            Self::Protocol(code) => return Some(code.to_string().into()),
            Self::Error if of_tool => "tool_error",
            Self::Error => "_OTHER",
            Self::Refused => "refused",
            Self::Crash => "panic",
            Self::Timeout => "timeout",
            Self::Disconnected => "connection_closed",
            Self::Cancelled => "cancelled",
        }))
    }

    /// The MCP conventions do not count these codes against a server.
    pub(crate) fn is_callers_fault(self) -> bool {
        matches!(
            self,
            Self::Protocol(-32700 | -32600 | -32601 | -32602 | -32002)
        )
    }
}

/// How a span ended, and how long it took.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub(crate) outcome: Outcome,
    /// The kind of failure, never its text. None if the span succeeded.
    pub(crate) error_type: Option<Cow<'static, str>>,
    pub(crate) took: Duration,
}

/// Milliseconds, to the microsecond.
pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_micros() as u64 as f64 / 1000.0
}
