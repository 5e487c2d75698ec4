//! Gives each span its place in a run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use opentelemetry::trace::{SpanId, SpanKind};

use super::agents::{Agents, Work};
use super::doubt::Doubt;
use super::endings;
use super::output::Output;
use super::owners::Owners;
use super::place::{Ancestry, Place, below};
use super::readiness::PATIENCE;
use super::recent_spans::RecentSpans;
use super::runs::{End, MAX_OPEN_RUNS, Runs};
use super::same_call::{Fingerprint, RecentModelCalls, RecentToolCalls, merge_nested};
use super::waiting::{Placed, Ready};
use crate::adopt::received::{Received, Role, SpanKey};
use crate::recent::Recent;
use crate::record::{Detail, Position, RunRecord};

pub(super) const PLACES_KEPT: usize = 25_000;
/// How many of a server's views wait for the agent's.
const MAX_UNMATCHED: usize = 1024;
const UNTRACED_RESUME: &str = "the agent's trace ends in a pause for approval, or in a tool that \
    returned None. The Agents SDK reports nothing of a resumed run, unless one `with trace(..)` is \
    around both parts";

pub(super) struct Placer {
    pub(super) output: Output,
    pub(super) runs: Runs,
    places: RecentSpans<Place>,
    /// The places of parents that have not come. They are apart, to outlast any number of children.
    awaited: Recent<Place>,
    agents: Agents,
    owners: Owners,
    model_calls: RecentModelCalls,
    tool_calls: RecentToolCalls<Place>,
    unmatched: VecDeque<(Received, Instant)>,
}

impl Placed for Placer {
    fn has_span(&self, span: SpanKey) -> bool {
        let is_command =
            |run: &Arc<Position>| span == SpanKey::new(run.ids.trace_id(), run.ids.span_id());
        self.places.contains(span)
            || self.awaited.contains(span.span)
            || self.runs.command.as_ref().is_some_and(is_command)
    }

    fn has_call_in(&self, key: u64) -> bool {
        self.owners.spanless.has_call_in(key)
    }

    fn add(&mut self, mut ready: Ready<'_>) {
        let are_compared = merge_nested(&mut ready);
        let are_paused = endings::complete(&mut ready);
        let work = self.agents.find_work(
            &mut ready,
            |span| self.awaited.contains(span.span),
            |trace| self.owners.spanless.has_spanless_call_in(trace),
        );
        let mut is_parent = vec![false; ready.spans.len()];
        (ready.parents.iter().flatten()).for_each(|&parent| is_parent[parent] = true);
        // A large tree could push its own parents out of `places`.
        let mut insides: Vec<Option<Place>> = vec![None; ready.spans.len()];
        for (at, span) in ready.spans.into_iter().enumerate() {
            let parent = ready.parents[at];
            let is_forgotten = match parent {
                Some(parent) => ready.doubts[parent] == Some(Doubt::Forgotten),
                None => {
                    ready.follows_parent[at]
                        && !span.parent_key().is_some_and(|key| self.has_span(key))
                }
            };
            if is_forgotten {
                ready.doubts[at] = Some(Doubt::Forgotten);
            }
            let at_hand = parent.and_then(|parent| insides[parent].clone());
            let mut above = at_hand.unwrap_or_else(|| self.place_above(span, !is_forgotten));
            above.call.take_if(|_| are_compared[at]);
            if are_paused[at] {
                self.output.gap(above.run.run_id(), UNTRACED_RESUME);
            }
            let (key, doubt) = (span.key(), ready.doubts[at]);
            let is_awaited = self.awaited.contains(key.span);
            if is_awaited {
                self.runs.add_parent(span, &above);
            }
            let was_awaited = is_awaited || work[at] == Work::Continues;
            if let Some(doubt) = doubt.filter(|doubt| doubt.does_harm(span, &above, was_awaited)) {
                self.runs.report(doubt, &above.run, &self.output);
            }
            let inside = self.place(span, above, work[at], doubt == Some(Doubt::Late));
            if is_parent[at] {
                insides[at] = Some(inside.clone());
            }
            self.places.insert(key, inside);
        }
    }
}

