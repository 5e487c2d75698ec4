//! Where each encoded batch is. Every move changes the count in the same step.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use crate::SpanCounts;
use crate::export::batch::Batch;
use crate::export::spool::Entry;

/// Names a batch, and orders batches by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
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

/// The bucket of the count that spans end in is the caller's to fill, under the same lock.
#[derive(Default)]
pub(super) struct Backlog {
    pub(super) counts: SpanCounts,
    memory: BTreeMap<Key, Batch>,
    memory_bytes: usize,
    disk: BTreeMap<Key, Entry>,
}

impl Backlog {
    pub(super) fn put(&mut self, key: Key, location: Location) {
        match location {
            Location::Memory(batch) => {
                self.counts.pending += batch.spans;
                self.memory_bytes += batch.body.len();
                self.memory.insert(key, batch);
            }
            Location::Disk(entry) => {
                self.counts.spooled += entry.spans;
                self.disk.insert(key, entry);
            }
        }
    }

    /// Takes a batch out of the count. The caller must count its spans anew before it unlocks.
    pub(super) fn take(&mut self, key: Key) -> Option<Location> {
        if let Some(batch) = self.memory.remove(&key) {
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
        let spans = match self.take(key) {
            Some(Location::Memory(batch)) => batch.spans,
            Some(Location::Disk(entry)) => entry.spans,
            None => 0,
        };
        self.counts.dropped += spans;
        spans
    }

    pub(super) fn recover(&mut self, entry: Entry) {
        self.counts.recovered += entry.spans;
        self.put(Key::Recovered(self.counts.recovered), Location::Disk(entry));
    }

    pub(super) fn get(&self, key: Key) -> Option<Location> {
        let in_memory = self.memory.get(&key).cloned().map(Location::Memory);
        in_memory.or_else(|| self.disk.get(&key).copied().map(Location::Disk))
    }

    /// The oldest batch after `key`, or the oldest of all.
    pub(super) fn next_after(&self, key: Option<Key>) -> Option<Key> {
        let range = (key.map_or(Unbounded, Excluded), Unbounded);
        let in_memory = self.memory.range(range).next().map(|(key, _)| *key);
        let on_disk = self.disk.range(range).next().map(|(key, _)| *key);
        in_memory.into_iter().chain(on_disk).min()
    }

    pub(super) fn oldest(&self) -> Option<Key> {
        self.next_after(None)
    }

    pub(super) fn in_memory(&self) -> &BTreeMap<Key, Batch> {
        &self.memory
    }

    pub(super) fn on_disk(&self) -> &BTreeMap<Key, Entry> {
        &self.disk
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }
}
