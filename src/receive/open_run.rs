//! A run that calls are being added to, and the turns that are inferred in it.
//!
//! A turn begins with each model call, and holds the tool calls that follow it.

use std::sync::Arc;

use foldhash::HashMap;
use opentelemetry::trace::SpanId;

use super::forward::time;
use super::output::{Output, ending};
use super::run_history::{PastTurn, RunHistory};
use super::turn::{Turn, TurnEnd};
use crate::adopt::received::{Received, key};
use crate::record::{Outcome, Position};

/// Past this many agents at work in one run, their turns are ended.
const MAX_LANES: usize = 10_000;

struct Lane {
    current: Turn,
    /// The turn before, for a tool call that outlasted it.
    previous: Option<PastTurn>,
}

impl Lane {
    fn finish(self, how: TurnEnd, run: &Position, output: &Output) -> [Option<PastTurn>; 2] {
        let last = self.current.as_past();
        self.current.finish(how, run, output);
        [Some(last), self.previous]
    }
}

pub(super) struct OpenRun {
    pub(super) position: Arc<Position>,
    pub(super) history: RunHistory,
    /// Whether an agent has given it its turns.
    pub(super) is_claimed: bool,
    /// That agent, if its calls came after its span.
    pub(super) late_owner: Option<SpanId>,
    has_tool_calls: bool,
    may_lack_tool_calls: bool,
    pub(super) has_gap: bool,
    lanes: HashMap<u64, Lane>,
    latest_lane: u64,
}

impl OpenRun {
    pub(super) fn new(position: Arc<Position>, history: RunHistory) -> Self {
        Self {
            position,
            history,
            is_claimed: false,
            late_owner: None,
            has_tool_calls: false,
            may_lack_tool_calls: false,
            has_gap: false,
            lanes: HashMap::default(),
            latest_lane: 0,
        }
    }

    /// The id and number of the turn that the call with this `id` begins or belongs to.
    pub(super) fn turn_of(
        &mut self,
        call: &mut Received,
        id: SpanId,
        output: &Output,
    ) -> Option<(SpanId, Option<u32>)> {
        self.has_tool_calls |= call.tool_call().is_some();
        if call.begins_turn() {
            self.begin_turn(call, id, output);
        }
        let own = Some(call.lane()).filter(|lane| self.lanes.contains_key(lane));
        let Some(Lane { current, previous }) = self.lanes.get_mut(&own.unwrap_or(self.latest_lane))
        else {
            let began_in_time = self
                .history
                .ending
                .as_ref()
                .is_some_and(|(end, ..)| call.start <= *end);
            return turn_at(call, &self.history.last_turns).filter(|_| began_in_time);
        };
        if call.start < current.start && call.model_call().is_none() {
            return turn_at(call, &[*previous]);
        }
        current.add(call);
        Some((current.id, current.number))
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
        if self.lanes.len() >= MAX_LANES {
            self.end_turns(TurnEnd::Last, output);
        }
        self.latest_lane = call.lane();
        // The call after a failed one is its retry.
        let last = self.lanes.get(&self.latest_lane);
        if last.is_some_and(|lane| lane.current.has_failed()) {
            return;
        }
        let last = self
            .lanes
            .remove(&self.latest_lane)
            .map(|lane| lane.current);
        let number = self.position.run.as_ref().map(|run| run.next_turn());
        let current = Turn::new(key(("turn", id)).into(), number, call.start);
        let previous = last.as_ref().map(Turn::as_past);
        self.lanes
            .insert(self.latest_lane, Lane { current, previous });
        if let Some(turn) = last {
            self.may_lack_tool_calls |= turn.may_lack_tool_calls();
            turn.finish(TurnEnd::Followed, &self.position, output);
        }
    }

    pub(super) fn note_turns(&mut self, output: &Output) {
        for Lane { current, .. } in self.lanes.values_mut() {
            current.note(&self.position, output);
        }
    }

    pub(super) fn end_lane(&mut self, lane: u64, output: &Output) {
        if let Some(lane) = self.lanes.remove(&lane) {
            self.history.last_turns = lane.finish(TurnEnd::Last, &self.position, output);
        }
    }

    pub(super) fn end_turns(&mut self, how: TurnEnd, output: &Output) {
        for (_, lane) in self.lanes.drain() {
            self.history.last_turns = lane.finish(how, &self.position, output);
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

/// The id and number of the turn in which `call` began, among `turns`, which go back in time.
fn turn_at(call: &Received, turns: &[Option<PastTurn>]) -> Option<(SpanId, Option<u32>)> {
    let &(_, id, number) = turns
        .iter()
        .flatten()
        .find(|(start, ..)| *start <= call.start)?;
    Some((id, number))
}
