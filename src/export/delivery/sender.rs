//! The thread that sends batches, from memory and from the spool.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::backlog::{Key, Location};
use super::spooling::{self, Remaining};
use super::state::{Phase, Shared, State, sleep};
use crate::export::attempt::{self, Attempt};
use crate::export::backoff::Backoff;
use crate::export::transport::{FailureKind, SendError, Transport};
use crate::sync::lock;

/// How often a sender that has work to do also looks for other processes' batches.
const SCAN_EVERY: Duration = Duration::from_secs(10);
/// The default endpoint is on this machine, so a listener answers at once.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// A collector that fails every other request is one incident, not one for each request.
const BETWEEN_RECOVERIES: Duration = Duration::from_secs(60);

enum Job {
    Scan,
    Recover,
    Send(Key),
}

struct Sender<'a> {
    shared: &'a Shared,
    transport: Transport,
    next_scan: Instant,
    left: Remaining,
    /// After a failure, all later batches get their turn before the failed one is tried again,
    /// so that one bad batch cannot hold up the others.
    cursor: Option<Key>,
    /// The outage is over once the spans up to this number have left.
    outage_to: Option<u64>,
    /// The outage is over, but that has not been said yet.
    has_recovered: bool,
    next_recovery: Instant,
}

pub(super) fn run(shared: &Shared) {
    let mut sender = Sender {
        shared,
        transport: Transport::new(shared.settings.traces.clone()),
        next_scan: Instant::now(),
        left: Remaining::Nothing,
        cursor: None,
        outage_to: None,
        has_recovered: false,
        next_recovery: Instant::now(),
    };
    while let Some(job) = sender.next_job() {
        match job {
            Job::Scan => sender.scan(),
            Job::Recover => sender.recover(),
            Job::Send(key) => {
                sender.send(key);
                shared.update(|state| {
                    state.sending = None;
                    state.scan_wanted |=
                        sender.left == Remaining::More && state.backlog.on_disk().is_empty();
                });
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
            let backlog = &state.backlog;
            let next = backlog.next_after(self.cursor).or_else(|| backlog.oldest());
            let scan_at =
                (next.is_some() || self.left != Remaining::Nothing).then_some(self.next_scan);
            if state.scan_wanted || scan_at.is_some_and(|time| time <= Instant::now()) {
                return Some(Job::Scan);
            }
            let retry_at = next.and(state.backoff.until());
            if let (Some(key), None) = (next, retry_at) {
                state.sending = Some((key, Instant::now()));
                return Some(Job::Send(key));
            }
            let until = [scan_at, retry_at, recover_at].into_iter().flatten().min();
            state = sleep(&self.shared.wake_sender, state, until);
        }
        None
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
        self.left = spooling::scan(self.shared, || self.collector_exists());
        self.next_scan = Instant::now() + SCAN_EVERY;
        let has_work = self.shared.update(|state| {
            state.scan_wanted = self.left == Remaining::More && state.backlog.on_disk().is_empty();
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

    fn send(&mut self, key: Key) {
        let shared = self.shared;
        if !self.collector_exists() {
            let spans = shared.state().backlog.discard(key);
            return shared.alerts.no_collector(spans);
        }
        let mut delivered = 0;
        let failure = match spooling::fetch(shared, key) {
            Ok(None) => return,
            Ok(Some(batch)) => {
                let attempt = attempt::send(&mut self.transport, batch);
                delivered = attempt.delivered;
                self.record(key, attempt)
            }
            Err(error) => Some(SendError::new(
                FailureKind::Unavailable,
                format!("cannot read the spool: {error}"),
            )),
        };
        match failure {
            Some(failure) => self.failed(key, &failure),
            None => self.answered(key, delivered > 0),
        }
    }

    /// Counts what the attempt achieved, and passes its failure on.
    fn record(&self, key: Key, attempt: Attempt) -> Option<SendError> {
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
        let location = state.backlog.take(key);
        state.backlog.counts.delivered += attempt.delivered;
        state.backlog.counts.rejected += attempt.rejected;
        if let Some(batch) = unsent {
            state.backlog.put(key, Location::Memory(batch));
        }
        drop(state);
        if let (Some(Location::Disk(entry)), Some(spool)) = (location, spool.as_mut()) {
            spool.remove(&entry);
        }
        drop(spool);
        if let Some(rejection) = attempt.rejection {
            shared.alerts.rejected(attempt.rejected, &rejection);
        }
        failure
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

    /// A collector that answers only to reject has not recovered.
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
        // Now, while a flush or shutdown still waits for this batch.
        if recover_at.is_some_and(|time| time <= Instant::now()) {
            self.recover();
        }
    }
}
