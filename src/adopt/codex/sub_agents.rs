//! Which conversation each of Codex's works for. Only the caller's records say so, and they may
//! come after the sub-agent's.

use std::iter::successors;

use serde_json::Value;

use crate::adopt::received::{Attributes, Received, SubAgent, key};
use crate::names::Name;
use crate::recent::Recent;
use crate::record::bounded;

/// A sub-agent that is deeper than this works for its ancestor at this depth.
const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub(crate) struct SubAgents {
    /// By the key of a sub-agent's conversation, its caller's.
    callers: Recent<Name>,
    /// The conversations that have got a caller since this was last emptied.
    pub(crate) newly_linked: Vec<Name>,
}

impl SubAgents {
    /// For a message between agents. If that is a task, gives the key of the one that gets it.
    pub(super) fn read_message(&mut self, attributes: Attributes<'_>) -> Option<u64> {
        let agent = attributes.name("receiver_thread_id")?;
        let caller = attributes.name("sender_thread_id")?;
        // A session that is resumed does not spawn its agents again.
        matches!(&*attributes.text("kind")?, "spawn" | "followup").then(|| {
            self.link(&agent, caller);
            key(Some(agent))
        })
    }

    /// For a tool call that has succeeded. The first version of sub-agents sends no messages.
    pub(super) fn read_result(&mut self, attributes: Attributes<'_>) -> Option<()> {
        let (part, id) = match &*attributes.text("tool_name")? {
            "spawn_agent" => ("output", "agent_id"),
            "resume_agent" => ("arguments", "id"),
            _ => return None,
        };
        let part: Value = serde_json::from_str(&attributes.text(part)?).ok()?;
        self.link(
            &bounded(part[id].as_str()?),
            attributes.name("conversation.id")?,
        );
        Some(())
    }

    fn link(&mut self, agent: &Name, caller: Name) {
        let above = Vec::from_iter(self.with_callers(&caller).cloned());
        if self.callers.get(key(Some(agent))).is_none() && !above.contains(agent) {
            let caller = &above[above.len().saturating_sub(MAX_DEPTH)];
            self.callers.insert(key(Some(agent)), caller.clone());
            self.newly_linked.push(agent.clone());
        }
    }

    /// A conversation, its caller's and so on.
    fn with_callers<'a>(&'a self, first: &'a Name) -> impl Iterator<Item = &'a Name> {
        let caller = |agent: &&Name| self.callers.peek(key(Some(agent)));
        successors(Some(first), caller).take(MAX_DEPTH + 1)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.callers.is_empty()
    }

    /// Moves a sub-agent's call into the outermost conversation that it is known to work for.
    pub(crate) fn join_caller(&self, call: &mut Received) {
        let Some(conversation) = &call.conversation else {
            return;
        };
        let mut line = Vec::from_iter(self.with_callers(conversation));
        let outermost = line.pop().cloned();
        let sub_agent = |conversation: &Name| SubAgent {
            key: key(Some(conversation)),
            name: "sub-agent".into(),
            ends_with_reply: true,
        };
        let outer = Vec::from_iter(line.into_iter().rev().map(sub_agent));
        call.sub_agents.splice(..0, outer);
        call.conversation = outermost;
    }
}