impl Placer {
    pub(super) fn new(output: Output, command: Option<Arc<Position>>) -> Self {
        Self {
            output,
            runs: Runs::new(command),
            places: RecentSpans::new(PLACES_KEPT),
            awaited: Recent::new(MAX_OPEN_RUNS),
            agents: Agents::new(),
            owners: Owners::new(),
            model_calls: RecentModelCalls::default(),
            tool_calls: RecentToolCalls::new(),
            unmatched: VecDeque::new(),
        }
    }

    pub(super) fn end_pass(&mut self) {
        self.match_unmatched(self.runs.last.is_some());
        self.runs.end_pass(&self.output);
        self.tool_calls.trim();
    }

    /// A parent with no place is taken to be at the top of the run. If it `may_come`, that is noted.
    fn place_above(&mut self, span: &Received, may_come: bool) -> Place {
        let known =
            |parent| (self.places.get(parent)).or_else(|| self.awaited.get(parent.span).cloned());
        if let Some(place) = span.parent_key().and_then(known) {
            return place;
        }
        let mut top = Place::top_of(self.runs.around(span));
        if let Some(parent) = (span.parent_key()).filter(|_| may_come && span.needs_parent()) {
            top.ancestry = match self.runs.last {
                None => Ancestry::Awaited(parent.span),
                Some(_) => Ancestry::Lost(parent.span),
            };
            self.awaited.insert(parent.span, top.clone());
            if span.is_inner {
                self.runs.add_owed(parent.span, &top.run);
            }
        }
        top
    }

    /// Writes its row, and says where its children go.
    fn place(&mut self, span: &mut Received, above: Place, work: Work, is_late: bool) -> Place {
        let id = self.runs.id_of(span);
        let ends_trace = span.parent_id.is_none() && span.conversation.is_none();
        if ends_trace && self.runs.command.is_none() {
            self.runs.ends.push(End::Run(above.run.ids.span_id()));
        }
        if self.is_repeat(span, &above) {
            span.role = Role::Other(SpanKind::Client);
        }
        match &span.role {
            Role::Agent(_) => {
                let outer_run = above.run.ids.span_id();
                let inside =
                    self.owners
                        .of_agent(span, work, above.clone(), &mut self.runs, &self.output);
                if inside.run.ids.span_id() == outer_run {
                    span.role = Role::Other(SpanKind::Internal);
                    self.place_other(span, id, above);
                }
                inside
            }
            Role::Call(Detail::Evaluation(_)) => {
                // A failed sub-agent does not fail a run, but a failed evaluation of one must.
                let run = self.runs.command.as_ref().unwrap_or(&above.run);
                let position = below(run, id, span.start);
                self.output.record(span, position);
                above
            }
            Role::Call(_) if span.is_served() => {
                // What the server does inside the call goes below this span, wherever that ends up.
                let inside = Place {
                    parent_id: id,
                    tool: Some((id, None)),
                    call: Fingerprint::of(span),
                    ..above.clone()
                };
                self.place_served(span, &above, self.output.now, false)
                    .unwrap_or(inside)
            }
            Role::Call(_) => self.place_call(span, id, above, is_late),
            Role::FailedServer(server) => {
                let record = RunRecord {
                    agent: "proxy".into(),
                    server: Some(server.clone()),
                    ..RunRecord::default()
                };
                let position = above.sub_run(id, span);
                span.role = Role::Call(Detail::Run(Box::new(record)));
                self.output.record(span, position);
                Place {
                    parent_id: id,
                    ..above
                }
            }
            _ => {
                self.owners
                    .add_step(span, work, &above, &mut self.runs, &self.output);
                self.place_other(span, id, above)
            }
        }
    }

