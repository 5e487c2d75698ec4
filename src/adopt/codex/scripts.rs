//! Code mode, in which the model calls its tools from a script. Each script is logged as a call
//! too, which would count them twice.

use std::collections::VecDeque;

use crate::adopt::received::{Attributes, Received, key};
use crate::recent::Recent;
use crate::record::Outcome;

const FAILURES_KEPT: usize = 16;
/// The start of the output of a script that has more to do.
const RUNNING: &str = "Script running";

/// By conversation.
#[derive(Default)]
pub(super) struct Scripts(Recent<Calls>);

/// Those that scripts have made.
#[derive(Default)]
struct Calls {
    /// When one was last logged.
    last: u64,
    /// The keys of the last failures' first lines.
    failures: VecDeque<u64>,
}

pub(super) fn is_from_script(call_id: &str) -> bool {
    call_id.starts_with("exec-")
}

/// Whether this is the result of a script, or of a wait for one.
fn is_script(attributes: Attributes<'_>) -> bool {
    let output = attributes.text("output").unwrap_or_default();
    let name = attributes.text("tool_name");
    matches!(name.as_deref(), Some("exec" | "wait"))
        && attributes.text("mcp_server").is_none()
        && output.starts_with("Script ")
}

pub(super) fn ends_script(attributes: Attributes<'_>) -> bool {
    is_script(attributes)
        && !(attributes.text("output")).is_some_and(|out| out.starts_with(RUNNING))
}

fn first_line(text: &str) -> u64 {
    key(text.lines().next())
}

impl Scripts {
    /// For any record of a tool call.
    pub(super) fn add_call(&mut self, agent: u64, attributes: Attributes<'_>, time: u64) {
        if (attributes.text("call_id")).is_some_and(|id| is_from_script(&id)) {
            let mut calls = self.0.remove(agent).unwrap_or_default();
            calls.last = time;
            if attributes.is("success", "false") {
                let output = attributes.text("output").unwrap_or_default();
                calls.failures.truncate(FAILURES_KEPT - 1);
                calls.failures.push_front(first_line(&output));
            }
            self.0.insert(agent, calls);
        }
    }

    /// Whether this is a script's result that adds nothing to its calls.
    pub(super) fn only_wraps_calls(
        &self,
        agent: u64,
        attributes: Attributes<'_>,
        log: &Received,
    ) -> bool {
        let (calls, output) = (self.0.peek(agent), attributes.text("output"));
        if !is_script(attributes) {
            false
        } else if log.outcome == Outcome::Ok {
            let is_whole = attributes.is("tool_name", "exec") && ends_script(attributes);
            !is_whole || calls.is_some_and(|calls| log.start < calls.last)
        } else {
            // A call that Codex takes as failed throws its output.
            let thrown = (output.as_deref()).and_then(|out| out.rsplit_once("Script error:\n"));
            let both = calls.zip(thrown);
            both.is_some_and(|(calls, (_, thrown))| calls.failures.contains(&first_line(thrown)))
        }
    }
}
