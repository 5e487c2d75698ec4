//! Turns for rig's agent loop, which has no span for them, and whose hooks cannot add one.
//!
//! A turn begins with each model call that the loop makes directly inside a run, and holds the
//! tool calls that follow. That it is over shows only when the next one begins or the run ends.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use opentelemetry::trace::{TraceContextExt, Tracer};
use opentelemetry::{Context, ContextGuard};
use opentelemetry_sdk::trace::SdkTracer;
use tracing::Subscriber;
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer;
use tracing_subscriber::registry::LookupSpan;

use super::{Detail, Identity, Node, Place};
use crate::keys;
use crate::outcome::Outcome;
use crate::sync::lock;

pub(super) struct InferredTurn {
    pub(super) node: Arc<Node>,
    /// None where the application's own layer exports: we cannot choose its spans' parents.
    context: Option<Context>,
    /// How and when the turn ends, if no more calls do.
    ending: Mutex<Option<(Outcome, Instant)>>,
}

/// A run's open inferred turn.
#[derive(Default)]
pub(crate) struct CurrentTurn(Mutex<Option<Arc<InferredTurn>>>);

impl InferredTurn {
    /// The turn of a new span, if that is one of the loop's calls.
    pub(super) fn around<S: Subscriber + for<'a> LookupSpan<'a>>(
        attrs: &Attributes<'_>,
        id: &Id,
        ctx: &layer::Context<'_, S>,
        tracer: Option<&SdkTracer>,
    ) -> Option<Arc<Self>> {
        let begins_turn = attrs.metadata().target() == keys::RIG_AGENT_CHAT;
        if !begins_turn && attrs.fields().field(keys::RIG_TOOL_OUTCOME).is_none() {
            return None;
        }
        let run = Node::nearest(&ctx.span(id)?).filter(|node| node.is_run)?;
        let current = &run.place.run.as_ref()?.inferred_turn;
        if !begins_turn {
            return lock(&current.0).clone();
        }
        // A stream can outlive its run, and then nothing would end the turn.
        run.update(|_| ())?;
        current.end();
        let turn = Arc::new(Self::begin(&run, tracer));
        let concurrent = lock(&current.0).replace(Arc::clone(&turn));
        concurrent.inspect(|turn| turn.end());
        Some(turn)
    }

    fn begin(run: &Arc<Node>, tracer: Option<&SdkTracer>) -> Self {
        let mut place = Place::below(Some(Arc::clone(run)));
        place.turn = place
            .run
            .as_ref()
            .map(|run| run.turns.fetch_add(1, Relaxed));
        let ambient = Context::current();
        let parent = Some(ambient.span().span_context().clone())
            .filter(|ids| ids.is_valid())
            .unwrap_or_else(|| run.ids.clone());
        place.parent_id = Some(parent.span_id());
        let context = tracer.map(|tracer| {
            let span = tracer
                .span_builder(keys::TURN_SPAN)
                .with_start_time(place.start);
            ambient.with_span(span.start_with_context(tracer, &ambient))
        });
        let identity = Identity::new(context.clone(), &parent);
        Self {
            node: Node::open(
                Arc::clone(&run.recorder),
                place,
                identity,
                Detail::Turn,
                false,
            ),
            context,
            ending: Mutex::new(None),
        }
    }

    /// Makes the turn the parent of the OpenTelemetry spans that are created meanwhile.
    pub(super) fn attach(&self) -> Option<ContextGuard> {
        self.context.clone().map(Context::attach)
    }

    /// A tool's failure goes back to the model, so the turn survives it.
    pub(super) fn call_ended(&self, is_tool: bool, outcome: Outcome, end: Instant) {
        let survived = is_tool && matches!(outcome, Outcome::Error | Outcome::Refused);
        let outcome = if survived { Outcome::Ok } else { outcome };
        let mut ending = lock(&self.ending);
        *ending = Some(match *ending {
            Some((Outcome::Ok, earlier)) => (outcome, earlier.max(end)),
            Some((failure, earlier)) => (failure, earlier.max(end)),
            None => (outcome, end),
        });
    }

    fn end(&self) {
        let ending = *lock(&self.ending);
        let (outcome, end) = ending.unwrap_or_else(|| (Outcome::Cancelled, Instant::now()));
        self.node.finish(outcome, end);
    }
}

impl CurrentTurn {
    pub(super) fn end(&self) {
        let turn = lock(&self.0).take();
        turn.inspect(|turn| turn.end());
    }
}

impl fmt::Debug for CurrentTurn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CurrentTurn").finish_non_exhaustive()
    }
}
