//! Usage that comes on a log event, as `gen_ai.client.inference.operation.details` has it.

use std::sync::Arc;
use std::time::Instant;

use opentelemetry::Context;
use opentelemetry::trace::TraceContextExt;

use super::live::{Exporter, LiveSpan, Start, Tracker};
use super::usage_totals::Tokens;
use crate::adopt::GenAi;
use crate::record::{Annotations, Detail, Outcome};
use crate::sync::lock;

/// Counts the event's tokens unless a call has them already, and gives what it counted.
pub(super) fn count(
    tracker: &Arc<Tracker>,
    around: Option<Arc<LiveSpan>>,
    facts: &GenAi,
) -> Tokens {
    let call = facts.model_call();
    let (input, output) = call.usage.totals();
    let in_a_call = around.as_ref().and_then(|live| {
        live.update(|state| match &mut state.detail {
            Detail::ModelCall(open) => {
                open.usage = open.usage.at_least(call.usage);
                Some(())
            }
            _ => None,
        })?
    });
    let run = around.as_ref().and_then(|live| live.position.run.as_ref());
    let repeats_last_call =
        run.is_some_and(|run| lock(&run.last_billed).take() == Some((input, output)));
    if in_a_call.is_some() || repeats_last_call {
        return Tokens::default();
    }
    let (parent, run) = (Context::current(), run.cloned());
    let start = Start::below(
        around,
        tracker.own_ids(&parent),
        parent.span().span_context(),
    );
    let (tracker, detail) = (Arc::clone(tracker), Detail::ModelCall(call));
    LiveSpan::open(
        tracker,
        start,
        detail,
        Annotations::default(),
        Exporter::Ours,
    )
    .finish(Outcome::Ok, Instant::now());
    // The next event with the same counts is another call.
    run.inspect(|run| *lock(&run.last_billed) = None);
    Tokens(input, output)
}
