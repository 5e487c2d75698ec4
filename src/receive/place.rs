//! Places in a run.

use std::sync::Arc;

use opentelemetry::trace::{SpanContext, SpanId};

use super::forward::time;
use super::same_call::Fingerprint;
use crate::adopt::received::{Received, key};
use crate::ids::Hex;
use crate::record::{Position, RunContext};

/// Where the children of a span go.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) run: Arc<Position>,
    pub(super) parent_id: SpanId,
    /// The tool call of this run that they are inside, and its turn.
    pub(super) tool: Option<(SpanId, Option<u32>)>,
    /// The call that they are inside, with no agent between.
    pub(super) call: Option<Fingerprint>,
    pub(super) is_in_agent: bool,
    /// The agent that they are inside, if it had no calls when its span came, and so has no run yet.
    pub(super) idle_agent: Option<SpanId>,
    pub(super) ancestry: Ancestry,
    /// How many steps they are below the top of the run, or a span that has not come.
    pub(super) depth: u8,
}

/// Whether a span above has not come, which may be an agent's. It is given by its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ancestry {
    Known,
    Awaited(u64),
    /// Nothing more will come.
    Lost(u64),
}

impl Ancestry {
    pub(super) fn missing(self) -> Option<u64> {
        match self {
            Self::Known => None,
            Self::Awaited(parent) | Self::Lost(parent) => Some(parent),
        }
    }
}

impl Place {
    pub(super) fn top_of(run: Arc<Position>) -> Self {
        Self {
            parent_id: run.ids.span_id(),
            run,
            tool: None,
            call: None,
            is_in_agent: false,
            idle_agent: None,
            ancestry: Ancestry::Known,
            depth: 0,
        }
    }

    pub(super) fn is_outermost(&self) -> bool {
        !self.is_in_agent && self.tool.is_none()
    }

    pub(super) fn position(&self, id: SpanId, start: u64) -> Position {
        let mut position = below(&self.run, id, start);
        position.parent_id = Some(self.parent_id);
        if let Some((tool, turn)) = self.tool {
            (position.ancestor_id, position.turn) = (Some(tool), turn);
        }
        position
    }

    /// The position of a run that works for this one.
    pub(super) fn sub_run(&self, id: SpanId, span: &Received) -> Position {
        let derived = u128::from(key(self.run.run_id())) << 64
            | u128::from(u64::from_be_bytes(id.to_bytes()));
        let mut context = run_context(span, Hex::new().format(&derived.to_be_bytes()));
        if let Some(outer) = &self.run.run {
            context.work_for(outer);
        }
        Position {
            run: Some(Arc::new(context)),
            turn: None,
            ..self.position(id, span.start)
        }
    }
}

/// Of a run that begins with `span`, and gets `new_id` unless turnscope once recorded it.
pub(super) fn run_context(span: &Received, new_id: &str) -> RunContext {
    let mut context = RunContext::default();
    let recorded = span.recorded_run.as_ref();
    context.id = Some(recorded.map_or(new_id, |run| &run.id).into());
    context.inherited.conversation = span.conversation.as_deref().map(Into::into);
    context.inherited.attributes = recorded.map_or_else(Vec::new, |run| run.attributes.clone());
    context
}

/// The position of a span with this id, directly below `run`.
pub(super) fn below(run: &Position, id: SpanId, start: u64) -> Position {
    let (ids, run_span) = (&run.ids, Some(run.ids.span_id()));
    let state = ids.trace_state().clone();
    Position {
        ids: SpanContext::new(ids.trace_id(), id, ids.trace_flags(), false, state),
        parent_id: run_span,
        parent_is_remote: false,
        ancestor_id: run_span,
        run: run.run.clone(),
        turn: None,
        start: time(start),
    }
}
