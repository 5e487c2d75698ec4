//! Spans that have ended and wait to be encoded, already cut into batches.

use std::collections::VecDeque;
use std::time::Instant;

use crate::record::Ended;
use crate::setup::settings::Batching;

/// Holds a burst of 100,000 ordinary spans even if the packer gets no time to run.
const MAX_QUEUE_BYTES: usize = 192 << 20;
/// Keeps a request below the 4 MiB at which gRPC servers stop.
const MAX_CHUNK_BYTES: usize = 2 << 20;

pub(super) struct Chunk {
    pub(super) spans: Vec<Ended>,
    /// The number of its first span among all that ended, from 1.
    pub(super) first: u64,
    bytes: usize,
    /// When it is to be sent even if it is not full.
    due: Instant,
}

pub(super) struct Queue {
    limits: Batching,
    chunks: VecDeque<Chunk>,
    spans: usize,
    bytes: usize,
}

impl Queue {
    pub(super) fn new(limits: Batching) -> Self {
        Self {
            limits,
            chunks: VecDeque::new(),
            spans: 0,
            bytes: 0,
        }
    }

    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.spans < self.limits.queue_spans && self.bytes + bytes <= MAX_QUEUE_BYTES
    }

    /// Says whether the span filled a chunk.
    pub(super) fn push(&mut self, span: Ended, bytes: usize, number: u64) -> bool {
        let limits = self.limits;
        if self.chunks.back().is_none_or(|chunk| chunk.is_full(limits)) {
            self.chunks.push_back(Chunk {
                spans: Vec::with_capacity(limits.batch_spans.min(512)),
                first: number,
                bytes: 0,
                due: Instant::now() + limits.delay,
            });
        }
        self.spans += 1;
        self.bytes += bytes;
        self.chunks.back_mut().is_some_and(|chunk| {
            chunk.spans.push(span);
            chunk.bytes += bytes;
            chunk.is_full(limits)
        })
    }

    /// Makes every span due by `time`, and says whether that is sooner than before.
    pub(super) fn make_due_by(&mut self, time: Instant) -> bool {
        let later = self.chunks.back_mut().filter(|chunk| chunk.due > time);
        later.map(|chunk| chunk.due = time).is_some()
    }

    /// The number of the oldest span.
    pub(super) fn first(&self) -> Option<u64> {
        self.chunks.front().map(|chunk| chunk.first)
    }

    /// When the oldest chunk is to be sent: at once if it is full.
    pub(super) fn due(&self, now: Instant) -> Option<Instant> {
        self.chunks
            .front()
            .map(|chunk| match chunk.is_full(self.limits) {
                true => now,
                false => chunk.due,
            })
    }

    pub(super) fn pop(&mut self) -> Option<Chunk> {
        let chunk = self.chunks.pop_front()?;
        self.spans -= chunk.spans.len();
        self.bytes -= chunk.bytes;
        Some(chunk)
    }
}

impl Chunk {
    fn is_full(&self, limits: Batching) -> bool {
        self.spans.len() >= limits.batch_spans || self.bytes >= MAX_CHUNK_BYTES
    }
}
