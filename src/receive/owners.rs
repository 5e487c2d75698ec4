//! Which run each agent and each call belongs to.

use std::sync::{Arc, Weak};

use opentelemetry::trace::SpanId;

use super::agents::Work;
use super::doubt::Doubt;
use super::invocations::Invocations;
use super::output::Output;
use super::place::{Ancestry, Place};
use super::recent::Recent;
use super::runs::{End, MAX_OPEN_RUNS, Runs};
use crate::adopt::received::{Received, Role, key};
use crate::record::Position;

/// An agent that had made no call when its span came.
enum Idle {
    /// Its span, and the place above that.
    Asleep(Box<Received>, Place),
    /// Where its calls go.
    Awake(Place),
}

/// A run that has ended is known here for as long as one of its places is.
pub(super) struct Owners {
    /// The run of the first call in each trace and conversation.
    first_calls: Recent<Weak<Position>>,
    /// For each trace, conversation and missing parent, the run of its last call that had no agent's
    /// span above it.
    unowned: Recent<Weak<Position>>,
    invocations: Invocations,
    idle: Recent<Idle>,
}

impl Owners {
    pub(super) fn new() -> Self {
        Self {
            first_calls: Recent::new(MAX_OPEN_RUNS),
            unowned: Recent::new(MAX_OPEN_RUNS),
            invocations: Invocations::new(),
            idle: Recent::new(MAX_OPEN_RUNS),
        }
    }

    /// `key` is that of a trace or a conversation.
    pub(super) fn has_call_in(&self, key: u64) -> bool {
        self.first_calls.contains(key)
    }

    pub(super) fn has_unowned_call_in(&self, trace: u64) -> bool {
        self.unowned.contains(trace)
    }

    /// Where an agent's children go. It has a run of its own if it is inside a tool call, or another
    /// has the run around it.
    pub(super) fn of_agent(
        &mut self,
        span: &Received,
        work: Work,
        above: Place,
        runs: &mut Runs,
        output: &Output,
    ) -> Place {
        let Role::Agent(name) = &span.role else {
            return above;
        };
        let (id, outer_id) = (runs.id_of(span), above.run.ids.span_id());
        if span.parent_id.is_none() && runs.command.is_none() {
            runs.ends.push(End::Run(outer_id));
        }
        let outer = runs.open(&above.run, Some(name), span, output);
        if above.is_outermost() {
            outer.history.end_like(span);
        }
        if span.is_workflow {
            return above;
        }
        let is_taken =
            outer.history.owner.is_some() || above.tool.is_some() || span.subgraph.is_some();
        let earlier = self.invocations.run_before(span, &above, runs);
        let goes_on = earlier.is_some() && work == Work::Begins && is_taken;
        let place = match (work, earlier) {
            (Work::Continues, earlier) => {
                let place = self.without_span(span, above.clone(), runs, output);
                if earlier.is_some_and(|run| run.ids != place.run.ids) {
                    runs.report(Doubt::Late, &above.run, output);
                }
                place
            }
            (_, Some(run)) if goes_on => {
                runs.open(&run, None, span, output)
                    .end_lane(span.lane(), output);
                Place::top_of(run)
            }
            (Work::None, _) if above.tool.is_none() => above.clone(),
            _ if is_taken => runs.sub_agent(&above, id, Some(name), span, output),
            _ => above.clone(),
        };
        let run_id = place.run.ids.span_id();
        let run = runs.open(&place.run, Some(name), span, output);
        if work != Work::None {
            run.history.claim(id);
        }
        if run_id != outer_id {
            run.history.end_like(span);
            if !goes_on {
                run.history.agent = name.clone();
            }
            runs.ends.push(End::Run(run_id));
        } else if above.is_outermost() {
            runs.ends.push(End::Lane(run_id, span.lane()));
        }
        let is_idle = work == Work::None && run_id == outer_id;
        if is_idle {
            let agent = Idle::Asleep(Box::new(span.agents_outline(name)), above);
            self.idle.insert(key(id), agent);
        } else {
            self.invocations.add(span, &above, &place.run, runs);
        }
        Place {
            call: None,
            is_in_agent: true,
            idle_agent: is_idle.then_some(id),
            ..place
        }
    }

