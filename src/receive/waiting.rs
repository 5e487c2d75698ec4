//! Spans that wait for their parents, and for whatever else is known of the same call.
//!
//! A span is sent when it ends, so its parent comes after it, and may take hours to.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::doubt::Doubt;
use super::forest::{Forest, Link};
use super::recent::Recent;
use super::recent_spans::RecentSpans;
use crate::adopt::received::{Received, Role, SpanKey};
use crate::record::Outcome;

pub(super) const MAX_WAITING: usize = 150_000;
/// How long every span waits for others of the same moment, which another exporter may bring.
const SETTLE: Duration = Duration::from_secs(1);
/// How long it waits at most while spans keep coming out of order.
const SETTLE_IN_DISORDER: Duration = Duration::from_secs(30);
/// A span that this many have followed has settled, however fast they came.
const LAG: usize = 50_000;
/// How long it waits for a view of the same call that should come, and may not.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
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
}

/// What decides when a span leaves. A pass reads these often, and the large spans hardly at all.
struct Ticket {
    link: Link,
    end: u64,
    lane: u64,
    arrived: Instant,
    /// Whether it ended before a span that had left when it came.
    is_late: bool,
    is_model_call: bool,
    is_agents_tool_call: bool,
    needs_no_parent: bool,
    /// Whether another record has a part in it.
    is_shared: bool,
}

impl Ticket {
    fn new(span: &Received, arrived: Instant, left_until: u64) -> Self {
        let needs_no_parent = span.is_served() || matches!(span.role, Role::Recorded(..));
        Self {
            link: Link {
                key: span.key(),
                parent: span.parent_key(),
                start: span.start,
            },
            end: span.end,
            lane: span.lane(),
            arrived,
            is_late: span.end < left_until && !needs_no_parent,
            is_model_call: span.model_call().is_some(),
            is_agents_tool_call: span.tool_call().is_some() && !span.is_served(),
            needs_no_parent,
            is_shared: span.alias.or(span.asked_by).is_some(),
        }
    }
}

pub(super) struct Waiting {
    /// In order of arrival, and side by side, since memory is quickest to read in sequence.
    spans: VecDeque<Received>,
    /// One for each span.
    tickets: Vec<Ticket>,
    stayed_last_time: usize,
    /// The latest end among the spans that have left.
    left_until: u64,
    seen: RecentSpans<()>,
    notes: Recent<Box<Received>>,
    /// The aliases of the model calls that have come.
    model_calls: Recent<()>,
}

impl Waiting {
    pub(super) fn new() -> Self {
        Self {
            spans: VecDeque::new(),
            tickets: Vec::new(),
            stayed_last_time: 0,
            left_until: 0,
            seen: RecentSpans::new(IDS_KEPT),
            notes: Recent::new(NOTES_KEPT),
            model_calls: Recent::new(NOTES_KEPT),
        }
    }

    /// Whether a span or log record comes for the first time.
    pub(super) fn is_new(&mut self, key: SpanKey) -> bool {
        let is_new = !self.seen.contains(key);
        if is_new {
            self.seen.insert(key, ());
        }
        is_new
    }

    #[inline]
    pub(super) fn push(&mut self, mut span: Received, now: Instant) {
        match (&span.role, span.alias) {
            (Role::Note(_), Some(alias)) => {
                self.notes
                    .remove(alias)
                    .inspect(|earlier| span.fill_from(earlier));
                self.notes.insert(alias, Box::new(span));
            }
            (Role::Note(_) | Role::Ignored, _) => {}
            (_, alias) => {
                if let Some(alias) = alias.filter(|_| span.model_call().is_some()) {
                    self.model_calls.insert(alias, ());
                }
                self.tickets.push(Ticket::new(&span, now, self.left_until));
                self.spans.push_back(span);
            }
        }
    }

    /// Whether enough have come to pay for a pass over all that wait.
    pub(super) fn is_crowded(&self) -> bool {
        self.spans.len() >= self.stayed_last_time + LAG.max(self.stayed_last_time / 2)
    }

