//! Spans that wait for their parents, and for whatever else is known of the same call.
//!
//! A span is sent when it ends, so its parent comes after it, and may take hours to.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::doubt::Doubt;
use super::forest::Forest;
use super::readiness::{LAG, PATIENCE, Pass, REPLY_PATIENCE, Ticket, lag};
use super::recent_spans::RecentSpans;
use crate::adopt::received::{Received, Role, SpanKey};
use crate::recent::Recent;
use crate::record::Outcome;

pub(super) const MAX_WAITING: usize = 150_000;
/// For each span that stays, the next pass is put off by this much, up to a second.
const REST_PER_SPAN: Duration = Duration::from_micros(20);
const NOTES_KEPT: usize = 50_000;
/// How many spans and log records are remembered, to know a batch that comes again.
const IDS_KEPT: usize = 100_000;

/// Where spans go when they leave the waiting list.
pub(super) trait Placed {
    fn has_span(&self, key: SpanKey) -> bool;
    /// `key` is that of a trace or a conversation.
    fn has_call_in(&self, key: u64) -> bool;
    fn add(&mut self, ready: Ready<'_>);
}

/// Spans whose turn it is. A parent comes before its children, and otherwise they are in order of start.
pub(super) struct Ready<'a> {
    pub(super) spans: Vec<&'a mut Received>,
    /// For each span, the position of its parent if that is among them.
    pub(super) parents: Vec<Option<usize>>,
    /// One for each span.
    pub(super) doubts: Vec<Option<Doubt>>,
    /// For each span whose parent is not among them, whether that may have come before it.
    pub(super) follows_parent: Vec<bool>,
}

pub(super) struct Waiting {
    /// In order of arrival, and side by side, since memory is quickest to read in sequence.
    /// Each is taken when it leaves, and dropped while it is still in the processor's cache.
    spans: VecDeque<Option<Received>>,
    /// One for each span.
    tickets: Vec<Ticket>,
    /// A file's order says less about time than a stream's.
    is_stream: bool,
    has_seen_disorder: bool,
    /// The latest start and end among the spans that have come.
    latest_start: u64,
    latest_end: u64,
    stayed_last_time: usize,
    last_pass: Option<Instant>,
    /// The latest end among the spans that have left.
    left_until: u64,
    seen: RecentSpans<()>,
    /// The latest end among the spans that `seen` has forgotten, and among those that it will forget next.
    forgotten_until: [u64; 2],
    seen_count: usize,
    notes: Recent<Box<Received>>,
    /// The aliases of the model calls that have come.
    model_calls: Recent<()>,
    /// For each agent in a session, when the last of those that begin a turn ended.
    replied_until: Recent<u64>,
}

impl Waiting {
    pub(super) fn new(is_stream: bool) -> Self {
        Self {
            spans: VecDeque::new(),
            tickets: Vec::new(),
            is_stream,
            has_seen_disorder: !is_stream,
            latest_start: 0,
            latest_end: 0,
            stayed_last_time: 0,
            last_pass: None,
            left_until: 0,
            forgotten_until: [0; 2],
            seen_count: 0,
            seen: RecentSpans::new(IDS_KEPT),
            notes: Recent::new(NOTES_KEPT),
            model_calls: Recent::new(NOTES_KEPT),
            replied_until: Recent::new(NOTES_KEPT),
        }
    }

    /// Whether a span or log record comes for the first time.
    pub(super) fn is_new(&mut self, key: SpanKey) -> bool {
        let is_new = !self.seen.contains(key);
        if is_new {
            self.seen.insert(key, ());
            self.seen_count += 1;
            if self.seen_count.is_multiple_of(IDS_KEPT) {
                self.forgotten_until = [self.forgotten_until[1], self.latest_end];
            }
        }
        is_new
    }

    #[inline(always)]
    pub(super) fn push(&mut self, span: Received, now: Instant) {
        self.has_seen_disorder |= span.end < self.latest_start;
        self.latest_start = span.start.max(self.latest_start);
        self.latest_end = span.end.max(self.latest_end);
        match (&span.role, span.alias) {
            (Role::Note(_), Some(alias)) => self.add_note(alias, Box::new(span)),
            (Role::Note(_) | Role::Ignored, _) => {}
            _ => {
                if span.conversation.is_some() && span.model_call().is_some() {
                    self.add_reply(&span);
                }
                self.tickets.push(Ticket::new(&span, now, self.left_until));
                // Doubled, the ring would go through twice the memory that it needs.
                if self.spans.len() == self.spans.capacity() {
                    self.spans.reserve_exact(self.spans.len() / 8 + 16);
                }
                self.spans.push_back(Some(span));
            }
        }
    }

    fn add_reply(&mut self, call: &Received) {
        call.alias
            .inspect(|&alias| self.model_calls.insert(alias, ()));
        let until = self.replied_until.peek(call.agent_key());
        if call.begins_turn() && until.is_none_or(|&until| until < call.end) {
            self.replied_until.insert(call.agent_key(), call.end);
        }
    }

    fn add_note(&mut self, alias: u64, mut note: Box<Received>) {
        (self.notes.remove(alias)).inspect(|earlier| note.fill_from(earlier));
        self.notes.insert(alias, note);
    }

    pub(super) fn amend(&mut self, change: impl Fn(&mut Received)) {
        for (ticket, span) in self.tickets.iter_mut().zip(self.spans.iter_mut().flatten()) {
            change(span);
            ticket.renew(span);
        }
    }

