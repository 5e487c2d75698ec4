//! Where a span stands in its trace and run, and the keys of a row that say so.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use opentelemetry::trace::{SpanContext, SpanId};

use super::outcome::Ending;
use super::run_context::{RunContext, Shas};
use crate::events::row::Timestamps;
use crate::events::{SpanRow, Text};
use crate::ids::Hex;
use crate::sync::lock;

#[derive(Clone, Debug)]
pub(crate) struct Position {
    pub(crate) ids: SpanContext,
    pub(crate) parent_id: Option<SpanId>,
    pub(crate) parent_is_remote: bool,
    /// The nearest ancestor that has a row, in any process.
    pub(crate) ancestor_id: Option<SpanId>,
    pub(crate) run: Option<Arc<RunContext>>,
    pub(crate) turn: Option<u32>,
    pub(crate) start: SystemTime,
}

impl Position {
    /// A span outside any run, whose parent is `parent` if that is in its trace.
    pub(crate) fn new(ids: SpanContext, parent: &SpanContext, start: SystemTime) -> Self {
        let has_parent = parent.is_valid() && parent.trace_id() == ids.trace_id();
        Self {
            ids,
            parent_id: has_parent.then(|| parent.span_id()),
            parent_is_remote: has_parent && parent.is_remote(),
            ancestor_id: None,
            run: None,
            turn: None,
            start,
        }
    }

    pub(crate) fn run_id(&self) -> Option<&str> {
        self.run.as_ref()?.id.as_deref()
    }

    pub(super) fn shas(&self) -> Shas {
        let of_run = self.run.as_ref().map(|run| lock(&run.shas).clone());
        of_run.unwrap_or_default()
    }
}

/// The process that writes a row.
pub(crate) struct Writer<'a> {
    pub(crate) service: &'a str,
    pub(crate) id: &'a str,
    pub(crate) file_fingerprint: Option<&'a str>,
    /// For calls whose run has none, or that have no run.
    pub(crate) default_shas: &'a Shas,
}

/// Room for the time and the ids of a [`RowBase`].
#[derive(Default)]
pub(crate) struct RowText(Timestamps, LastId<16>, LastId<8>, [Hex<8>; 2]);

/// An id and its digits, since neighbouring rows mostly share a trace and a parent.
#[derive(Default)]
struct LastId<const BYTES: usize>(Option<[u8; BYTES]>, Hex<BYTES>);

impl<const BYTES: usize> LastId<BYTES> {
    fn of(&mut self, id: [u8; BYTES]) -> &str {
        if self.0.replace(id) != Some(id) {
            self.1.format(&id);
        }
        self.1.as_str()
    }
}

/// What the rows of all kinds share, as text that a row can borrow.
pub(crate) struct RowBase<'a> {
    pub(super) position: &'a Position,
    /// None for the notice of a span that is still open.
    pub(super) ending: Option<&'a Ending>,
    pub(super) writer: Writer<'a>,
    pub(super) ts: &'a str,
    pub(super) start_us: Option<u64>,
    pub(super) trace_id: &'a str,
    pub(super) span_id: &'a str,
    pub(super) parent_id: Option<&'a str>,
    pub(super) ancestor_id: Option<&'a str>,
}

/// A row of any type, from a [`RowBase`] and the keys of its own. [`text`] must be in scope.
macro_rules! row {
    ($base:expr, $row:ident { $($own:tt)* }) => {{
        let (base, position) = ($base, $base.position);
        $row {
            ts: Some(base.ts.into()),
            start_us: base.start_us,
            error_type: base.ending.and_then(|ending| text(&ending.error_type)),
            run_id: position.run_id().map(Into::into),
            tenant: position.run.as_ref().and_then(|run| text(&run.inherited.tenant)),
            trace_id: Some(base.trace_id.into()),
            span_id: Some(base.span_id.into()),
            parent_span_id: text(&base.parent_id),
            ancestor_span_id: text(&base.ancestor_id),
            sampled: Some(position.ids.is_sampled()),
            service: Some(base.writer.service.into()),
            writer: Some(base.writer.id.into()),
            $($own)*
        }
    }};
}

pub(super) use row;

impl<'a> RowBase<'a> {
    pub(crate) fn new(
        position: &'a Position,
        ending: Option<&'a Ending>,
        writer: Writer<'a>,
        RowText(timestamps, trace, parent, [span, ancestor]): &'a mut RowText,
    ) -> Self {
        let parent_id = position.parent_id.map(|id| parent.of(id.to_bytes()));
        let since_1970 = position.start.duration_since(UNIX_EPOCH).ok();
        Self {
            position,
            ending,
            writer,
            ts: timestamps.format(since_1970.unwrap_or_default()),
            start_us: since_1970.map(|since| since.as_micros() as u64),
            trace_id: trace.of(position.ids.trace_id().to_bytes()),
            span_id: hex(position.ids.span_id(), span),
            parent_id,
            ancestor_id: match position.ancestor_id == position.parent_id {
                true => parent_id,
                false => position.ancestor_id.map(|id| hex(id, ancestor)),
            },
        }
    }

    pub(super) fn latency_ms(&self) -> Option<f64> {
        Some(super::outcome::millis(self.ending?.took))
    }

    pub(super) fn outcome(&self) -> Option<Text<'static>> {
        Some(self.ending?.outcome.word().into())
    }

    /// A `spans.v1` row with none of the keys of its kind.
    #[inline(always)]
    pub(super) fn span_row(&self, kind: &'static str) -> SpanRow<'_> {
        row!(
            self,
            SpanRow {
                event: Some(if self.ending.is_some() { "end" } else { "open" }.into()),
                kind: Some(kind.into()),
                turn: self.position.turn,
                latency_ms: self.latency_ms(),
                outcome: self.outcome(),
                ..SpanRow::default()
            }
        )
    }
}

pub(super) fn text(value: &Option<impl Deref<Target = str>>) -> Option<Text<'_>> {
    value.as_deref().map(Text::from)
}

#[cfg(feature = "cli")]
pub(super) fn owned<T: for<'a> From<&'a str>>(text: &Option<Text<'_>>) -> Option<T> {
    text.as_deref().map(T::from)
}

pub(super) fn hex(id: SpanId, digits: &mut Hex<8>) -> &str {
    digits.format(&id.to_bytes())
}
