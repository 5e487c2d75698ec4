//! Gives each span its place in a run, and makes its record.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, TraceFlags, TraceId, TraceState};

use super::forward::time;
use super::output::Output;
use super::recent::Recent;
use super::runs::{OpenRun, below, ending};
use super::same_call::{Fingerprint, RecentModelCalls, RecentToolCalls};
use super::waiting::{MAX_WAITING, PATIENCE, Placed, Ready};
use crate::adopt::received::{Received, Role, key};
use crate::record::{Detail, Outcome, Position, Record, RunContext, RunRecord};

const PLACES_KEPT: usize = 25_000;
const MAX_OPEN_RUNS: usize = 10_000;
/// How many of a server's views wait for the agent's.
const MAX_UNMATCHED: usize = 1024;

/// What has been given a row.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Totals {
    /// Apart from sub-agents' runs and the command's own.
    pub runs: u64,
    /// Turns that were inferred.
    pub turns: u64,
    /// Model calls.
    pub model_calls: u64,
    /// Tool calls.
    pub tool_calls: u64,
    /// Input and output tokens.
    pub tokens: u64,
}

/// Where the children of a span go.
#[derive(Clone)]
struct Place {
    run: Arc<Position>,
    parent_id: SpanId,
    /// The tool call of this run that they are inside, and its turn.
    tool: Option<(SpanId, Option<u32>)>,
    /// The call that they are inside, with no agent between.
    call: Option<Fingerprint>,
    is_in_agent: bool,
}

impl Place {
    fn top_of(run: Arc<Position>) -> Self {
        Self {
            parent_id: run.ids.span_id(),
            run,
            tool: None,
            call: None,
            is_in_agent: false,
        }
    }

    fn position(&self, id: SpanId, start: u64) -> Position {
        let mut position = below(&self.run, id, start);
        position.parent_id = Some(self.parent_id);
        if let Some((tool, turn)) = self.tool {
            (position.ancestor_id, position.turn) = (Some(tool), turn);
        }
        position
    }
}

/// What ends once the spans of a pass have been placed.
enum End {
    Run(SpanId),
    Lane(SpanId, u64),
}

pub(super) struct Placer {
    pub(super) output: Output,
    pub(super) totals: Totals,
    /// The run of everything. Without one, each trace or conversation is a run.
    pub(super) command: Option<Arc<Position>>,
    /// The name of a run that has no agent's span, by the key of the instrumentation.
    pub(super) services: Recent<String>,
    runs: HashMap<SpanId, OpenRun>,
    places: Recent<Place>,
    traces_with_calls: Recent<()>,
    model_calls: RecentModelCalls,
    tool_calls: RecentToolCalls<Place>,
    unmatched: VecDeque<(Received, Instant)>,
    ends: Vec<End>,
}

impl Placed for Placer {
    fn has_span(&self, span: u64) -> bool {
        let is_command = |run: &Arc<Position>| span == key((run.ids.trace_id(), run.ids.span_id()));
        self.places.contains(span) || self.command.as_ref().is_some_and(is_command)
    }

    fn has_call_in_trace(&self, trace: u64) -> bool {
        self.traces_with_calls.contains(trace)
    }
}

impl Placer {
    pub(super) fn new(output: Output, command: Option<Arc<Position>>) -> Self {
        let open = |run: &Arc<Position>| {
            (
                run.ids.span_id(),
                OpenRun::new(Arc::clone(run), RunRecord::default()),
            )
        };
        Self {
            output,
            totals: Totals::default(),
            runs: command.iter().map(open).collect(),
            command,
            services: Recent::new(1024),
            places: Recent::new(PLACES_KEPT),
            traces_with_calls: Recent::new(PLACES_KEPT),
            model_calls: RecentModelCalls::default(),
            tool_calls: RecentToolCalls::new(),
            unmatched: VecDeque::new(),
            ends: Vec::new(),
        }
    }

