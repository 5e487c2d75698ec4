//! Whether a run's outermost agents have failed it. One that begins after a failure is a retry.
//! Agents that work side by side all count, so that it does not matter which is quicker.

use std::ops::Range;

use super::place::Ancestry;
use crate::adopt::received::Received;
use crate::names::Name;
use crate::record::Outcome;

/// Past this many spans that have not come, the oldest is taken to be no agent's.
const MAX_AWAITED: usize = 1024;

#[derive(Default)]
pub(super) struct Outermost {
    certain: Group,
    /// The agents below each span that has not come, and may be another agent's.
    awaited: Vec<(u64, Group)>,
}

#[derive(Clone, Default)]
struct Group {
    last_start: u64,
    /// When and how the last failure ended.
    failure: Option<(u64, Outcome, Option<Name>)>,
}

impl Group {
    fn add(&mut self, other: Self) {
        self.last_start = self.last_start.max(other.last_start);
        let failures = self.failure.take().into_iter().chain(other.failure);
        self.failure = failures.max_by_key(|&(end, ..)| end);
    }
}

impl Outermost {
    pub(super) fn add(&mut self, agent: &Received, ancestry: Ancestry) {
        let has_failed = agent.outcome != Outcome::Ok;
        let group = Group {
            last_start: agent.start,
            failure: has_failed.then(|| (agent.end, agent.outcome, agent.error_type.clone())),
        };
        self.add_group(group, ancestry);
    }

    /// For an agent with no span, which worked during `time`.
    pub(super) fn add_session(
        &mut self,
        time: Range<u64>,
        failure: Option<(Outcome, Option<Name>)>,
    ) {
        self.certain.add(Group {
            last_start: time.start,
            failure: failure.map(|(outcome, error_type)| (time.end, outcome, error_type)),
        });
    }

    pub(super) fn has_start_after(&self, time: u64) -> bool {
        time < self.certain.last_start
    }

    fn add_group(&mut self, group: Group, ancestry: Ancestry) {
        let Ancestry::Awaited(parent) = ancestry else {
            return self.certain.add(group);
        };
        match self.awaited.iter_mut().find(|(key, _)| *key == parent) {
            Some((_, siblings)) => siblings.add(group),
            None => self.awaited.push((parent, group)),
        }
        if self.awaited.len() > MAX_AWAITED {
            self.certain.add(self.awaited.remove(0).1);
        }
    }

    /// For a span that was awaited. `ancestry` is its own, or None if its children are in an agent.
    pub(super) fn add_parent(&mut self, parent: u64, ancestry: Option<Ancestry>) {
        let at = self.awaited.iter().position(|&(key, _)| key == parent);
        if let Some(((_, group), ancestry)) = at.map(|at| self.awaited.remove(at)).zip(ancestry) {
            self.add_group(group, ancestry);
        }
    }

    pub(super) fn failure(&self) -> Option<(Outcome, Option<Name>)> {
        let mut all = self.certain.clone();
        (self.awaited.iter()).for_each(|(_, group)| all.add(group.clone()));
        let (end, outcome, error_type) = all.failure?;
        (all.last_start <= end).then_some((outcome, error_type))
    }
}
