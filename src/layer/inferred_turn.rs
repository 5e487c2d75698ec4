//! Turns for rig's agent loop, which has no span for them, and whose hooks cannot add one.
//!
//! A turn begins with each model call that the loop makes directly inside a run, and holds the
//! tool calls that follow. That it is over shows only when the next one begins or the run ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use opentelemetry::trace::TraceContextExt;
use opentelemetry::{Context, ContextGuard};
use tracing::{Id, Metadata, Subscriber};
use tracing_subscriber::layer;
use tracing_subscriber::registry::LookupSpan;

use super::live::{Exporter, LiveSpan, Start};
use super::tracer::OtelSpan;
use crate::adopt::Rig;
use crate::record::{Annotations, Detail, Outcome};

/// The turn of a new span, if that is one of the loop's calls.
pub(super) fn around<S: Subscriber + for<'a> LookupSpan<'a>>(
    span: &Metadata<'_>,
    id: &Id,
    ctx: &layer::Context<'_, S>,
) -> Option<Arc<LiveSpan>> {
    let begins_turn = Rig::begins_turn(span);
    if !begins_turn && !Rig::new(span).is_tool_call {
        return None;
    }
    let run = LiveSpan::nearest(&ctx.span(id)?).filter(|live| live.is_run)?;
    // A stream can outlive its run, and then nothing would end a new turn.
    let current = run.update(|state| state.inferred_turn.clone())?;
    if !begins_turn {
        return current;
    }
    run.end_inferred_turn(None);
    let turn = begin(&run);
    run.end_inferred_turn(Some(Arc::clone(&turn)));
    Some(turn)
}

fn begin(run: &Arc<LiveSpan>) -> Arc<LiveSpan> {
    let (tracker, mut parent) = (Arc::clone(&run.tracker), Context::current());
    if !parent.span().span_context().is_valid() {
        parent = parent.with_remote_span_context(run.position.ids.clone());
    }
    let ids = tracker.own_ids(&parent);
    let mut start = Start::below(Some(Arc::clone(run)), ids, parent.span().span_context());
    start.position.turn = start.position.run.as_ref().map(|run| run.next_turn());
    let annotations = Annotations::default();
    LiveSpan::open(tracker, start, Detail::Turn, annotations, Exporter::Ours)
}

/// Makes the turn the parent of the OpenTelemetry spans that are created meanwhile.
pub(super) fn attach(turn: &Arc<LiveSpan>) -> Option<ContextGuard> {
    let is_exported = !turn.tracker.yields.load(Relaxed);
    is_exported.then(|| Context::current_with_span(OtelSpan(Arc::clone(turn))).attach())
}

/// A tool's failure goes back to the model, so the turn survives it.
pub(super) fn call_ended(turn: &LiveSpan, is_tool: bool, outcome: Outcome, end: Instant) {
    let survived = is_tool && matches!(outcome, Outcome::Error | Outcome::Refused);
    let outcome = if survived { Outcome::Ok } else { outcome };
    turn.update(|state| {
        state.presumed_end = Some(match state.presumed_end {
            Some((Outcome::Ok, earlier)) => (outcome, earlier.max(end)),
            Some((failure, earlier)) => (failure, earlier.max(end)),
            None => (outcome, end),
        });
    });
}
