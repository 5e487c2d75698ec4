//! Pairs an agent's requests to its model with their answers, in a log that gives them no ids.

use foldhash::HashMap;

use super::received::{Received, Role};
use crate::recent::Recent;

/// By the key of an agent, which makes one request at a time.
#[derive(Default)]
pub(crate) struct Requests {
    /// What each counts as if no answer comes.
    open: HashMap<u64, Box<Received>>,
    /// The last answer of each agent that has no open request.
    answers: Recent<Answer>,
}

struct Answer {
    alias: u64,
    end: u64,
}

impl Requests {
    /// Keeps `request`, and gives back the one before it if that got no answer.
    pub(super) fn begin(&mut self, agent: u64, mut request: Received) -> Option<Received> {
        if self.has_gone_past(agent, &request) {
            return None;
        }
        let start = request.start;
        request.fail(Some("cancelled"));
        self.answers.remove(agent);
        let mut dropped = self.open.insert(agent, Box::new(request))?;
        dropped.end = dropped.end.max(start);
        Some(*dropped)
    }

    /// Gives `log` an alias, and says when its request began.
    pub(super) fn answer(&mut self, agent: u64, log: &mut Received) -> Option<u64> {
        let (alias, end) = (*log.alias.insert(log.key().span), log.end);
        if self.has_gone_past(agent, log) {
            return None;
        }
        self.answers.insert(agent, Answer { alias, end });
        Some(self.open.remove(&agent)?.start)
    }

    fn has_gone_past(&self, agent: u64, log: &Received) -> bool {
        let answered = || Some(self.answers.peek(agent)?.end);
        let last = self.open.get(&agent).map(|request| request.end);
        last.or_else(answered).is_some_and(|last| log.end < last)
    }

    pub(super) fn is_open(&self, agent: u64) -> bool {
        self.open.contains_key(&agent)
    }

    /// Makes the call in `log` a note on the last answer, or nothing if there is none.
    pub(super) fn add_to_answer(&self, agent: u64, log: &mut Received) {
        let role = std::mem::replace(&mut log.role, Role::Ignored);
        if let (Role::Call(call), Some(answer)) = (role, self.answers.peek(agent)) {
            (log.role, log.alias) = (Role::Note(call), Some(answer.alias));
        }
    }

    pub(crate) fn unanswered(&self) -> usize {
        self.open.len()
    }

    pub(crate) fn take_unanswered(&mut self) -> impl Iterator<Item = Received> {
        self.open.drain().map(|(_, request)| *request)
    }
}
