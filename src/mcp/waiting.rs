//! A bounded list of calls that wait for a reply, for their next round or for their task.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use crate::sync::lock;

const MAX_WAITING: usize = 4096;

/// Searched from the newest, which is nearly always the one that is wanted.
pub struct Waiting<T>(Mutex<VecDeque<T>>);

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Waiting<T> {
    /// Oldest first.
    pub fn lock(&self) -> MutexGuard<'_, VecDeque<T>> {
        lock(&self.0)
    }

    /// Returns the oldest entry if it had to make room.
    #[must_use]
    pub fn add(&self, entry: T) -> Option<T> {
        let mut entries = self.lock();
        let oldest = (entries.len() == MAX_WAITING).then(|| entries.pop_front());
        entries.push_back(entry);
        oldest?
    }

    pub fn take(&self, wanted: impl Fn(&T) -> bool) -> Option<T> {
        let mut entries = self.lock();
        let position = entries.iter().rposition(wanted)?;
        entries.remove(position)
    }

    /// Newest first. The list is not locked while an entry is dealt with.
    #[cfg(feature = "cli")]
    pub fn take_all(&self, wanted: impl Fn(&T) -> bool) -> impl Iterator<Item = T> {
        std::iter::from_fn(move || self.take(&wanted))
    }
}