    /// Notes what a span that is neither an agent nor a call says of the agent that it is in.
    pub(super) fn add_step(
        &mut self,
        step: &Received,
        work: Work,
        above: &Place,
        runs: &mut Runs,
        output: &Output,
    ) {
        let is_first = match above.ancestry {
            Ancestry::Known => false,
            Ancestry::Awaited(_) => step.hands_off || step.subgraph.is_some(),
            Ancestry::Lost(_) => step.subgraph.is_some(),
        };
        if work == Work::Begins && is_first && above.is_outermost() {
            // Its agent gets its run now: before one in a guardrail can take that, or as a subgraph.
            self.without_span(step, above.clone(), runs, output);
        } else if work == Work::Continues && above.is_in_agent && above.tool.is_none() {
            // It was taken for the main agent, whose span may have come before it.
            let woken = (above.idle_agent).and_then(|agent| self.wake(agent, work, runs, output));
            let of_calls = self.unowned.get(key(step.trace_id)).and_then(Weak::upgrade);
            if of_calls.is_some_and(|run| run.ids != woken.as_ref().unwrap_or(above).run.ids) {
                runs.report(Doubt::Late, &above.run, output);
            }
        }
    }

    /// Where a call goes, whose parent's children go to `above`.
    pub(super) fn of_call(
        &mut self,
        call: &Received,
        mut above: Place,
        runs: &mut Runs,
        output: &Output,
    ) -> Place {
        let is_unowned = call.conversation.is_some() || above.ancestry != Ancestry::Known;
        if let Some((agent, name)) = &call.sub_agent {
            let id = key((above.run.ids.trace_id(), agent)).into();
            above = runs.sub_agent(&above, id, Some(name), call, output);
        } else if let Some(agent) = above.idle_agent.take() {
            let inside = self.wake(agent, Work::Begins, runs, output);
            above = inside
                .filter(|inside| inside.run.ids != above.run.ids)
                .unwrap_or(above);
        } else if is_unowned && above.is_outermost() && !call.is_served() {
            above = self.without_span(call, above, runs, output);
        }
        for key in [
            Some(key(call.trace_id)),
            call.conversation.as_ref().map(key),
        ]
        .into_iter()
        .flatten()
        {
            if self.first_calls.get(key).is_none() {
                self.first_calls.insert(key, Arc::downgrade(&above.run));
            }
        }
        above
    }

    /// Gives an idle agent the run that it would have had if its calls had come with it.
    fn wake(&mut self, id: SpanId, work: Work, runs: &mut Runs, output: &Output) -> Option<Place> {
        let inside = match self.idle.remove(key(id))? {
            Idle::Asleep(span, above) => self.of_agent(&span, work, above, runs, output),
            Idle::Awake(inside) => inside,
        };
        self.idle.insert(key(id), Idle::Awake(inside.clone()));
        Some(inside)
    }

    /// The run of the agent that `span` is from, as far as its parent, conversation or trace tells.
    fn without_span(
        &mut self,
        span: &Received,
        above: Place,
        runs: &mut Runs,
        output: &Output,
    ) -> Place {
        let (trace, conversation) = (key(span.trace_id), span.conversation.as_ref().map(key));
        let (parent, goes_by_trace) = match (&span.role, above.ancestry) {
            (Role::Agent(_), _) => (Some(span.key().span), true),
            (_, Ancestry::Awaited(parent)) => (Some(parent), true),
            (_, Ancestry::Lost(parent)) => {
                (Some(key((parent, conversation))), conversation.is_none())
            }
            (_, Ancestry::Known) => (None, conversation.is_none()),
        };
        let wider = [goes_by_trace.then_some(trace), conversation];
        let known = self.unowned_run(parent).or_else(|| {
            let run = wider.into_iter().find_map(|key| self.unowned_run(key));
            match (&span.role, above.ancestry) {
                (Role::Agent(_), _) => run,
                _ if span.subgraph.is_some() => None,
                (_, Ancestry::Lost(_)) => self.run_of_orphan(span, run, runs),
                _ => run,
            }
        });
        let agent = key((above.run.ids.span_id(), span.lane(), parent)).into();
        let place = match known {
            Some(run) => Place::top_of(run),
            None => runs.without_span(above, agent, span, output),
        };
        for key in wider.into_iter().chain([parent]).flatten() {
            self.unowned.insert(key, Arc::downgrade(&place.run));
        }
        place
    }

    fn unowned_run(&mut self, key: Option<u64>) -> Option<Arc<Position>> {
        self.unowned.get(key?)?.upgrade()
    }

    /// A call whose parent never came joins the `last` like it, or else the first call of its lane.
    fn run_of_orphan(
        &mut self,
        call: &Received,
        last: Option<Arc<Position>>,
        runs: &Runs,
    ) -> Option<Arc<Position>> {
        // In files, a conversation's earlier trace is another run.
        let lane =
            Some(call.lane()).filter(|_| runs.command.is_some() || call.conversation.is_none());
        let run = last.or_else(|| self.first_calls.get(lane?)?.upgrade())?;
        let is_known_trace = self.first_calls.contains(key(call.trace_id));
        (!runs.is_of_another_agent(&run, call, is_known_trace)).then_some(run)
    }
}
