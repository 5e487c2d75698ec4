//! Finds the agents that make calls of their own. The first such agent in a run gives that run its
//! turns. Each other one gets a run of its own, or the calls of two would pass for one agent's loop.

use super::runs::MAX_OPEN_RUNS;
use super::waiting::Ready;
use crate::adopt::received::{Role, SpanKey};
use crate::recent::Recent;

/// Whether there are calls below a span, with no other agent between.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    None,
    Begins,
    /// Some of those calls did not wait for it, and have their rows.
    Continues,
}

pub(super) struct Agents {
    /// For each span whose children have shown it to be a subgraph, the key of that.
    subgraphs: Recent<u64>,
}

impl Agents {
    pub(super) fn new() -> Self {
        Self {
            subgraphs: Recent::new(MAX_OPEN_RUNS),
        }
    }

    /// An entry for each span. A step becomes an agent here if it asks a model, and is a subgraph
    /// or inside a tool call. So does a root with any call or agent below it.
    pub(super) fn find_work(
        &mut self,
        ready: &mut Ready<'_>,
        was_awaited: impl Fn(SpanKey) -> bool,
        has_spanless_call_in: impl Fn(u64) -> bool,
    ) -> Vec<Work> {
        let Ready { spans, parents, .. } = ready;
        let mut work = vec![Work::None; spans.len()];
        let mut asks_a_model = vec![false; spans.len()];
        let mut is_busy = vec![false; spans.len()];
        for at in (0..spans.len()).rev() {
            let is_in_tool = parents[at].is_some_and(|parent| spans[parent].tool_call().is_some());
            let span = &mut spans[at];
            if span.model_call().is_some() || span.tool_call().is_some() {
                (work[at], asks_a_model[at]) = (Work::Begins, span.model_call().is_some());
            } else if was_awaited(span.key()) {
                is_busy[at] = true;
                if has_spanless_call_in(span.key().trace) {
                    (work[at], asks_a_model[at]) = (Work::Continues, true);
                }
            }
            if let Some(subgraph) = span.subgraph
                && let Some(parent) = span.parent_key()
            {
                self.subgraphs.insert(parent.span, subgraph);
            }
            if !matches!(span.role, Role::Call(_)) {
                let subgraph = self.subgraphs.remove(span.key().span);
                let is_inner_agent = asks_a_model[at] && (is_in_tool || subgraph.is_some());
                if let Some(name) = span.agent_name.take()
                    && (is_inner_agent || (is_busy[at] && span.parent_id.is_none()))
                {
                    span.role = Role::Agent(name);
                }
                if matches!(span.role, Role::Agent(_)) {
                    span.subgraph = subgraph;
                }
            }
            let Some(parent) = parents[at] else { continue };
            is_busy[parent] |= is_busy[at] || matches!(span.role, Role::Agent(_) | Role::Call(_));
            if !matches!(span.role, Role::Agent(_)) {
                work[parent] = work[parent].max(work[at]);
                asks_a_model[parent] |= asks_a_model[at];
            }
        }
        work
    }
}
