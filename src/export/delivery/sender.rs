//! The thread that sends batches, from memory and from the spool.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::backlog::{Key, Location};
use super::request;
use super::spooling::{self, Remaining};
use super::state::{Phase, Shared, State, sleep};
use crate::export::attempt::{self, Attempt};
use crate::export::backoff::Backoff;
use crate::export::batch::Batch;
use crate::export::transport::{FailureKind, SendError, Transport};
use crate::sync::lock;

/// How often a sender that has work to do also looks for other processes' batches.
const SCAN_EVERY: Duration = Duration::from_secs(10);
/// How long to wait for a connection to the default endpoint, which is on this machine.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// The least time between two `export_recovered` alerts, so that a collector that flaps is one
/// incident.
const BETWEEN_RECOVERIES: Duration = Duration::from_secs(60);

enum Job {
    Scan,
    Recover,
    Send(Vec<Key>),
}

struct Sender<'a> {
    shared: &'a Shared,
    role: Role,
    transport: Transport,
    next_scan: Instant,
    remaining: Remaining,
    /// The batch after which sending goes on. After a failure, all later batches get their turn
    /// first, so that one bad batch cannot hold up the others.
    cursor: Option<Key>,
    /// False from the failure of a joined request until the spool is drained.
    may_join: bool,
    /// The outage is over once the spans up to this number have left.
    outage_to: Option<u64>,
    /// The outage is over, and its `export_recovered` alert is still to be raised.
    has_recovered: bool,
    next_recovery: Instant,
}

/// Which batches a sender takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Main,
    /// Only this process's own batches, at exit, so that they need not wait for a slow answer to the main one.
    Exit,
}

pub(super) fn run(shared: &Shared, role: Role) {
    let mut sender = Sender {
        shared,
        role,
        transport: Transport::new(shared.settings.traces.clone()),
        next_scan: Instant::now(),
        remaining: Remaining::Nothing,
        cursor: None,
        may_join: true,
        outage_to: None,
        has_recovered: false,
        next_recovery: Instant::now(),
    };
    while let Some(job) = sender.next_job() {
        match job {
            Job::Scan => sender.scan(),
            Job::Recover => sender.recover(),
            Job::Send(keys) => {
                sender.send(&keys);
                shared.update(|state| {
                    state.sending.retain(|key, _| !keys.contains(key));
                    let is_drained = state.backlog.on_disk().is_empty();
                    state.scan_wanted |= sender.remaining == Remaining::More && is_drained;
                    sender.may_join |= is_drained;
                });
                // The other sender may wait for a batch that this request did not settle.
                shared.wake_sender.notify_all();
            }
        }
    }
}

