//! From one line to one row.

use jiff::Timestamp;
use serde::Deserialize;

use super::field::read_field;
use super::row::{ALERTS, AlertRow, EVENTS, RUNS, RunRow, SERVED, SPANS, SpanRow, ToolRow};
use super::text::Text;

/// A row of any schema.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Row<'a> {
    /// `events.v1` or `served.v1`. It always has `ok`.
    Tool(ToolRow<'a>),
    /// `runs.v1`. It always has `event` and `run_id`.
    Run(RunRow<'a>),
    /// `spans.v1`. It always has `event` and `kind`.
    Span(SpanRow<'a>),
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
        run_id in Tool | Run | Span;
        trace_id in Tool | Run | Span;
        span_id in Tool | Run | Span;
        parent_span_id in Tool | Run | Span;
        ancestor_span_id in Tool | Run | Span;
        service in Tool | Run | Span;
        writer in Tool | Run | Span;
        tenant in Tool | Run | Span;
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
        key!(self, Tool | Run | Span => sampled).copied()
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
        key!(self, Tool | Run | Span => start_us)
            .copied()
            .or_else(|| {
                let start: Timestamp = key!(self, Tool | Run | Span => ts)?.parse().ok()?;
                start.as_microsecond().try_into().ok()
            })
    }

    /// The same row, no longer borrowed from its line.
    pub fn into_owned(self) -> Row<'static> {
        match self {
            Self::Tool(row) => Row::Tool(row.into_owned()),
            Self::Run(row) => Row::Run(row.into_owned()),
            Self::Span(row) => Row::Span(row.into_owned()),
            Self::Alert(row) => Row::Alert(row.into_owned()),
        }
    }

    pub(super) fn parse(line: &'a [u8]) -> Result<Option<Self>, String> {
        let line = str::from_utf8(line).map_err(|_| "the line is not UTF-8")?;
        match line.as_bytes() {
            [b'{', ..] => {}
            [b'[', ..] => return Err("a JSON array, where each line must be one object".into()),
            _ => return Err("the line is not a JSON object".into()),
        }
        let schema = match own_schema(line) {
            Some(schema) => schema.into(),
            None => match foreign_schema(line)? {
                Some(schema) => schema,
                None => return Ok(None),
            },
        };
        let row = match &*schema {
            EVENTS | SERVED => Self::Tool(from_json(line)?),
            RUNS => Self::Run(from_json(line)?),
            SPANS => Self::Span(from_json(line)?),
            ALERTS => Self::Alert(from_json(line)?),
            _ => return Ok(None),
        };
        row.check().map(|()| Some(row))
    }

    /// Refuses a row that could only be counted by guessing.
    fn check(&self) -> Result<(), String> {
        let missing = match self {
            Self::Tool(row) if row.ok.is_none() => "ok",
            Self::Run(row) if row.run_id.is_none() => "run_id",
            Self::Run(RunRow { event: None, .. }) | Self::Span(SpanRow { event: None, .. }) => {
                "event"
            }
            Self::Span(row) if row.kind.is_none() => "kind",
            _ if self.latency_ms().is_some_and(|ms| ms < 0.0) => {
                return Err("`latency_ms` is negative".into());
            }
            _ => return Ok(()),
        };
        Err(format!("the row has no `{missing}`"))
    }
}

/// Our writer starts every row in one of these ways, which saves parsing the line twice.
fn own_schema(line: &str) -> Option<&'static str> {
    let rest = line.strip_prefix(r#"{"schema":""#)?;
    [EVENTS, SPANS, RUNS, SERVED].into_iter().find(|&schema| {
        let follows = match schema {
            EVENTS | SERVED => r#"","mcp_method":"tools/call""#,
            _ => "\"",
        };
        rest.strip_prefix(schema)
            .is_some_and(|rest| rest.starts_with(follows))
    })
}

/// The schema of any row; none for a row about another MCP method.
fn foreign_schema(line: &str) -> Result<Option<Text<'_>>, String> {
    #[derive(Default, Deserialize)]
    #[serde(default, bound(deserialize = "'de: 'a"))]
    struct Head<'a> {
        #[serde(deserialize_with = "read_field")]
        schema: Option<Text<'a>>,
        #[serde(deserialize_with = "read_field")]
        mcp_method: Option<Text<'a>>,
    }

    let head: Head<'_> = from_json(line)?;
    let schema = head.schema.ok_or("the row has no `schema`")?;
    let about_tools = head.mcp_method.is_none_or(|name| &*name == "tools/call");
    Ok(about_tools.then_some(schema))
}

fn from_json<'a, T: Deserialize<'a>>(line: &'a str) -> Result<T, String> {
    serde_json::from_str(line).map_err(|error| {
        if error.is_eof() {
            return "the line ends in the middle of a row".into();
        }
        error
            .to_string()
            .replace("trailing characters", "no line feed after the row")
            .replace(" at line 1 column ", " at column ")
    })
}
