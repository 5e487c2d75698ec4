//! A run that calls are being added to, and the turns that are inferred in it.
//!
//! A turn begins with each model call, and holds the tool calls that follow it.

use std::sync::Arc;

use foldhash::HashMap;
use opentelemetry::trace::SpanId;

use super::doubt::Doubt;
use super::forward::time;
use super::output::{Output, ending};
use super::place::Place;
use super::run_history::RunHistory;
use super::turn::{Turn, TurnEnd};
use crate::adopt::agents_sdk::SdkSpan;
use crate::adopt::received::{Received, Role, key};
use crate::record::{Outcome, Position};

/// Past this many agents at work in one run, their turns are ended.
const MAX_LANES: usize = 10_000;

pub(super) struct OpenRun {
    pub(super) position: Arc<Position>,
    pub(super) history: RunHistory,
    /// Whether the span of its last agent has not come.
    pub(super) awaits_agent: bool,
    /// As in [`SubAgent`](crate::adopt::received::SubAgent).
    pub(super) ends_with_reply: bool,
    /// The latest start among its tool calls that waited for their reply.
    last_early_call: u64,
    has_tool_calls: bool,
    may_lack_tool_calls: bool,
    /// The open turn of each lane.
    turns: HashMap<u64, Turn>,
}

/// The turn that a call begins or belongs to.
pub(super) struct Joined {
    /// Its id and number.
    pub(super) turn: Option<(SpanId, Option<u32>)>,
    /// Why that or the rows that are written may be wrong.
    pub(super) doubt: Option<Doubt>,
}

impl OpenRun {
    pub(super) fn new(position: Arc<Position>, history: RunHistory) -> Self {
        Self {
            position,
            history,
            awaits_agent: false,
            ends_with_reply: false,
            last_early_call: 0,
            has_tool_calls: false,
            may_lack_tool_calls: false,
            turns: HashMap::default(),
        }
    }

    /// Adds the call with this `id` to its turn.
    pub(super) fn join(
        &mut self,
        call: &mut Received,
        id: SpanId,
        is_late: bool,
        output: &Output,
    ) -> Joined {
        self.has_tool_calls |= call.tool_call().is_some();
        // One that only waited for its parent is in a branch of its own.
        let is_behind = is_late && call.end < self.history.last_call;
        let has_lost_calls = call.start < self.last_early_call && self.last_early_call < call.end;
        let was_missed = call.begins_turn() && (is_behind || has_lost_calls);
        if call.may_precede_reply {
            self.last_early_call = call.start.max(self.last_early_call);
        }
        self.history.has_handed_off = call.sdk == Some(SdkSpan::Handoff);
        self.history.last_call = call.start.max(self.history.last_call);
        if call.begins_turn() {
            self.begin_turn(call, id, output);
        }
        let joined = self.add_to_turn(call, was_missed);
        if call.sdk.is_some() {
            (self.history.approvals).add(call, &self.position, joined.turn, output);
        }
        joined
    }

    fn add_to_turn(&mut self, call: &mut Received, was_missed: bool) -> Joined {
        let lane = self.lane_of(call);
        let open = lane.and_then(|lane| self.turns.get_mut(&lane));
        if let Some(turn) = open.filter(|turn| call.begins_turn() || turn.start <= call.start) {
            turn.add(call);
            return Joined {
                turn: Some((turn.id, turn.number)),
                doubt: was_missed.then_some(Doubt::Late),
            };
        }
        let past = lane.and_then(|lane| self.history.turn_at(lane, call.start));
        let doubt = match past {
            Some(turn) => turn.has_missed_call.then_some(Doubt::Late),
            None => self.history.has_forgotten_turns.then_some(Doubt::OldTurn),
        };
        Joined {
            turn: past.map(|turn| (turn.id, turn.number)),
            doubt: doubt.filter(|_| call.tool_call().is_some()),
        }
    }

    /// A call in a lane with no turns goes with the last model call, unless that one's agent is over.
    fn lane_of(&self, call: &Received) -> Option<u64> {
        let (own, history) = (call.lane(), &self.history);
        if self.turns.contains_key(&own) || history.turn_at(own, call.start).is_some() {
            return Some(own);
        }
        let began_in_time = (history.ending.as_ref()).is_some_and(|(end, ..)| call.start <= *end);
        Some(history.latest_lane).filter(|lane| began_in_time || self.turns.contains_key(lane))
    }

    /// Whether `call` begins a turn while the agent of its lane is in the middle of one.
    pub(super) fn is_interrupted_by(&self, call: &Received) -> bool {
        let turn = self.turns.get(&call.lane()).filter(|_| call.begins_turn());
        turn.is_some_and(|turn| turn.is_busy(call.start))
    }

