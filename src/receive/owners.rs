//! Which run each agent and each call belongs to.

use std::ops::Range;
use std::sync::{Arc, Weak};

use opentelemetry::trace::SpanId;

use super::agents::Work;
use super::doubt::Doubt;
use super::output::Output;
use super::place::Place;
use super::recent::Recent;
use super::runs::{End, MAX_OPEN_RUNS, Runs};
use crate::adopt::received::{Received, Role, key};
use crate::names::Name;
use crate::record::Position;

/// An agent's span, with its id in the exported trace.
#[derive(Clone, Copy)]
pub(super) struct Agent<'a> {
    pub(super) span: &'a Received,
    pub(super) id: SpanId,
    pub(super) name: &'a str,
    pub(super) work: Work,
}

/// An agent that had made no call when its span came.
enum Idle {
    /// Its span, its name and the place above it.
    Asleep(Box<Received>, Name, Place),
    /// Where its calls go.
    Awake(Place),
}

/// A run that has ended is known here for as long as one of its places is.
pub(super) struct Owners {
    /// The run that each trace's first call went to.
    traces: Recent<Weak<Position>>,
    conversations: Recent<Weak<Position>>,
    /// The run and the time of each outermost agent's last invocation in each conversation.
    invocations: Recent<(Weak<Position>, Range<u64>)>,
    idle: Recent<Idle>,
}

impl Owners {
    pub(super) fn new() -> Self {
        Self {
            traces: Recent::new(MAX_OPEN_RUNS),
            conversations: Recent::new(MAX_OPEN_RUNS),
            invocations: Recent::new(MAX_OPEN_RUNS),
            idle: Recent::new(MAX_OPEN_RUNS),
        }
    }

    /// `key` is that of a trace or a conversation.
    pub(super) fn has_call_in(&self, key: u64) -> bool {
        self.traces.contains(key) || self.conversations.contains(key)
    }

    /// For a step that was taken for the main agent, whose agent may have come before it.
    pub(super) fn check_step(
        &mut self,
        step: &Received,
        above: &Place,
        runs: &mut Runs,
        output: &Output,
    ) {
        if !matches!(step.role, Role::Other(_)) || !above.is_in_agent || above.tool.is_some() {
            return;
        }
        let woken =
            (above.idle_agent).and_then(|agent| self.wake(agent, Work::Continues, runs, output));
        let of_agent = woken.as_ref().unwrap_or(above).run.ids.span_id();
        let of_calls = self.traces.get(key(step.trace_id)).and_then(Weak::upgrade);
        if of_calls.is_some_and(|run| run.ids.span_id() != of_agent) {
            runs.report(Doubt::Late, &above.run, output);
        }
    }

    /// Where an agent's children go. It has a run of its own if it is inside a tool call, or another
    /// has the run around it.
    pub(super) fn of_agent(
        &mut self,
        agent: Agent<'_>,
        above: Place,
        runs: &mut Runs,
        output: &Output,
    ) -> Place {
        let Agent {
            span,
            id,
            name,
            work,
        } = agent;
        let is_outermost = !above.is_in_agent && above.tool.is_none();
        let outer = runs.open(&above.run, Some(name), span, output);
        if is_outermost {
            outer.history.end_like(span);
        }
        let (outer_id, is_taken) = (above.run.ids.span_id(), outer.history.owner.is_some());
        let invocation = span
            .conversation
            .as_ref()
            .filter(|_| is_outermost && work != Work::None);
        let invocation = invocation.map(|conversation| key((outer_id, conversation, name)));
        let place = match work {
            _ if span.takes_over && above.is_in_agent && above.tool.is_none() => {
                return Place {
                    call: None,
                    ..above
                };
            }
            Work::Continues => {
                // Its first calls were taken for the first of the conversation, which went on elsewhere.
                if self.continued_run(invocation, span).is_some() {
                    runs.report(Doubt::Late, &above.run, output);
                }
                self.without_span(span, above, runs, output)
            }
            _ if above.tool.is_some() => runs.sub_agent(&above, id, Some(name), span, output),
            Work::Begins if is_taken => match self.continued_run(invocation, span) {
                Some(run) => {
                    runs.open(&run, None, span, output)
                        .end_lane(span.lane(), output);
                    Place::top_of(run)
                }
                None => runs.sub_agent(&above, id, Some(name), span, output),
            },
            Work::Begins | Work::None => above,
        };
        if let Some(invocation) = invocation {
            let run = Arc::downgrade(&place.run);
            // In files, a trace whose agent's span is missing is a run that did not end.
            if runs.command.is_some() && !self.conversations.contains(span.lane()) {
                self.conversations.insert(span.lane(), run.clone());
            }
            self.invocations
                .insert(invocation, (run, span.start..span.end));
        }
        let (run_id, run) = (
            place.run.ids.span_id(),
            runs.open(&place.run, Some(name), span, output),
        );
        if work != Work::None {
            run.history.claim(id);
        }
        if run_id != outer_id {
            run.history.end_like(span);
            run.history.agent = name.into();
            runs.ends.push(End::Run(run_id));
        } else if is_outermost {
            runs.ends.push(End::Lane(run_id, span.lane()));
        }
        if span.parent_id.is_none() && runs.command.is_none() {
            runs.ends.push(End::Run(outer_id));
        }
        let is_idle = work == Work::None && run_id == outer_id;
        if is_idle {
            let agent = Idle::Asleep(
                Box::new(span.agents_outline(name)),
                name.into(),
                place.clone(),
            );
            self.idle.insert(key(id), agent);
        }
        Place {
            call: None,
            is_in_agent: true,
            idle_agent: is_idle.then_some(id),
            ..place
        }
    }

