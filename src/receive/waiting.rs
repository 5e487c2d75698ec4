//! Spans that wait for their parents, and for whatever else is known of the same call.
//!
//! A span is sent when it ends, so its parent comes after it, and may take hours to.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::recent::Recent;
use crate::adopt::received::{Received, Role, key};
use crate::record::Outcome;

pub(super) const MAX_WAITING: usize = 100_000;
/// How long every span waits for others of the same moment, which another exporter may bring.
const SETTLE: Duration = Duration::from_secs(1);
/// How long it waits for a view of the same call that should come, and may not.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const NOTES_KEPT: usize = 50_000;

/// What has left the waiting list.
pub(super) trait Placed {
    fn has_span(&self, key: u64) -> bool;
    fn has_call_in_trace(&self, key: u64) -> bool;
}

/// Spans whose turn it is. A parent comes before its children, and otherwise they are in order of start.
pub(super) struct Ready {
    #[allow(clippy::vec_box, reason = "they are large, and come and go boxed")]
    pub(super) spans: Vec<Box<Received>>,
    /// For each span, the position of its parent if that is among them.
    pub(super) parents: Vec<Option<usize>>,
    /// Whether some had to go without their parents, to make room.
    pub(super) overflowed: bool,
}

pub(super) struct Waiting {
    /// In order of arrival.
    spans: Vec<(Box<Received>, Instant)>,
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
            spans: Vec::new(),
            lag,
            left_last_time: 0,
            notes: Recent::new(NOTES_KEPT),
            model_calls: Recent::new(NOTES_KEPT),
        }
    }

    pub(super) fn push(&mut self, mut span: Box<Received>, now: Instant) {
        match (&span.role, span.alias) {
            (Role::Note(_), Some(alias)) => {
                self.notes
                    .remove(alias)
                    .inspect(|earlier| span.fill_from(earlier));
                self.notes.insert(alias, span);
            }
            (Role::Note(_) | Role::Ignored, _) => {}
            (_, alias) => {
                if let Some(alias) = alias.filter(|_| span.model_call().is_some()) {
                    self.model_calls.insert(alias, ());
                }
                self.spans.push((span, now));
            }
        }
    }

    /// Whether enough have come to pay for a pass over all that wait.
    pub(super) fn is_crowded(&self) -> bool {
        self.spans.len() >= self.left_last_time + self.lag.max(self.left_last_time / 2)
    }

    /// Takes the spans that can be placed at `now`, or all of them if there is no more to come.
    pub(super) fn take(&mut self, now: Option<Instant>, placed: &impl Placed) -> Ready {
        for (span, _) in &mut self.spans {
            if let Some(note) = span.alias.and_then(|alias| self.notes.remove(alias)) {
                span.fill_from(&note);
            }
        }
        let forest = Forest::new(&self.spans);
        let mut is_ready = match now {
            Some(now) => self.ready_tops(&forest, now, placed),
            None => vec![true; self.spans.len()],
        };
        let stuck = |is_ready: &[bool]| forest.tops.iter().filter(|&&top| !is_ready[top]).count();
        let overflowed = stuck(&is_ready) > MAX_WAITING + self.lag;
        if overflowed {
            (forest.tops[..self.spans.len() / 2].iter()).for_each(|&top| is_ready[top] = true);
        }

        let mut order: Vec<usize> = (0..self.spans.len())
            .filter(|&at| is_ready[forest.tops[at]])
            .collect();
        order.sort_by_key(|&at| forest.ranks[at]);
        let mut positions = vec![0; self.spans.len()];
        order
            .iter()
            .enumerate()
            .for_each(|(position, &at)| positions[at] = position);
        let parents = order
            .iter()
            .map(|&at| Some(positions[forest.parents[at]?]))
            .collect();
        let mut slots: Vec<_> = self.spans.drain(..).map(Some).collect();
        let spans = order
            .iter()
            .filter_map(|&at| Some(slots[at].take()?.0))
            .collect();
        self.spans.extend(slots.into_iter().flatten());
        self.left_last_time = self.spans.len();
        Ready {
            spans,
            parents,
            overflowed,
        }
    }

    /// For each span at the top of a tree, whether its tree can be placed.
    fn ready_tops(&self, forest: &Forest, now: Instant, placed: &impl Placed) -> Vec<bool> {
        let loops = self.main_loops(forest, placed);
        let mut is_free = vec![false; self.spans.len()];
        for (at, (span, _)) in self.spans.iter().enumerate() {
            let is_known = |parent| placed.has_span(parent) || loops.contains(&parent);
            let needs_no_parent = span.is_served() || matches!(span.role, Role::Recorded(..));
            is_free[at] = forest.parents[at].is_none()
                && (needs_no_parent || span.parent_key().is_none_or(is_known));
        }
        // What began after a held call waits with it, or its turn would seem to have had no call.
        let mut held_from: HashMap<u64, u64> = HashMap::default();
        for (at, (span, arrived)) in self.spans.iter().enumerate() {
            if self.expects_more(span) && now.saturating_duration_since(*arrived) < PATIENCE {
                is_free[forest.tops[at]] = false;
                let from = held_from.entry(span.lane()).or_insert(u64::MAX);
                *from = span.start.min(*from);
            }
        }
        for ((span, _), is_free) in self
            .spans
            .iter()
            .zip(&mut is_free)
            .filter(|_| !held_from.is_empty())
        {
            *is_free &= held_from
                .get(&span.lane())
                .is_none_or(|&from| span.start < from);
        }
        // What began before a settled span goes with it, so that a tool call finds its turn.
        let mut settled_until: HashMap<u64, u64> = HashMap::default();
        for (at, (span, arrived)) in self.spans.iter().enumerate().filter(|(at, _)| is_free[*at]) {
            if now.saturating_duration_since(*arrived) >= SETTLE || at + self.lag < self.spans.len()
            {
                let until = settled_until.entry(span.lane()).or_default();
                *until = span.start.max(*until);
            }
        }
        let is_settled = |span: &Received| {
            settled_until
                .get(&span.lane())
                .is_some_and(|&until| span.start <= until)
        };
        let spans = self.spans.iter().zip(is_free);
        spans
            .map(|((span, _), is_free)| is_free && is_settled(span))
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
    fn main_loops(&self, forest: &Forest, placed: &impl Placed) -> HashSet<u64> {
        let mut first_calls: HashMap<u64, (u64, Option<u64>)> = HashMap::default();
        let (mut with_models, mut with_tools) = (HashSet::default(), HashSet::default());
        for (at, (span, _)) in self.spans.iter().enumerate() {
            let missing = self.spans[forest.tops[at]].0.parent_key();
            if span.model_call().is_some() {
                with_models.extend(missing);
            } else if span.tool_call().is_some() && !span.is_served() {
                with_tools.extend(missing);
            } else {
                continue;
            }
            let first = first_calls
                .entry(key(span.trace_id))
                .or_insert((span.start, missing));
            *first = (*first).min((span.start, missing));
        }
        first_calls.retain(|&trace, _| !placed.has_call_in_trace(trace));
        let missing = first_calls.into_values().filter_map(|(_, missing)| missing);
        missing
            .filter(|parent| with_models.contains(parent) && with_tools.contains(parent))
            .collect()
    }
}