    pub(super) fn has_asked_for(&self, call: &Received) -> bool {
        let turn = self.turns.get(&call.lane()).zip(call.tool_call());
        turn.is_some_and(|(turn, call)| turn.find_asked(call).is_some())
    }

    /// Notes an outermost agent, with its outline if it failed and has no other run. The failure of
    /// the last one is the run's, and that of any other gets a row.
    pub(super) fn add_agent(
        &mut self,
        agent: &Received,
        mut failure: Option<Box<Received>>,
        output: &Output,
    ) {
        let (end, last_failure) = &mut self.history.last_agent;
        if *end <= agent.end {
            *end = agent.end;
            failure = std::mem::replace(last_failure, failure);
            // An idle agent comes here again when it wakes.
            failure.take_if(|earlier| earlier.key() == agent.key());
        }
        failure.inspect(|agent| self.show_failure(agent, output));
    }

    /// Writes a sub-agent's run with no turns, for an agent whose calls are in this one.
    pub(super) fn show_failure(&self, agent: &Received, output: &Output) {
        let Role::Agent(name) = &agent.role else {
            return;
        };
        let id = key(("failure", agent.key())).into();
        let position = Place::top_of(Arc::clone(&self.position)).sub_run(id, agent);
        let mut history = RunHistory::new(name);
        history.cover(agent);
        history.end_like(agent);
        output.open(&position, &history.detail());
        Self::new(Arc::new(position), history).finish(TurnEnd::Last, output);
    }

    /// Whether its agent has no span, and had tools to call or their results to read.
    pub(super) fn lacks_an_answer(&self) -> bool {
        let is_outermost = self.position.parent_id.is_none();
        self.turns.values().any(|turn| match self.awaits_agent {
            true => turn.asks_for_tools,
            false => is_outermost && turn.leaves_session_open(),
        })
    }

    pub(super) fn was_abandoned(&self) -> bool {
        self.ends_with_reply && self.turns.values().any(Turn::leaves_session_open)
    }

    /// Writes all but the run's own row.
    pub(super) fn close(&mut self, how: TurnEnd, output: &Output) {
        self.end_turns(how, output);
        // A gate must not take tools that are not traced for tools that were not called.
        if std::mem::take(&mut self.may_lack_tool_calls) && !self.has_tool_calls {
            let message = "the model asked for tools, but no tool call was reported: add the \
                           instrumentation of the agent's framework, or `execute_tool` spans";
            output.gap(self.position.run_id(), message);
        }
    }

    fn begin_turn(&mut self, call: &Received, id: SpanId, output: &Output) {
        if self.turns.len() >= MAX_LANES {
            self.end_turns(TurnEnd::Last, output);
        }
        let lane = call.lane();
        self.history.latest_lane = lane;
        self.history.last_turn = call.ending();
        if self.turns.get(&lane).is_some_and(Turn::awaits_retry) {
            return;
        }
        let number = self.position.run.as_ref().map(|run| run.next_turn());
        let turn = Turn::new(lane, key(("turn", id)).into(), number, call.start);
        if let Some(last) = self.turns.insert(lane, turn) {
            self.may_lack_tool_calls |= last.may_lack_tool_calls();
            let past = last.finish(TurnEnd::Followed, &self.position, output);
            self.history.add_turn(past);
        }
    }

    pub(super) fn note_turns(&mut self, output: &Output) {
        for turn in self.turns.values_mut() {
            turn.note(&self.position, output);
        }
    }

    pub(super) fn end_lane(&mut self, lane: u64, output: &Output) {
        if let Some(turn) = self.turns.remove(&lane) {
            let past = turn.finish(TurnEnd::Last, &self.position, output);
            self.history.add_turn(past);
        }
    }

    pub(super) fn end_turns(&mut self, how: TurnEnd, output: &Output) {
        for (_, turn) in self.turns.drain() {
            let past = turn.finish(how, &self.position, output);
            self.history.add_turn(past);
        }
    }

    pub(super) fn finish(mut self, how: TurnEnd, output: &Output) -> RunHistory {
        self.close(how, output);
        let history = self.history;
        let (outcome, error_type) = history.failure().unwrap_or((Outcome::Ok, None));
        let position = Position {
            start: time(history.start),
            ..(*self.position).clone()
        };
        let took = history.end.saturating_sub(history.start);
        let ending = ending(outcome, error_type, false, took);
        output.end(position, &mut history.detail(), ending, None);
        history
    }
}
