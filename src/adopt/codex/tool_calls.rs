//! Codex's tool calls. One that is interrupted, or that its script leaves behind, may get no result.

use foldhash::HashMap;
use serde_json::Value;

use super::scripts::{Scripts, ends_script, is_from_script};
use crate::adopt::asked::UNREPORTED;
use crate::adopt::received::{Attributes, Received, Role, key};
use crate::measure::{measure_text, size};
use crate::names::Name;
use crate::recent::Recent;
use crate::record::{Detail, Outcome, ToolCallRecord};

#[derive(Default)]
pub(super) struct ToolCalls {
    /// For each conversation, what its calls with no result yet count as if none comes.
    begun: HashMap<u64, Vec<Received>>,
    refused: Recent<()>,
    scripts: Scripts,
}

impl ToolCalls {
    pub(super) fn read_start(&mut self, attributes: Attributes<'_>, log: &mut Received) {
        let (agent, id) = (log.agent_key(), attributes.name("call_id"));
        self.scripts.add_call(agent, attributes, log.end);
        self.forget(agent, &id);
        if attributes.is("decision", "denied") {
            return self.refused.insert(key((agent, id)), ());
        }
        log.fail(Some("cancelled"));
        log.role = Role::Call(Detail::ToolCall(ToolCallRecord {
            name: attributes.name("tool_name").unwrap_or(UNREPORTED.into()),
            tool_call_id: id,
            unfinished: true,
            ..ToolCallRecord::default()
        }));
        self.begun.entry(agent).or_default().push(log.take());
    }

    pub(super) fn read_result(&mut self, attributes: Attributes<'_>, log: &mut Received) {
        let (agent, id) = (log.agent_key(), attributes.name("call_id"));
        let output = attributes.text("output").unwrap_or_default();
        if self.refused.remove(key((agent, &id))).is_some() {
            log.outcome = Outcome::Refused;
        } else if attributes.is("success", "false") {
            log.fail(was_stopped(&output).then_some("cancelled"));
        } else if command_failed(attributes, &output) {
            log.fail(None);
        }
        self.forget(agent, &id);
        self.scripts.add_call(agent, attributes, log.end);
        if ends_script(attributes) {
            self.end_calls_of_scripts(agent, log.end);
        }
        if self.scripts.only_wraps_calls(agent, attributes, log) {
            return;
        }
        let arguments = attributes.text("arguments");
        let (bytes_in, args_hash) = arguments.and_then(|text| measure_text(&text)).unzip();
        log.role = Role::Call(Detail::ToolCall(ToolCallRecord {
            name: attributes.name("tool_name").unwrap_or_default(),
            server: attributes.name("mcp_server"),
            tool_call_id: id,
            bytes_in,
            args_hash: args_hash.filter(|_| !is_poll(attributes)),
            bytes_out: size(&*output).filter(|_| !attributes.is("output_truncated", "true")),
            ..ToolCallRecord::default()
        }));
    }

    fn forget(&mut self, agent: u64, id: &Option<Name>) {
        self.take_if(agent, |call| {
            call.tool_call()
                .is_some_and(|call| call.tool_call_id == *id)
        });
    }

    fn take_if(&mut self, agent: u64, is_taken: impl Fn(&Received) -> bool) -> Vec<Received> {
        let calls = self.begun.remove(&agent).unwrap_or_default();
        let (taken, left): (Vec<_>, Vec<_>) = calls.into_iter().partition(is_taken);
        self.begun
            .extend((!left.is_empty()).then_some((agent, left)));
        taken
    }

    /// They stay, since another script may be theirs, and a result may yet come.
    fn end_calls_of_scripts(&mut self, agent: u64, time: u64) {
        let is_inner =
            |call: &ToolCallRecord| call.tool_call_id.as_deref().is_some_and(is_from_script);
        let calls = self.begun.get_mut(&agent).into_iter().flatten();
        for call in calls.filter(|call| call.tool_call().is_some_and(is_inner)) {
            cut_short(call, time);
        }
    }

    /// For an agent that has gone on from a prompt at `time`, the calls that it left before that.
    pub(super) fn take_interrupted(&mut self, agent: u64, time: u64) -> Vec<Received> {
        let mut calls = self.take_if(agent, |call| call.start < time);
        calls.iter_mut().for_each(|call| cut_short(call, time));
        calls
    }

    /// How many conversations have calls with no result.
    pub(super) fn waiting(&self) -> usize {
        self.begun.len()
    }

    pub(super) fn take_all(&mut self, has_died: bool) -> impl Iterator<Item = Received> {
        let calls = self.begun.drain().flat_map(|(_, calls)| calls);
        calls.map(move |mut call| {
            if !has_died {
                cut_short(&mut call, 0);
            }
            call
        })
    }
}

/// Ends a call that has begun, unless it has an end.
fn cut_short(call: &mut Received, time: u64) {
    if let Role::Call(Detail::ToolCall(record)) = &mut call.role
        && std::mem::take(&mut record.unfinished)
    {
        call.end = call.end.max(time);
    }
}

/// The second is what a command that is still running gets when Codex exits.
fn was_stopped(output: &str) -> bool {
    output.contains("aborted by user")
        || output.starts_with("exec_command failed: UnknownProcessId")
}

/// Codex waits again and again for an agent, and for a command by writing nothing to it.
fn is_poll(attributes: Attributes<'_>) -> bool {
    match attributes.text("tool_name").as_deref() {
        Some("wait_agent") => attributes.text("mcp_server").is_none(),
        Some("write_stdin") => {
            let arguments = attributes.text("arguments").unwrap_or_default();
            let arguments: Value = serde_json::from_str(&arguments).unwrap_or_default();
            arguments["chars"].as_str().is_none_or(str::is_empty)
        }
        _ => false,
    }
}

/// Codex calls every command that ran a success. Its exit code is in the lines above its output.
fn command_failed(attributes: Attributes<'_>, output: &str) -> bool {
    let mut head = output.lines().take_while(|line| *line != "Output:").take(8);
    let code = head.find_map(|line| {
        (line.strip_prefix("Process exited with code "))
            .or_else(|| line.strip_prefix("Exit code: "))
    });
    attributes.text("mcp_server").is_none() && code.is_some_and(|code| code != "0")
}
