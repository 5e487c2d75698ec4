//! Ties the rounds of a tool call, and a call and its task, into one span with one outcome.

use serde::Serialize;

use super::call::Call;
use super::json::Json;
use super::reply::{Judged, Verdict, judge_task};
use super::waiting::Waiting;
use crate::{Outcome, keys};

/// The tool calls to one server that were answered, but not with their outcome.
#[derive(Default)]
pub(super) struct Unfinished {
    /// By the `requestState` that the next round will bring.
    rounds: Waiting<Option<String>>,
    tasks: Waiting<String>,
}

impl Unfinished {
    /// Ends the call, or keeps it until its outcome is known.
    pub(super) fn settle(&self, call: Call, verdict: Verdict<'_>, content: Option<impl Serialize>) {
        match verdict {
            Verdict::Ended(outcome) => call.end_with(outcome, content),
            // Only tool calls are counted. For a prompt or a resource, each round is a request.
            _ if call.tool().is_none() => call.end(Outcome::Ok),
            Verdict::NextRound(state) => {
                call.link()
                    .add_event(keys::INPUT_REQUIRED_EVENT, Vec::new());
                self.rounds.add(state.map(String::from), call);
            }
            Verdict::Task(id) => {
                call.link().add_event(keys::TASK_EVENT, Vec::new());
                self.tasks.add(id.into_owned(), call);
            }
        }
    }

    /// The call that this round continues. A server may give many calls the same state, and then
    /// the caller's `traceparent` tells them apart.
    pub(super) fn resume(
        &self,
        tool: &str,
        state: Option<&str>,
        caller: Option<&str>,
    ) -> Option<Call> {
        let fits = |key: &Option<String>, call: &Call| {
            key.as_deref() == state && call.tool() == Some(tool)
        };
        (self
            .rounds
            .take(|key, call| fits(key, call) && call.caller() == caller))
        .or_else(|| self.rounds.take(fits))
        .map(|(_, call)| call)
    }

    /// `state` is a task as `tasks/get` returns it.
    pub(super) fn task_reported(&self, id: &str, state: Json<'_>) {
        if let Some(judged) = judge_task(state) {
            self.task_ended(id, judged);
        }
    }

    /// The client has given up on the task, and need never ask how it ended.
    pub(super) fn task_cancelled(&self, id: &str) {
        self.task_ended(id, (Verdict::Ended(Outcome::Cancelled), None));
    }

    pub(super) fn task_ended(&self, id: &str, (verdict, content): Judged<'_>) {
        if let Some((_, call)) = self.tasks.take(|key, _| key == id) {
            self.settle(call, verdict, content);
        }
    }

    pub(super) fn end_all(&self, outcome: Outcome) {
        self.rounds.end(|_| true, outcome);
        self.tasks.end(|_| true, outcome);
    }
}