impl Sender<'_> {
    fn next_job(&self) -> Option<Job> {
        let mut state = self.shared.state();
        while state.phase.is_sending() {
            let recover_at = self.recovery_time(&state);
            if recover_at.is_some_and(|time| time <= Instant::now()) {
                return Some(Job::Recover);
            }
            let is_main = self.role == Role::Main;
            let next = self.next_batch(&state);
            let has_work = next.is_some() || self.remaining != Remaining::Nothing;
            let scan_at = (is_main && has_work).then_some(self.next_scan);
            if (is_main && state.scan_wanted) || scan_at.is_some_and(|time| time <= Instant::now())
            {
                return Some(Job::Scan);
            }
            let retry_at = next.and(state.backoff.until());
            if let (Some(first), None) = (next, retry_at) {
                let max_spans = self.shared.settings.batching.request_spans;
                let keys = match self.may_join && state.failure.is_none() {
                    true => request::joined(&state, first, max_spans),
                    false => vec![first],
                };
                let now = Instant::now();
                state.sending.extend(keys.iter().map(|&key| (key, now)));
                return Some(Job::Send(keys));
            }
            let until = [scan_at, retry_at, recover_at].into_iter().flatten().min();
            state = sleep(&self.shared.wake_sender, state, until);
        }
        None
    }

    fn next_batch(&self, state: &State) -> Option<Key> {
        let after = |key| request::first_free_after(state, key);
        match self.role {
            Role::Main => (self.cursor.and_then(|cursor| after(Some(cursor))))
                .or_else(|| after(Some(Key::Unconfirmed(u64::MAX))))
                .or_else(|| after(None)),
            Role::Exit if state.failure.is_none() => after(Some(Key::Recovered(u64::MAX))),
            Role::Exit => None,
        }
    }

    fn recovery_time(&self, state: &State) -> Option<Instant> {
        self.has_recovered.then(|| match state.phase {
            Phase::Running => self.next_recovery,
            _ => Instant::now(),
        })
    }

    fn recover(&mut self) {
        self.has_recovered = false;
        self.next_recovery = Instant::now() + BETWEEN_RECOVERIES;
        self.shared.alerts.recovered();
    }

    fn scan(&mut self) {
        self.remaining = spooling::scan(self.shared, || self.collector_exists());
        self.next_scan = Instant::now() + SCAN_EVERY;
        let has_work = self.shared.update(|state| {
            state.scan_wanted =
                self.remaining == Remaining::More && state.backlog.on_disk().is_empty();
            state.backlog.oldest().is_some()
        });
        // The packer watches for a stuck request only while it knows of a batch.
        if has_work {
            self.shared.wake_packer.notify_one();
        }
    }

    /// Probes the default endpoint until something has been found there once.
    fn collector_exists(&self) -> bool {
        if self.shared.state().collector_exists {
            return true;
        }
        let endpoint = &self.shared.settings.traces.endpoint;
        let mut addresses = (endpoint.host(), endpoint.port())
            .to_socket_addrs()
            .unwrap_or_default();
        let exists =
            addresses.any(|address| TcpStream::connect_timeout(&address, PROBE_TIMEOUT).is_ok());
        if exists {
            self.shared.state().collector_exists = true;
            self.shared.alerts.collector_found();
            self.shared.wake_packer.notify_one();
        }
        exists
    }

    fn send(&mut self, keys: &[Key]) {
        let (shared, is_joined) = (self.shared, keys.len() > 1);
        if !self.collector_exists() {
            let spans = keys.iter().map(|&key| shared.state().backlog.discard(key));
            return shared.alerts.no_collector(spans.sum());
        }
        let batches = keys.iter().map(|&key| spooling::fetch(shared, key));
        let batches: io::Result<Vec<_>> = batches.filter_map(Result::transpose).collect();
        let mut delivered = 0;
        let failure = match batches {
            Ok(batches) if batches.is_empty() => return,
            Ok(batches) => {
                let attempt = match is_joined {
                    true => attempt::send_joined(&mut self.transport, Batch::join(&batches)),
                    false => attempt::send(&mut self.transport, Batch::join(&batches)),
                };
                delivered = attempt.delivered;
                self.record(keys, attempt)
            }
            Err(error) => Some(SendError::new(
                FailureKind::Unavailable,
                format!("cannot read the spool: {error}"),
            )),
        };
        let Some(failure) = failure else {
            return self.answered(keys[keys.len() - 1], delivered > 0);
        };
        match failure.kind {
            FailureKind::NotRetryable => self.hold(keys, &failure),
            FailureKind::Throttled(_) | FailureKind::Misconfigured => {
                self.failed(keys[0], &failure)
            }
            // One of the batches may be at fault. Starting at a random one lets a chain of short
            // processes, each of which gives up at its first failure, get past it.
            _ if is_joined => {
                self.may_join = false;
                self.cursor = fastrand::choice(keys).copied();
            }
            _ => self.failed(keys[0], &failure),
        }
    }

    /// Counts what the attempt achieved, and passes its failure on.
    fn record(&self, keys: &[Key], attempt: Attempt) -> Option<SendError> {
        let shared = self.shared;
        let (unsent, failure) = attempt.unsent.unzip();
        if attempt.delivered + attempt.rejected == 0 {
            return failure;
        }
        let mut spool = lock(&shared.spool);
        let mut state = shared.state();
        // A late answer changes nothing: the batch is already counted, and perhaps another's now.
        if !state.phase.is_sending() {
            return failure;
        }
        let taken = keys.iter().filter_map(|&key| state.backlog.take(key));
        let locations: Vec<_> = taken.collect();
        state.backlog.counts.delivered += attempt.delivered;
        state.backlog.counts.rejected += attempt.rejected;
        if let Some(batch) = unsent {
            state.backlog.put(keys[0], Location::Memory(batch));
        }
        drop(state);
        for location in locations {
            if let (Location::Disk(entry), Some(spool)) = (location, spool.as_mut()) {
                spool.remove(&entry);
            }
        }
        drop(spool);
        if let Some(rejection) = attempt.rejection {
            shared.alerts.rejected(attempt.rejected, &rejection);
        }
        failure
    }

    /// Holds the batches for `spool send`. Sending pauses as after any failure,
    /// so that a short fault does not sweep a whole backlog aside.
    fn hold(&self, keys: &[Key], failure: &SendError) {
        let shared = self.shared;
        let (mut held, mut rejected) = (0, 0);
        for &key in keys {
            let spans = spooling::hold(shared, key);
            (held, rejected) = (held + spans.0, rejected + spans.1);
        }
        if held > 0 {
            shared.alerts.held(held, failure);
        }
        if rejected > 0 {
            shared.alerts.rejected(rejected, failure);
        }
        let mut state = shared.state();
        let is_awaited = state.waiters > 0;
        state.backoff.failed(failure.kind, is_awaited);
        state.failures += 1;
    }

    fn failed(&mut self, key: Key, failure: &SendError) {
        let shared = self.shared;
        let mut state = shared.state();
        if !state.phase.is_sending() {
            return;
        }
        let is_awaited = state.waiters > 0;
        state.backoff.failed(failure.kind, is_awaited);
        state.failure = Some(failure.clone());
        state.failures += 1;
        let counts = state.backlog.counts;
        drop(state);
        (self.cursor, self.outage_to) = (Some(key), Some(counts.ended));
        self.has_recovered = false;
        shared.wake_packer.notify_one();
        shared.alerts.failing(counts, failure);
        if failure.kind == FailureKind::Misconfigured
            && let Some(spool) = lock(&shared.spool).as_mut()
        {
            spooling::mark_misconfigured(shared, spool);
        }
    }

    /// Ends the backoff. The outage ends only if the collector `took_spans` and did not just reject.
    fn answered(&mut self, key: Key, took_spans: bool) {
        let mut state = self.shared.state();
        if !state.phase.is_sending() {
            return;
        }
        state.backoff = Backoff::default();
        self.cursor = self.cursor.filter(|&cursor| cursor < key).and(Some(key));
        // The packer also declares failures, when a request is stuck.
        if state.failure.take().is_some() {
            self.outage_to.get_or_insert(state.backlog.counts.ended);
            self.has_recovered = false;
            self.shared.wake_packer.notify_one();
        }
        let oldest = state.backlog.oldest();
        let caught_up =
            |last: &mut u64| took_spans && oldest.is_none_or(|key| key > Key::Own(*last));
        self.has_recovered |= self.outage_to.take_if(caught_up).is_some();
        let recover_at = self.recovery_time(&state);
        drop(state);
        // Raise the alert here, before a flush or shutdown that waits for this batch can return.
        if recover_at.is_some_and(|time| time <= Instant::now()) {
            self.recover();
        }
    }
}
