//! Ties the rounds of a tool call, and a call and its task, into one span with one outcome.

use super::call::Call;
use super::reply::Reply;
use super::waiting::Waiting;
use crate::{Outcome, keys};

const INTERNAL_ERROR: i64 = -32603;

/// The tool calls to one server that were answered, but not with their outcome.
#[derive(Default)]
pub struct Unfinished {
    /// By the `requestState` that the next round will bring.
    rounds: Waiting<(Option<String>, Call)>,
    tasks: Waiting<(String, Call)>,
}

impl Unfinished {
    /// Ends the call, or keeps it until its outcome is known.
    pub fn answer(&self, call: Call, reply: Reply<'_>) {
        let evicted = match reply {
            Reply::Final(outcome, output) => return call.end_with(outcome, output),
            // Only tool calls are counted. For a prompt or a resource, each round is a request.
            _ if call.tool().is_none() => return call.end(Outcome::Ok),
            Reply::InputRequired(state) => {
                call.raw().add_event(keys::INPUT_REQUIRED_EVENT, Vec::new());
                let entry = (state.map(String::from), call);
                self.rounds.add(entry).map(|(_, call)| call)
            }
            Reply::Task(id) => {
                call.raw().add_event(keys::TASK_EVENT, Vec::new());
                self.tasks.add((id.into(), call)).map(|(_, call)| call)
            }
        };
        if let Some(call) = evicted {
            call.end(Outcome::Cancelled);
        }
    }

    /// The call that this round continues. A server may give many calls the same state, and then
    /// the caller's `traceparent` tells them apart.
    pub fn resume(&self, tool: &str, state: Option<&str>, caller: Option<&str>) -> Option<Call> {
        let fits = |(key, call): &(Option<String>, Call)| {
            key.as_deref() == state && call.tool() == Some(tool)
        };
        let same_caller =
            (self.rounds).take(|round| fits(round) && round.1.caller.as_deref() == caller);
        let (_, call) = same_caller.or_else(|| self.rounds.take(fits))?;
        Some(call)
    }

    /// `tasks/get` failed. An expired task is gone for good, but an internal error may pass.
    pub fn poll_failed(&self, id: &str, outcome: Outcome) {
        if matches!(outcome, Outcome::Protocol(code) if code != INTERNAL_ERROR) {
            self.task_ended(id, Reply::Final(outcome, None));
        }
    }

    /// The client has given up on the task, and need never ask how it ended.
    pub fn task_cancelled(&self, id: &str) {
        self.task_ended(id, Reply::Final(Outcome::Cancelled, None));
    }

    pub fn task_ended(&self, id: &str, reply: Reply<'_>) {
        if let Some(call) = self.take_task(id) {
            self.answer(call, reply);
        }
    }

    pub fn take_task(&self, id: &str) -> Option<Call> {
        self.tasks.take(|(key, _)| key == id).map(|(_, call)| call)
    }

    #[cfg(feature = "cli")]
    pub fn end_all(&self, outcome: Outcome) {
        let rounds = self.rounds.take_all(|_| true).map(|(_, call)| call);
        let tasks = self.tasks.take_all(|_| true).map(|(_, call)| call);
        rounds.chain(tasks).for_each(|call| call.end(outcome));
    }
}
