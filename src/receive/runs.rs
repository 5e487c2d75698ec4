//! The runs that are open: which one a span is in, and when each ends.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceState};

use super::doubt::Doubt;
use super::forward::time;
use super::open_run::OpenRun;
use super::output::Output;
use super::place::{Place, run_context};
use super::run_history::RunHistory;
use super::turn::TurnEnd;
use crate::adopt::agents_sdk::SdkSpan;
use crate::adopt::received::{Received, Role, SubAgent, UNNAMED, key};
use crate::names::Name;
use crate::recent::Recent;
use crate::record::{Outcome, Position};

/// Past this, the half that have been idle longest are ended.
pub(super) const MAX_OPEN_RUNS: usize = 10_000;
/// How many runs that have ended are remembered, with each of their turns counted as one more.
const HISTORY_KEPT: usize = 50_000;

const UNFINISHED_AGENT: &str = "an agent's span is missing, and its work was not done: it was \
    killed, or is still at work";

/// What ends once the spans of a pass have been placed. A run is known by its span's id.
pub(super) enum End {
    Run(SpanId),
    Lane(SpanId, u64),
}

pub(super) struct Runs {
    /// The run of everything. Without one, each trace or conversation is a run.
    pub(super) command: Option<Arc<Position>>,
    /// The name of a run that has no agent's span, by the key of the instrumentation.
    pub(super) services: Recent<Name>,
    pub(super) ends: Vec<End>,
    /// How open turns end, once no more spans will come.
    pub(super) last: Option<TurnEnd>,
    /// How many have begun, apart from sub-agents' and the command's.
    pub(super) begun: u64,
    open: HashMap<SpanId, OpenRun>,
    /// Of the runs that have ended, for a call that comes late.
    histories: Recent<RunHistory>,
    /// How many turns each run had when it was ended to make room.
    turn_counts: HashMap<SpanId, u32>,
    /// For each run in files, the keys of the spans that its framework would have sent by its end.
    owed: HashMap<SpanId, HashSet<u64>>,
}

impl Runs {
    pub(super) fn new(command: Option<Arc<Position>>) -> Self {
        let open = command.iter().map(|run| {
            let open = OpenRun::new(Arc::clone(run), RunHistory::new(UNNAMED));
            (run.ids.span_id(), open)
        });
        Self {
            open: open.collect(),
            command,
            services: Recent::new(1024),
            ends: Vec::new(),
            last: None,
            begun: 0,
            histories: Recent::new(HISTORY_KEPT),
            turn_counts: HashMap::default(),
            owed: HashMap::default(),
        }
    }

    /// A span's id in the trace that it is exported in. All traces of a command become one.
    pub(super) fn id_of(&self, span: &Received) -> SpanId {
        match self.command.as_ref().map(|run| run.ids.trace_id()) {
            Some(ours) if ours != span.trace_id => key((ours, span.key().span)).into(),
            _ => span.span_id,
        }
    }

    /// Commands may share a trace, and one may resume another's sub-agent.
    pub(super) fn id_of_sub_agent(&self, agent: &SubAgent, caller: &Position) -> SpanId {
        match &self.command {
            Some(command) => key((command.ids.span_id(), agent.key)).into(),
            None => key((caller.ids.trace_id(), agent.key)).into(),
        }
    }

    /// The run of a span that has no parent, or whose parent has not come.
    pub(super) fn around(&self, top: &Received) -> Arc<Position> {
        self.command
            .clone()
            .unwrap_or_else(|| self.run_of_trace(top))
    }

