//! A map that forgets, so that memory stays flat however long a command runs.

use foldhash::HashMap;

/// Holds at least the last `capacity` keys that were inserted or looked up, and at most twice that.
pub(super) struct Recent<T> {
    capacity: usize,
    newer: HashMap<u64, T>,
    older: HashMap<u64, T>,
}

impl<T> Recent<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            newer: HashMap::default(),
            older: HashMap::default(),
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
        if !self.newer.contains_key(&key) {
            let value = self.older.remove(&key)?;
            self.insert(key, value);
        }
        self.newer.get(&key)
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<T> {
        let older = self.older.remove(&key);
        self.newer.remove(&key).or(older)
    }
}
