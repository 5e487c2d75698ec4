//! The spans and log records that have come, to know a batch that comes again.
//!
//! In one large table, each id would miss the processor's cache. A trace's spans come together, so
//! the first few of each trace are listed side by side.

use std::iter::successors;

use foldhash::{HashMap, HashSet};

/// At least this many are remembered, and at most twice as many.
const IDS_KEPT: usize = 100_000;
const LISTED_PER_TRACE: u32 = 32;

#[derive(Default)]
pub(super) struct Seen {
    newer: Generation,
    older: Generation,
}

impl Seen {
    /// Takes the keys of a span and its trace, and says whether this is the first time.
    pub(super) fn is_new(&mut self, trace: u64, span: u64) -> bool {
        if self.newer.contains(trace, span) || self.older.contains(trace, span) {
            return false;
        }
        if self.newer.listed.len() + self.newer.others.len() == IDS_KEPT {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(trace, span);
        true
    }
}

#[derive(Default)]
struct Generation {
    /// For each trace, how many of its spans are listed, and where the last is.
    traces: HashMap<u64, (u32, Option<u32>)>,
    /// Each span, and where the one before it in its trace is.
    listed: Vec<(u64, Option<u32>)>,
    others: HashSet<u64>,
}

impl Generation {
    fn contains(&self, trace: u64, span: u64) -> bool {
        let Some(&(count, last)) = self.traces.get(&trace) else {
            return false;
        };
        let entry = |at: Option<u32>| self.listed.get(at? as usize);
        successors(entry(last), |(_, before)| entry(*before)).any(|(id, _)| *id == span)
            || (count == LISTED_PER_TRACE && self.others.contains(&span))
    }

    fn insert(&mut self, trace: u64, span: u64) {
        let (count, last) = self.traces.entry(trace).or_default();
        if *count == LISTED_PER_TRACE {
            self.others.insert(span);
        } else {
            let before = last.replace(self.listed.len() as u32);
            self.listed.push((span, before));
            *count += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_new_once_within_the_limit_in_traces_of_any_size() {
        let (mut rng, mut seen, mut all) = (fastrand::Rng::with_seed(5), Seen::default(), vec![]);
        for span in 0..3 * IDS_KEPT as u64 {
            let trace = [0, span / 50, span][rng.usize(..3)];
            assert!(seen.is_new(trace, span));
            all.push((trace, span));
            let (trace, span) = all[rng.usize(all.len().saturating_sub(IDS_KEPT)..all.len())];
            assert!(!seen.is_new(trace, span));
        }
        assert!(seen.is_new(all[0].0, all[0].1));
    }
}
