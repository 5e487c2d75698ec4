//! Gives each span its place in a run.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Instant;

use opentelemetry::trace::{SpanId, SpanKind};

use super::agents::{Work, find_work};
use super::endings;
use super::output::Output;
use super::place::{Place, below};
use super::recent::Recent;
use super::recent_spans::RecentSpans;
use super::runs::{End, MAX_OPEN_RUNS, Runs};
use super::same_call::{Fingerprint, RecentModelCalls, RecentToolCalls, merge_nested};
use super::turn::TurnEnd;
use super::waiting::{PATIENCE, Placed, Ready};
use crate::adopt::received::{Received, Role, SpanKey, key};
use crate::record::{Detail, Position, RunRecord};

const PLACES_KEPT: usize = 25_000;
/// How many of a server's views wait for the agent's.
const MAX_UNMATCHED: usize = 1024;
const UNTRACED_RESUME: &str = "the agent's trace ends in a pause for approval. The Agents SDK reports \
    nothing of a resumed run, unless one `with trace(..)` is around both parts";

pub(super) struct Placer {
    pub(super) output: Output,
    pub(super) runs: Runs,
    places: RecentSpans<Place>,
    /// The run that each trace's first call went to, and that of each conversation. A run that
    /// has ended is known for as long as one of its places is.
    traces_with_calls: Recent<Weak<Position>>,
    conversations: Recent<Weak<Position>>,
    model_calls: RecentModelCalls,
    tool_calls: RecentToolCalls<Place>,
    unmatched: VecDeque<(Received, Instant)>,
}

impl Placed for Placer {
    fn has_span(&self, span: SpanKey) -> bool {
        let is_command =
            |run: &Arc<Position>| span == SpanKey::new(run.ids.trace_id(), run.ids.span_id());
        self.places.contains(span) || self.runs.command.as_ref().is_some_and(is_command)
    }

    fn has_call_in_trace(&self, trace: u64) -> bool {
        self.traces_with_calls.contains(trace)
    }

    fn add(&mut self, mut ready: Ready<'_>) {
        let are_compared = merge_nested(&mut ready);
        let are_paused = endings::complete(&mut ready);
        let work = find_work(&mut ready, self);
        // Siblings mostly follow each other, so the last parent's place is kept at hand.
        let mut last: Option<(Option<usize>, Place)> = None;
        for (at, span) in ready.spans.into_iter().enumerate() {
            let parent = ready.parents[at];
            last.take_if(|(last, _)| parent.is_none() || *last != parent);
            let mut above = last
                .get_or_insert_with(|| (parent, self.place_above(span)))
                .1
                .clone();
            above.call.take_if(|_| are_compared[at]);
            let is_orphan = ready.overflowed && matches!(span.role, Role::Call(_));
            let run = above.run.ids.span_id();
            if are_paused[at] {
                self.output.gap(above.run.run_id(), UNTRACED_RESUME);
            }
            self.place(span, above, work[at]);
            if is_orphan {
                self.runs.report_overflow(run, &self.output);
            }
        }
    }
}

impl Placer {
    pub(super) fn new(output: Output, command: Option<Arc<Position>>) -> Self {
        Self {
            output,
            runs: Runs::new(command),
            places: RecentSpans::new(PLACES_KEPT),
            traces_with_calls: Recent::new(MAX_OPEN_RUNS),
            conversations: Recent::new(MAX_OPEN_RUNS),
            model_calls: RecentModelCalls::default(),
            tool_calls: RecentToolCalls::new(),
            unmatched: VecDeque::new(),
        }
    }

    /// `last` says how open turns end, if no more spans will come.
    pub(super) fn end_pass(&mut self, last: Option<TurnEnd>) {
        self.match_unmatched(last.is_some());
        self.runs.end_pass(last, &self.output);
        self.tool_calls.trim();
    }

    /// A parent that has not come is taken to be at the top of the run.
    fn place_above(&mut self, span: &Received) -> Place {
        if let Some(place) = span.parent_key().and_then(|parent| self.places.get(parent)) {
            return place;
        }
        let mut top = Place::top_of(self.runs.around(span));
        // These never wait for their parents, so they say nothing of where those are.
        if let Some(parent) = span
            .parent_key()
            .filter(|_| !span.is_served() && !matches!(span.role, Role::Recorded(..)))
        {
            top.is_orphaned = true;
            self.places.insert(parent, top.clone());
        }
        top
    }

