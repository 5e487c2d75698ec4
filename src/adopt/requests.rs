//! Pairs an agent's requests to its model with their answers, in a log that gives them no ids.

use foldhash::HashMap;

use super::received::{Received, Role, remember};

/// By the key of an agent, which makes one request at a time.
#[derive(Default)]
pub(crate) struct Requests(HashMap<u64, Last>);

enum Last {
    /// The call as it counts if no answer comes.
    Request(Box<Received>),
    Answer {
        alias: u64,
        end: u64,
    },
}

impl Requests {
    /// Keeps `log`, and leaves in its place the request before it, if that got no answer.
    pub(super) fn begin(&mut self, agent: u64, log: &mut Received) {
        let mut request = Box::new(log.take());
        // Its answer may have come first.
        if matches!(self.0.get(&agent), Some(Last::Answer { end, .. }) if request.end < *end) {
            return;
        }
        if let Some(Last::Request(earlier)) = self.0.remove(&agent) {
            *log = *earlier;
            log.end = log.end.max(request.start);
        }
        request.fail(Some("cancelled"));
        remember(&mut self.0, agent, Last::Request(request));
    }

    pub(super) fn is_open(&self, agent: u64) -> bool {
        matches!(self.0.get(&agent), Some(Last::Request(_)))
    }

    /// Gives `log` an alias, and says when its request began.
    pub(super) fn answer(&mut self, agent: u64, log: &mut Received) -> Option<u64> {
        let (alias, end) = (*log.alias.insert(log.key().span), log.end);
        let last = self.0.remove(&agent);
        remember(&mut self.0, agent, Last::Answer { alias, end });
        match last? {
            Last::Request(request) => Some(request.start),
            Last::Answer { .. } => None,
        }
    }

    /// Makes the call in `log` a note on the last answer, or nothing if there is none.
    pub(super) fn add_to_answer(&self, agent: u64, log: &mut Received) {
        let role = std::mem::replace(&mut log.role, Role::Ignored);
        if let (Role::Call(call), Some(Last::Answer { alias, .. })) = (role, self.0.get(&agent)) {
            (log.role, log.alias) = (Role::Note(call), Some(*alias));
        }
    }

    pub(crate) fn take_unanswered(&mut self) -> impl Iterator<Item = Received> {
        self.0.drain().filter_map(|(_, last)| match last {
            Last::Request(request) => Some(*request),
            Last::Answer { .. } => None,
        })
    }
}
