//! Finds the agents that go on in an earlier one's run: after a handoff or a pause, or when they are
//! invoked again in their conversation.

use std::ops::Range;
use std::sync::{Arc, Weak};

use opentelemetry::trace::TraceId;

use super::place::Place;
use super::recent::Recent;
use super::runs::{MAX_OPEN_RUNS, Runs};
use crate::adopt::received::{Received, Role, key};
use crate::record::Position;

struct Invocation {
    run: Weak<Position>,
    trace_id: TraceId,
    time: Range<u64>,
}

/// The last invocation under each of [`Keys`].
pub(super) struct Invocations(Recent<Invocation>);

/// What an agent shares with those that it may follow.
#[derive(Default)]
struct Keys {
    /// Its parent, or the part of a graph that it is.
    of_task: Option<u64>,
    /// An agent whose parent is still awaited may only seem outermost, so within one trace this
    /// holds for nothing but the Agents SDK, whose agents are no siblings after a pause.
    of_outermost: Option<u64>,
}

impl Keys {
    fn new(agent: &Received, above: &Place, runs: &Runs) -> Self {
        let (Role::Agent(name), true) =
            (&agent.role, agent.hands_off || agent.conversation.is_some())
        else {
            return Self::default();
        };
        // In files, each trace is a run.
        let own = key((
            runs.command.is_none().then_some(agent.trace_id),
            agent.lane(),
            name,
        ));
        let siblings = key((agent.parent_key(), (!agent.hands_off).then_some(own)));
        let subgraph = agent.subgraph.filter(|_| above.tool.is_none());
        Self {
            of_task: Some(subgraph.map_or(siblings, |subgraph| key((subgraph, own)))),
            of_outermost: above.is_outermost().then_some(own),
        }
    }
}

impl Invocations {
    pub(super) fn new() -> Self {
        Self(Recent::new(MAX_OPEN_RUNS))
    }

    /// Invocations that overlap are two agents' work.
    pub(super) fn run_before(
        &mut self,
        agent: &Received,
        above: &Place,
        runs: &Runs,
    ) -> Option<Arc<Position>> {
        let keys = Keys::new(agent, above, runs);
        let mut find = |key: Option<u64>, in_any_trace: bool| {
            let Invocation {
                run,
                trace_id,
                time,
            } = self.0.get(key?)?;
            let is_apart = time.end <= agent.start || agent.end <= time.start;
            run.upgrade()
                .filter(|_| is_apart && (in_any_trace || *trace_id != agent.trace_id))
        };
        find(keys.of_task, true).or_else(|| find(keys.of_outermost, agent.hands_off))
    }

    pub(super) fn add(
        &mut self,
        agent: &Received,
        above: &Place,
        run: &Arc<Position>,
        runs: &Runs,
    ) {
        let mut keys = Keys::new(agent, above, runs);
        if agent.conversation.is_none() && !agent.may_be_paused {
            keys.of_outermost.take().and_then(|key| self.0.remove(key));
        }
        for key in [keys.of_task, keys.of_outermost].into_iter().flatten() {
            let invocation = Invocation {
                run: Arc::downgrade(run),
                trace_id: agent.trace_id,
                time: agent.start..agent.end,
            };
            self.0.insert(key, invocation);
        }
    }
}
