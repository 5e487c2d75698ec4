//! A run that calls are being added to, and the turns that are inferred in it.
//!
//! A turn begins with each model call, and holds the tool calls that follow it.

use std::sync::Arc;

use foldhash::HashMap;
use opentelemetry::trace::SpanId;

use super::forward::time;
use super::output::{Output, ending};
use super::run_history::RunHistory;
use super::turn::{Turn, TurnEnd};
use crate::adopt::received::{Received, key};
use crate::record::{Outcome, Position};

/// Past this many agents at work in one run, their turns are ended.
const MAX_LANES: usize = 10_000;

pub(super) struct OpenRun {
    pub(super) position: Arc<Position>,
    pub(super) history: RunHistory,
    /// Whether it is a sub-agent's that began without its span.
    pub(super) awaits_agent: bool,
    has_tool_calls: bool,
    may_lack_tool_calls: bool,
    /// The open turn of each lane.
    turns: HashMap<u64, Turn>,
}

/// The turn that a call begins or belongs to.
#[derive(Default)]
pub(super) struct Joined {
    /// Its id and number.
    pub(super) turn: Option<(SpanId, Option<u32>)>,
    /// Whether rows that are written would be different if the call had come before them.
    pub(super) was_missed: bool,
}

impl OpenRun {
    pub(super) fn new(position: Arc<Position>, history: RunHistory) -> Self {
        Self {
            position,
            history,
            awaits_agent: false,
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
        let was_missed = is_late && call.begins_turn() && call.end < self.history.last_call;
        self.history.has_handed_off = call.is_handoff;
        self.history.last_call = call.start.max(self.history.last_call);
        if call.begins_turn() {
            self.begin_turn(call, id, output);
        }
        let Some(lane) = self.lane_of(call) else {
            return Joined::default();
        };
        let open = self.turns.get_mut(&lane);
        if let Some(turn) = open.filter(|turn| call.begins_turn() || turn.start <= call.start) {
            turn.add(call);
            let turn = Some((turn.id, turn.number));
            return Joined { turn, was_missed };
        }
        let past = self.history.turn_at(lane, call.start);
        Joined {
            turn: past.map(|turn| (turn.id, turn.number)),
            was_missed: past.is_some_and(|turn| turn.has_missed_call) && call.tool_call().is_some(),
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

    pub(super) fn lacks_a_call(&self) -> bool {
        self.turns.values().any(Turn::lacks_a_call)
    }

    /// A gate must not take tools that are not traced for tools that were not called.
    pub(super) fn check_tools(&mut self, output: &Output) {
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
        // The call after a failed one is its retry.
        if self.turns.get(&lane).is_some_and(Turn::has_failed) {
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
        self.end_turns(how, output);
        self.check_tools(output);
        let history = self.history;
        let (_, outcome, error_type) = history.ending.clone().unwrap_or((0, Outcome::Ok, None));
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
