//! Calls that wait for a reply, for their next round or for their task.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use super::call::Call;
use crate::Outcome;
use crate::sync::lock;

/// How many calls may wait in one list. Past that, the oldest is recorded as abandoned.
const MAX_WAITING: usize = 4096;

/// Searched from the newest, which is nearly always the one that is wanted.
pub(super) struct Waiting<K>(Mutex<VecDeque<(K, Call)>>);

impl<K> Default for Waiting<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K> Waiting<K> {
    /// Oldest first.
    pub(super) fn calls(&self) -> MutexGuard<'_, VecDeque<(K, Call)>> {
        lock(&self.0)
    }

    pub(super) fn add(&self, key: K, call: Call) {
        let mut calls = self.calls();
        let abandoned = (calls.len() == MAX_WAITING)
            .then(|| calls.pop_front())
            .flatten();
        calls.push_back((key, call));
        drop(calls);
        if let Some((_, call)) = abandoned {
            call.end(Outcome::Cancelled);
        }
    }

    pub(super) fn take(&self, wanted: impl Fn(&K, &Call) -> bool) -> Option<(K, Call)> {
        let mut calls = self.calls();
        let position = calls.iter().rposition(|(key, call)| wanted(key, call))?;
        calls.remove(position)
    }

    pub(super) fn end(&self, wanted: impl Fn(&K) -> bool, outcome: Outcome) {
        while let Some((_, call)) = self.take(|key, _| wanted(key)) {
            call.end(outcome);
        }
    }
}
