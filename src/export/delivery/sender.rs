//! The thread that sends batches, from memory and from the spool.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::keeper::{self, Left};
use super::ledger::{Key, Place};
use super::state::{Shared, sleep};
use crate::export::backoff::Backoff;
use crate::export::courier::{self, Attempt};
use crate::export::transport::{SendError, Transport, Verdict};
use crate::sync::lock;

/// How often a sender that has work to do also looks for other processes' batches.
const SURVEY_EVERY: Duration = Duration::from_secs(10);
/// The default endpoint is on this machine, so a listener answers at once.
const KNOCK_TIMEOUT: Duration = Duration::from_millis(200);

enum Job {
    Survey,
    Send(Key),
}

struct Sender<'a> {
    shared: &'a Shared,
    transport: Transport,
    next_survey: Instant,
    left: Left,
    /// The next attempt starts after this batch, so that one bad batch cannot hold up the others.
    last_failed: Option<Key>,
    /// The outage is over once the spans up to this number have left.
    outage_to: Option<u64>,
}

pub(super) fn run(shared: &Shared) {
    let mut sender = Sender {
        shared,
        transport: Transport::new(shared.settings.traces.clone()),
        next_survey: Instant::now(),
        left: Left::Nothing,
        last_failed: None,
        outage_to: None,
    };
    while let Some(job) = sender.next_job() {
        match job {
            Job::Survey => sender.survey(),
            Job::Send(key) => {
                sender.send(key);
                shared.update(|state| {
                    state.sending = None;
                    state.survey_wanted |=
                        sender.left == Left::More && state.ledger.on_disk().is_empty();
                });
            }
        }
    }
}

impl Sender<'_> {
    fn next_job(&self) -> Option<Job> {
        let mut state = self.shared.state();
        while state.phase.is_sending() {
            let ledger = &state.ledger;
            let next = ledger
                .next_after(self.last_failed)
                .or_else(|| ledger.oldest());
            let survey_at =
                (next.is_some() || self.left != Left::Nothing).then_some(self.next_survey);
            if state.survey_wanted || survey_at.is_some_and(|time| time <= Instant::now()) {
                return Some(Job::Survey);
            }
            let retry_at = next.and(state.backoff.until());
            if let (Some(key), None) = (next, retry_at) {
                state.sending = Some((key, Instant::now()));
                return Some(Job::Send(key));
            }
            let until = survey_at.into_iter().chain(retry_at).min();
            state = sleep(&self.shared.wake_sender, state, until);
        }
        None
    }

    fn survey(&mut self) {
        self.left = keeper::survey(self.shared, || self.collector_exists());
        self.next_survey = Instant::now() + SURVEY_EVERY;
        let has_work = self.shared.update(|state| {
            state.survey_wanted = self.left == Left::More && state.ledger.on_disk().is_empty();
            state.ledger.oldest().is_some()
        });
        // The packer watches for a stuck request only while it knows of a batch.
        if has_work {
            self.shared.wake_packer.notify_one();
        }
    }

    /// Knocks on the default endpoint until something has been found there once.
    fn collector_exists(&self) -> bool {
        if self.shared.state().collector_exists {
            return true;
        }
        let endpoint = &self.shared.settings.traces.endpoint;
        let mut addresses = (endpoint.host(), endpoint.port())
            .to_socket_addrs()
            .unwrap_or_default();
        let exists =
            addresses.any(|address| TcpStream::connect_timeout(&address, KNOCK_TIMEOUT).is_ok());
        if exists {
            self.shared.state().collector_exists = true;
            self.shared.wake_packer.notify_one();
        }
        exists
    }

    fn send(&mut self, key: Key) {
        let shared = self.shared;
        if !self.collector_exists() {
            let spans = shared.state().ledger.discard(key);
            return shared.notices.no_collector(spans);
        }
        let mut delivered = 0;
        let failure = match keeper::fetch(shared, key) {
            Ok(None) => return,
            Ok(Some(batch)) => {
                let attempt = courier::attempt(&mut self.transport, batch);
                delivered = attempt.delivered;
                self.record(key, attempt)
            }
            Err(error) => Some(SendError::new(
                Verdict::Unavailable,
                format!("cannot read the spool: {error}"),
            )),
        };
        match failure {
            Some(failure) => self.failed(key, &failure),
            None => self.answered(delivered > 0),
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
        let place = state.ledger.take(key);
        state.ledger.counts.delivered += attempt.delivered;
        state.ledger.counts.rejected += attempt.rejected;
        if let Some(batch) = unsent {
            state.ledger.put(key, Place::Memory(batch));
        }
        drop(state);
        if let (Some(Place::Disk(entry)), Some(spool)) = (place, spool.as_mut()) {
            spool.remove(&entry);
        }
        drop(spool);
        if let Some(rejection) = attempt.rejection {
            shared.notices.rejected(attempt.rejected, &rejection);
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
        state.backoff.failed(failure.verdict, is_awaited);
        state.failure = Some(failure.clone());
        state.failures += 1;
        let counts = state.ledger.counts;
        drop(state);
        (self.last_failed, self.outage_to) = (Some(key), Some(counts.ended));
        shared.wake_packer.notify_one();
        shared.notices.failing(counts, failure);
        if failure.verdict == Verdict::Misdirected
            && let Some(spool) = lock(&shared.spool).as_mut()
        {
            keeper::mark_misdirected(shared, spool);
        }
    }

    /// A collector that answers only to reject has not recovered.
    fn answered(&mut self, took_spans: bool) {
        let mut state = self.shared.state();
        if !state.phase.is_sending() {
            return;
        }
        state.backoff = Backoff::default();
        self.last_failed = None;
        // The packer also declares failures, when a request is stuck.
        if state.failure.take().is_some() {
            self.outage_to.get_or_insert(state.ledger.counts.ended);
            self.shared.wake_packer.notify_one();
        }
        let oldest = state.ledger.oldest();
        drop(state);
        if self
            .outage_to
            .take_if(|last| took_spans && oldest.is_none_or(|key| key > Key::Own(*last)))
            .is_some()
        {
            self.shared.notices.recovered();
        }
    }
}