    /// Whether the call has a row already, from a span that came apart from this one.
    fn is_repeat(&mut self, span: &Received, above: &Place) -> bool {
        let is_inside_itself = above
            .call
            .is_some_and(|outer| Fingerprint::of(span).is_some_and(|inner| outer.covers(inner)));
        !span.is_served()
            && (is_inside_itself
                || self.model_calls.is_repeat(span)
                || self.tool_calls.other_view(span, None).is_some())
    }

    fn place_call(
        &mut self,
        span: &mut Received,
        id: SpanId,
        above: Place,
        is_late: bool,
    ) -> Place {
        let above = self
            .owners
            .of_call(span, above, &mut self.runs, &self.output);
        let mut position = above.position(id, span.start);
        let run = self.runs.open(&above.run, None, span, &self.output);
        if above.tool.is_none() {
            let joined = run.join(span, id, is_late, &self.output);
            if let Some((turn, number)) = joined.turn {
                (position.parent_id, position.ancestor_id, position.turn) =
                    (Some(turn), Some(turn), number);
            }
            if let Some(doubt) = joined.doubt {
                self.runs.report(doubt, &above.run, &self.output);
            }
        }
        let mut inside = Place {
            parent_id: id,
            call: Fingerprint::of(span),
            ..above
        };
        if let Some(call) = span.tool_call() {
            inside.tool = Some((id, position.turn));
            self.tool_calls.add(span, call, id, inside.clone());
        }
        self.output.record(span, position);
        inside
    }

    /// Puts a proxy's or server's view below the agent's. Without that, it waits or stands for the call.
    fn place_served(
        &mut self,
        span: &mut Received,
        above: &Place,
        since: Instant,
        stands_in: bool,
    ) -> Option<Place> {
        let id = self.runs.id_of(span);
        let Some(view) = self
            .tool_calls
            .other_view(span, above.tool.map(|(tool, _)| tool))
        else {
            if stands_in {
                return Some(self.place_call(span, id, above.clone(), false));
            }
            self.unmatched.push_back((span.take(), since));
            return None;
        };
        let (position, call) = (view.place.position(id, span.start), Fingerprint::of(span));
        let inside = Place {
            parent_id: id,
            call,
            ..view.place.clone()
        };
        if let Role::Call(Detail::ToolCall(call)) = &mut span.role {
            call.call_id = Some(view.span_id);
            let file = self.output.tracker.recorder.file_fingerprint();
            call.callers_files.extend(file.map(Into::into));
        }
        self.output.record(span, position);
        Some(inside)
    }

    fn match_unmatched(&mut self, is_last: bool) {
        let mut unmatched = std::mem::take(&mut self.unmatched);
        while let Some((mut span, since)) = unmatched.pop_front() {
            let has_waited = self.output.now.saturating_duration_since(since) >= PATIENCE;
            let stands_in = is_last || has_waited || unmatched.len() >= MAX_UNMATCHED;
            let (key, above) = (span.key(), self.place_above(&span, false));
            if let Some(inside) = self.place_served(&mut span, &above, since, stands_in) {
                self.places.insert(key, inside);
            }
        }
    }

    fn place_other(&mut self, span: &mut Received, id: SpanId, above: Place) -> Place {
        let mut position = above.position(id, span.start);
        let mut inside = Place {
            parent_id: id,
            depth: above.depth.saturating_add(1),
            ..above
        };
        if let Role::Recorded(_, tool_call) = &span.role {
            // The library's spans keep their parents, which may still be open.
            let parent = span.parent_id.filter(|_| {
                Some(span.trace_id) == self.runs.command.as_ref().map(|run| run.ids.trace_id())
            });
            position.parent_id = parent.or(position.parent_id);
            if let Some(call) = tool_call {
                inside.tool = Some((id, None));
                self.tool_calls.add(span, call, id, inside.clone());
            }
        }
        self.output.record(span, position);
        inside
    }
}
