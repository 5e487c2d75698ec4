//! The spans and log records that have come, to know a batch that comes again.

use foldhash::{HashMap, HashSet, HashSetExt};
use opentelemetry::trace::{SpanId, TraceId};

/// At least this many are remembered, and at most twice as many.
const IDS_KEPT: usize = 100_000;
const MAX_GUESS: usize = 28;

/// By trace, since a trace's spans come together. In one table, each would miss the processor's cache.
type Ids = HashMap<TraceId, HashSet<SpanId>>;

#[derive(Default)]
pub(super) struct Seen {
    newer: Ids,
    older: Ids,
    in_newer: usize,
    /// How many spans the last span's trace has.
    last_size: usize,
}

impl Seen {
    /// Remembers the span, and says whether this is the first time.
    pub(super) fn is_new(&mut self, trace: TraceId, span: SpanId) -> bool {
        let is_old = self
            .older
            .get(&trace)
            .is_some_and(|spans| spans.contains(&span));
        if is_old {
            return false;
        }
        // An agent's traces are much alike, and growing a set costs more than filling it.
        let room = || HashSet::with_capacity(self.last_size.min(MAX_GUESS));
        let spans = self.newer.entry(trace).or_insert_with(room);
        let is_new = spans.insert(span);
        self.last_size = spans.len();
        self.in_newer += usize::from(is_new);
        if self.in_newer == IDS_KEPT {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.in_newer = 0;
        }
        is_new
    }
}
