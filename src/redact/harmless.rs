//! Remembers the keys and texts that were found harmless: a program logs the same ones many times.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::quality::RandomState;

const SLOTS: usize = 2048;

/// Holds only keyed 64-bit hashes. A new one takes the slot of an older one.
pub(crate) struct Harmless {
    hasher: RandomState,
    hashes: Box<[AtomicU64]>,
}

impl Harmless {
    pub(crate) fn new() -> Self {
        Self {
            hasher: RandomState::default(),
            hashes: (0..SLOTS).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// Whether `what` is harmless. `judge` is asked unless it has said so before.
    pub(crate) fn check(&self, what: impl Hash, judge: impl FnOnce() -> bool) -> bool {
        let hash = self.hasher.hash_one(what);
        let (slot, hash) = (&self.hashes[hash as usize % SLOTS], hash | 1);
        let is_harmless = slot.load(Relaxed) == hash || judge();
        if is_harmless {
            slot.store(hash, Relaxed);
        }
        is_harmless
    }
}
