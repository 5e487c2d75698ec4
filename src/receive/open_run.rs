//! A run that calls are being added to, and the turns that are inferred in it.
//!
//! A turn begins with each model call, and holds the tool calls that follow it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use opentelemetry::trace::SpanId;

use super::forward::time;
use super::output::{Output, ending};
use super::place::below;
use crate::adopt::received::{Received, UnreportedTool, key};
use crate::record::{Annotations, Detail, Outcome, Position, Record, RunRecord};

/// Past this many agents at work in one run, their turns are ended.
const MAX_LANES: usize = 10_000;

struct Turn {
    id: SpanId,
    number: Option<u32>,
    start: u64,
    end: u64,
    /// That of its last model call. A tool's failure goes back to the model, so the turn survives it.
    outcome: Outcome,
    error_type: Option<String>,
    /// Set while its model call has asked for a tool, and no call has come.
    owes: Option<UnreportedTool>,
    /// Whether the file says that it is open.
    is_noted: bool,
}

impl Turn {
    fn position(&self, run: &Position) -> Position {
        Position {
            turn: self.number,
            ..below(run, self.id, self.start)
        }
    }

    fn finish(self, run: &Position, output: &Output) {
        output.end(Record {
            position: self.position(run),
            detail: Detail::Turn,
            ending: ending(self.outcome, self.error_type, false, self.end - self.start),
            annotations: Annotations::default(),
        });
    }
}

struct Lane {
    current: Turn,
    /// The start, id and number of the turn before, for a tool call that outlasted it.
    previous: Option<(u64, SpanId, Option<u32>)>,
}

pub(super) struct OpenRun {
    pub(super) position: Arc<Position>,
    pub(super) record: RunRecord,
    /// When and how the last of its outermost agents ended. An earlier one may have been retried.
    pub(super) ending: Option<(u64, Outcome, Option<String>)>,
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

    pub(super) fn turns(&self) -> u32 {
        self.position
            .run
            .as_ref()
            .map_or(0, |run| run.turns.load(Relaxed))
    }

    pub(super) fn cover(&mut self, span: &Received) {
        (self.start, self.end) = (self.start.min(span.start), self.end.max(span.end));
    }

    /// The id and number of the turn that the call with this `id` begins or belongs to.
    pub(super) fn turn_of(
        &mut self,
        call: &Received,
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
        current.end = current.end.max(call.end);
        if call.begins_turn() || call.tool_call().is_some() {
            current.owes = call.asks_for_tools().then_some(call.unreported_tool);
        }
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

    /// If `next` follows a turn whose tool call failed with no report, the end of that turn.
    pub(super) fn unreported_failure(&mut self, next: &Received) -> Option<u64> {
        let turn = &mut self
            .lanes
            .get_mut(&next.lane())
            .filter(|_| next.begins_turn())?
            .current;
        let owed = turn.owes.take()?;
        self.may_lack_tool_calls |= owed == UnreportedTool::Unknown;
        (owed == UnreportedTool::Failed).then_some(turn.end)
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
            self.end_turns(output);
        }
        self.latest_lane = call.lane();
        let (outcome, error_type) = (call.outcome, call.error_type.clone());
        let last = self
            .lanes
            .get_mut(&self.latest_lane)
            .map(|lane| &mut lane.current);
        // The call after a failed one is its retry.
        if let Some(turn) = last.filter(|turn| turn.outcome != Outcome::Ok) {
            (turn.outcome, turn.error_type) = (outcome, error_type);
            return;
        }
        let last = self
            .lanes
            .remove(&self.latest_lane)
            .map(|lane| lane.current);
        let current = Turn {
            id: key(("turn", id)).into(),
            number: self.position.run.as_ref().map(|run| run.next_turn()),
            start: call.start,
            end: call.end,
            outcome,
            error_type,
            owes: None,
            is_noted: false,
        };
        let previous = last.as_ref().map(|turn| (turn.start, turn.id, turn.number));
        self.lanes
            .insert(self.latest_lane, Lane { current, previous });
        if let Some(turn) = last {
            turn.finish(&self.position, output);
        }
    }

    /// Gives each open turn a row, so that the file is a tree while the run goes on.
    pub(super) fn note_turns(&mut self, output: &Output) {
        for Lane { current, .. } in self.lanes.values_mut() {
            if !std::mem::replace(&mut current.is_noted, true) {
                output.open(&current.position(&self.position), &Detail::Turn);
            }
        }
    }

    pub(super) fn end_lane(&mut self, lane: u64, output: &Output) {
        if let Some(lane) = self.lanes.remove(&lane) {
            lane.current.finish(&self.position, output);
        }
    }

    pub(super) fn end_turns(&mut self, output: &Output) {
        for (_, lane) in self.lanes.drain() {
            lane.current.finish(&self.position, output);
        }
    }

    pub(super) fn finish(mut self, output: &Output) {
        self.end_turns(output);
        self.check_tools(output);
        let (_, outcome, error_type) = self.ending.unwrap_or((0, Outcome::Ok, None));
        output.end(Record {
            position: Position {
                start: time(self.start),
                ..(*self.position).clone()
            },
            detail: Detail::Run(Box::new(self.record)),
            ending: ending(
                outcome,
                error_type,
                false,
                self.end.saturating_sub(self.start),
            ),
            annotations: Annotations::default(),
        });
    }
}
