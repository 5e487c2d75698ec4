//! The queue between the application and the collector, and the count of where each span is.
//!
//! Two threads work on it, so that a stuck request never keeps a burst from the disk. The packer
//! encodes spans and spills batches to the spool. The sender sends them, oldest first. Neither
//! does I/O while it holds the state's lock, which is the only one that `push` takes.

mod alerts;
mod backlog;
mod packer;
mod queue;
mod sender;
mod spooling;
mod state;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;

use self::packer::Prepare;
use self::state::{Phase, Shared};
use super::transport::{FailureKind, SendError};
use crate::SpanCounts;
use crate::health::Alerts;
use crate::setup::settings::ExportSettings;
use crate::sync::{lock, spawn};

/// The longest that a default shutdown takes.
pub(crate) const EXIT_LIMIT: Duration = Duration::from_millis(1500);
/// How long a healthy collector gets at exit before pending spans are also written to disk.
const SPILL_AT_EXIT_AFTER: Duration = Duration::from_millis(100);
/// The end of the shutdown time, kept for closing the spool.
const CLOSING_TIME: Duration = Duration::from_millis(100);

pub(crate) struct Hooks {
    pub(crate) alerts: Arc<Alerts>,
    /// Called on the packer's thread with each batch, before it is encoded.
    pub(crate) prepare: Prepare,
}

pub(crate) struct Delivery {
    shared: Arc<Shared>,
}

impl Delivery {
    pub(crate) fn start(settings: ExportSettings, resource: Resource, hooks: Hooks) -> Self {
        let shared = Arc::new(Shared::new(settings, &resource, hooks.alerts));
        let (for_packer, for_sender) = (Arc::clone(&shared), Arc::clone(&shared));
        let started = spawn("pack", move || {
            packer::run(&for_packer, &resource, &hooks.prepare)
        })
        .and_then(|_| spawn("send", move || sender::run(&for_sender)));
        if let Err(error) = started {
            shared.enter(Phase::Closed);
            shared.alerts.no_threads(&error);
        }
        Self { shared }
    }

    pub(crate) fn set_resource(&self, resource: Resource) {
        *lock(&self.shared.new_resource) = Some(resource);
    }

    pub(crate) fn push(&self, span: SpanData) {
        let bytes = queue::bytes_of(&span);
        let mut state = self.shared.state();
        state.backlog.counts.ended += 1;
        let wake = if state.phase != Phase::Running {
            state.backlog.counts.dropped += 1;
            let is_first =
                state.collector_exists && !std::mem::replace(&mut state.saw_late_span, true);
            drop(state);
            if is_first {
                self.shared.alerts.ended_after_shutdown();
            }
            return;
        } else if state.queue.has_room(bytes) {
            state.backlog.counts.pending += 1;
            let number = state.backlog.counts.ended;
            let filled = state.queue.push(span, bytes, number);
            filled | std::mem::take(&mut state.packer_is_idle)
        } else {
            state.backlog.counts.dropped += 1;
            state.overflowed += 1;
            state.overflowed == 1
        };
        drop(state);
        if wake {
            self.shared.wake_packer.notify_one();
        }
    }

    pub(crate) fn counts(&self) -> SpanCounts {
        self.shared.state().backlog.counts
    }

    /// Keeps trying until every span that has ended so far has left, or until `deadline`.
    pub(crate) fn flush(&self, deadline: Instant) {
        let last = self.shared.request_flush();
        self.shared.wait_until(deadline, |state| {
            state.phase == Phase::Closed || state.is_clear_to(last)
        });
    }

    /// Returns by `deadline`. Unless told to `keep_trying`, it returns as soon as an attempt has
    /// failed and everything is in the spool.
    pub(crate) fn shutdown(&self, deadline: Instant, keep_trying: bool) {
        let (shared, start) = (&self.shared, Instant::now());
        let time = deadline.saturating_duration_since(start);
        let spill_at = start + SPILL_AT_EXIT_AFTER.min(time / 4);
        if !shared.enter(Phase::Draining { spill_at }) {
            return;
        }
        let failures_before = shared.state().failures;
        let last = shared.request_flush();
        shared.wait_until(deadline - CLOSING_TIME.min(time / 4), |state| {
            let failed = state.failures > failures_before || state.backoff.is_throttled();
            let is_safe = state.backlog.counts.pending == 0 && state.sending.is_none();
            state.is_clear_to(last) || (!keep_trying && failed && is_safe)
        });
        shared.enter(Phase::Closing);
        shared.wait_until(deadline, |state| state.phase == Phase::Closed);

        let state = shared.state();
        let (counts, failure) = (state.backlog.counts, state.failure.clone());
        let unanswered = state.sending.map(|(_, since)| since.elapsed());
        drop(state);
        let stuck = unanswered
            .filter(|waited| *waited > time / 2)
            .map(SendError::no_answer);
        if counts.spooled > 0 {
            let too_slow =
                || SendError::new(FailureKind::Unavailable, "the time for shutdown ran out");
            shared
                .alerts
                .failing(counts, &failure.or(stuck).unwrap_or_else(too_slow));
        }
    }
}

impl Drop for Delivery {
    /// Lets the threads put what is left in the spool, and end.
    fn drop(&mut self) {
        self.shared.enter(Phase::Closing);
    }
}
