//! A run that calls are being added to, and the turns that are inferred in it.
//!
//! A turn begins with each model call, and holds the tool calls that follow it.

use std::sync::Arc;

use foldhash::HashMap;
use opentelemetry::trace::SpanId;

use super::forward::time;
use super::output::{Output, ending};
use super::turn::{Turn, TurnEnd};
use crate::adopt::received::{Received, key};
use crate::names::Name;
use crate::record::{Detail, Outcome, Position, RunRecord};

/// Past this many agents at work in one run, their turns are ended.
const MAX_LANES: usize = 10_000;

struct Lane {
    current: Turn,
    /// The start, id and number of the turn before, for a tool call that outlasted it.
    previous: Option<(u64, SpanId, Option<u32>)>,
}

pub(super) struct OpenRun {
    pub(super) position: Arc<Position>,
    pub(super) record: RunRecord,
    /// When and how the last of its outermost agents ended. An earlier one may have been retried.
    pub(super) ending: Option<(u64, Outcome, Option<Name>)>,
    /// Whether an agent has given it its turns.
    pub(super) is_claimed: bool,
    has_tool_calls: bool,
    may_lack_tool_calls: bool,
    pub(super) has_gap: bool,
    pub(super) start: u64,
    pub(super) end: u64,
    lanes: HashMap<u64, Lane>,
    latest_lane: u64,
}

impl OpenRun {
    pub(super) fn new(position: Arc<Position>, record: RunRecord) -> Self {
        Self {
            position,
            record,
            ending: None,
            is_claimed: false,
            has_tool_calls: false,
            may_lack_tool_calls: false,
            has_gap: false,
            start: u64::MAX,
            end: 0,
            lanes: HashMap::default(),
            latest_lane: 0,
        }
    }

    pub(super) fn cover(&mut self, span: &Received) {
        (self.start, self.end) = (self.start.min(span.start), self.end.max(span.end));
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
        let Lane { current, previous } = self.lanes.get_mut(&own.unwrap_or(self.latest_lane))?;
        if call.start < current.start && call.model_call().is_none() {
            return previous
                .filter(|&(start, ..)| start <= call.start)
                .map(|(_, id, number)| (id, number));
        }
        current.add(call);
        Some((current.id, current.number))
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
        let previous = last.as_ref().map(|turn| (turn.start, turn.id, turn.number));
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
            lane.current.finish(TurnEnd::Last, &self.position, output);
        }
    }

    pub(super) fn end_turns(&mut self, how: TurnEnd, output: &Output) {
        for (_, lane) in self.lanes.drain() {
            lane.current.finish(how, &self.position, output);
        }
    }

    pub(super) fn finish(mut self, how: TurnEnd, output: &Output) {
        self.end_turns(how, output);
        self.check_tools(output);
        let (_, outcome, error_type) = self.ending.unwrap_or((0, Outcome::Ok, None));
        let position = Position {
            start: time(self.start),
            ..(*self.position).clone()
        };
        let ending = ending(
            outcome,
            error_type,
            false,
            self.end.saturating_sub(self.start),
        );
        output.end(
            position,
            &mut Detail::Run(Box::new(self.record)),
            ending,
            None,
        );
    }
}
