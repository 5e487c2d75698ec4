//! A map that forgets, so that memory stays flat however long a command runs.

use foldhash::HashMap;

/// Holds at least the last `capacity` keys that were inserted or looked up, and at most twice that.
pub(crate) struct Recent<T> {
    capacity: usize,
    /// The extra room that the values in `newer` take.
    weight: usize,
    newer: HashMap<u64, T>,
    older: HashMap<u64, T>,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self::new(10_000)
    }
}

impl<T> Recent<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            weight: 0,
            newer: HashMap::default(),
            older: HashMap::default(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.newer.is_empty() && self.older.is_empty()
    }

    pub(crate) fn contains(&self, key: u64) -> bool {
        self.peek(key).is_some()
    }

    /// Does not keep the key for longer.
    pub(crate) fn peek(&self, key: u64) -> Option<&T> {
        self.newer.get(&key).or_else(|| self.older.get(&key))
    }

    pub(crate) fn insert(&mut self, key: u64, value: T) {
        self.insert_heavy(key, value, 0);
    }

    /// Inserts a value that takes the room of `extra` more keys.
    pub(crate) fn insert_heavy(&mut self, key: u64, value: T, extra: usize) {
        if self.newer.len() + self.weight >= self.capacity {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.weight = 0;
        }
        self.weight += extra;
        self.newer.insert(key, value);
    }

    pub(crate) fn get(&mut self, key: u64) -> Option<&T> {
        self.get_mut(key).map(|value| &*value)
    }

    pub(crate) fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        if !self.newer.contains_key(&key) {
            let value = self.older.remove(&key)?;
            self.insert(key, value);
        }
        self.newer.get_mut(&key)
    }

    pub(crate) fn remove(&mut self, key: u64) -> Option<T> {
        let older = self.older.remove(&key);
        self.newer.remove(&key).or(older)
    }
}
