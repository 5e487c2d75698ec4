//! When a span has waited long enough for its parent, and for those that ended before it.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::forest::{Forest, Link};
use super::waiting::Placed;
use crate::adopt::received::{Received, SpanKey};

/// How long every span waits for others of the same moment, which another exporter may bring.
const SETTLE: Duration = Duration::from_secs(1);
/// How long it waits at most while spans keep coming out of order.
const SETTLE_IN_DISORDER: Duration = Duration::from_secs(30);
/// A span that this many have followed has settled, however fast they came.
pub(super) const LAG: usize = 50_000;
/// The same, for a stream that has kept its order so far. This many stay in the processor's cache.
const LAG_IN_ORDER: usize = 8192;
/// How long it waits for a view of the same call that should come, and may not.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// How long a tool call waits for the end of the reply that asked for it.
pub(super) const REPLY_PATIENCE: Duration = Duration::from_secs(600);

pub(super) fn lag(has_seen_disorder: bool) -> usize {
    if has_seen_disorder { LAG } else { LAG_IN_ORDER }
}

/// What decides when a span leaves. A pass reads these often, and the large spans hardly at all.
pub(super) struct Ticket {
    pub(super) link: Link,
    pub(super) end: u64,
    lane: u64,
    arrived: Instant,
    /// Whether it ended before a span that had left when it came.
    pub(super) is_late: bool,
    /// Whether its parent has, or may have, come before it. None until a pass has looked.
    pub(super) follows_parent: Option<bool>,
    is_model_call: bool,
    is_agents_tool_call: bool,
    pub(super) needs_no_parent: bool,
    /// Only the spans above it tell whether such a call waits for approval.
    may_be_paused: bool,
    /// Whether another record has a part in it.
    pub(super) is_shared: bool,
}

impl Ticket {
    /// `left_until` is the latest end among the spans that have left.
    pub(super) fn new(span: &Received, arrived: Instant, left_until: u64) -> Self {
        let needs_no_parent = !span.needs_parent();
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
            follows_parent: None,
            is_model_call: span.model_call().is_some(),
            is_agents_tool_call: span.tool_call().is_some() && !span.is_served(),
            needs_no_parent,
            may_be_paused: span.may_be_paused,
            is_shared: span.alias.is_some() || span.may_precede_reply,
        }
    }

    /// For a span that has changed.
    pub(super) fn renew(&mut self, span: &Received) {
        *self = Self {
            is_late: self.is_late,
            follows_parent: self.follows_parent,
            ..Self::new(span, self.arrived, 0)
        };
    }
}

/// One look at all that wait.
pub(super) struct Pass<'a> {
    pub(super) tickets: &'a [Ticket],
    pub(super) forest: &'a Forest,
    pub(super) now: Instant,
    pub(super) has_seen_disorder: bool,
}

impl Pass<'_> {
    /// For each span at the top of a tree, whether its tree can be placed.
    pub(super) fn ready_tops(
        &self,
        placed: &impl Placed,
        patience: impl Fn(usize) -> Option<Duration>,
    ) -> Vec<bool> {
        let (tickets, forest, loops) = (self.tickets, self.forest, self.main_loops(placed));
        let is_known = |parent| placed.has_span(parent) || loops.contains(&parent);
        let is_free = |(at, ticket): (usize, &Ticket)| {
            forest.tops[at] == at
                && !(ticket.may_be_paused && ticket.follows_parent == Some(false))
                && (ticket.needs_no_parent || ticket.link.parent.is_none_or(is_known))
        };
        let mut is_free: Vec<_> = tickets.iter().enumerate().map(is_free).collect();
        // What began after a held tree waits with it, or its turn would seem to have had no call.
        let mut held_from: HashMap<u64, u64> = HashMap::default();
        for (at, ticket) in tickets.iter().enumerate() {
            if ticket.is_shared && patience(at).is_some_and(|time| !self.has_waited(ticket, time)) {
                is_free[forest.tops[at]] = false;
                // A sub-agent's call may be in another lane than the top of its tree.
                for held in [ticket, &tickets[forest.tops[at]]] {
                    let from = held_from.entry(held.lane).or_insert(u64::MAX);
                    *from = held.link.start.min(*from);
                }
            }
        }
        // What began before a settled span goes with it, so that a tool call finds its turn.
        let (lag, settle) = (lag(self.has_seen_disorder), self.settling_time());
        let mut settled_until: HashMap<u64, u64> = HashMap::default();
        for (at, (ticket, is_free)) in tickets.iter().zip(&mut is_free).enumerate() {
            let is_before = |&from| ticket.link.start < from;
            *is_free = *is_free && held_from.get(&ticket.lane).is_none_or(is_before);
            if *is_free && (at + lag < tickets.len() || self.has_waited(ticket, settle)) {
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
    fn settling_time(&self) -> Duration {
        let mut latest_starts: HashMap<u64, u64> = HashMap::default();
        let mut overtaken = self.tickets.iter().filter(|ticket| {
            let siblings = ticket.link.parent.map_or(ticket.lane, |parent| parent.span);
            let latest = latest_starts.entry(siblings).or_default();
            *latest = ticket.link.start.max(*latest);
            ticket.end < *latest && !ticket.needs_no_parent
        });
        let is_recent = |ticket: &Ticket| !self.has_waited(ticket, PATIENCE);
        match self.has_seen_disorder && overtaken.any(is_recent) {
            true => SETTLE_IN_DISORDER,
            false => SETTLE,
        }
    }

    fn has_waited(&self, ticket: &Ticket, time: Duration) -> bool {
        self.now.saturating_duration_since(ticket.arrived) >= time
    }

    /// The missing parents that need not be waited for. If the first call of a trace and of its
    /// conversation hangs from one, along with both model and tool calls, that is the main agent's
    /// span, which ends last of all.
    fn main_loops(&self, placed: &impl Placed) -> HashSet<SpanKey> {
        let missing = |at: usize| self.tickets[self.forest.tops[at]].link.parent;
        let lacks_parent = |(at, &top): (usize, &usize)| at == top && missing(at).is_some();
        if !self.forest.tops.iter().enumerate().any(lacks_parent) {
            return HashSet::default();
        }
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
