//! The gist of a row: the keys that commands count, picked out at the least cost.
//!
//! [`Brief::skim`] takes only rows that are plainly in order. Every other line goes to the
//! library's parser, which alone decides what is damaged and how odd values are read.

use jiter::{Jiter, NumberInt, Peek};
use turnscope::events::{Row, Side, ToolRow};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum What {
    /// A tool call that ended, as one of its sides saw it.
    Call,
    RunStart,
    RunEnd,
    /// A model call that ended.
    ModelCall,
    /// Notice of a model call that had not ended yet.
    ModelCallOpen,
    /// A turn, or notice of an open tool call.
    OtherSpan,
    /// A row that is about no span.
    #[default]
    Other,
}

impl What {
    fn of_run(event: Option<&str>) -> Option<Self> {
        Some(match event? {
            "start" => Self::RunStart,
            "end" => Self::RunEnd,
            _ => Self::Other,
        })
    }

    fn of_span(kind: Option<&str>, event: Option<&str>) -> Option<Self> {
        Some(match (kind?, event?) {
            ("model_call", "end") => Self::ModelCall,
            ("model_call", "open") => Self::ModelCallOpen,
            _ => Self::OtherSpan,
        })
    }
}

/// A value that is read straight from the line; none if it needs the library's parser.
trait Plain<'a>: Sized {
    fn skim(json: &mut Jiter<'a>, next: Peek, line: &'a str) -> Option<Self>;
}

impl<'a> Plain<'a> for &'a str {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, line: &'a str) -> Option<Self> {
        let start = json.current_index() + 1;
        let length = (next == Peek::String)
            .then(|| json.known_str().ok())??
            .len();
        // An escape makes the text shorter than its spelling.
        let spelling = line.get(start..json.current_index() - 1)?;
        (spelling.len() == length).then_some(spelling)
    }
}

impl<'a> Plain<'a> for bool {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, _: &str) -> Option<Self> {
        json.known_bool(next).ok()
    }
}

impl<'a> Plain<'a> for f64 {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, _: &str) -> Option<Self> {
        let number = json.known_float(next).ok()?;
        (0.0..f64::INFINITY).contains(&number).then_some(number)
    }
}

impl<'a> Plain<'a> for u64 {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, _: &str) -> Option<Self> {
        let NumberInt::Int(number) = json.known_int(next).ok()?;
        number.try_into().ok()
    }
}

impl<'a> Plain<'a> for u32 {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, line: &'a str) -> Option<Self> {
        u64::skim(json, next, line)?.try_into().ok()
    }
}

/// Declares the keys, grouped by the schemas that have them, and both ways to fill them.
macro_rules! brief {
    ($($variants:tt { $($key:ident: $ty:ty,)* })*) => {
        /// Each field is the key of the same name.
        #[derive(Debug, Default, PartialEq)]
        pub(crate) struct Brief<'a> {
            pub(crate) what: What,
            $($(pub(crate) $key: Option<$ty>,)*)*
        }

        impl<'a> Brief<'a> {
            /// Fills every key from a valid JSON object, and returns its schema.
            #[inline]
            fn skim_keys(&mut self, line: &'a str) -> Option<&'a str> {
                let mut json = Jiter::new(line.as_bytes());
                let mut schema = None;
                let mut key = json.next_object().ok()?;
                while let Some(name) = key {
                    match name {
                        "schema" => fill(&mut schema, &mut json, line)?,
                        $($(stringify!($key) => fill(&mut self.$key, &mut json, line)?,)*)*
                        _ => json.next_skip().ok()?,
                    }
                    key = json.next_key().ok()?;
                }
                json.finish().ok().and(schema)
            }

            fn copy_keys(&mut self, row: &'a Row<'_>) {
                $($(self.$key = brief!(@get row, $variants, $key);)*)*
            }
        }
    };
    (@get $row:ident, [$($variant:ident),*], $key:ident) => {
        match $row {
            $(Row::$variant(row) => row.$key.as_ref().map(Lend::lend),)*
            _ => None,
        }
    };
}

brief! {
    [Tool, Run, Span] {
        ts: &'a str,
        start_us: u64,
        latency_ms: f64,
        run_id: &'a str,
        trace_id: &'a str,
        span_id: &'a str,
        writer: &'a str,
        tenant: &'a str,
        server: &'a str,
        error_type: &'a str,
    }
    [Tool, Run] {
        prompt_sha: &'a str,
        tools_sha: &'a str,
    }
    [Tool, Span] {
        tool: &'a str,
        side: &'a str,
        call_id: &'a str,
        turn: u32,
        attempt: u32,
    }
    [Run, Span] {
        event: &'a str,
        outcome: &'a str,
    }
    [Tool] {
        mcp_method: &'a str,
        ok: bool,
        error_channel: &'a str,
        bytes_in: u64,
        bytes_out: u64,
        args_hash: &'a str,
        refused: bool,
        retries_exhausted: bool,
    }
    [Run] {
        agent: &'a str,
        parent_run_id: &'a str,
        tool_calls: u64,
        model_calls: u64,
        eval_verdict: &'a str,
    }
    [Span] {
        kind: &'a str,
        input_tokens: u64,
        output_tokens: u64,
    }
}

#[inline]
fn fill<'a, T: Plain<'a>>(slot: &mut Option<T>, json: &mut Jiter<'a>, line: &'a str) -> Option<()> {
    match json.peek().ok()? {
        _ if slot.is_some() => return None,
        Peek::Null => json.known_null().ok()?,
        next => *slot = Some(T::skim(json, next, line)?),
    }
    Some(())
}

/// A value of the library's row as a [`Brief`] holds it.
trait Lend<'a, T> {
    fn lend(&'a self) -> T;
}

impl<'a> Lend<'a, &'a str> for turnscope::events::Text<'_> {
    fn lend(&'a self) -> &'a str {
        self
    }
}

impl<T: Copy> Lend<'_, T> for T {
    fn lend(&self) -> T {
        *self
    }
}

impl<'a> Brief<'a> {
    /// Fills an empty brief from `line`. After none, the brief is of no use.
    #[inline]
    pub(super) fn skim(&mut self, line: &'a [u8]) -> Option<()> {
        let schema = self.skim_keys(str::from_utf8(line).ok()?)?;
        self.what = match schema {
            _ if self.mcp_method.is_some_and(|name| name != "tools/call") => return None,
            "events.v1" | "served.v1" => self.ok.and(Some(What::Call)),
            "runs.v1" => self.run_id.and(What::of_run(self.event)),
            "spans.v1" => What::of_span(self.kind, self.event),
            _ => None,
        }?;
        Some(())
    }

    pub(super) fn of(row: &'a Row<'_>) -> Self {
        let mut brief = Self::default();
        brief.copy_keys(row);
        let what = match row {
            Row::Tool(_) => Some(What::Call),
            Row::Run(_) => What::of_run(brief.event),
            Row::Span(_) => What::of_span(brief.kind, brief.event),
            _ => None,
        };
        brief.what = what.unwrap_or_default();
        brief
    }

    pub(crate) fn failed(&self) -> bool {
        self.ok == Some(false)
    }

    pub(crate) fn tool_name(&self) -> &'a str {
        self.tool.unwrap_or("unknown")
    }

    pub(crate) fn side(&self) -> Option<Side> {
        self.side.and_then(Side::from_key)
    }

    /// As [`Row::start_us`].
    pub(crate) fn start(&self) -> Option<u64> {
        self.start_us.or_else(|| {
            let mut row = ToolRow::default();
            row.ts = self.ts.map(Into::into);
            Row::Tool(row).start_us()
        })
    }
}
