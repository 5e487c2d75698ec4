//! Where each encoded batch is. Every move changes the count in the same step.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Instant;

use crate::export::batch::Batch;
use crate::export::spool::{Entry, FileState};
use crate::health::SpanCounts;

/// Names a batch, and orders batches by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    /// Like `Recovered`, but it has probably arrived, so every other batch goes first.
    Unconfirmed(u64),
    /// Taken over from another process; numbered by the spans recovered so far.
    Recovered(u64),
    /// Numbered by its first span.
    Own(u64),
}

#[derive(Clone)]
pub(super) enum Location {
    Memory(Batch),
    Disk(Entry),
}

impl Location {
    pub(super) fn spans(&self) -> u64 {
        match self {
            Self::Memory(batch) => batch.spans,
            Self::Disk(entry) => entry.spans,
        }
    }
}

/// The batches that have not left yet, and the count of all spans.
#[derive(Default)]
pub(super) struct Backlog {
    pub(super) counts: SpanCounts,
    /// Each with the time since when it waits.
    memory: BTreeMap<Key, (Batch, Instant)>,
    memory_bytes: usize,
    disk: BTreeMap<Key, Entry>,
}

impl Backlog {
    pub(super) fn put(&mut self, key: Key, location: Location) {
        match location {
            Location::Memory(batch) => {
                self.counts.pending += batch.spans;
                self.memory_bytes += batch.body.len();
                self.memory.insert(key, (batch, Instant::now()));
            }
            Location::Disk(entry) => {
                self.counts.spooled += entry.spans;
                self.disk.insert(key, entry);
            }
        }
    }

    /// Takes a batch out of the count. The caller must count its spans anew before it unlocks.
    pub(super) fn take(&mut self, key: Key) -> Option<Location> {
        if let Some((batch, _)) = self.memory.remove(&key) {
            self.counts.pending -= batch.spans;
            self.memory_bytes -= batch.body.len();
            return Some(Location::Memory(batch));
        }
        let entry = self.disk.remove(&key)?;
        self.counts.spooled -= entry.spans;
        Some(Location::Disk(entry))
    }

    /// Counts a batch as dropped, and says how many spans it had.
    pub(super) fn discard(&mut self, key: Key) -> u64 {
        let spans = self.take(key).map_or(0, |location| location.spans());
        self.counts.dropped += spans;
        spans
    }

    pub(super) fn recover(&mut self, entry: Entry) {
        self.counts.recovered += entry.spans;
        let key = match entry.state {
            FileState::Unconfirmed => Key::Unconfirmed(self.counts.recovered),
            _ => Key::Recovered(self.counts.recovered),
        };
        self.put(key, Location::Disk(entry));
    }

    pub(super) fn get(&self, key: Key) -> Option<Location> {
        let in_memory = self
            .memory
            .get(&key)
            .map(|(batch, _)| Location::Memory(batch.clone()));
        in_memory.or_else(|| self.disk.get(&key).copied().map(Location::Disk))
    }

    /// The oldest batch after `key`, or the oldest of all.
    fn next_after(&self, key: Option<Key>) -> Option<Key> {
        let range = (key.map_or(Unbounded, Excluded), Unbounded);
        let in_memory = self.memory.range(range).next().map(|(key, _)| *key);
        let on_disk = self.disk.range(range).next().map(|(key, _)| *key);
        in_memory.into_iter().chain(on_disk).min()
    }

    /// The batches after `key`, oldest first.
    pub(super) fn keys_after(&self, key: Option<Key>) -> impl Iterator<Item = Key> {
        std::iter::successors(self.next_after(key), |&key| self.next_after(Some(key)))
    }

    pub(super) fn oldest(&self) -> Option<Key> {
        self.next_after(None)
    }

    pub(super) fn in_memory(&self) -> &BTreeMap<Key, (Batch, Instant)> {
        &self.memory
    }

    pub(super) fn on_disk(&self) -> &BTreeMap<Key, Entry> {
        &self.disk
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }
}
