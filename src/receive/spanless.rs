//! Which run a call belongs to while its agent's span is missing, as it is for good after a kill.

use std::sync::{Arc, Weak};

use super::doubt::Doubt;
use super::output::Output;
use super::place::{Ancestry, Place};
use super::runs::{MAX_OPEN_RUNS, Runs};
use crate::adopt::agents_sdk::SdkSpan;
use crate::adopt::received::{Received, Role, key};
use crate::recent::Recent;
use crate::record::Position;

/// How many agents with no span are told apart in one trace.
const MAX_AT_WORK: usize = 256;

/// An agent with no span, as its last model call showed it.
struct AtWork {
    run: Weak<Position>,
    lane: u64,
    /// The missing span above that call, and how many spans lie between them.
    parent: u64,
    depth: u8,
}

/// A run that has ended is known here for as long as one of its places is.
pub(super) struct Spanless {
    /// The run of the first call in each trace and conversation.
    first_calls: Recent<Weak<Position>>,
    /// For each trace, conversation and missing parent, the run of its last call that had no agent's
    /// span above it.
    last_calls: Recent<Weak<Position>>,
    /// By trace.
    at_work: Recent<Vec<AtWork>>,
    /// For each tool call that the Agents SDK was asked for, by which run. None if by several.
    askers: Recent<Option<Weak<Position>>>,
}

impl Spanless {
    pub(super) fn new() -> Self {
        Self {
            first_calls: Recent::new(MAX_OPEN_RUNS),
            last_calls: Recent::new(MAX_OPEN_RUNS),
            at_work: Recent::new(MAX_OPEN_RUNS),
            askers: Recent::new(MAX_OPEN_RUNS),
        }
    }

    /// `key` is that of a trace or a conversation.
    pub(super) fn has_call_in(&self, key: u64) -> bool {
        self.first_calls.contains(key)
    }

    pub(super) fn has_spanless_call_in(&self, trace: u64) -> bool {
        self.last_calls.contains(trace)
    }

    pub(super) fn last_run(&mut self, key: Option<u64>) -> Option<Arc<Position>> {
        self.last_calls.get(key?)?.upgrade()
    }

    /// Notes any call, for those that follow it.
    pub(super) fn add_call(&mut self, call: &Received, run: &Arc<Position>) {
        let (trace, conversation) = (call.key().trace, call.conversation.as_ref().map(key));
        for key in [Some(trace), conversation].into_iter().flatten() {
            if self.first_calls.get(key).is_none() {
                self.first_calls.insert(key, Arc::downgrade(run));
            }
        }
        for asked in call.asked.iter().filter(|_| call.sdk.is_some()) {
            let (id, run) = (key((trace, asked.id().map(key))), Arc::downgrade(run));
            let is_same = |other: &Option<Weak<_>>| other.as_ref().is_some_and(|o| o.ptr_eq(&run));
            let is_only = self.askers.peek(id).is_none_or(is_same);
            self.askers.insert(id, is_only.then_some(run));
        }
    }

    /// Notes a step that was missing, and is at `above`.
    pub(super) fn add_awaited_step(&mut self, step: &Received, above: &Place) {
        let step = step.key();
        let agents = self.at_work.get_mut(step.trace).into_iter().flatten();
        for agent in agents.filter(|agent| agent.parent == step.span) {
            agent.parent = above.ancestry.missing().unwrap_or(step.span);
            agent.depth = agent.depth.saturating_add(above.depth).saturating_add(1);
        }
    }

