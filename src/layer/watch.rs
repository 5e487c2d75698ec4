//! The thread that notes long-open spans, appends waiting rows, and notices stalled runs.

use std::collections::HashMap;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use opentelemetry::trace::SpanId;

use super::{Recorder, rows};
use crate::events::write::journal::Urgency;
use crate::health::{Alert, AlertKind};
use crate::sync::spawn;

const TICK: Duration = Duration::from_millis(100);
/// With `TICK` and some slack, a span is in the file 250 ms after its start.
const NOTE_AFTER: Duration = Duration::from_millis(125);

pub(super) struct Watch {
    stall_after: Option<Duration>,
    /// A span started or ended since the last tick.
    stirred: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Watch {
    pub(super) fn new(stall_after: Option<Duration>) -> Self {
        Self {
            stall_after,
            stirred: AtomicBool::new(false),
            thread: OnceLock::new(),
        }
    }

    pub(super) fn start(recorder: &Arc<Recorder>) {
        let watched = Arc::clone(recorder);
        // Without the thread, waiting rows still go out with the next tool or run row.
        if let Ok(handle) = spawn("watch", move || keep_watch(&watched)) {
            let _ = recorder.watch.thread.set(handle.thread().clone());
        }
    }

    #[inline]
    pub(super) fn stir(&self) {
        if !self.stirred.load(SeqCst) && !self.stirred.swap(true, SeqCst) {
            self.wake();
        }
    }

    pub(super) fn wake(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }
}

fn keep_watch(recorder: &Recorder) {
    let mut stalls = Stalls::default();
    while !recorder.is_closed() {
        recorder.watch.stirred.store(false, SeqCst);
        let young_spans = note_open_spans(recorder);
        let next_stall = recorder
            .watch
            .stall_after
            .and_then(|limit| stalls.check(recorder, limit));
        thread::sleep(TICK);
        // An idle process is not woken at all.
        if !young_spans && !recorder.is_closed() {
            next_stall.map_or_else(thread::park, thread::park_timeout);
        }
    }
}

/// Says whether some open spans are still too young to be noted.
fn note_open_spans(recorder: &Recorder) -> bool {
    let Some(journal) = &recorder.journal else {
        return false;
    };
    let now = Instant::now();
    let unnoted = recorder.open_nodes(|node| !node.noted.load(Relaxed));
    let (due, young): (Vec<_>, Vec<_>) = unnoted
        .iter()
        .partition(|node| now.saturating_duration_since(node.place.started) >= NOTE_AFTER);
    journal.write(Urgency::Now, now, |lines| {
        due.iter().for_each(|node| rows::note(node, lines))
    });
    !young.is_empty()
}

/// For each open run that waits for no call, since when nothing has happened in it.
#[derive(Default)]
struct Stalls {
    quiet_since: HashMap<SpanId, Instant>,
}

impl Stalls {
    /// Alerts on runs that are past `limit`, and says how soon to look again.
    fn check(&mut self, recorder: &Recorder, limit: Duration) -> Option<Duration> {
        let (now, before) = (Instant::now(), std::mem::take(&mut self.quiet_since));
        let mut stalled = Vec::new();
        for node in recorder.open_nodes(|node| node.is_run) {
            let Some(run) = node
                .place
                .run
                .as_ref()
                .filter(|run| run.open_calls.load(Relaxed) == 0)
            else {
                continue;
            };
            let stirred = run.stirred.swap(false, Relaxed);
            let since = before
                .get(&node.ids.span_id())
                .copied()
                .filter(|_| !stirred)
                .unwrap_or(now);
            self.quiet_since.insert(node.ids.span_id(), since);
            if now - since >= limit {
                stalled.extend(run.id.clone());
            }
        }
        match stalled.as_slice() {
            [] => _ = recorder.alerts.resolve(AlertKind::RunStalled),
            [first, others @ ..] => {
                let others = if others.is_empty() {
                    String::new()
                } else {
                    format!(" (and {} more)", others.len())
                };
                let message = format!(
                    "run {first}{others} is active, but has had no open call and no event for {limit:?}. It hangs, or its calls are not traced"
                );
                recorder
                    .alerts
                    .raise(Alert::new(AlertKind::RunStalled, message));
            }
        }
        // A run that has stalled already is looked at again after `limit`, for the reminder.
        self.quiet_since
            .values()
            .map(|since| limit.checked_sub(now - *since).unwrap_or(limit))
            .min()
    }
}
