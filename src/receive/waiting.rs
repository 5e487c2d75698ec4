//! Spans that wait for their parents, and for whatever else is known of the same call.
//!
//! A span is sent when it ends, so its parent comes after it, and may take hours to.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::forest::{Forest, Link};
use super::recent::Recent;
use crate::adopt::received::{Received, Role, SpanKey};
use crate::record::Outcome;

pub(super) const MAX_WAITING: usize = 100_000;
/// How long every span waits for others of the same moment, which another exporter may bring.
const SETTLE: Duration = Duration::from_secs(1);
/// How long it waits for a view of the same call that should come, and may not.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const NOTES_KEPT: usize = 50_000;

/// Where spans go when they leave the waiting list.
pub(super) trait Placed {
    fn has_span(&self, key: SpanKey) -> bool;
    fn has_call_in_trace(&self, key: u64) -> bool;
    fn add(&mut self, ready: Ready<'_>);
}

/// Spans whose turn it is. A parent comes before its children, and otherwise they are in order of start.
pub(super) struct Ready<'a> {
    pub(super) spans: Vec<&'a mut Received>,
    /// For each span, the position of its parent if that is among them.
    pub(super) parents: Vec<Option<usize>>,
    /// Whether some had to go without their parents, to make room.
    pub(super) overflowed: bool,
}

/// What decides when a span leaves. A pass reads these often, and the large spans hardly at all.
struct Ticket {
    link: Link,
    lane: u64,
    arrived: Instant,
    is_model_call: bool,
    is_agents_tool_call: bool,
    needs_no_parent: bool,
    /// Whether another record has a part in it.
    is_shared: bool,
}

impl Ticket {
    fn new(span: &Received, arrived: Instant) -> Self {
        Self {
            link: Link {
                key: span.key(),
                parent: span.parent_key(),
                start: span.start,
            },
            lane: span.lane(),
            arrived,
            is_model_call: span.model_call().is_some(),
            is_agents_tool_call: span.tool_call().is_some() && !span.is_served(),
            needs_no_parent: span.is_served() || matches!(span.role, Role::Recorded(..)),
            is_shared: span.alias.or(span.asked_by).is_some(),
        }
    }
}

pub(super) struct Waiting {
    /// In order of arrival, and side by side, since memory is quickest to read in sequence.
    spans: VecDeque<Received>,
    /// One for each span.
    tickets: Vec<Ticket>,
    /// A span that this many have followed has settled, however fast they came.
    lag: usize,
    left_last_time: usize,
    notes: Recent<Box<Received>>,
    /// The aliases of the model calls that have come.
    model_calls: Recent<()>,
}

impl Waiting {
    pub(super) fn new(lag: usize) -> Self {
        Self {
            spans: VecDeque::new(),
            tickets: Vec::new(),
            lag,
            left_last_time: 0,
            notes: Recent::new(NOTES_KEPT),
            model_calls: Recent::new(NOTES_KEPT),
        }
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
                self.tickets.push(Ticket::new(&span, now));
                self.spans.push_back(span);
            }
        }
    }

    /// Whether enough have come to pay for a pass over all that wait.
    pub(super) fn is_crowded(&self) -> bool {
        self.spans.len() >= self.left_last_time + self.lag.max(self.left_last_time / 2)
    }

    /// Hands over the spans that can be placed at `now`, or all if there is no more to come.
    pub(super) fn release(&mut self, now: Option<Instant>, placed: &mut impl Placed) {
        self.apply_notes();
        let forest = Forest::new(&self.tickets, |ticket| &ticket.link);
        let mut is_ready = match now {
            Some(now) => self.ready_tops(&forest, now, placed),
            None => vec![true; self.spans.len()],
        };
        let stuck = |is_ready: &[bool]| forest.tops.iter().filter(|&&top| !is_ready[top]).count();
        let overflowed = stuck(&is_ready) > MAX_WAITING + self.lag;
        if overflowed {
            (forest.tops[..self.spans.len() / 2].iter()).for_each(|&top| is_ready[top] = true);
        }
        let leaves = |at: usize| is_ready[forest.tops[at]];

        let mut slots: Vec<_> = self.spans.iter_mut().map(Some).collect();
        forest.in_groups(leaves, |group, parents| {
            let mut spans = Vec::with_capacity(group.len());
            spans.extend(group.iter().filter_map(|&at| slots[at].take()));
            placed.add(Ready {
                spans,
                parents,
                overflowed,
            });
        });
        self.remove(leaves);
    }

    fn apply_notes(&mut self) {
        let spans = self.tickets.iter_mut().zip(&mut self.spans);
        for (ticket, span) in spans.filter(|(ticket, _)| ticket.is_shared) {
            if let Some(note) = span.alias.and_then(|alias| self.notes.remove(alias)) {
                span.fill_from(&note);
                *ticket = Ticket::new(span, ticket.arrived);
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
        self.left_last_time = self.spans.len();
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
        let mut settled_until: HashMap<u64, u64> = HashMap::default();
        for (at, (ticket, is_free)) in tickets.iter().zip(&mut is_free).enumerate() {
            let is_before = |&from| ticket.link.start < from;
            *is_free = *is_free && held_from.get(&ticket.lane).is_none_or(is_before);
            if *is_free && (at + self.lag < tickets.len() || has_waited(ticket, SETTLE)) {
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

    /// A tool call with an alias gets a note with its arguments, unless it was refused.
    fn expects_more(&self, span: &Received) -> bool {
        let lacks_note =
            span.alias.is_some() && span.tool_call().is_some_and(|call| call.bytes_in.is_none());
        (lacks_note && span.outcome != Outcome::Refused)
            || span
                .asked_by
                .is_some_and(|alias| !self.model_calls.contains(alias))
    }

    /// The missing parents that need not be waited for. If a trace's first call hangs from one, along
    /// with both model and tool calls, that is the main agent's span, which ends last of all.
    fn main_loops(&self, forest: &Forest, placed: &impl Placed) -> HashSet<SpanKey> {
        let has_no_parent = |&top: &usize| self.tickets[top].link.parent.is_none();
        if forest.tops.iter().all(has_no_parent) {
            return HashSet::default();
        }
        let mut first_calls: HashMap<u64, (u64, Option<SpanKey>)> = HashMap::default();
        let (mut with_models, mut with_tools) = (HashSet::default(), HashSet::default());
        for (ticket, &top) in self.tickets.iter().zip(&forest.tops) {
            let missing = self.tickets[top].link.parent;
            if ticket.is_model_call {
                with_models.extend(missing);
            } else if ticket.is_agents_tool_call {
                with_tools.extend(missing);
            } else {
                continue;
            }
            let call = (ticket.link.start, missing);
            let first = first_calls.entry(ticket.link.key.trace).or_insert(call);
            *first = call.min(*first);
        }
        let is_loop =
            |parent: &SpanKey| with_models.contains(parent) && with_tools.contains(parent);
        let of_trace = |(trace, (_, missing)): (u64, (u64, Option<SpanKey>))| {
            missing.filter(|parent| is_loop(parent) && !placed.has_call_in_trace(trace))
        };
        first_calls.into_iter().filter_map(of_trace).collect()
    }
}
