//! The queue between the application and the collector, and the count of where each span is.
//!
//! Two threads work on it, so that a stuck request never keeps a burst from the disk. The packer
//! encodes spans and spills batches to the spool. The sender sends them, oldest first. Neither
//! does I/O while it holds the state's lock, which is the only one that `push` takes.

mod alerts;
mod backlog;
mod packer;
mod queue;
mod request;
mod sender;
mod spooling;
mod state;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use opentelemetry_sdk::Resource;

use self::packer::Encode;
use self::sender::Role;
use self::state::{Phase, Shared, State};
use super::transport::{FailureKind, SendError};
use crate::fork::PerProcess;
use crate::health::{Alerts, SpanCounts};
use crate::record::Ended;
use crate::setup::settings::ExportSettings;
use crate::sync::{lock, spawn};

/// The longest that a default shutdown takes.
pub(crate) const EXIT_LIMIT: Duration = Duration::from_millis(1500);
/// How long a healthy collector gets at exit before pending spans are also written to disk.
const SPILL_AT_EXIT_AFTER: Duration = Duration::from_millis(100);
/// How long it gets before a second request is made beside one that is under way.
const SECOND_SENDER_AFTER: Duration = Duration::from_millis(40);
/// The end of the shutdown time, kept for closing the spool while spans are still in memory.
const CLOSING_TIME: Duration = Duration::from_millis(100);
/// How long the spans of a run that has ended wait for others to share their request.
const AFTER_RUN: Duration = Duration::from_millis(80);

pub(crate) struct Hooks {
    pub(crate) alerts: Arc<Alerts>,
    /// Called on the packer's thread to scrub and encode each batch.
    pub(crate) encode: Encode,
}

pub(crate) struct Delivery {
    setup: Arc<Setup>,
    workers: PerProcess<Workers>,
}

/// What a forked child needs to start workers of its own.
struct Setup {
    settings: ExportSettings,
    resource: Mutex<Resource>,
    hooks: Hooks,
}

/// One process's packer and sender. Dropping it lets them spool what is left, and end.
struct Workers(Arc<Shared>);

impl Workers {
    fn start(setup: &Arc<Setup>) -> Self {
        let (settings, alerts) = (setup.settings.clone(), Arc::clone(&setup.hooks.alerts));
        let shared = Arc::new(Shared::new(settings, &lock(&setup.resource), alerts));
        let (for_packer, setup) = (Arc::clone(&shared), Arc::clone(setup));
        let started = spawn("pack", move || {
            packer::run(&for_packer, &setup.resource, &setup.hooks.encode)
        })
        .and_then(|_| start_sender(&shared, Role::Main));
        if let Err(error) = started {
            shared.enter(Phase::Closed);
            shared.alerts.no_threads(&error);
        }
        Self(shared)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.enter(Phase::Closing);
    }
}

fn start_sender(shared: &Arc<Shared>, role: Role) -> io::Result<()> {
    let shared = Arc::clone(shared);
    spawn("send", move || sender::run(&shared, role)).map(drop)
}

impl Delivery {
    pub(crate) fn start(settings: ExportSettings, resource: Resource, hooks: Hooks) -> Self {
        let setup = Arc::new(Setup {
            settings,
            resource: Mutex::new(resource),
            hooks,
        });
        Self {
            workers: PerProcess::new(Workers::start(&setup)),
            setup,
        }
    }

    /// Starts the workers of a forked child.
    fn shared(&self) -> &Shared {
        &self.workers.get_or(|| Workers::start(&self.setup)).0
    }

    pub(crate) fn set_resource(&self, resource: Resource) {
        *lock(&self.setup.resource) = resource;
    }

    pub(crate) fn push(&self, span: Ended) {
        let (bytes, ends_run) = (span.bytes(), span.is_run());
        self.enqueue(span, bytes);
        if ends_run {
            self.send_soon();
        }
    }

    fn enqueue(&self, span: Ended, bytes: usize) {
        let shared = self.shared();
        let mut state = shared.state();
        state.backlog.counts.ended += 1;
        let wake = if state.phase != Phase::Running {
            state.backlog.counts.dropped += 1;
            let is_first =
                state.collector_exists && !std::mem::replace(&mut state.saw_late_span, true);
            drop(state);
            if is_first {
                shared.alerts.ended_after_shutdown();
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
            shared.wake_packer.notify_one();
        }
    }

    /// Makes every span so far due soon. A signal that ends the program gives no chance to flush.
    fn send_soon(&self) {
        let (shared, time) = (self.shared(), Instant::now() + AFTER_RUN);
        if shared.state().queue.make_due_by(time) {
            shared.wake_packer.notify_one();
        }
    }

    pub(crate) fn counts(&self) -> SpanCounts {
        let workers = self.workers.existing();
        workers.map_or_else(SpanCounts::default, |Workers(shared)| {
            shared.state().backlog.counts
        })
    }

    /// Keeps trying until every span that has ended so far has left, or until `deadline`. What is
    /// unsent after a quarter of that time also goes to the spool.
    pub(crate) fn flush(&self, deadline: Instant) {
        let (shared, start) = (self.shared(), Instant::now());
        let last = shared.request_flush(start + deadline.saturating_duration_since(start) / 4);
        shared.wait_until(deadline, |state| {
            state.phase == Phase::Closed || state.is_clear_to(last)
        });
    }

    /// Returns at about `deadline`. Unless told to `keep_trying`, it returns as soon as an attempt
    /// has failed and everything is in the spool.
    pub(crate) fn shutdown(&self, deadline: Instant, keep_trying: bool) {
        let Some(Workers(shared)) = self.workers.existing() else {
            return;
        };
        let start = Instant::now();
        let time = deadline.saturating_duration_since(start);
        let failures_before = shared.state().failures;
        if !shared.enter(Phase::Draining) {
            return;
        }
        let last = shared.request_flush(start + SPILL_AT_EXIT_AFTER.min(time / 4));
        let is_done = |state: &State| {
            let failed = state.failures > failures_before || state.backoff.is_throttled();
            let is_safe = state.backlog.counts.pending == 0 && state.sending.is_empty();
            state.is_clear_to(last) || (!keep_trying && failed && is_safe)
        };
        if !shared.wait_until(start + SECOND_SENDER_AFTER.min(time / 4), is_done) {
            let _ = start_sender(shared, Role::Exit);
        }
        shared.wait_until(deadline - CLOSING_TIME.min(time / 4), is_done);
        // With everything on disk, closing takes no time, so a slow answer gets the rest.
        shared.wait_until(deadline, |state| {
            is_done(state) || state.backlog.counts.pending > 0
        });
        shared.enter(Phase::Closing);
        let closed_by = deadline.max(Instant::now() + CLOSING_TIME.min(time / 4));
        shared.wait_until(closed_by, |state| state.phase == Phase::Closed);
        self.report_unsent(time);
    }

    /// Raises an alert if batches still wait in the spool after a flush or shutdown of `time`.
    pub(crate) fn report_unsent(&self, time: Duration) {
        let shared = self.shared();
        let state = shared.state();
        if state.backlog.on_disk().is_empty() {
            return;
        }
        let waited = state.sending_since().map(|since| since.elapsed());
        let failure = match (&state.failure, waited) {
            (Some(failure), _) => failure.clone(),
            (None, Some(waited)) if waited > time / 2 => SendError::no_answer(waited),
            _ => SendError::new(FailureKind::Unavailable, "the time for shutdown ran out"),
        };
        let counts = state.backlog.counts;
        drop(state);
        shared.alerts.failing(counts, &failure);
    }
}
