//! What is known of a run apart from its open turns. It outlasts the run, since a tool in the
//! background may end after its agent.

use opentelemetry::trace::SpanId;

use crate::adopt::received::Received;
use crate::names::Name;
use crate::record::{Detail, Outcome, RunRecord};

/// The start, id and number of a turn that is over.
pub(super) type PastTurn = (u64, SpanId, Option<u32>);

#[derive(Clone)]
pub(super) struct RunHistory {
    pub(super) agent: Name,
    pub(super) goal: Option<String>,
    /// When and how the last of its outermost agents ended. An earlier one may have been retried.
    pub(super) ending: Option<(u64, Outcome, Option<Name>)>,
    pub(super) start: u64,
    pub(super) end: u64,
    /// The last turn of the agent that ended last, and the one before.
    pub(super) last_turns: [Option<PastTurn>; 2],
}

impl RunHistory {
    pub(super) fn new(agent: &str) -> Self {
        Self {
            agent: agent.into(),
            goal: None,
            ending: None,
            start: u64::MAX,
            end: 0,
            last_turns: [None; 2],
        }
    }

    pub(super) fn cover(&mut self, span: &Received) {
        (self.start, self.end) = (self.start.min(span.start), self.end.max(span.end));
    }

    pub(super) fn end_like(&mut self, agent: &Received) {
        if self
            .ending
            .as_ref()
            .is_none_or(|(end, ..)| *end <= agent.end)
        {
            self.ending = Some((agent.end, agent.outcome, agent.error_type.clone()));
        }
    }

    pub(super) fn detail(&self) -> Detail {
        Detail::Run(Box::new(RunRecord {
            agent: self.agent.clone(),
            goal: self.goal.clone(),
            ..RunRecord::default()
        }))
    }
}
