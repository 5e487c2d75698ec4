//! What an agent's span leaves to the spans below it: how the agent ended, and its name.

use super::waiting::Ready;
use crate::adopt::agents_sdk::SdkSpan;
use crate::adopt::received::{Received, Role, UNNAMED};
use crate::names::Name;
use crate::record::Outcome;

/// Corrects the spans, and says for each whether it is an outermost one that ended in a pause.
pub(super) fn complete(Ready { spans, parents, .. }: &mut Ready<'_>) -> Vec<bool> {
    let mut last_child: Vec<Option<usize>> = vec![None; spans.len()];
    for (at, parent) in parents.iter().enumerate().rev() {
        // A span of the application's with no work inside says nothing of the agent.
        let is_idle = spans[at].sdk == Some(SdkSpan::Group) && last_child[at].is_none();
        if let Some(last) = parent
            .filter(|_| !is_idle)
            .map(|parent| &mut last_child[parent])
            && last.is_none_or(|last| spans[last].end < spans[at].end)
        {
            *last = Some(at);
        }
    }
    let mut is_paused = vec![false; spans.len()];
    let mut first_agent: Vec<Option<Name>> = vec![None; spans.len()];
    for at in (0..spans.len()).rev() {
        // A tool with no result has returned `None` if the agent went on, and waits if it did not.
        let is_call = spans[at].tool_call().is_some();
        let is_agent = |&at: &usize| matches!(spans[at].role, Role::Agent(_));
        let turn = parents[at].filter(|turn| is_call && spans[at].may_be_paused && !is_agent(turn));
        let resumed =
            parents[at].filter(|agent| is_call && spans[at].sdk.is_some() && is_agent(agent));
        // An approved call is in no turn. If no turn follows, other calls may still wait.
        if let Some(agent) = resumed.filter(|&agent| last_child[agent] == Some(at)) {
            spans[agent].may_be_paused = true;
        }
        let agent = turn.and_then(|turn| parents[turn]);
        if let Some(agent) = agent.filter(|&agent| last_child[agent] == turn)
            && spans[agent].outcome == Outcome::Ok
        {
            spans[at].pause();
            (is_paused[agent], spans[agent].may_be_paused) = (true, true);
        }
        if matches!(spans[at].role, Role::Call(_)) {
            continue;
        }
        if let Some(last) = last_child[at] {
            let (before, after) = spans.split_at_mut(at + 1);
            inherit_ending(before[at], after[last - at - 1]);
            is_paused[at] |= is_paused[last];
        }
        let span = &mut spans[at];
        let mut name = first_agent[at].take();
        match &mut span.role {
            _ if span.sdk.is_none() => continue,
            Role::Agent(own) if own == UNNAMED => *own = name.clone().unwrap_or(UNNAMED.into()),
            Role::Agent(own) => name = Some(own.clone()),
            _ => {}
        }
        if let Some(parent) = parents[at].filter(|_| name.is_some()) {
            first_agent[parent] = name;
        }
    }
    let is_outermost = spans.iter().map(|span| span.parent_id.is_none());
    is_paused
        .into_iter()
        .zip(is_outermost)
        .map(|(is_paused, is_outermost)| is_paused && is_outermost)
        .collect()
}

fn inherit_ending(span: &mut Received, last: &Received) {
    // The Agents SDK marks only the innermost of the spans that an exception went through.
    // A tool's failure goes back to the model.
    let raises = last.model_call().is_some() || !matches!(last.role, Role::Call(_));
    let has_raised = span.sdk.is_some() && (raises || last.was_stopped());
    let is_agent = matches!(span.role, Role::Agent(_));
    let inherits = match span.outcome {
        Outcome::Ok => has_raised || (is_agent && last.was_stopped()),
        // Stopping an agent between two steps is no failure.
        _ => is_agent && span.was_stopped(),
    };
    if inherits {
        (span.outcome, span.error_type) = (last.outcome, last.error_type.clone());
    }
}