    pub(super) fn place_all(&mut self, ready: Ready, is_last: bool) {
        self.tool_calls.trim();
        for span in ready.spans {
            let above = self.place_above(&span);
            let is_orphan = ready.overflowed && matches!(span.role, Role::Call(_));
            let run = above.run.ids.span_id();
            self.place(span, above);
            if let Some(run) = self
                .runs
                .get_mut(&run)
                .filter(|run| is_orphan && !run.has_gap)
            {
                run.has_gap = true;
                let message = format!(
                    "over {MAX_WAITING} spans waited for their parents, so the oldest were placed without, and a call may count twice"
                );
                self.output.gap(run.position.run_id(), &message);
            }
        }
        self.match_unmatched(is_last);
        for end in std::mem::take(&mut self.ends) {
            match end {
                End::Run(run) => self.end_run(run),
                End::Lane(run, lane) => self
                    .runs
                    .get_mut(&run)
                    .into_iter()
                    .for_each(|run| run.end_lane(lane, &self.output)),
            }
        }
        if is_last || self.runs.len() > MAX_OPEN_RUNS {
            // The latest start first, so that a sub-agent ends before its parent.
            let mut open: Vec<_> = self
                .runs
                .iter()
                .map(|(&id, run)| (run.end, run.start, id))
                .collect();
            open.sort_by_key(|&(end, start, _)| (end, std::cmp::Reverse(start)));
            open.truncate(if is_last {
                open.len()
            } else {
                open.len() - MAX_OPEN_RUNS / 2
            });
            open.into_iter().for_each(|(.., run)| self.end_run(run));
        }
        self.runs
            .values_mut()
            .for_each(|run| run.note_turns(&self.output));
    }

    /// How the outermost agent of the command's run failed, if it did.
    pub(super) fn failure(&mut self) -> Option<(Outcome, Option<String>)> {
        self.runs
            .get_mut(&self.command.as_ref()?.ids.span_id())?
            .failure
            .take()
    }

    fn is_command(&self, run: SpanId) -> bool {
        self.command
            .as_ref()
            .is_some_and(|command| command.ids.span_id() == run)
    }

    /// The command ends its own run.
    fn end_run(&mut self, id: SpanId) {
        if self.is_command(id) {
            self.runs
                .get_mut(&id)
                .into_iter()
                .for_each(|run| run.end_turns(&self.output));
        } else if let Some(run) = self.runs.remove(&id) {
            run.finish(&self.output);
        }
    }

    /// A span's id in the trace that it is exported in. All traces of a command become one.
    fn id_in_run(&self, trace: TraceId, span: SpanId) -> SpanId {
        match self.command.as_ref().map(|run| run.ids.trace_id()) {
            Some(ours) if ours != trace => key((ours, trace, span)).into(),
            _ => span,
        }
    }

    /// A parent that has not come is taken to be at the top of the run.
    fn place_above(&mut self, span: &Received) -> Place {
        if let Some(place) = span.parent_key().and_then(|parent| self.places.get(parent)) {
            return place.clone();
        }
        let top = Place::top_of(
            self.command
                .clone()
                .unwrap_or_else(|| self.run_of_trace(span)),
        );
        // These never wait for their parents, so they say nothing of where those are.
        if let Some(parent) = span
            .parent_key()
            .filter(|_| !span.is_served() && !matches!(span.role, Role::Recorded(..)))
        {
            self.places.insert(parent, top.clone());
        }
        top
    }

    /// Its ids follow from the span's, so that readers know a second import for a copy.
    fn run_of_trace(&self, top: &Received) -> Arc<Position> {
        let spans_traces = top.parent_id.is_none() && !matches!(top.role, Role::Agent(_));
        let (run_id, trace_id) = match top.conversation.as_ref().filter(|_| spans_traces) {
            Some(id) => (
                id.clone(),
                (u128::from(key(id)) << 64 | u128::from(key((id, id)))).into(),
            ),
            None => (top.trace_id.to_string(), top.trace_id),
        };
        let span_id = key(("run", &run_id)).into();
        if let Some(open) = self.runs.get(&span_id) {
            return Arc::clone(&open.position);
        }
        let mut context = RunContext {
            id: Some(run_id.into()),
            ..RunContext::default()
        };
        context.inherited.conversation = top.conversation.as_deref().map(Into::into);
        let ids = SpanContext::new(
            trace_id,
            span_id,
            TraceFlags::SAMPLED,
            false,
            TraceState::default(),
        );
        let position = Position::new(ids, &SpanContext::NONE, time(top.start));
        Arc::new(Position {
            run: Some(Arc::new(context)),
            ..position
        })
    }

