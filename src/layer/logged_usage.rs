//! Usage that comes on a log event, as `gen_ai.client.inference.operation.details` has it.

use std::sync::Arc;
use std::time::Instant;

use opentelemetry::Context;
use opentelemetry::trace::TraceContextExt;

use super::live::{LiveSpan, Start, Tracker};
use super::usage_totals::Tokens;
use crate::adopt::GenAi;
use crate::record::Detail;
use crate::sync::lock;

/// Counts the event's tokens unless a call has them already, and gives what it counted.
pub(super) fn count(
    tracker: &Arc<Tracker>,
    around: Option<Arc<LiveSpan>>,
    facts: &GenAi,
) -> Tokens {
    let call = Box::new(facts.clone().into_model_call());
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
    let this_call = (run.and_then(|run| run.id.clone()), (input, output));
    let take_recent = || {
        let mut recent = lock(&tracker.process.get().recent_usage);
        let position = recent.iter().position(|call| *call == this_call)?;
        recent.remove(position)
    };
    if in_a_call.is_some() || take_recent().is_some() {
        return Tokens::default();
    }
    let parent = Context::current();
    let start = Start::below(
        around,
        tracker.own_ids(&parent),
        parent.span().span_context(),
    );
    LiveSpan::record_finished(tracker, start, Detail::ModelCall(call), Instant::now());
    // The next event with the same counts is another call.
    take_recent();
    Tokens(input, output)
}
