//! From one line to one row.

use serde::Deserialize;

use crate::events::row::{ALERTS, EVALS, EVENTS, RUNS, SERVED, SPANS};
use crate::events::row::{Row, RunRow, SpanRow, Text, ToolRow, read_field};

impl<'a> Row<'a> {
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
            EVALS => Self::Eval(from_json(line)?),
            ALERTS => Self::Alert(from_json(line)?),
            _ => return Ok(None),
        };
        row.check().map(|()| Some(row))
    }

    /// Refuses a row that could only be counted by guessing.
    fn check(&self) -> Result<(), String> {
        let missing = match self {
            Self::Tool(row) if row.ok.is_none() => "ok",
            Self::Tool(row) if row.ok == Some(true) && names_an_error(row) => {
                return Err(
                    "`ok` is true, but `is_error` or `error_channel` says otherwise".into(),
                );
            }
            Self::Run(_) | Self::Eval(_) if self.run_id().is_none() => "run_id",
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

fn names_an_error(row: &ToolRow<'_>) -> bool {
    let channel = row.error_channel.as_deref();
    row.is_error == Some(true)
        || channel.is_some_and(|name| ToolRow::ERROR_CHANNELS.contains(&name))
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
        // Python writes these for a float that is not finite.
        let rest = line
            .get(error.column().saturating_sub(1)..)
            .unwrap_or_default();
        if rest.starts_with("NaN") || rest.starts_with("Infinity") {
            return "NaN and Infinity are not JSON; write null".into();
        }
        error
            .to_string()
            .replace("trailing characters", "no line feed after the row")
            .replace(" at line 1 column ", " at column ")
    })
}