    /// The run of the agent's last invocation in this conversation, unless they overlap.
    fn continued_run(
        &mut self,
        invocation: Option<u64>,
        agent: &Received,
    ) -> Option<Arc<Position>> {
        let (run, time) = self.invocations.get(invocation?)?;
        run.upgrade()
            .filter(|_| time.end <= agent.start || agent.end <= time.start)
    }

    /// Where a call goes, whose parent's children go to `above`.
    pub(super) fn of_call(
        &mut self,
        call: &Received,
        mut above: Place,
        runs: &mut Runs,
        output: &Output,
    ) -> Place {
        let has_no_agent = !above.is_in_agent && above.tool.is_none() && !call.is_served();
        if let Some((agent, name)) = &call.sub_agent {
            let id = key((above.run.ids.trace_id(), agent)).into();
            above = runs.sub_agent(&above, id, Some(name), call, output);
        } else if let Some(agent) = above.idle_agent.take() {
            let inside = self.wake(agent, Work::Begins, runs, output);
            above = inside
                .filter(|inside| inside.run.ids != above.run.ids)
                .unwrap_or(above);
        } else if has_no_agent && (call.conversation.is_some() || above.is_orphaned) {
            above = self.without_span(call, above, runs, output);
        }
        let trace = key(call.trace_id);
        if self.traces.get(trace).is_none() {
            self.traces.insert(trace, Arc::downgrade(&above.run));
        }
        above
    }

    /// Gives an idle agent the run that it would have had if its calls had come with it.
    fn wake(&mut self, id: SpanId, work: Work, runs: &mut Runs, output: &Output) -> Option<Place> {
        let inside = match self.idle.remove(key(id))? {
            Idle::Asleep(span, name, above) => {
                let agent = Agent {
                    span: &span,
                    id,
                    name: &name,
                    work,
                };
                self.of_agent(agent, above, runs, output)
            }
            Idle::Awake(inside) => inside,
        };
        self.idle.insert(key(id), Idle::Awake(inside.clone()));
        Some(inside)
    }

    /// The run of the agent that `span` is from, as far as its conversation or trace tells.
    fn without_span(
        &mut self,
        span: &Received,
        above: Place,
        runs: &mut Runs,
        output: &Output,
    ) -> Place {
        let conversation = span.conversation.as_ref().map(key);
        let of_conversation = conversation.and_then(|key| self.conversations.get(key)?.upgrade());
        let mut of_trace = || self.traces.get(key(span.trace_id))?.upgrade();
        let known = match span.role {
            Role::Agent(_) => of_trace().or(of_conversation),
            _ if conversation.is_some() => of_conversation,
            _ => of_trace(),
        };
        let place = known.map_or_else(
            || {
                let agent = key((above.run.ids.span_id(), span.lane())).into();
                match runs
                    .open(&above.run, None, span, output)
                    .history
                    .claim(agent)
                {
                    true => above,
                    false => runs.sub_agent(&above, agent, None, span, output),
                }
            },
            Place::top_of,
        );
        if let Some(conversation) = conversation {
            self.conversations
                .insert(conversation, Arc::downgrade(&place.run));
        }
        place
    }
}