    /// The run at `position`, which begins here if it is not open yet.
    fn open_run(
        &mut self,
        position: &Arc<Position>,
        agent: Option<&str>,
        span: &Received,
    ) -> &mut OpenRun {
        let run = self.runs.entry(position.ids.span_id()).or_insert_with(|| {
            let service = self.services.get(span.library).map(String::as_str);
            let record = RunRecord {
                agent: agent.or(service).unwrap_or("agent").into(),
                ..RunRecord::default()
            };
            self.totals.runs += u64::from(position.parent_id.is_none());
            self.output
                .open(position, &Detail::Run(Box::new(record.clone())));
            OpenRun::new(Arc::clone(position), record)
        });
        run.cover(span);
        run
    }

    /// The top of the run of a sub-agent, which works inside a tool call.
    fn sub_agent(&mut self, above: &Place, id: SpanId, agent: &str, span: &Received) -> Place {
        let position = self.runs.get(&id).map(|run| Arc::clone(&run.position));
        let position = position.unwrap_or_else(|| {
            let run_id = format!("{:016x}{id}", key(above.run.run_id()));
            let mut context = RunContext {
                id: Some(run_id.into()),
                ..RunContext::default()
            };
            above
                .run
                .run
                .iter()
                .for_each(|outer| context.work_for(outer));
            Arc::new(Position {
                run: Some(Arc::new(context)),
                turn: None,
                ..above.position(id, span.start)
            })
        });
        self.open_run(&position, Some(agent), span);
        Place::top_of(position)
    }

