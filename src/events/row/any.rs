//! A row of any schema, and the keys that several schemas have.

use jiff::Timestamp;

use super::schemas::{AlertRow, EvalRow, RunRow, SpanRow, ToolRow};

/// A row of any schema.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would cost an allocation for each row"
)]
pub enum Row<'a> {
    /// `events.v1` or `served.v1`. It always has `ok`.
    Tool(ToolRow<'a>),
    /// `runs.v1`. It always has `event` and `run_id`.
    Run(RunRow<'a>),
    /// `spans.v1`. It always has `event` and `kind`.
    Span(SpanRow<'a>),
    /// `evals.v1`. It always has `run_id`.
    Eval(EvalRow<'a>),
    /// `alerts.v1`.
    Alert(AlertRow<'a>),
}

/// Who saw a tool call, ordered from the agent outwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    /// The harness that made the call.
    Client,
    /// A proxy on its way.
    Proxy,
    /// The server that ran it.
    Server,
}

impl Side {
    /// The side that a row's `side` key names.
    pub fn from_key(side: &str) -> Option<Self> {
        [Self::Client, Self::Proxy, Self::Server]
            .into_iter()
            .find(|known| known.as_str() == side)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Proxy => "proxy",
            Self::Server => "server",
        }
    }
}

/// Reads a key from whichever of the named variants the row is.
macro_rules! key {
    ($row:expr, $($variant:ident)|+ => $key:ident) => {
        match $row {
            $(Row::$variant(row) => row.$key.as_ref(),)+
            #[allow(unreachable_patterns, reason = "some keys are in every schema")]
            _ => None,
        }
    };
}

/// Declares accessors for string keys that several schemas have.
macro_rules! text_keys {
    ($($key:ident in $($variant:ident)|+;)*) => {$(
        #[doc = concat!("The `", stringify!($key), "` key, if the row has it.")]
        pub fn $key(&self) -> Option<&str> {
            key!(self, $($variant)|+ => $key).map(|text| &**text)
        }
    )*};
}

impl<'a> Row<'a> {
    text_keys! {
        run_id in Tool | Run | Span | Eval | Alert;
        trace_id in Tool | Run | Span | Eval;
        span_id in Tool | Run | Span | Eval;
        parent_span_id in Tool | Run | Span | Eval;
        ancestor_span_id in Tool | Run | Span | Eval;
        service in Tool | Run | Span | Eval | Alert;
        writer in Tool | Run | Span | Eval | Alert;
        tenant in Tool | Run | Span | Eval;
        error_type in Tool | Run | Span;
        server in Tool | Run | Span;
        tool in Tool | Span;
        call_id in Tool | Span;
        label in Tool | Span;
    }

    /// The `turn` key, if the row has it.
    pub fn turn(&self) -> Option<u32> {
        key!(self, Tool | Span => turn).copied()
    }

    /// The `attempt` key, if the row has it.
    pub fn attempt(&self) -> Option<u32> {
        key!(self, Tool | Span => attempt).copied()
    }

    /// The `sampled` key, if the row has it.
    pub fn sampled(&self) -> Option<bool> {
        key!(self, Tool | Run | Span | Eval => sampled).copied()
    }

    /// The `latency_ms` key, if the row has it.
    pub fn latency_ms(&self) -> Option<f64> {
        key!(self, Tool | Run | Span => latency_ms).copied()
    }

    /// The `side` key, if the row has it.
    pub fn side(&self) -> Option<Side> {
        key!(self, Tool | Span => side).and_then(|side| Side::from_key(side))
    }

    /// The span's start in microseconds since 1970: `start_us`, else a `ts` that names its zone.
    pub fn start_us(&self) -> Option<u64> {
        key!(self, Tool | Run | Span | Eval => start_us)
            .copied()
            .or_else(|| {
                let start: Timestamp = key!(self, Tool | Run | Span | Eval | Alert => ts)?
                    .parse()
                    .ok()?;
                start.as_microsecond().try_into().ok()
            })
    }

    /// The same row, no longer borrowed from its line.
    pub fn into_owned(self) -> Row<'static> {
        match self {
            Self::Tool(row) => Row::Tool(row.into_owned()),
            Self::Run(row) => Row::Run(row.into_owned()),
            Self::Span(row) => Row::Span(row.into_owned()),
            Self::Eval(row) => Row::Eval(row.into_owned()),
            Self::Alert(row) => Row::Alert(row.into_owned()),
        }
    }
}
