//! An inferred turn, and what became of the tool calls that its model asked for.

use opentelemetry::trace::SpanId;

use super::output::{Output, ending};
use super::place::below;
use super::run_history::PastTurn;
use crate::adopt::agents_sdk::SdkSpan;
use crate::adopt::asked::{AskedCall, Fate};
use crate::adopt::received::{Received, Role, UnreportedTool, key};
use crate::names::Name;
use crate::record::{Detail, Outcome, Position, ToolCallRecord};

/// Why a turn is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TurnEnd {
    /// The next one has begun.
    Followed,
    /// Its agent has ended.
    Last,
    /// The command died with its agent still at work.
    Interrupted,
}

pub(super) struct Turn {
    lane: u64,
    pub(super) id: SpanId,
    pub(super) number: Option<u32>,
    pub(super) start: u64,
    end: u64,
    /// That of its last model call. A tool's failure goes back to the model, so the turn survives it.
    outcome: Outcome,
    error_type: Option<Name>,
    /// The calls that its model asked for, and that no span has told of.
    unreported: Vec<AskedCall>,
    unreported_means: UnreportedTool,
    pub(super) asks_for_tools: bool,
    has_tool_call: bool,
    /// Whether its model call has no parent, as a coding agent's has none.
    is_of_session: bool,
    has_answer: bool,
    /// Whether the file says that it is open.
    is_noted: bool,
}

impl Turn {
    pub(super) fn new(lane: u64, id: SpanId, number: Option<u32>, start: u64) -> Self {
        Self {
            lane,
            id,
            number,
            start,
            end: start,
            outcome: Outcome::Ok,
            error_type: None,
            unreported: Vec::new(),
            unreported_means: UnreportedTool::Unknown,
            asks_for_tools: false,
            has_tool_call: false,
            is_of_session: false,
            has_answer: false,
            is_noted: false,
        }
    }

    pub(super) fn add(&mut self, call: &mut Received) {
        self.end = self.end.max(call.end);
        self.has_answer |= call.is_answer;
        if call.begins_turn() {
            (self.outcome, self.error_type) = (call.outcome, call.error_type.clone());
            (self.unreported, self.unreported_means) = (call.take_asked(), call.unreported_tool);
            self.asks_for_tools = self.lacks_a_call();
            self.is_of_session = call.parent_id.is_none();
        } else if let Some(call) = call.tool_call() {
            self.has_tool_call = true;
            self.find_asked(call).map(|at| self.unreported.remove(at));
        }
        // The agent puts its calls off until someone approves them, and makes none after a handoff.
        let is_wait = matches!(call.role, Role::Call(Detail::Wait(_)));
        if (is_wait || call.sdk == Some(SdkSpan::Handoff))
            && self.unreported_means == UnreportedTool::Harmless
        {
            self.unreported.retain(|call| call.fate != Fate::Unknown);
        }
    }

    /// Where `call` is among those that it waits for.
    pub(super) fn find_asked(&self, call: &ToolCallRecord) -> Option<usize> {
        (self.unreported.iter()).position(|asked| asked.is_answered_by(call))
    }

    /// Whether a coding agent would go on after it.
    pub(super) fn leaves_session_open(&self) -> bool {
        let goes_on =
            self.asks_for_tools || self.has_tool_call || self.outcome == Outcome::Cancelled;
        self.is_of_session && goes_on && !self.has_answer
    }

    /// Whether its model call failed, and nothing came of that.
    pub(super) fn awaits_retry(&self) -> bool {
        !matches!(self.outcome, Outcome::Ok | Outcome::Cancelled) && !self.has_tool_call
    }

    /// Whether a call of its agent was still under way at `time`.
    pub(super) fn is_busy(&self, time: u64) -> bool {
        time < self.end
            || (self.unreported_means == UnreportedTool::Harmless && self.lacks_a_call())
    }

    pub(super) fn may_lack_tool_calls(&self) -> bool {
        self.unreported_means == UnreportedTool::Unknown && self.lacks_a_call()
    }

    fn lacks_a_call(&self) -> bool {
        (self.unreported.iter()).any(|call| call.fate == Fate::Unknown)
    }

    fn position(&self, run: &Position) -> Position {
        Position {
            turn: self.number,
            ..below(run, self.id, self.start)
        }
    }

    /// Gives it a row while it is open, so that the file is a tree while the run goes on.
    pub(super) fn note(&mut self, run: &Position, output: &Output) {
        if !std::mem::replace(&mut self.is_noted, true) {
            output.open(&self.position(run), &Detail::Turn);
        }
    }

    pub(super) fn finish(self, how: TurnEnd, run: &Position, output: &Output) -> PastTurn {
        let position = self.position(run);
        let were_invalid =
            how == TurnEnd::Followed && self.unreported_means == UnreportedTool::Failed;
        let mut has_missed_call = false;
        for (index, call) in self.unreported.into_iter().enumerate() {
            let position = Position {
                turn: self.number,
                ..below(&position, key((self.id, index)).into(), self.end)
            };
            let fate = call.fate;
            let (outcome, error_type) = match fate {
                Fate::Hosted(outcome) => (outcome, None),
                Fate::Unknown if !were_invalid => {
                    if how == TurnEnd::Interrupted {
                        output.open(&position, &Detail::ToolCall(call.into_record()));
                    }
                    continue;
                }
                Fate::Invalid | Fate::Unknown => (Outcome::Error, Some("not_run".into())),
            };
            has_missed_call |= fate == Fate::Unknown;
            output.end_asked(position, call, outcome, error_type);
        }
        let ending = ending(self.outcome, self.error_type, false, self.end - self.start);
        output.end(position, &mut Detail::Turn, ending, None);
        PastTurn {
            lane: self.lane,
            start: self.start,
            id: self.id,
            number: self.number,
            has_missed_call,
        }
    }
}