    /// Whether enough have come to pay for a pass over all that wait.
    pub(super) fn is_crowded(&self) -> bool {
        let enough = lag(self.has_seen_disorder).max(self.stayed_last_time / 2);
        self.spans.len() >= self.stayed_last_time + enough
    }

    /// Whether enough time has gone by to pay for a pass.
    pub(super) fn has_rested(&self, now: Instant) -> bool {
        let rest = REST_PER_SPAN * self.stayed_last_time.min(LAG) as u32;
        self.last_pass.is_none_or(|last| last + rest <= now)
    }

    /// Hands over the spans that can be placed at `now`, or all if there is no more to come.
    pub(super) fn release(&mut self, now: Option<Instant>, placed: &mut impl Placed) {
        self.last_pass = now;
        self.apply_notes();
        let forest = Forest::new(&self.tickets, |ticket| &ticket.link);
        self.find_earlier_parents(&forest);
        let mut is_ready = match now {
            Some(now) => {
                let pass = Pass {
                    tickets: &self.tickets,
                    forest: &forest,
                    now,
                    has_seen_disorder: self.has_seen_disorder,
                };
                pass.ready_tops(placed, |at| self.patience(self.spans[at].as_ref()?))
            }
            None => vec![true; self.spans.len()],
        };
        let mut doubts = self.doubts(&forest);
        if forest.tops.iter().filter(|&&top| !is_ready[top]).count() > MAX_WAITING {
            for &top in &forest.tops[..self.spans.len() / 2] {
                if !std::mem::replace(&mut is_ready[top], true) {
                    doubts[top] = Some(Doubt::Crowded);
                }
            }
        }
        let leaves = |at: usize| is_ready[forest.tops[at]];

        let mut slots: Vec<_> = self.spans.iter_mut().map(Some).collect();
        forest.in_groups(leaves, |group, parents| {
            let mut leaving = Vec::with_capacity(group.len());
            leaving.extend(group.iter().filter_map(|&at| slots[at].take()));
            let ends = group.iter().map(|&at| self.tickets[at].end);
            self.left_until = ends.fold(self.left_until, u64::max);
            let mut spans = Vec::with_capacity(group.len());
            spans.extend(leaving.iter_mut().filter_map(|slot| slot.as_mut()));
            placed.add(Ready {
                spans,
                parents,
                doubts: group.iter().map(|&at| doubts[forest.tops[at]]).collect(),
                follows_parent: (group.iter())
                    .map(|&at| self.tickets[at].follows_parent == Some(true))
                    .collect(),
            });
            leaving.into_iter().for_each(|slot| *slot = None);
        });
        self.remove(leaves);
    }

    /// For each span at the top of a tree, whether a span of that is late.
    fn doubts(&self, forest: &Forest) -> Vec<Option<Doubt>> {
        let mut doubts = vec![None; self.tickets.len()];
        let tickets = self.tickets.iter().zip(&forest.tops);
        for (_, &top) in tickets.filter(|(ticket, _)| ticket.is_late) {
            doubts[top] = Some(Doubt::Late);
        }
        doubts
    }

    /// Looks for the parents of the trees' tops among the spans that have come, while those are known.
    fn find_earlier_parents(&mut self, forest: &Forest) {
        let spans = self.tickets.iter_mut().zip(&self.spans).enumerate();
        for (_, (ticket, span)) in spans.filter(|&(at, _)| forest.tops[at] == at) {
            let Some(parent) = ticket.link.parent.filter(|_| !ticket.needs_no_parent) else {
                continue;
            };
            // An agent's parent is often in another process.
            let may_be_forgotten = ticket.link.start < self.forgotten_until[0]
                && span
                    .as_ref()
                    .is_some_and(|span| !matches!(span.role, Role::Agent(_)));
            let has_come = || (self.is_stream && may_be_forgotten) || self.seen.contains(parent);
            ticket.follows_parent.get_or_insert_with(has_come);
        }
    }

    fn apply_notes(&mut self) {
        let spans = self.tickets.iter_mut().zip(&mut self.spans);
        for (ticket, span) in spans.filter(|(ticket, _)| ticket.is_shared) {
            if let Some(span) = span
                && let Some(note) = span.alias.and_then(|alias| self.notes.remove(alias))
            {
                span.fill_from(&note);
                ticket.renew(span);
            }
        }
    }

    /// Those that leave are mostly the oldest, so the few that stay among them move to the back.
    fn remove(&mut self, leaves: impl Fn(usize) -> bool) {
        let mut gone = self.spans.len();
        for at in (0..gone).rev().filter(|&at| !leaves(at)) {
            gone -= 1;
            if at != gone {
                self.spans.swap(at, gone);
                self.tickets.swap(at, gone);
            }
        }
        self.spans.drain(..gone);
        self.tickets.drain(..gone);
        self.stayed_last_time = self.spans.len();
    }

    /// How long `span` waits for another record, if it expects one.
    fn patience(&self, span: &Received) -> Option<Duration> {
        // An agent gets one reply at a time, so any that ends after a call's start is proof enough.
        let has_reply = || {
            let until = self.replied_until.peek(span.agent_key());
            until.is_some_and(|&until| span.start <= until)
                || span
                    .asked_by
                    .is_some_and(|alias| self.model_calls.contains(alias))
        };
        if span.may_precede_reply && !has_reply() {
            return Some(REPLY_PATIENCE);
        }
        // A tool call with an alias gets a note with its arguments, unless it was refused.
        let lacks_note =
            span.alias.is_some() && span.tool_call().is_some_and(|call| call.bytes_in.is_none());
        (lacks_note && span.outcome != Outcome::Refused).then_some(PATIENCE)
    }
}
