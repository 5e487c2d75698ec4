//! Which run each agent and each call belongs to.

use opentelemetry::trace::SpanId;

use super::agents::Work;
use super::doubt::Doubt;
use super::invocations::Invocations;
use super::output::Output;
use super::place::{Ancestry, Place};
use super::runs::{End, MAX_OPEN_RUNS, Runs};
use super::spanless::Spanless;
use crate::adopt::agents_sdk::SdkSpan;
use crate::adopt::received::{Received, Role, key};
use crate::recent::Recent;
use crate::record::Outcome;

/// An agent that had made no call when its span came.
enum Idle {
    /// Its span, and the place above that.
    Asleep(Box<Received>, Place),
    /// Where its calls go.
    Awake(Place),
}

pub(super) struct Owners {
    pub(super) spanless: Spanless,
    invocations: Invocations,
    idle: Recent<Idle>,
}

impl Owners {
    pub(super) fn new() -> Self {
        Self {
            spanless: Spanless::new(),
            invocations: Invocations::new(),
            idle: Recent::new(MAX_OPEN_RUNS),
        }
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
        if span.sdk == Some(SdkSpan::Workflow) {
            return above;
        } else if above.is_outermost() {
            outer.history.outermost.add(span, above.ancestry);
        }
        let is_apart =
            span.subgraph.is_some() || (span.recorded_run.is_some() && above.is_in_agent);
        let is_taken = outer.history.owner.is_some() || above.tool.is_some() || is_apart;
        let earlier = self.invocations.run_before(span, &above, runs, output);
        let mut goes_on = false;
        let place = match (work, earlier) {
            (Work::Continues, earlier) => {
                let place = self.spanless.place(span, above.clone(), runs, output);
                if earlier.is_some_and(|run| run.ids != place.run.ids) {
                    runs.report(Doubt::Late, &above.run, output);
                }
                place
            }
            (Work::Begins, Some(run)) if is_taken => {
                goes_on = true;
                runs.open(&run, Some(name), span, output)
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
            run.awaits_agent = false;
        }
        if run_id != outer_id && !goes_on {
            run.history.agent = name.clone();
        }
        end_agent(span, name, &above, &place, runs, output);
        let is_idle = work == Work::None && run_id == outer_id;
        if is_idle {
            let agent = Idle::Asleep(Box::new(span.outline(Role::Agent(name.clone()))), above);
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
            Ancestry::Awaited(_) => step.sdk.is_some() || step.subgraph.is_some(),
            Ancestry::Lost(_) => step.subgraph.is_some(),
        };
        if work == Work::Begins && is_first && above.is_outermost() {
            // Its agent gets its run now: before one in a guardrail can take that, or as a subgraph.
            self.spanless.place(step, above.clone(), runs, output);
        } else if work == Work::Continues && above.is_outermost() {
            self.spanless.add_awaited_step(step, above);
        } else if work == Work::Continues && above.is_in_agent && above.tool.is_none() {
            // It was taken for the main agent, whose span may have come before it.
            let woken = (above.idle_agent).and_then(|agent| self.wake(agent, work, runs, output));
            let of_calls = self.spanless.last_run(Some(step.key().trace));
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
        if !call.sub_agents.is_empty() {
            if call.parent_id.is_none() {
                above = self.spanless.place(call, above, runs, output);
            }
            for agent in &call.sub_agents {
                let id = runs.id_of_sub_agent(agent, &above.run);
                above = runs.sub_agent(&above, id, Some(&agent.name), call, output);
                runs.open(&above.run, None, call, output).ends_with_reply = agent.ends_with_reply;
            }
        } else if let Some(agent) = above.idle_agent.take() {
            let inside = self.wake(agent, Work::Begins, runs, output);
            above = inside
                .filter(|inside| inside.run.ids != above.run.ids)
                .unwrap_or(above);
        } else if is_unowned && above.is_outermost() && !call.is_served() {
            above = self.spanless.place(call, above, runs, output);
        }
        self.spanless.add_call(call, &above.run);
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
}

/// Gives an agent's ending to the run `inside` it, and to the one `above` if it is outermost there.
fn end_agent(
    agent: &Received,
    name: &str,
    above: &Place,
    inside: &Place,
    runs: &mut Runs,
    output: &Output,
) {
    let failure =
        (agent.outcome != Outcome::Ok).then(|| Box::new(agent.outline(Role::Agent(name.into()))));
    let (run, id) = (
        runs.open(&inside.run, None, agent, output),
        inside.run.ids.span_id(),
    );
    if id != above.run.ids.span_id() {
        run.history.end_like(agent);
        run.add_agent(agent, failure, output);
        if above.is_outermost() {
            (runs.open(&above.run, None, agent, output)).add_agent(agent, None, output);
        }
        runs.ends.push(End::Run(id));
    } else if above.is_outermost() {
        run.add_agent(agent, failure, output);
        runs.ends.push(End::Lane(id, agent.lane()));
    } else if let Some(agent) = failure {
        run.show_failure(&agent, output);
    }
}
