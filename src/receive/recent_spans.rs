//! A value for each of the last spans.
//!
//! In one large table, each span would miss the processor's cache. A trace's spans come together,
//! so the first few of each trace are listed side by side.

use std::iter::successors;

use foldhash::HashMap;

use crate::adopt::received::SpanKey;

const LISTED_PER_TRACE: u32 = 32;

/// Holds at least the last `capacity` spans that were inserted or read, and at most twice that.
pub(super) struct RecentSpans<T> {
    capacity: usize,
    newer: Generation<T>,
    older: Generation<T>,
}

impl<T: Clone> RecentSpans<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            newer: Generation::new(),
            older: Generation::new(),
        }
    }

    pub(super) fn contains(&self, key: SpanKey) -> bool {
        self.newer.get(key).is_some() || self.older.get(key).is_some()
    }

    pub(super) fn get(&mut self, key: SpanKey) -> Option<T> {
        if let Some(value) = self.newer.get(key) {
            return Some(value.clone());
        }
        let value = self.older.get(key)?.clone();
        self.insert(key, value.clone());
        Some(value)
    }

    pub(super) fn insert(&mut self, key: SpanKey, value: T) {
        if self.newer.listed.len() + self.newer.others.len() >= self.capacity {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }
}

struct Generation<T> {
    traces: HashMap<u64, List>,
    listed: Vec<Listed<T>>,
    /// The spans that came after their trace's list was full.
    others: HashMap<u64, T>,
}

/// Of one trace.
#[derive(Default)]
struct List {
    length: u32,
    last: Option<u32>,
    /// The [`bit_of`] each of its spans, which spares most searches for an absent one.
    bits: u64,
}

fn bit_of(span: u64) -> u64 {
    1 << (span % 64)
}

struct Listed<T> {
    span: u64,
    /// Where the one before it in its trace is.
    before: Option<u32>,
    value: T,
}

impl<T> Generation<T> {
    fn new() -> Self {
        Self {
            traces: HashMap::default(),
            listed: Vec::new(),
            others: HashMap::default(),
        }
    }

    /// The value that was inserted last.
    fn get(&self, SpanKey { trace, span }: SpanKey) -> Option<&T> {
        let list = self.traces.get(&trace)?;
        let other = (list.length == LISTED_PER_TRACE).then(|| self.others.get(&span));
        other.flatten().or_else(|| {
            let entry = |at: Option<u32>| self.listed.get(at? as usize);
            let mut listed = successors(
                entry(list.last.filter(|_| list.bits & bit_of(span) != 0)),
                |later| entry(later.before),
            );
            Some(&listed.find(|listed| listed.span == span)?.value)
        })
    }

    fn insert(&mut self, SpanKey { trace, span }: SpanKey, value: T) {
        let list = self.traces.entry(trace).or_default();
        if list.length == LISTED_PER_TRACE {
            self.others.insert(span, value);
        } else {
            let before = list.last.replace(self.listed.len() as u32);
            self.listed.push(Listed {
                span,
                before,
                value,
            });
            list.length += 1;
            list.bits |= bit_of(span);
        }
    }

    fn clear(&mut self) {
        self.traces.clear();
        self.listed.clear();
        self.others.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_spans_keep_their_last_values_in_traces_of_any_size_and_old_ones_go() {
        const CAPACITY: usize = 300;
        let (mut rng, mut recent) = (fastrand::Rng::with_seed(5), RecentSpans::new(CAPACITY));
        // Each span's value, and when it was last touched.
        let mut all: HashMap<u64, (usize, usize)> = HashMap::default();
        for now in 0..50_000 {
            let span = (now as u64 / 4).saturating_sub(rng.u64(..200));
            let trace = [0, span / 60, span][span as usize % 3];
            let key = SpanKey { trace, span };
            if rng.bool() {
                recent.insert(key, now);
                all.insert(span, (now, now));
                continue;
            }
            let (is_known, found) = (recent.contains(key), recent.get(key));
            assert_eq!(is_known, found.is_some());
            match all.get_mut(&span) {
                Some((value, touched)) if is_known => {
                    assert_eq!(found, Some(*value));
                    *touched = now;
                }
                Some((_, touched)) => assert!(now - *touched > CAPACITY),
                None => assert!(!is_known),
            }
        }
        assert!(all.contains_key(&0) && !recent.contains(SpanKey { trace: 0, span: 0 }));
    }
}
