//! The thread that encodes spans, and moves batches from memory to the spool when they wait.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use opentelemetry_sdk::Resource;

use super::backlog::{Key, Location};
use super::queue::Chunk;
use super::spooling;
use super::state::{Phase, Shared, State, sleep};
use crate::export::batch::Batch;
use crate::export::transport::SendError;
use crate::fork;
use crate::record::Ended;
use crate::sync::lock;

/// A batch that the collector has not taken by then goes to disk, where no signal can lose it.
const SPILL_AFTER: Duration = Duration::from_millis(500);
/// Encoded batches beyond this size wait on disk.
const SPILL_ABOVE_BYTES: usize = 8 << 20;
/// Where the disk cannot be used, the oldest batches beyond this size are dropped.
const MAX_MEMORY_BYTES: usize = 64 << 20;
/// A request that has had no answer for this long is treated as failing.
const STUCK_AFTER: Duration = Duration::from_secs(4);
const RETRY_SPOOL_AFTER: Duration = Duration::from_secs(1);

pub(super) type Encode = Box<dyn Fn(&Resource, Vec<Ended>) -> Batch + Send + Sync>;

enum Job {
    Pack(Chunk),
    Spill(Key),
    ReportOverflow(u64),
    ReportStuck,
    Close,
}

struct Packer<'a> {
    shared: &'a Shared,
    /// After a failed write, the spool is left alone until then.
    retry_spool_at: Option<Instant>,
}

/// `resource` changes when a tracer provider of the application's own adopts our processor.
pub(super) fn run(shared: &Shared, resource: &Mutex<Resource>, encode: &Encode) {
    let mut packer = Packer {
        shared,
        retry_spool_at: None,
    };
    loop {
        let job = packer.next_job();
        let _busy = fork::postpone();
        match job {
            Job::Pack(chunk) => {
                let resource = lock(resource).clone();
                packer.pack(chunk, &resource, encode);
            }
            Job::Spill(key) => {
                if !spooling::spill(shared, key) {
                    packer.retry_spool_at = Some(Instant::now() + RETRY_SPOOL_AFTER);
                }
            }
            Job::ReportOverflow(spans) => shared.alerts.dropped(spans, "the queue was full"),
            Job::ReportStuck => {
                let counts = shared.state().backlog.counts;
                shared
                    .alerts
                    .failing(counts, &SendError::no_answer(STUCK_AFTER));
            }
            Job::Close => return packer.close(),
        }
        shared.update(|state| state.packing = None);
    }
}

impl Packer<'_> {
    fn next_job(&self) -> Job {
        let mut state = self.shared.state();
        // Under steady load, staying awake for one delay spares each batch's first span a wake-up.
        let linger_until = Instant::now() + self.shared.settings.batching.delay;
        loop {
            let now = Instant::now();
            let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
            let (to_spill, spill_at) = self.next_spill(&state, now).unzip();
            let stuck_at = stuck_time(&state, now);
            let is_flushed = state
                .queue
                .first()
                .is_some_and(|first| first <= state.flush_to);
            if state.overflowed > 0 {
                return Job::ReportOverflow(std::mem::take(&mut state.overflowed));
            }
            if is_due(stuck_at) && !state.sending.is_empty() {
                state.failure = Some(SendError::no_answer(STUCK_AFTER));
                return Job::ReportStuck;
            }
            if is_due(spill_at)
                && let Some(key) = to_spill
            {
                state.packing = Some(key);
                return Job::Spill(key);
            }
            if (is_due(state.queue.due(now)) || is_flushed || state.phase != Phase::Running)
                && let Some(chunk) = state.queue.pop()
            {
                state.packing = Some(Key::Own(chunk.first));
                return Job::Pack(chunk);
            }
            if !state.phase.is_sending() {
                return Job::Close;
            }
            let pack_at = state
                .queue
                .due(now)
                .or((now < linger_until).then_some(linger_until));
            state.packer_is_idle = pack_at.is_none();
            let until = [pack_at, spill_at, stuck_at].into_iter().flatten().min();
            state = sleep(&self.shared.wake_packer, state, until);
        }
    }

    /// Which batch in memory is next to go to disk and when, if nothing changes.
    fn next_spill(&self, state: &State, now: Instant) -> Option<(Key, Instant)> {
        if !state.collector_exists || self.shared.settings.spool.is_none() {
            return None;
        }
        let in_memory = state.backlog.in_memory();
        let (&oldest, &(_, since)) = in_memory.first_key_value()?;
        let is_urgent = state.failure.is_some()
            || state.backlog.memory_bytes() > SPILL_ABOVE_BYTES
            || !state.phase.is_sending();
        let (key, time) = if is_urgent {
            (*in_memory.last_key_value()?.0, now)
        } else if oldest <= Key::Own(state.flush_to) {
            (oldest, state.spill_flushed_at.min(since + SPILL_AFTER))
        } else {
            (oldest, since + SPILL_AFTER)
        };
        Some((key, time.max(self.retry_spool_at.unwrap_or(time))))
    }

    fn pack(&self, chunk: Chunk, resource: &Resource, encode: &Encode) {
        let (key, spans) = (Key::Own(chunk.first), chunk.spans.len() as u64);
        // Spans that may not have been redacted must not leave.
        let encoded = catch_unwind(AssertUnwindSafe(|| encode(resource, chunk.spans)))
            .map_err(|_| "encoding them panicked".to_owned());

        let mut state = self.shared.state();
        let backlog = &mut state.backlog;
        backlog.counts.pending -= spans;
        let (dropped, reason) = match encoded {
            Ok(batch) => {
                backlog.put(key, Location::Memory(batch));
                (
                    shed_memory(&mut state),
                    "memory is full and the spool cannot take them".to_owned(),
                )
            }
            Err(reason) => {
                backlog.counts.dropped += spans;
                (spans, reason)
            }
        };
        drop(state);
        self.shared.wake_sender.notify_all();
        if dropped > 0 {
            self.shared.alerts.dropped(dropped, &reason);
        }
    }

    /// Keeps what can be kept, counts the rest as dropped, and leaves the spool to others.
    fn close(&self) {
        let shared = self.shared;
        let state = shared.state();
        let keys: Vec<_> = state.backlog.in_memory().keys().copied().collect();
        let collector_exists = state.collector_exists;
        drop(state);
        let mut dropped = 0;
        for key in keys {
            if !(collector_exists && spooling::spill(shared, key)) {
                dropped += shared.state().backlog.discard(key);
            }
        }
        spooling::close(shared);
        match dropped {
            0 => {}
            _ if collector_exists => shared.alerts.dropped(
                dropped,
                "they could be neither sent nor spooled before exit",
            ),
            _ => shared.alerts.no_collector(dropped),
        }
        shared.enter(Phase::Closed);
    }
}

/// When the request under way, or one that is about to start, would count as stuck.
fn stuck_time(state: &State, now: Instant) -> Option<Instant> {
    let since = state
        .sending_since()
        .or(state.backlog.oldest().map(|_| now));
    since
        .filter(|_| state.failure.is_none() && state.phase.is_sending())
        .map(|since| since + STUCK_AFTER)
}

/// Drops the oldest batches beyond the cap on memory, and says how many spans they had.
fn shed_memory(state: &mut State) -> u64 {
    let mut dropped = 0;
    while state.backlog.memory_bytes() > MAX_MEMORY_BYTES
        && let Some(&key) = state
            .backlog
            .in_memory()
            .keys()
            .find(|key| !state.sending.contains_key(key))
    {
        dropped += state.backlog.discard(key);
    }
    dropped
}
