//! Counting each thing once, in 12 to 24 bytes for each.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use turnscope::events::SideRank;

use super::brief::Brief;

/// Stands for an id in 64 bits. Among 20 million ids, the odds of a shared key are 1 in 90,000.
pub(crate) fn key(id: impl Hash) -> u64 {
    FixedState::default().hash_one(id).max(1)
}

/// A set of [`key`]s. The standard set would take half as much memory again while
/// it grows; this one is many small open-addressed tables that each grow alone.
pub(crate) struct Seen(Vec<Shard>);

#[derive(Clone, Default)]
struct Shard {
    /// Zero is an empty slot.
    slots: Box<[u64]>,
    filled: usize,
}

impl Default for Seen {
    fn default() -> Self {
        Self(vec![Shard::default(); 256])
    }
}

impl Seen {
    /// Returns whether `key` is new.
    pub(crate) fn insert(&mut self, key: u64) -> bool {
        let shard = &mut self.0[usize::from(key as u8)];
        if (shard.filled + 1) * 3 > shard.slots.len() * 2 {
            let larger = vec![0; shard.slots.len() * 2 + 8].into();
            for old in std::mem::replace(&mut shard.slots, larger) {
                if old != 0 {
                    shard.slots[shard.slot(old)] = old;
                }
            }
        }
        let is_new = std::mem::replace(&mut shard.slots[shard.slot(key)], key) == 0;
        shard.filled += usize::from(is_new);
        is_new
    }

    pub(crate) fn contains(&self, key: u64) -> bool {
        let shard = &self.0[usize::from(key as u8)];
        shard.filled > 0 && shard.slots[shard.slot(key)] == key
    }

    /// Whether this run or span row is new. One without a span id always is.
    pub(crate) fn insert_row(&mut self, row: &Brief<'_>) -> bool {
        row.span_id
            .is_none_or(|id| self.insert(key((row.what, id))))
    }
}

impl Shard {
    /// Where `key` is, or would go.
    fn slot(&self, key: u64) -> usize {
        let mut slot = (((key >> 32) * self.slots.len() as u64) >> 32) as usize;
        // A third of the slots are empty, so this ends.
        while self.slots[slot] != key && self.slots[slot] != 0 {
            slot = if slot + 1 == self.slots.len() {
                0
            } else {
                slot + 1
            };
        }
        slot
    }
}

/// Whether the row of a tool call or model call counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Novelty {
    Counts,
    /// The same row has come before.
    Copy,
    /// It counts, unless a side nearer the agent comes later.
    OutermostSoFar,
    /// A side nearer the agent has come before.
    InnerSide,
}

/// Picks the outermost side of each tool call. `T` is what a command needs of a call.
pub(crate) struct Calls<T> {
    counted: Seen,
    /// The best side so far of calls whose caller's row has not come, and may never.
    waiting: HashMap<u64, (SideRank, T)>,
}

impl<T> Default for Calls<T> {
    fn default() -> Self {
        Self {
            counted: Seen::default(),
            waiting: HashMap::default(),
        }
    }
}

impl<T> Calls<T> {
    /// Returns `call` if `row` settles its call. Otherwise [`Self::rest`] may bring it later.
    pub(crate) fn offer(&mut self, row: &Brief<'_>, call: T) -> Option<T> {
        match self.judge(row) {
            (Novelty::Counts, _) => return Some(call),
            (_, Some((id, rank))) => _ = self.waiting.insert(id, (rank, call)),
            _ => {}
        }
        None
    }

    /// As [`Self::offer`], for a caller that wants to know what became of the row.
    pub(crate) fn classify(&mut self, row: &Brief<'_>, call: impl FnOnce() -> T) -> Novelty {
        let (novelty, waits) = self.judge(row);
        self.waiting
            .extend(waits.map(|(id, rank)| (id, (rank, call()))));
        novelty
    }

    /// For a row that has to wait, also gives its call's key and its rank.
    #[inline]
    fn judge(&mut self, row: &Brief<'_>) -> (Novelty, Option<(u64, SideRank)>) {
        let Some(side) = row.call_side() else {
            return (Novelty::Counts, None);
        };
        let id = key(side.call_id);
        if side.is_outermost() {
            self.waiting.remove(&id);
            let is_new = self.counted.insert(id);
            return (
                if is_new {
                    Novelty::Counts
                } else {
                    Novelty::Copy
                },
                None,
            );
        }
        let rank = side.rank(row.start());
        match self.waiting.get(&id) {
            Some((best, _)) if *best <= rank => (Novelty::InnerSide, None),
            None if self.counted.contains(id) => (Novelty::InnerSide, None),
            _ => (Novelty::OutermostSoFar, Some((id, rank))),
        }
    }

    /// Whether any side of the call with this [`key`] has been offered.
    pub(crate) fn contains(&self, call: u64) -> bool {
        self.counted.contains(call) || self.waiting.contains_key(&call)
    }

    /// The calls that only a proxy or server recorded.
    pub(crate) fn rest(self) -> impl Iterator<Item = T> {
        self.waiting.into_values().map(|(_, call)| call)
    }
}