/// How the waiting spans hang together. Each list has an entry for each span.
struct Forest {
    parents: Vec<Option<usize>>,
    tops: Vec<usize>,
    /// The start, made no earlier than the parent's, and the depth.
    ranks: Vec<(u64, usize)>,
}

impl Forest {
    fn new(spans: &[(Box<Received>, Instant)]) -> Self {
        const UNSEEN: usize = usize::MAX;
        const ON_PATH: usize = usize::MAX - 1;
        let positions: HashMap<u64, usize> = spans
            .iter()
            .enumerate()
            .map(|(at, (span, _))| (span.key(), at))
            .collect();
        let parent = |(span, _): &(Box<Received>, _)| positions.get(&span.parent_key()?).copied();
        let mut parents: Vec<_> = spans.iter().map(parent).collect();
        let (mut tops, mut ranks) = (vec![UNSEEN; spans.len()], vec![(0, 0); spans.len()]);
        let mut path = Vec::new();
        for first in 0..spans.len() {
            let mut next = Some(first);
            while let Some(at) = next.filter(|&at| tops[at] == UNSEEN) {
                tops[at] = ON_PATH;
                path.push(at);
                // A cycle of ids is cut where it closes.
                parents[at].take_if(|parent| tops[*parent] == ON_PATH);
                next = parents[at];
            }
            for at in path.drain(..).rev() {
                let start = spans[at].0.start;
                (tops[at], ranks[at]) = match parents[at] {
                    Some(parent) => (
                        tops[parent],
                        (start.max(ranks[parent].0), ranks[parent].1 + 1),
                    ),
                    None => (at, (start, 0)),
                };
            }
        }
        Self {
            parents,
            tops,
            ranks,
        }
    }
}
