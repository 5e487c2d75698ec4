//! Finds the agents that go on in an earlier one's run: after a handoff or a pause, or when they are
//! invoked again in their conversation.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use opentelemetry::trace::TraceId;

use super::doubt::Doubt;
use super::output::Output;
use super::place::Place;
use super::runs::Runs;
use crate::adopt::received::{Received, Role, key};
use crate::recent::Recent;
use crate::record::Position;

/// Each has two keys.
pub(super) const CONVERSATIONS_KEPT: usize = 10_000;
const MAX_KEYS: usize = 1_000_000;

struct Invocation {
    run: Arc<Position>,
    trace_id: TraceId,
    time: Range<u64>,
}

pub(super) struct Invocations {
    /// The last one under each of [`Keys`].
    last: Recent<Invocation>,
    /// The keys of those in conversations, which take less room and are kept for longer.
    in_conversations: HashSet<u64>,
}

/// What an agent shares with those that it may follow.
#[derive(Default)]
struct Keys {
    /// Its parent, or the part of a graph that it is.
    of_task: Option<u64>,
    /// Its conversation. An agent whose parent is still awaited may only seem outermost, so within
    /// one trace this holds for nothing but the Agents SDK.
    of_outermost: Option<u64>,
    /// The Agents SDK's agents are no siblings after a pause.
    of_pause: Option<u64>,
}

impl Keys {
    fn new(agent: &Received, above: &Place, runs: &Runs) -> Self {
        let (Role::Agent(name), true) = (
            &agent.role,
            agent.sdk.is_some() || agent.conversation.is_some(),
        ) else {
            return Self::default();
        };
        // In files, each trace is a run.
        let own = key((
            runs.command.is_none().then_some(agent.trace_id),
            agent.lane(),
            name,
        ));
        let siblings = key((agent.parent_key(), agent.sdk.is_none().then_some(own)));
        let subgraph = agent.subgraph.filter(|_| above.tool.is_none());
        Self {
            of_task: Some(subgraph.map_or(siblings, |subgraph| key((subgraph, own)))),
            of_outermost: (above.is_outermost() && agent.conversation.is_some()).then_some(own),
            of_pause: agent.sdk.map(|_| key(("pause", own))),
        }
    }
}

impl Invocations {
    pub(super) fn new() -> Self {
        Self {
            last: Recent::new(2 * CONVERSATIONS_KEPT),
            in_conversations: HashSet::default(),
        }
    }

    /// Invocations that overlap are two agents' work.
    pub(super) fn run_before(
        &mut self,
        agent: &Received,
        above: &Place,
        runs: &mut Runs,
        output: &Output,
    ) -> Option<Arc<Position>> {
        let keys = Keys::new(agent, above, runs);
        let may_be_forgotten = |key: u64| {
            let is_full = self.in_conversations.len() >= MAX_KEYS;
            !self.last.contains(key) && (is_full || self.in_conversations.contains(&key))
        };
        let mut both = [keys.of_task, keys.of_outermost].into_iter().flatten();
        let is_doubtful = both.any(may_be_forgotten);
        let mut find = |key: Option<u64>, in_any_trace: bool| {
            let Invocation {
                run,
                trace_id,
                time,
            } = self.last.get(key?)?;
            let is_apart = time.end <= agent.start || agent.end <= time.start;
            (is_apart && (in_any_trace || *trace_id != agent.trace_id)).then(|| Arc::clone(run))
        };
        let run = find(keys.of_task, true)
            .or_else(|| find(keys.of_pause, true))
            .or_else(|| find(keys.of_outermost, agent.sdk.is_some()));
        if run.is_none() && is_doubtful {
            runs.report(Doubt::OldConversation, &above.run, output);
        }
        run
    }

    pub(super) fn add(
        &mut self,
        agent: &Received,
        above: &Place,
        run: &Arc<Position>,
        runs: &Runs,
    ) {
        let mut keys = Keys::new(agent, above, runs);
        if !agent.may_be_paused {
            keys.of_pause.take().and_then(|key| self.last.remove(key));
        }
        for key in [keys.of_task, keys.of_outermost, keys.of_pause]
            .into_iter()
            .flatten()
        {
            let invocation = Invocation {
                run: Arc::clone(run),
                trace_id: agent.trace_id,
                time: agent.start..agent.end,
            };
            self.last.insert(key, invocation);
            let lasts = agent.conversation.is_some() && runs.command.is_some();
            if lasts && self.in_conversations.len() < MAX_KEYS {
                self.in_conversations.insert(key);
            }
        }
    }
}