    /// The place of the agent that `span` is from, as far as its parent, conversation or trace tells.
    pub(super) fn place(
        &mut self,
        span: &Received,
        above: Place,
        runs: &mut Runs,
        output: &Output,
    ) -> Place {
        let (trace, conversation) = (span.key().trace, span.conversation.as_ref().map(key));
        let (ancestry, depth) = (above.ancestry, above.depth);
        let (parent, goes_by_trace) = match (&span.role, ancestry) {
            (Role::Agent(_), _) => (Some(span.key().span), true),
            (_, Ancestry::Awaited(parent)) => (Some(parent), true),
            (_, Ancestry::Lost(parent)) => {
                (Some(key((parent, conversation))), conversation.is_none())
            }
            (_, Ancestry::Known) => (None, conversation.is_none()),
        };
        let wider = [goes_by_trace.then_some(trace), conversation];
        let known = self.last_run(parent).or_else(|| {
            let last = wider.into_iter().find_map(|key| self.last_run(key));
            match (&span.role, ancestry) {
                (Role::Agent(_), _) => last,
                _ if span.subgraph.is_some() => None,
                (_, Ancestry::Lost(_)) => {
                    let (run, is_guess) = self.run_of_orphan(span, depth, last, runs);
                    if is_guess {
                        runs.report(Doubt::Orphan, &above.run, output);
                    }
                    run
                }
                _ => last,
            }
        });
        let agent = key((above.run.ids.span_id(), span.lane(), parent)).into();
        let place = match known {
            Some(run) => Place::top_of(run),
            None => runs.without_span(above, agent, span, output),
        };
        let run = Arc::downgrade(&place.run);
        for key in wider.into_iter().chain([parent]).flatten() {
            self.last_calls.insert(key, run.clone());
        }
        let missing = ancestry.missing().filter(|_| span.begins_turn());
        if missing.is_some() {
            runs.open(&place.run, None, span, output).awaits_agent = true;
        }
        if missing.is_some() || matches!(span.role, Role::Agent(_)) {
            let mut agents = self.at_work.remove(trace).unwrap_or_default();
            agents.retain(|agent| !agent.run.ptr_eq(&run));
            agents.truncate(MAX_AT_WORK - 1);
            agents.extend(missing.map(|parent| AtWork {
                run,
                lane: span.lane(),
                parent,
                depth,
            }));
            self.at_work.insert(trace, agents);
        }
        place
    }

    /// For the first call below a parent that never came, at this `depth`: the run of its agent, if
    /// that has one, and whether it is a guess. `last` is the run of the last call like it.
    fn run_of_orphan(
        &mut self,
        call: &Received,
        depth: u8,
        last: Option<Arc<Position>>,
        runs: &Runs,
    ) -> (Option<Arc<Position>>, bool) {
        let (trace, is_sdk_turn) = (call.key().trace, call.sdk.is_some() && call.begins_turn());
        let is_known_trace = self.first_calls.contains(trace);
        let is_free = |run: &Arc<Position>| !runs.is_of_another_agent(run, call, is_known_trace);
        // In files, a conversation's earlier trace is another run.
        let lane =
            Some(call.lane()).filter(|_| runs.command.is_some() || call.conversation.is_none());
        let last = last.or_else(|| self.first_calls.get(lane?)?.upgrade());
        let last = last.filter(|run| is_free(run) && (!is_sdk_turn || runs.has_handed_off(run)));
        if let Some(SdkSpan::Prompted(answered)) = call.sdk {
            match answered.and_then(|id| self.askers.peek(key((trace, Some(id))))) {
                Some(Some(asker)) => return (asker.upgrade().filter(is_free), false),
                Some(None) => {}
                None => return (last, false),
            }
        }

        let agents = self.at_work.peek(trace).map_or(&[][..], Vec::as_slice);
        let free = agents.iter().filter(|agent| agent.lane == call.lane());
        // An open turn lies between its agent and its calls, so those are less deep than the rest.
        let is_deeper = |agent: &AtWork| depth < agent.depth || !call.begins_turn();
        let free = free.filter(|agent| is_deeper(agent) || !is_sdk_turn);
        let free = free.filter_map(|agent| Some((agent.run.upgrade().filter(is_free)?, agent)));
        let mut free = Vec::from_iter(free);
        if free.iter().any(|(run, _)| runs.has_asked_for(run, call)) {
            free.retain(|(run, _)| runs.has_asked_for(run, call));
        }
        let Some((run, agent)) = free.pop() else {
            return (last, agents.len() == MAX_AT_WORK);
        };
        // A program that ends well may just leave out the span of each turn.
        let is_cut_short = depth < agent.depth || runs.has_command_died();
        // Nothing tells an agent's next turn from another's first.
        let may_be_new = call.begins_turn() && is_cut_short;
        (Some(run), may_be_new || !free.is_empty())
    }
}