    fn place(&mut self, span: &mut Received, above: Place, work: Work) {
        let (id, key) = (self.runs.id_of(span), span.key());
        let ends_trace = span.parent_id.is_none() && span.conversation.is_none();
        if ends_trace && self.runs.command.is_none() {
            self.runs.ends.push(End::Run(above.run.ids.span_id()));
        }
        if self.is_repeat(span, &above) {
            span.role = Role::Other(SpanKind::Client);
        }
        let inside = match &span.role {
            Role::Agent(name) => {
                let outer_run = above.run.ids.span_id();
                let inside = self.place_agent(name, span, id, above.clone(), work);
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
                return self.output.record(span, position);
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
            Role::Call(_) => self.place_call(span, id, above),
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
            _ => self.place_other(span, id, above),
        };
        self.places.insert(key, inside);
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

    /// An agent has a run of its own if it is inside a tool call, or another has the run around it.
    fn place_agent(
        &mut self,
        name: &str,
        span: &Received,
        id: SpanId,
        above: Place,
        work: Work,
    ) -> Place {
        let is_outermost = !above.is_in_agent && above.tool.is_none();
        let outer = self.runs.open(&above.run, Some(name), span, &self.output);
        if is_outermost {
            outer.history.end_like(span);
        }
        let (outer_id, is_taken) = (above.run.ids.span_id(), outer.is_claimed);
        let place = match work {
            _ if above.tool.is_some() => {
                self.runs
                    .sub_agent(&above, id, Some(name), span, &self.output)
            }
            _ if span.takes_over && above.is_in_agent => {
                return Place {
                    call: None,
                    ..above
                };
            }
            Work::Continues => self.owner(span, above),
            Work::Begins if is_taken => {
                self.runs
                    .sub_agent(&above, id, Some(name), span, &self.output)
            }
            Work::Begins | Work::None => above,
        };
        let (run_id, run) = (
            place.run.ids.span_id(),
            self.runs.open(&place.run, Some(name), span, &self.output),
        );
        run.is_claimed |= work != Work::None;
        if run_id != outer_id {
            run.history.end_like(span);
            run.history.agent = name.into();
            self.runs.ends.push(End::Run(run_id));
        } else if is_outermost {
            self.runs.ends.push(End::Lane(run_id, span.lane()));
        }
        if span.parent_id.is_none() && self.runs.command.is_none() {
            self.runs.ends.push(End::Run(outer_id));
        }
        let is_idle = work == Work::None && run_id == outer_id;
        if is_idle {
            self.runs.add_idle_agent(id, name, span);
        }
        Place {
            call: None,
            is_in_agent: true,
            idle_agent: is_idle.then_some(id),
            ..place
        }
    }

    /// The run of an agent whose calls come after its span.
    fn wake(&mut self, agent: SpanId, call: &Received, above: Place) -> Place {
        let outer = self.runs.open(&above.run, None, call, &self.output);
        if !std::mem::replace(&mut outer.is_claimed, true) {
            outer.late_owner = Some(agent);
        }
        match outer.late_owner == Some(agent) {
            true => above,
            false => Place {
                is_in_agent: true,
                ..self.runs.sub_agent(&above, agent, None, call, &self.output)
            },
        }
    }

    /// The run of the agent that `span` is from, as far as its conversation or trace tells.
    fn owner(&mut self, span: &Received, above: Place) -> Place {
        let conversation = span.conversation.as_ref().map(key);
        let mut known = conversation.and_then(|key| self.conversations.get(key)?.upgrade());
        if conversation.is_none() || matches!(span.role, Role::Agent(_)) {
            known = known.or_else(|| self.traces_with_calls.get(key(span.trace_id))?.upgrade());
        }
        let place = match known {
            Some(run) => Place::top_of(run),
            None => {
                let outer = self.runs.open(&above.run, None, span, &self.output);
                match std::mem::replace(&mut outer.is_claimed, true) {
                    true => {
                        let id = key((above.run.ids.span_id(), span.lane())).into();
                        self.runs.sub_agent(&above, id, None, span, &self.output)
                    }
                    false => above,
                }
            }
        };
        if let Some(conversation) = conversation {
            self.conversations
                .insert(conversation, Arc::downgrade(&place.run));
        }
        place
    }

    fn place_call(&mut self, span: &mut Received, id: SpanId, mut above: Place) -> Place {
        let has_no_agent = !above.is_in_agent && above.tool.is_none() && !span.is_served();
        if let Some((agent, name)) = &span.sub_agent {
            let id = key((above.run.ids.trace_id(), agent)).into();
            above = self
                .runs
                .sub_agent(&above, id, Some(name), span, &self.output);
        } else if let Some(agent) = above.idle_agent.take() {
            above = self.wake(agent, span, above);
        } else if has_no_agent && (span.conversation.is_some() || above.is_orphaned) {
            above = self.owner(span, above);
        }
        if self.traces_with_calls.get(key(span.trace_id)).is_none() {
            self.traces_with_calls
                .insert(key(span.trace_id), Arc::downgrade(&above.run));
        }
        let mut position = above.position(id, span.start);
        let run = self.runs.open(&above.run, None, span, &self.output);
        if above.tool.is_none()
            && let Some((turn, number)) = run.turn_of(span, id, &self.output)
        {
            (position.parent_id, position.ancestor_id, position.turn) =
                (Some(turn), Some(turn), number);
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
                return Some(self.place_call(span, id, above.clone()));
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
            let (key, above) = (span.key(), self.place_above(&span));
            if let Some(inside) = self.place_served(&mut span, &above, since, stands_in) {
                self.places.insert(key, inside);
            }
        }
    }

    fn place_other(&mut self, span: &mut Received, id: SpanId, above: Place) -> Place {
        let mut position = above.position(id, span.start);
        let mut inside = Place {
            parent_id: id,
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