    /// Its ids follow from the span's, so that readers know a second import for a copy.
    fn run_of_trace(&self, top: &Received) -> Arc<Position> {
        let spans_traces = top.parent_id.is_none() && !matches!(top.role, Role::Agent(_));
        let (run_id, trace_id) = match top.conversation.as_ref().filter(|_| spans_traces) {
            Some(id) => (
                id.to_string(),
                (u128::from(key(id)) << 64 | u128::from(key((id, id)))).into(),
            ),
            None => (top.trace_id.to_string(), top.trace_id),
        };
        let span_id = match top.recorded_run {
            Some(_) => top.span_id,
            None => key(("run", &run_id)).into(),
        };
        if let Some(open) = self.open.get(&span_id) {
            return Arc::clone(&open.position);
        }
        let context = run_context(top, &run_id);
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

    /// The run at `position`, with `span` in it. It begins here if it is not open yet.
    pub(super) fn open(
        &mut self,
        position: &Arc<Position>,
        agent: Option<&str>,
        span: &Received,
        output: &Output,
    ) -> &mut OpenRun {
        let run = self.open.entry(position.ids.span_id()).or_insert_with(|| {
            let turns = position.run.as_ref().map(|run| &run.turns);
            let turn_count = self.turn_counts.remove(&position.ids.span_id());
            let history = self
                .histories
                .remove(key(position.ids.span_id()))
                .unwrap_or_else(|| {
                    self.begun += u64::from(position.parent_id.is_none() && turn_count.is_none());
                    let service = self.services.get(span.library).map(Name::as_str);
                    let mut history = RunHistory::new(agent.or(service).unwrap_or(UNNAMED));
                    history.goal = span.recorded_run.as_ref().and_then(|run| run.goal.clone());
                    history.has_forgotten_turns =
                        turn_count.or(turns.map(|turns| turns.load(Relaxed))) > Some(0);
                    history
                });
            // A run that was ended to make room may come back at a new position.
            if let Some(turns) = turns.filter(|turns| turns.load(Relaxed) == 0) {
                let last = history.turns.iter().filter_map(|turn| turn.number).max();
                turns.store(
                    last.map_or(turn_count.unwrap_or(0), |last| last + 1),
                    Relaxed,
                );
            }
            output.open(position, &history.detail());
            OpenRun::new(Arc::clone(position), history)
        });
        run.history.cover(span);
        run
    }

    /// The top of the run of a sub-agent, which begins here if it is not open yet.
    pub(super) fn sub_agent(
        &mut self,
        above: &Place,
        id: SpanId,
        agent: Option<&str>,
        span: &Received,
        output: &Output,
    ) -> Place {
        let position = self.open.get(&id).map(|run| Arc::clone(&run.position));
        let position = position.unwrap_or_else(|| Arc::new(above.sub_run(id, span)));
        self.open(&position, agent, span, output);
        Place::top_of(position)
    }

    /// The place of an agent whose span has not come: `above`, unless that run is another's.
    pub(super) fn without_span(
        &mut self,
        above: Place,
        agent: SpanId,
        span: &Received,
        output: &Output,
    ) -> Place {
        let name = span
            .agent_name
            .as_deref()
            .filter(|_| span.model_call().is_some());
        let outer = self.open(&above.run, name, span, output);
        if span.subgraph.is_none() && outer.history.claim(agent) {
            return above;
        }
        let inside = self.sub_agent(&above, agent, name, span, output);
        let is_session = span.parent_id.is_none() && matches!(span.role, Role::Call(_));
        self.open(&inside.run, name, span, output)
            .history
            .is_session |= is_session;
        inside
    }

    /// For a call whose parent never came: whether it can't be from the agent of `run`. That agent
    /// was busy, or over with no conversation that a new trace could go on with.
    pub(super) fn is_of_another_agent(
        &self,
        run: &Position,
        call: &Received,
        is_known_trace: bool,
    ) -> bool {
        let open = self.open.get(&run.ids.span_id());
        let is_over = |history: &RunHistory| {
            history.had_ended(call.start) && !history.has_handed_off && !history.has_successor()
        };
        open.is_some_and(|run| run.is_interrupted_by(call))
            || (is_known_trace && self.history(run).is_some_and(is_over))
    }

    /// Notes that a framework's span in `run` has not come.
    pub(super) fn add_owed(&mut self, span: u64, run: &Position) {
        if self.command.is_none() {
            self.owed.entry(run.ids.span_id()).or_default().insert(span);
        }
    }

    /// Notes a span that was awaited, at `above`.
    pub(super) fn add_parent(&mut self, span: &Received, above: &Place) {
        let is_agent = matches!(span.role, Role::Agent(_)) && span.sdk != Some(SdkSpan::Workflow);
        let is_around_outermost = above.is_outermost() && !is_agent && span.tool_call().is_none();
        let top = self.around(span).ids.span_id();
        if let Entry::Occupied(mut owed) = self.owed.entry(top) {
            owed.get_mut().remove(&span.key().span);
            if owed.get().is_empty() {
                owed.remove();
            }
        }
        if let Some(run) = self.open.get_mut(&top) {
            let ancestry = is_around_outermost.then_some(above.ancestry);
            run.history.outermost.add_parent(span.key().span, ancestry);
        }
    }

    pub(super) fn has_handed_off(&self, run: &Position) -> bool {
        self.history(run)
            .is_some_and(|history| history.has_handed_off)
    }

    /// Whether the open turn of `run` waits for this tool call.
    pub(super) fn has_asked_for(&self, run: &Position, call: &Received) -> bool {
        (self.open.get(&run.ids.span_id())).is_some_and(|run| run.has_asked_for(call))
    }

    pub(super) fn has_command_died(&self) -> bool {
        self.command.is_some() && self.last == Some(TurnEnd::Interrupted)
    }

    fn history(&self, run: &Position) -> Option<&RunHistory> {
        let open = self.open.get(&run.ids.span_id()).map(|run| &run.history);
        open.or_else(|| self.histories.peek(key(run.ids.span_id())))
    }

    /// Raises a gap, once for the command or else for each run.
    pub(super) fn report(&mut self, doubt: Doubt, run: &Position, output: &Output) {
        let run = self.command.as_deref().unwrap_or(run);
        let open = self.open.get_mut(&run.ids.span_id());
        if !open.is_some_and(|run| std::mem::replace(&mut run.history.has_gap, true)) {
            output.gap(run.run_id(), &doubt.message());
        }
    }

    /// How the outermost agents of the command's run failed, if they did.
    pub(super) fn failure(&self) -> Option<(Outcome, Option<String>)> {
        let command = self.command.as_ref()?.ids.span_id();
        let (outcome, error_type) = self.open.get(&command)?.history.failure()?;
        Some((outcome, error_type.map(Into::into)))
    }

    pub(super) fn end_pass(&mut self, output: &Output) {
        let (is_last, how) = (self.last.is_some(), self.last.unwrap_or(TurnEnd::Last));
        for end in std::mem::take(&mut self.ends) {
            let (End::Run(run) | End::Lane(run, _)) = end;
            let goes_on = |run: &OpenRun| run.history.has_successor();
            match end {
                _ if is_last && self.open.get(&run).is_some_and(goes_on) => {}
                End::Run(run) if self.owed.contains_key(&run) => {}
                End::Run(run) => self.end(run, TurnEnd::Last, output),
                End::Lane(run, lane) => {
                    if let Some(run) = self.open.get_mut(&run) {
                        run.end_lane(lane, output);
                    }
                }
            }
        }
        if is_last || self.open.len() > MAX_OPEN_RUNS {
            // Of two that end together, the later start is a sub-agent's.
            let by_end = |(&id, run): (&SpanId, &OpenRun)| {
                ((run.history.end, Reverse(run.history.start)), id)
            };
            let mut runs: Vec<_> = self.open.iter().map(by_end).collect();
            runs.sort_by_key(|&(order, _)| order);
            runs.truncate(if is_last { runs.len() } else { runs.len() / 2 });
            for (_, id) in runs {
                let run = self.open[&id].position.run.as_ref().filter(|_| !is_last);
                (self.turn_counts).extend(run.map(|run| (id, run.turns.load(Relaxed))));
                self.end(id, how, output);
            }
        }
        for run in self.open.values_mut() {
            run.note_turns(output);
        }
    }

    /// The command ends its own run.
    fn end(&mut self, id: SpanId, how: TurnEnd, output: &Output) {
        let is_command = self.command.as_ref().map(|run| run.ids.span_id()) == Some(id);
        if let Some(run) = self.open.get_mut(&id).filter(|_| is_command) {
            run.close(how, output);
        } else if let Some(mut run) = self.open.remove(&id) {
            match (how, &self.command) {
                (TurnEnd::Interrupted, Some(_)) if run.awaits_agent => {
                    let never_ended = Some("never_ended".into());
                    run.history.ending = Some((run.history.end, Outcome::Crash, never_ended));
                }
                // Files may lack an agent's span for other reasons, but not its answer as well.
                (TurnEnd::Interrupted, None)
                    if self.owed.contains_key(&id) || run.lacks_an_answer() =>
                {
                    output.gap(run.position.run_id(), UNFINISHED_AGENT);
                    return run.end_turns(how, output);
                }
                _ if self.last.is_some() && run.was_abandoned() => {
                    run.history.ending = Some((run.history.end, Outcome::Cancelled, None));
                }
                _ => {}
            }
            let history = run.finish(how, output);
            let command = self.command.as_ref().filter(|_| history.is_session);
            // Beside an agent that has a span, a session may be a tool's work.
            if let Some(command) = command.and_then(|run| self.open.get_mut(&run.ids.span_id()))
                && command.history.ending.is_none()
            {
                (command.history.outermost)
                    .add_session(history.start..history.end, history.failure());
            }
            let turns = history.turns.len();
            self.histories.insert_heavy(key(id), history, turns);
        }
    }
}
