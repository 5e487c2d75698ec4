//! The spans and log records that have come, to know a batch that comes again.

use foldhash::{HashMap, HashSet};
use opentelemetry::trace::{SpanId, TraceId};

/// At least this many are remembered, and at most twice as many.
const IDS_KEPT: usize = 100_000;

/// By trace, since a trace's spans come together. In one table, each would miss the processor's cache.
type Ids = HashMap<TraceId, HashSet<SpanId>>;

#[derive(Default)]
pub(super) struct Seen {
    newer: Ids,
    older: Ids,
    in_newer: usize,
}

impl Seen {
    /// Remembers the span, and says whether this is the first time.
    pub(super) fn is_new(&mut self, trace: TraceId, span: SpanId) -> bool {
        let is_old = self
            .older
            .get(&trace)
            .is_some_and(|spans| spans.contains(&span));
        let is_new = !is_old && self.newer.entry(trace).or_default().insert(span);
        self.in_newer += usize::from(is_new);
        if self.in_newer == IDS_KEPT {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.in_newer = 0;
        }
        is_new
    }
}
