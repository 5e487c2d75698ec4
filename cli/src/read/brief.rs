//! The gist of a row: the keys that commands count.

use jiter::Jiter;
use turnscope::events::{Row, Side, ToolRow};

use super::skim::plain;

/// The values of `error_channel`.
pub(crate) const CHANNELS: [&str; 5] =
    ["tool_result", "protocol", "crash", "transport", "cancelled"];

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

/// Declares the keys, grouped by the schemas that have them, and both ways to fill them.
macro_rules! brief {
    ($($variants:tt { $($key:ident: $ty:ty,)* })*) => {
        /// Each field is the key of the same name.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub(crate) struct Brief<'a> {
            pub(crate) what: What,
            schema: Option<&'a str>,
            $($(pub(crate) $key: Option<$ty>,)*)*
        }

        /// A field of [`Brief`].
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types)]
        pub(super) enum Key {
            schema,
            $($($key,)*)*
        }

        impl Key {
            pub(super) fn named(name: &str) -> Option<Self> {
                match name {
                    "schema" => Some(Self::schema),
                    $($(stringify!($key) => Some(Self::$key),)*)*
                    _ => None,
                }
            }
        }

        impl<'a> Brief<'a> {
            /// Takes the value of `key` from `json`, which is reading `text`.
            #[inline]
            pub(super) fn set(&mut self, key: Key, json: &mut Jiter<'a>, text: &'a str) -> Option<()> {
                match key {
                    Key::schema => self.schema = plain(json, text)?,
                    $($(Key::$key => self.$key = plain(json, text)?,)*)*
                }
                Some(())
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
    /// Works out what the keys amount to; none if the library's parser has to say.
    #[inline]
    pub(super) fn classify(&mut self) -> Option<()> {
        self.what = match self.schema? {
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

    /// Whether this side of a call says that none is nearer the agent.
    pub(crate) fn is_outermost(&self) -> bool {
        self.side()
            .is_some_and(|side| side == Side::Client || self.span_id == self.call_id)
    }

    /// Its start and its end, in microseconds since 1970.
    pub(crate) fn extent_us(&self) -> Option<(u64, u64)> {
        let took_us = (self.latency_ms.unwrap_or(0.0) * 1e3).round() as u64;
        self.start()
            .map(|start| (start, start.saturating_add(took_us)))
    }

    pub(crate) fn has_sha(&self, start: &str) -> bool {
        let mut shas = [self.prompt_sha, self.tools_sha].into_iter().flatten();
        shas.any(|sha| sha.starts_with(start))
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
