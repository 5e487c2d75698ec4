//! The thread that notes long-open spans, appends waiting rows, and notices stalled runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use opentelemetry::trace::SpanId;

use super::live::Tracker;
use crate::events::write::journal::Urgency;
use crate::fork;
use crate::health::{Alert, AlertKind};
use crate::sync::spawn;

const TICK: Duration = Duration::from_millis(100);
/// With `TICK` and some slack, a span is in the file 250 ms after its start.
const NOTE_AFTER: Duration = Duration::from_millis(125);

/// Starts the thread at a process's first span, which may be a forked child's.
#[inline]
pub(super) fn start_once(tracker: &Arc<Tracker>) {
    tracker.process.get().watchdog.get_or_init(|| {
        tracker.recorder.announce_writer();
        let watched = Arc::clone(tracker);
        // Without the thread, waiting rows still go out with the next tool or run row.
        let handle = spawn("watch", move || run(&watched)).ok()?;
        Some(handle.thread().clone())
    });
}

fn run(tracker: &Tracker) {
    let mut stalls = Stalls::default();
    while !tracker.is_closed.load(Relaxed) {
        tracker.is_active.store(false, SeqCst);
        let busy = fork::postpone();
        let young_spans = note_open_spans(tracker);
        let next_stall = (tracker.stall_after).and_then(|limit| stalls.check(tracker, limit));
        drop(busy);
        thread::sleep(TICK);
        // An idle process is not woken at all.
        if !young_spans && !tracker.is_closed.load(Relaxed) {
            next_stall.map_or_else(thread::park, thread::park_timeout);
        }
    }
}

/// Says whether some open spans are still too young to be noted.
fn note_open_spans(tracker: &Tracker) -> bool {
    let Some(journal) = &tracker.recorder.journal else {
        return false;
    };
    let now = Instant::now();
    let unnoted = tracker.open_spans(|live| !live.is_noted.load(Relaxed));
    let (due, young): (Vec<_>, Vec<_>) = unnoted
        .iter()
        .partition(|live| now.saturating_duration_since(live.started) >= NOTE_AFTER);
    journal.write(Urgency::Now, now, |lines| {
        due.iter().for_each(|live| live.note(lines))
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
    fn check(&mut self, tracker: &Tracker, limit: Duration) -> Option<Duration> {
        let (now, before) = (Instant::now(), std::mem::take(&mut self.quiet_since));
        let mut stalled = Vec::new();
        for live in tracker.open_spans(|live| live.is_run) {
            let Some(run) = live
                .position
                .run
                .as_ref()
                .filter(|run| run.open_calls.load(Relaxed) == 0)
            else {
                continue;
            };
            let was_active = run.is_active.swap(false, Relaxed);
            let since = before
                .get(&live.position.ids.span_id())
                .copied()
                .filter(|_| !was_active)
                .unwrap_or(now);
            self.quiet_since.insert(live.position.ids.span_id(), since);
            if now - since >= limit {
                stalled.extend(run.id.clone());
            }
        }
        match stalled.as_slice() {
            [] => _ = tracker.recorder.alerts.resolve(AlertKind::RunStalled),
            [first, others @ ..] => {
                let others = if others.is_empty() {
                    String::new()
                } else {
                    format!(" (and {} more)", others.len())
                };
                let message = format!(
                    "run {first}{others} is active, but has had no open call and no event for {limit:?}. It hangs, or its calls are not traced"
                );
                tracker
                    .recorder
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
