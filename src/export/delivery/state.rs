//! What the application's threads, the packer and the sender share.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use opentelemetry_sdk::Resource;

use super::alerts::ExportAlerts;
use super::backlog::{Backlog, Key};
use super::queue::Queue;
use crate::export::backoff::Backoff;
use crate::export::spool::Spool;
use crate::export::transport::SendError;
use crate::health::Alerts;
use crate::setup::settings::ExportSettings;
use crate::sync::lock;

/// Phases only advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Running,
    /// No new spans are taken, and sending goes on.
    Draining,
    /// Sending has stopped. The packer keeps what it can.
    Closing,
    Closed,
}

impl Phase {
    pub(super) fn is_sending(self) -> bool {
        self < Self::Closing
    }
}

pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) queue: Queue,
    pub(super) backlog: Backlog,
    /// Spans up to this number are not to wait for their batch to fill.
    pub(super) flush_to: u64,
    /// When the batches up to `flush_to` go to the spool, if they are still in memory.
    pub(super) spill_flushed_at: Instant,
    /// How many callers wait in `flush` or `shutdown`.
    pub(super) waiters: usize,
    /// The packer sleeps with no time limit, so the next span must wake it.
    pub(super) packer_is_idle: bool,
    /// The batch that the packer is encoding or writing.
    pub(super) packing: Option<Key>,
    /// The batches whose request is under way, and since when.
    pub(super) sending: BTreeMap<Key, Instant>,
    /// The sender is to look for other processes' batches, or is looking.
    pub(super) scan_wanted: bool,
    pub(super) backoff: Backoff,
    /// Why the last attempt failed, if it did.
    pub(super) failure: Option<SendError>,
    pub(super) failures: u64,
    /// False until something is found listening on an endpoint that nobody configured.
    pub(super) collector_exists: bool,
    /// Spans that found the queue full, and that no alert has told of yet.
    pub(super) overflowed: u64,
    pub(super) saw_late_span: bool,
}

impl State {
    /// When the oldest request that is under way began.
    pub(super) fn sending_since(&self) -> Option<Instant> {
        self.sending.values().min().copied()
    }

    /// Whether the spans up to number `last`, and all recovered ones, have left.
    pub(super) fn is_clear_to(&self, last: u64) -> bool {
        let unfinished = [
            self.queue.first().map(Key::Own),
            self.packing,
            self.sending.keys().next().copied(),
            self.backlog.oldest(),
        ];
        !self.scan_wanted
            && unfinished
                .into_iter()
                .flatten()
                .all(|key| key > Key::Own(last))
    }
}

pub(super) struct Shared {
    pub(super) settings: ExportSettings,
    pub(super) alerts: ExportAlerts,
    state: Mutex<State>,
    /// Locked before the state, and whenever the backlog's entries on disk change. `None` if the
    /// spool is off or closed.
    pub(super) spool: Mutex<Option<Spool>>,
    pub(super) wake_packer: Condvar,
    pub(super) wake_sender: Condvar,
    wake_waiters: Condvar,
}

impl Shared {
    pub(super) fn new(settings: ExportSettings, resource: &Resource, alerts: Arc<Alerts>) -> Self {
        let state = State {
            phase: Phase::Running,
            queue: Queue::new(settings.batching),
            backlog: Backlog::default(),
            flush_to: 0,
            spill_flushed_at: Instant::now(),
            waiters: 0,
            packer_is_idle: false,
            packing: None,
            sending: BTreeMap::new(),
            scan_wanted: true,
            backoff: Backoff::default(),
            failure: None,
            failures: 0,
            collector_exists: settings.traces.configured,
            overflowed: 0,
            saw_late_span: false,
        };
        Self {
            alerts: ExportAlerts::new(alerts, &settings),
            spool: Mutex::new(settings.spool_for(resource)),
            settings,
            state: Mutex::new(state),
            wake_packer: Condvar::new(),
            wake_sender: Condvar::new(),
            wake_waiters: Condvar::new(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Changes the state in a way that someone in `flush` or `shutdown` may be waiting for.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let (result, is_awaited) = (change(&mut state), state.waiters > 0);
        drop(state);
        if is_awaited {
            self.wake_waiters.notify_all();
        }
        result
    }

    /// Advances to `phase`, and says whether it is new.
    pub(super) fn enter(&self, phase: Phase) -> bool {
        let is_new = self.update(|state| {
            let before = state.phase;
            state.phase = phase.max(before);
            phase > before
        });
        self.wake_workers();
        is_new
    }

    /// Asks for everything to be sent now, and returns the number of the last span.
    pub(super) fn request_flush(&self, spill_at: Instant) -> u64 {
        let last = self.update(|state| {
            state.flush_to = state.backlog.counts.ended;
            state.spill_flushed_at = spill_at;
            state.scan_wanted = true;
            state.backoff.retry_now();
            state.flush_to
        });
        self.wake_workers();
        last
    }

    /// Says whether `is_done` came true before `deadline`.
    pub(super) fn wait_until(&self, deadline: Instant, is_done: impl Fn(&State) -> bool) -> bool {
        let mut state = self.state();
        state.waiters += 1;
        while !is_done(&state) && Instant::now() < deadline {
            state = sleep(&self.wake_waiters, state, Some(deadline));
        }
        state.waiters -= 1;
        is_done(&state)
    }

    fn wake_workers(&self) {
        self.wake_packer.notify_one();
        self.wake_sender.notify_all();
    }
}

/// Unlocks the state until `signal` is notified or the time comes.
pub(super) fn sleep<'a>(
    signal: &Condvar,
    state: MutexGuard<'a, State>,
    until: Option<Instant>,
) -> MutexGuard<'a, State> {
    match until {
        Some(until) => {
            let time = until.saturating_duration_since(Instant::now());
            signal
                .wait_timeout(state, time)
                .unwrap_or_else(PoisonError::into_inner)
                .0
        }
        None => signal.wait(state).unwrap_or_else(PoisonError::into_inner),
    }
}
