//! Pairs an agent's requests to its model with their answers, in a log that gives them no ids.

use foldhash::HashMap;

use super::received::{Received, Role, remember};

/// By the key of an agent, which makes one request at a time.
#[derive(Default)]
pub(crate) struct Requests(HashMap<u64, Last>);

enum Last {
    /// What it counts as if no answer comes.
    Request(Box<Received>),
    Answer {
        alias: u64,
        end: u64,
    },
}

impl Last {
    fn time(&self) -> u64 {
        match self {
            Self::Request(request) => request.end,
            Self::Answer { end, .. } => *end,
        }
    }

    fn into_request(self) -> Option<Received> {
        match self {
            Self::Request(request) => Some(*request),
            Self::Answer { .. } => None,
        }
    }
}

impl Requests {
    /// Keeps `request`, and gives back the one before it if that got no answer.
    pub(super) fn begin(&mut self, agent: u64, mut request: Received) -> Option<Received> {
        if self.has_gone_past(agent, &request) {
            return None;
        }
        let start = request.start;
        request.fail(Some("cancelled"));
        let last = self.0.remove(&agent);
        remember(&mut self.0, agent, Last::Request(Box::new(request)));
        let mut dropped = last?.into_request()?;
        dropped.end = dropped.end.max(start);
        Some(dropped)
    }

    /// Gives `log` an alias, and says when its request began.
    pub(super) fn answer(&mut self, agent: u64, log: &mut Received) -> Option<u64> {
        let (alias, end) = (*log.alias.insert(log.key().span), log.end);
        if self.has_gone_past(agent, log) {
            return None;
        }
        let last = self.0.remove(&agent);
        remember(&mut self.0, agent, Last::Answer { alias, end });
        Some(last?.into_request()?.start)
    }

    fn has_gone_past(&self, agent: u64, log: &Received) -> bool {
        self.0.get(&agent).is_some_and(|last| log.end < last.time())
    }

    pub(super) fn is_open(&self, agent: u64) -> bool {
        matches!(self.0.get(&agent), Some(Last::Request(_)))
    }

    /// Makes the call in `log` a note on the last answer, or nothing if there is none.
    pub(super) fn add_to_answer(&self, agent: u64, log: &mut Received) {
        let role = std::mem::replace(&mut log.role, Role::Ignored);
        if let (Role::Call(call), Some(Last::Answer { alias, .. })) = (role, self.0.get(&agent)) {
            (log.role, log.alias) = (Role::Note(call), Some(*alias));
        }
    }

    pub(crate) fn take_unanswered(&mut self) -> impl Iterator<Item = Received> {
        self.0.drain().filter_map(|(_, last)| last.into_request())
    }
}