    fn place(&mut self, mut span: Received, above: Place) {
        let (id, key) = (self.id_in_run(span.trace_id, span.span_id), span.key());
        let ends_trace = span.parent_id.is_none() && span.conversation.is_none();
        if ends_trace && self.command.is_none() {
            self.ends.push(End::Run(above.run.ids.span_id()));
        }
        if self.is_repeat(&span, &above) {
            span.role = Role::Other(SpanKind::Client);
        }
        let inside = match &span.role {
            Role::Agent(name) => self.place_agent(name, &span, id, above),
            Role::Call(Detail::Evaluation(_)) => {
                let position = below(&above.run, id, span.start);
                return self.record(span, position);
            }
            Role::Call(_) if span.is_served() => {
                // What the server does inside the call goes below this span, wherever that ends up.
                let inside = Place {
                    parent_id: id,
                    tool: Some((id, None)),
                    call: Fingerprint::of(&span),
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
                let mut context = RunContext {
                    id: Some(id.to_string().into()),
                    ..RunContext::default()
                };
                above
                    .run
                    .run
                    .iter()
                    .for_each(|outer| context.work_for(outer));
                let position = Position {
                    run: Some(Arc::new(context)),
                    ..above.position(id, span.start)
                };
                span.role = Role::Call(Detail::Run(Box::new(record)));
                self.record(span, position);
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
        let is_inside_itself = (above.call.zip(Fingerprint::of(span)))
            .is_some_and(|(outer, inner)| outer.covers(inner));
        !span.is_served()
            && (is_inside_itself
                || self.model_calls.is_repeat(span)
                || self.tool_calls.other_view(span, None).is_some())
    }

    /// An agent inside a tool call has a run of its own. Any other is part of the run around it.
    fn place_agent(&mut self, name: &str, span: &Received, id: SpanId, above: Place) -> Place {
        let is_sub_agent = above.tool.is_some();
        let place = if is_sub_agent {
            self.sub_agent(&above, id, name, span)
        } else {
            above
        };
        let run_span = place.run.ids.span_id();
        if !place.is_in_agent {
            let run = self.open_run(&place.run, Some(name), span);
            if span.outcome != Outcome::Ok {
                run.failure
                    .get_or_insert((span.outcome, span.error_type.clone()));
            }
            let is_whole_run = is_sub_agent || (span.parent_id.is_none() && self.command.is_none());
            self.ends.push(if is_whole_run {
                End::Run(run_span)
            } else {
                End::Lane(run_span, span.lane())
            });
        }
        Place {
            call: None,
            is_in_agent: true,
            ..place
        }
    }

    fn place_call(&mut self, span: Received, id: SpanId, mut above: Place) -> Place {
        if let (Some(agent), Some((tool, _))) = (&span.sub_agent, above.tool) {
            above = self.sub_agent(&above, key(("sub-agent", tool)).into(), agent, &span);
        }
        self.traces_with_calls.insert(key(span.trace_id), ());
        self.open_run(&above.run, None, &span);
        let mut position = above.position(id, span.start);
        let run = self
            .runs
            .get_mut(&above.run.ids.span_id())
            .filter(|_| above.tool.is_none());
        if let Some(run) = run {
            let turns_before = run.turns();
            if let Some((turn, number)) = run.turn_of(&span, id, &self.output) {
                (position.parent_id, position.ancestor_id, position.turn) =
                    (Some(turn), Some(turn), number);
            }
            self.totals.turns += u64::from(run.turns() - turns_before);
        }
        let mut inside = Place {
            parent_id: id,
            call: Fingerprint::of(&span),
            ..above
        };
        if let Some(call) = span.tool_call() {
            inside.tool = Some((id, position.turn));
            self.tool_calls.add(&span, call, id, inside.clone());
            self.totals.tool_calls += 1;
        } else if let Some(call) = span.model_call() {
            let (input, output) = call.usage.totals();
            self.totals.tokens = self
                .totals
                .tokens
                .saturating_add(input.saturating_add(output));
            self.totals.model_calls += 1;
        }
        self.record(span, position);
        inside
    }

    /// Puts a proxy's or server's view below the agent's. Without that, it waits or stands for the call.
    fn place_served(
        &mut self,
        mut span: Received,
        above: &Place,
        since: Instant,
        stands_in: bool,
    ) -> Option<Place> {
        let id = self.id_in_run(span.trace_id, span.span_id);
        let Some(view) = self
            .tool_calls
            .other_view(&span, above.tool.map(|(tool, _)| tool))
        else {
            if stands_in {
                return Some(self.place_call(span, id, above.clone()));
            }
            self.unmatched.push_back((span, since));
            return None;
        };
        let (position, call) = (view.place.position(id, span.start), Fingerprint::of(&span));
        let inside = Place {
            parent_id: id,
            call,
            ..view.place.clone()
        };
        if let Role::Call(Detail::ToolCall(call)) = &mut span.role {
            call.call_id = Some(view.span_id);
            call.callers_files = self
                .output
                .tracker
                .recorder
                .file_fingerprint()
                .into_iter()
                .map(Into::into)
                .collect();
        }
        self.record(span, position);
        Some(inside)
    }

    fn match_unmatched(&mut self, is_last: bool) {
        let mut unmatched = std::mem::take(&mut self.unmatched);
        while let Some((span, since)) = unmatched.pop_front() {
            let has_waited = self.output.now.saturating_duration_since(since) >= PATIENCE;
            let stands_in = is_last || has_waited || unmatched.len() >= MAX_UNMATCHED;
            let (key, above) = (span.key(), self.place_above(&span));
            if let Some(inside) = self.place_served(span, &above, since, stands_in) {
                self.places.insert(key, inside);
            }
        }
    }

    fn place_other(&mut self, span: Received, id: SpanId, above: Place) -> Place {
        let mut position = above.position(id, span.start);
        let mut inside = Place {
            parent_id: id,
            ..above
        };
        if let Role::Recorded(_, tool_call) = &span.role {
            // The library's spans keep their parents, which may still be open.
            let parent = span.parent_id.filter(|_| {
                Some(span.trace_id) == self.command.as_ref().map(|run| run.ids.trace_id())
            });
            position.parent_id = parent.or(position.parent_id);
            if let Some(call) = tool_call {
                inside.tool = Some((id, None));
                self.tool_calls.add(&span, call, id, inside.clone());
            }
        }
        self.record(span, position);
        inside
    }

    fn record(&self, span: Received, position: Position) {
        let mut annotations = span
            .annotations
            .map(|annotations| *annotations)
            .unwrap_or_default();
        let (mut outcome, took) = (span.outcome, span.end.saturating_sub(span.start));
        let mut detail = match span.role {
            Role::Call(detail) => {
                annotations.name = None;
                detail
            }
            Role::Other(kind) | Role::Recorded(kind, _) => Detail::Application(kind),
            _ => return,
        };
        if let Detail::ToolCall(call) = &mut detail {
            outcome = call.conclude(outcome, false);
        }
        let ending = ending(
            outcome,
            span.error_type,
            matches!(detail, Detail::ToolCall(_)),
            took,
        );
        self.output.end(Record {
            position,
            detail,
            ending,
            annotations,
        });
    }
}