    /// Hands over the spans that can be placed at `now`, or all if there is no more to come.
    pub(super) fn release(&mut self, now: Option<Instant>, placed: &mut impl Placed) {
        self.apply_notes();
        let forest = Forest::new(&self.tickets, |ticket| &ticket.link);
        let mut is_ready = match now {
            Some(now) => self.ready_tops(&forest, now, placed),
            None => vec![true; self.spans.len()],
        };
        let mut doubts = self.doubts(&forest, &is_ready, placed);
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
            let mut spans = Vec::with_capacity(group.len());
            spans.extend(group.iter().filter_map(|&at| slots[at].take()));
            let ends = spans.iter().map(|span| span.end);
            self.left_until = ends.fold(self.left_until, u64::max);
            placed.add(Ready {
                spans,
                parents,
                doubts: group.iter().map(|&at| doubts[forest.tops[at]]).collect(),
            });
        });
        self.remove(leaves);
    }

    /// For each span at the top of a tree that is ready.
    fn doubts(
        &self,
        forest: &Forest,
        is_ready: &[bool],
        placed: &impl Placed,
    ) -> Vec<Option<Doubt>> {
        let mut doubts = vec![None; self.tickets.len()];
        let is_forgotten = |parent| !placed.has_span(parent) && self.seen.contains(parent);
        for (at, (ticket, &top)) in self.tickets.iter().zip(&forest.tops).enumerate() {
            let needs_parent = at == top && is_ready[at] && !ticket.needs_no_parent;
            if needs_parent && ticket.link.parent.is_some_and(is_forgotten) {
                doubts[top] = Some(Doubt::Forgotten);
            } else if ticket.is_late {
                doubts[top].get_or_insert(Doubt::Late);
            }
        }
        doubts
    }

    fn apply_notes(&mut self) {
        let spans = self.tickets.iter_mut().zip(&mut self.spans);
        for (ticket, span) in spans.filter(|(ticket, _)| ticket.is_shared) {
            if let Some(note) = span.alias.and_then(|alias| self.notes.remove(alias)) {
                span.fill_from(&note);
                *ticket = Ticket {
                    is_late: ticket.is_late,
                    ..Ticket::new(span, ticket.arrived, 0)
                };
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

    /// For each span at the top of a tree, whether its tree can be placed.
    fn ready_tops(&self, forest: &Forest, now: Instant, placed: &impl Placed) -> Vec<bool> {
        let (tickets, loops) = (&self.tickets, self.main_loops(forest, placed));
        let has_waited =
            |ticket: &Ticket, time| now.saturating_duration_since(ticket.arrived) >= time;
        let is_known = |parent| placed.has_span(parent) || loops.contains(&parent);
        let is_free = |(at, ticket): (usize, &Ticket)| {
            forest.tops[at] == at
                && (ticket.needs_no_parent || ticket.link.parent.is_none_or(is_known))
        };
        let mut is_free: Vec<_> = tickets.iter().enumerate().map(is_free).collect();
        // What began after a held call waits with it, or its turn would seem to have had no call.
        let mut held_from: HashMap<u64, u64> = HashMap::default();
        for (at, ticket) in tickets.iter().enumerate() {
            if ticket.is_shared
                && self.expects_more(&self.spans[at])
                && !has_waited(ticket, PATIENCE)
            {
                is_free[forest.tops[at]] = false;
                let from = held_from.entry(ticket.lane).or_insert(u64::MAX);
                *from = ticket.link.start.min(*from);
            }
        }
        // What began before a settled span goes with it, so that a tool call finds its turn.
        let settle = self.settling_time(now);
        let mut settled_until: HashMap<u64, u64> = HashMap::default();
        for (at, (ticket, is_free)) in tickets.iter().zip(&mut is_free).enumerate() {
            let is_before = |&from| ticket.link.start < from;
            *is_free = *is_free && held_from.get(&ticket.lane).is_none_or(is_before);
            if *is_free && (at + LAG < tickets.len() || has_waited(ticket, settle)) {
                let until = settled_until.entry(ticket.lane).or_default();
                *until = ticket.link.start.max(*until);
            }
        }
        let is_settled = |ticket: &Ticket| {
            (settled_until.get(&ticket.lane)).is_some_and(|&until| ticket.link.start <= until)
        };
        let tickets = tickets.iter().zip(is_free);
        tickets
            .map(|(ticket, is_free)| is_free && is_settled(ticket))
            .collect()
    }

    /// One exporter sends siblings as they end. Where it does not, the rest may be far behind.
    fn settling_time(&self, now: Instant) -> Duration {
        let is_sorted = self.tickets.is_sorted_by_key(|ticket| ticket.end);
        let mut latest_starts: HashMap<u64, u64> = HashMap::default();
        let mut overtaken = self.tickets.iter().filter(|ticket| {
            let siblings = ticket.link.parent.map_or(ticket.lane, |parent| parent.span);
            let latest = latest_starts.entry(siblings).or_default();
            *latest = ticket.link.start.max(*latest);
            ticket.end < *latest && !ticket.needs_no_parent
        });
        let is_recent = |ticket: &Ticket| now.saturating_duration_since(ticket.arrived) < PATIENCE;
        match !is_sorted && overtaken.any(is_recent) {
            true => SETTLE_IN_DISORDER,
            false => SETTLE,
        }
    }

    /// A tool call with an alias gets a note with its arguments, unless it was refused.
    fn expects_more(&self, span: &Received) -> bool {
        let lacks_note =
            span.alias.is_some() && span.tool_call().is_some_and(|call| call.bytes_in.is_none());
        (lacks_note && span.outcome != Outcome::Refused)
            || span
                .asked_by
                .is_some_and(|alias| !self.model_calls.contains(alias))
    }

    /// The missing parents that need not be waited for. If the first call of a trace and of its
    /// conversation hangs from one, along with both model and tool calls, that is the main agent's
    /// span, which ends last of all.
    fn main_loops(&self, forest: &Forest, placed: &impl Placed) -> HashSet<SpanKey> {
        let missing = |at: usize| self.tickets[forest.tops[at]].link.parent;
        let (mut with_models, mut with_tools) = (HashSet::default(), HashSet::default());
        let calls = self.tickets.iter().enumerate();
        let calls = calls.filter(|(_, ticket)| ticket.is_model_call || ticket.is_agents_tool_call);
        for (at, ticket) in calls.clone() {
            match ticket.is_model_call {
                true => with_models.extend(missing(at)),
                false => with_tools.extend(missing(at)),
            }
        }
        with_models
            .retain(|&parent| with_tools.contains(&parent) && !placed.has_call_in(parent.trace));
        if with_models.is_empty() {
            return with_models;
        }
        let mut first_calls: HashMap<u64, (u64, usize)> = HashMap::default();
        for (at, ticket) in calls {
            for key in [ticket.link.key.trace, ticket.lane] {
                let call = (ticket.link.start, at);
                let first = first_calls.entry(key).or_insert(call);
                *first = call.min(*first);
            }
        }
        with_models.retain(|&parent| {
            let (_, at) = first_calls[&parent.trace];
            let lane = self.tickets[at].lane;
            missing(at) == Some(parent) && first_calls[&lane].1 == at && !placed.has_call_in(lane)
        });
        with_models
    }
}
