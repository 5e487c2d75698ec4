//! Finds the agents that make calls of their own. The first such agent in a run gives that run its
//! turns. Each other one gets a run of its own, or the calls of two would pass for one agent's loop.

use super::waiting::{Placed, Ready};
use crate::adopt::received::Role;

/// Whether there are calls below a span, with no other agent between.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    None,
    Begins,
    /// Some of those calls did not wait for it, and have their rows.
    Continues,
}

/// An entry for each span.
pub(super) fn find_work(ready: &mut Ready<'_>, placed: &impl Placed) -> Vec<Work> {
    let Ready { spans, parents, .. } = ready;
    let mut work = vec![Work::None; spans.len()];
    let mut asks_a_model = vec![false; spans.len()];
    for at in (0..spans.len()).rev() {
        let is_in_tool = parents[at].is_some_and(|parent| spans[parent].tool_call().is_some());
        let span = &mut spans[at];
        if let Some(name) = span.chain.take().filter(|_| is_in_tool && asks_a_model[at]) {
            span.role = Role::Agent(name);
        }
        if span.model_call().is_some() || span.tool_call().is_some() {
            (work[at], asks_a_model[at]) = (Work::Begins, span.model_call().is_some());
        } else if placed.has_span(span.key()) {
            work[at] = Work::Continues;
        }
        let is_agent = matches!(span.role, Role::Agent(_));
        if let Some(parent) = parents[at].filter(|_| !is_agent || span.takes_over) {
            work[parent] = work[parent].max(work[at]);
            asks_a_model[parent] |= asks_a_model[at] && !is_agent;
        }
    }
    work
}
