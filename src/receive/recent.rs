//! A map that forgets, so that memory stays flat however long a command runs.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

/// Its values lie in order of arrival, so that they are written and dropped in sequence.
type Generation<T> = IndexMap<u64, T, RandomState>;

/// Holds at least the last `capacity` keys that were inserted or looked up, and at most twice that.
pub(super) struct Recent<T> {
    capacity: usize,
    newer: Generation<T>,
    older: Generation<T>,
}

impl<T> Recent<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            newer: Generation::default(),
            older: Generation::default(),
        }
    }

    pub(super) fn contains(&self, key: u64) -> bool {
        self.newer.contains_key(&key) || self.older.contains_key(&key)
    }

    pub(super) fn insert(&mut self, key: u64, value: T) {
        if self.newer.len() >= self.capacity {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    pub(super) fn get(&mut self, key: u64) -> Option<&T> {
        if let Some(at) = self.newer.get_index_of(&key) {
            return Some(&self.newer[at]);
        }
        let value = self.older.swap_remove(&key)?;
        self.insert(key, value);
        self.newer.get(&key)
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<T> {
        let older = self.older.swap_remove(&key);
        self.newer.swap_remove(&key).or(older)
    }
}
