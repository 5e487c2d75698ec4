//! Code mode, in which the model calls its tools from a script. Each script is logged as a call
//! too, which would count them twice.

use crate::adopt::received::{Attributes, Received};
use crate::recent::Recent;
use crate::record::Outcome;

/// For each conversation, when a call from a script was last logged, and when one last failed.
#[derive(Default)]
pub(super) struct Scripts(Recent<(u64, u64)>);

impl Scripts {
    /// For a call's approval or result.
    pub(super) fn add_call(&mut self, agent: u64, attributes: Attributes<'_>, log: &Received) {
        if (attributes.text("call_id")).is_some_and(|id| id.starts_with("exec-")) {
            let (_, last_failure) = self.0.get(agent).copied().unwrap_or_default();
            let has_failed = attributes.is("success", "false");
            let failure = if has_failed { log.end } else { last_failure };
            self.0.insert(agent, (log.end, failure));
        }
    }

    /// Whether this is a script, or a wait for one, whose calls say all there is to say of it.
    pub(super) fn only_wraps_calls(
        &self,
        agent: u64,
        attributes: Attributes<'_>,
        log: &Received,
    ) -> bool {
        let is_script = attributes.text("mcp_server").is_none()
            && matches!(
                attributes.text("tool_name").as_deref(),
                Some("exec" | "wait")
            );
        let (last_call, last_failure) = self.0.peek(agent).copied().unwrap_or_default();
        // A call that Codex takes as failed throws in its script.
        let last = if log.outcome == Outcome::Ok {
            last_call
        } else {
            last_failure
        };
        is_script && log.start < last
    }
}
