//! The gist of a row: the keys that commands count.

use turnscope::events::{CallSide, Row, Side, Text, TextMap, ToolRow};

use super::value::{FromValue, Object, Value};

pub(crate) const CHANNELS: [&str; 5] = ToolRow::ERROR_CHANNELS;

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
    /// A wait that ended.
    Wait,
    /// A turn, or notice of an open tool call or wait.
    OtherSpan,
    Evaluation,
    /// An alert that some of a run's evidence is missing.
    TelemetryGap,
    /// A row that no command counts.
    #[default]
    Other,
}

impl What {
    /// Whether the row is about a span, and so shows that its run took place.
    pub(crate) fn is_span(self) -> bool {
        !matches!(self, Self::Evaluation | Self::TelemetryGap | Self::Other)
    }
}

/// The library's row types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RowType {
    Tool,
    Run,
    Span,
    Eval,
    Alert,
}

/// Where a row is: its line's number, after those of all earlier files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Offset(u64);

impl Offset {
    const LINE_BITS: u32 = 40;
    pub(crate) const END: Self = Self(u64::MAX);

    pub(super) fn new(file: usize, line: u64) -> Self {
        Self((file as u64) << Self::LINE_BITS | line)
    }

    pub(crate) fn line_before(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub(crate) fn end_of_file(self) -> Self {
        Self(self.0 | ((1 << Self::LINE_BITS) - 1))
    }
}

/// Declares the keys, grouped by the row types that have them, and both ways to fill them.
macro_rules! brief {
    ($($types:tt { $($key:ident: $ty:ty,)* })*) => {
        /// Each field after `offset` is the key of the same name.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub(crate) struct Brief<'a> {
            pub(crate) what: What,
            pub(crate) offset: Offset,
            $($(pub(crate) $key: Option<$ty>,)*)*
        }

        /// A field of [`Brief`].
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types)]
        pub(super) enum Key {
            $($($key,)*)*
        }

        impl Key {
            pub(super) fn named(row_type: RowType, name: &str) -> Option<Self> {
                match name {
                    $($(stringify!($key) if brief!(@is row_type, $types) => Some(Self::$key),)*)*
                    _ => None,
                }
            }
        }

        impl<'a> Brief<'a> {
            #[inline]
            pub(super) fn set(&mut self, key: Key, value: Value<'a>) {
                match key {
                    $($(Key::$key => self.$key = FromValue::from_value(value),)*)*
                }
            }

            #[allow(unreachable_patterns, reason = "some keys are in every row type")]
            fn copy_keys(&mut self, row: &'a Row<'_>) {
                $($(self.$key = brief!(@get row, $types, $key);)*)*
            }
        }
    };
    (@is $row_type:ident, [$($type:ident),*]) => {
        [$(RowType::$type),*].contains(&$row_type)
    };
    (@get $row:ident, [$($type:ident),*], $key:ident) => {
        match $row {
            $(Row::$type(row) => row.$key.as_ref().map(Lend::lend),)*
            _ => None,
        }
    };
}

brief! {
    [Tool, Run, Span, Eval, Alert] {
        ts: &'a str,
        run_id: &'a str,
        writer: &'a str,
    }
    [Tool, Run, Span, Eval] {
        start_us: u64,
        trace_id: &'a str,
        span_id: &'a str,
        tenant: &'a str,
    }
    [Tool, Run, Span] {
        latency_ms: f64,
        server: &'a str,
        error_type: &'a str,
        ancestor_span_id: &'a str,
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
    [Span, Alert] {
        kind: &'a str,
    }
    [Tool] {
        mcp_method: &'a str,
        ok: bool,
        is_error: bool,
        error_channel: &'a str,
        bytes_in: u64,
        bytes_out: u64,
        structured_bytes: u64,
        args_hash: &'a str,
        refused: bool,
        retries_exhausted: bool,
    }
    [Run] {
        agent: &'a str,
        parent_run_id: &'a str,
        tool_calls: u64,
        model_calls: u64,
        attributes: Object,
        tool_shas: Object,
        eval_name: &'a str,
        eval_score: f64,
        eval_verdict: &'a str,
    }
    [Span] {
        provider: &'a str,
        model: &'a str,
        response_model: &'a str,
        finish_reason: &'a str,
        http_status: u32,
        first_chunk_ms: f64,
        input_tokens: u64,
        cached_tokens: u64,
        cache_write_tokens: u64,
        cache_write_1h_tokens: u64,
        output_tokens: u64,
        reasoning_tokens: u64,
        system_bytes: u64,
        tools_bytes: u64,
        reason: &'a str,
    }
}

/// A value of the library's row as a [`Brief`] holds it.
trait Lend<'a, T> {
    fn lend(&'a self) -> T;
}

impl<'a> Lend<'a, &'a str> for Text<'_> {
    fn lend(&'a self) -> &'a str {
        self
    }
}

impl Lend<'_, Object> for TextMap<'_> {
    fn lend(&self) -> Object {
        Object
    }
}

impl<T: Copy> Lend<'_, T> for T {
    fn lend(&self) -> T {
        *self
    }
}

impl<'a> Brief<'a> {
    pub(crate) fn of(row: &'a Row<'_>) -> Self {
        let mut brief = Self::default();
        brief.copy_keys(row);
        let row_type = match row {
            Row::Tool(_) => RowType::Tool,
            Row::Run(_) => RowType::Run,
            Row::Span(_) => RowType::Span,
            Row::Eval(_) => RowType::Eval,
            _ => RowType::Alert,
        };
        brief.what = brief.classify(row_type).unwrap_or_default();
        brief
    }

    /// What the keys amount to; none if one that decides is missing or contradicted.
    #[inline]
    pub(super) fn classify(&self, row_type: RowType) -> Option<What> {
        Some(match row_type {
            RowType::Tool if self.mcp_method.is_some_and(|name| name != "tools/call") => {
                return None;
            }
            RowType::Tool if self.ok == Some(true) && self.names_an_error() => return None,
            RowType::Tool => self.ok.map(|_| What::Call)?,
            RowType::Run => match self.run_id.and(self.event)? {
                "start" => What::RunStart,
                "end" => What::RunEnd,
                _ => What::Other,
            },
            RowType::Span => match (self.kind?, self.event?) {
                ("model_call", "end") => What::ModelCall,
                ("model_call", "open") => What::ModelCallOpen,
                ("wait", "end") => What::Wait,
                _ => What::OtherSpan,
            },
            RowType::Eval => self.run_id.map(|_| What::Evaluation)?,
            RowType::Alert if self.kind == Some("telemetry_gap") => What::TelemetryGap,
            RowType::Alert => What::Other,
        })
    }

    fn names_an_error(&self) -> bool {
        self.is_error == Some(true)
            || self
                .error_channel
                .is_some_and(|name| CHANNELS.contains(&name))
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

    pub(crate) fn call_side(&self) -> Option<CallSide<'a>> {
        CallSide::new(self.side(), self.call_id, self.span_id)
    }

    /// Whether this side of a call says that none is nearer the agent.
    pub(crate) fn is_outermost(&self) -> bool {
        self.call_side().is_some_and(CallSide::is_outermost)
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
            row.ts = Some(self.ts?.into());
            Row::Tool(row).start_us()
        })
    }
}
