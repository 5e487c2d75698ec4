//! What is known of a run apart from its open turns. It outlasts the run, since a tool in the
//! background may end after its agent.

use opentelemetry::trace::SpanId;

use super::approvals::Approvals;
use super::outermost::Outermost;
use crate::adopt::received::Received;
use crate::names::Name;
use crate::record::{Detail, Outcome, RunRecord};

/// At least this many of a run's last turns are remembered.
pub(super) const TURNS_KEPT: usize = 10_000;

/// A turn that has its row.
pub(super) struct PastTurn {
    pub(super) lane: u64,
    pub(super) start: u64,
    pub(super) id: SpanId,
    pub(super) number: Option<u32>,
    /// Whether a call that its model asked for was taken to have failed, for want of a span.
    pub(super) has_missed_call: bool,
}

pub(super) struct RunHistory {
    pub(super) agent: Name,
    pub(super) goal: Option<String>,
    /// When and how the last of its agents ended, sub-agents in them apart.
    pub(super) ending: Option<(u64, Outcome, Option<Name>)>,
    /// The end of the last of those, workflows apart, and its outline if it failed and has no other run.
    pub(super) last_agent: (u64, Option<Box<Received>>),
    pub(super) outermost: Outermost,
    pub(super) approvals: Approvals,
    pub(super) start: u64,
    pub(super) end: u64,
    /// The agent that gives it its turns.
    pub(super) owner: Option<SpanId>,
    /// The latest start among its calls.
    pub(super) last_call: u64,
    /// Whether that call handed the task to another agent.
    pub(super) has_handed_off: bool,
    /// That of its last model call.
    pub(super) latest_lane: u64,
    /// How that call ended.
    pub(super) last_turn: (Outcome, Option<Name>),
    pub(super) turns: Vec<PastTurn>,
    pub(super) has_forgotten_turns: bool,
    pub(super) has_gap: bool,
    /// Whether it is a further conversation of the command, whose calls have no parent.
    pub(super) is_session: bool,
}

impl RunHistory {
    pub(super) fn new(agent: &str) -> Self {
        Self {
            agent: agent.into(),
            goal: None,
            ending: None,
            last_agent: (0, None),
            outermost: Outermost::default(),
            approvals: Approvals::default(),
            start: u64::MAX,
            end: 0,
            owner: None,
            last_call: 0,
            has_handed_off: false,
            latest_lane: 0,
            last_turn: (Outcome::Ok, None),
            turns: Vec::new(),
            has_forgotten_turns: false,
            has_gap: false,
            is_session: false,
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

    /// With no agent's span, a run ends as its last turn does, unless another session follows.
    pub(super) fn failure(&self) -> Option<(Outcome, Option<Name>)> {
        let last = match self.ending.clone() {
            Some((_, outcome, error_type)) => (outcome, error_type),
            None if self.outermost.has_start_after(self.last_call) => (Outcome::Ok, None),
            None => self.last_turn.clone(),
        };
        let last = Some(last).filter(|&(outcome, _)| outcome != Outcome::Ok);
        last.or_else(|| self.outermost.failure())
    }

    /// Whether its last agent was over by `time`.
    pub(super) fn had_ended(&self, time: u64) -> bool {
        self.ending.as_ref().is_some_and(|(end, ..)| *end < time)
    }

    /// Whether calls have followed that agent's end, from one whose span has not come.
    pub(super) fn has_successor(&self) -> bool {
        self.had_ended(self.last_call)
    }

    /// Whether `agent` gives the run its turns, as the first one that asks does.
    pub(super) fn claim(&mut self, agent: SpanId) -> bool {
        *self.owner.get_or_insert(agent) == agent
    }

    pub(super) fn add_turn(&mut self, turn: PastTurn) {
        if self.turns.len() >= 2 * TURNS_KEPT {
            self.turns.drain(..TURNS_KEPT);
            self.has_forgotten_turns = true;
        }
        self.turns.push(turn);
    }

    /// The turn of `lane` that was the last to begin by `time`.
    pub(super) fn turn_at(&self, lane: u64, time: u64) -> Option<&PastTurn> {
        (self.turns.iter()).rfind(|turn| turn.lane == lane && turn.start <= time)
    }

    pub(super) fn detail(&self) -> Detail {
        Detail::Run(Box::new(RunRecord {
            agent: self.agent.clone(),
            goal: self.goal.clone(),
            ..RunRecord::default()
        }))
    }
}
