//! Codex. Its spans describe its own insides, hundreds to a prompt, so only its log is read.

mod scripts;
mod sub_agents;

use serde_json::Value;

use self::scripts::Scripts;
use self::sub_agents::SubAgents;
use super::received::{Attributes, Received, Role, is_word, key};
use super::requests::Requests;
use crate::measure::{measure_text, size};
use crate::recent::Recent;
use crate::record::{Detail, ModelCallRecord, Outcome, STREAM_CUT, ToolCallRecord, Usage};

/// The start of its instrumentation's names.
pub(crate) const LIBRARIES: [&str; 2] = ["codex_", "codex-"];

/// What one record says, and a later one needs.
#[derive(Default)]
pub(crate) struct Codex {
    pub(crate) requests: Requests,
    pub(crate) sub_agents: SubAgents,
    /// The conversations whose last reply has ended, and whose usage has not followed.
    completed: Recent<()>,
    /// The time of each conversation's last prompt or task.
    /// A request before the first warms up a socket.
    prompted: Recent<u64>,
    refused_calls: Recent<()>,
    scripts: Scripts,
}

impl Codex {
    pub(crate) fn read_log(&mut self, event: &str, attributes: Attributes<'_>, log: &mut Received) {
        log.conversation = attributes.name("conversation.id");
        log.took_ms(attributes.count("duration_ms"));
        let conversation = key(&log.conversation);
        match event {
            _ if is_request(event, attributes) => self.read_request(conversation, attributes, log),
            "user_prompt" => self.prompted.insert(conversation, log.end),
            "agent_communication" => {
                if let Some(agent) = self.sub_agents.read_message(attributes) {
                    self.prompted.insert(agent, log.end);
                }
            }
            "sse_event" => self.read_stream_event(conversation, attributes, log),
            "tool_decision" if attributes.is("decision", "denied") => self
                .refused_calls
                .insert(call_key(conversation, attributes), ()),
            "tool_decision" => {
                self.scripts.add_call(conversation, attributes, log);
                // A call that the user interrupts may get no result.
                log.fail(Some("cancelled"));
                log.role = Role::Call(Detail::ToolCall(ToolCallRecord {
                    name: attributes.name("tool_name").unwrap_or_default(),
                    tool_call_id: attributes.name("call_id"),
                    unfinished: true,
                    ..ToolCallRecord::default()
                }));
            }
            "tool_result" => self.read_result(conversation, attributes, log),
            _ => {}
        }
    }

    fn read_result(&mut self, conversation: u64, attributes: Attributes<'_>, log: &mut Received) {
        let output = attributes.text("output").unwrap_or_default();
        if self
            .refused_calls
            .remove(call_key(conversation, attributes))
            .is_some()
        {
            log.outcome = Outcome::Refused;
        } else if attributes.is("success", "false") {
            log.fail(output.contains("aborted by user").then_some("cancelled"));
        } else if command_failed(attributes, &output) {
            log.fail(None);
        }
        self.scripts.add_call(conversation, attributes, log);
        if self.scripts.only_wraps_calls(conversation, attributes, log) {
            return;
        } else if log.outcome == Outcome::Ok {
            self.sub_agents.read_result(attributes);
        }
        log.may_precede_reply = self.requests.is_open(conversation);
        let arguments = attributes.text("arguments");
        let (bytes_in, args_hash) = arguments.and_then(|text| measure_text(&text)).unzip();
        log.role = Role::Call(Detail::ToolCall(ToolCallRecord {
            name: attributes.name("tool_name").unwrap_or_default(),
            server: attributes.name("mcp_server"),
            tool_call_id: attributes.name("call_id"),
            bytes_in,
            args_hash: args_hash.filter(|_| !is_poll(attributes)),
            bytes_out: size(&*output).filter(|_| !attributes.is("output_truncated", "true")),
            ..ToolCallRecord::default()
        }));
    }

    /// For a request, its agent's key and last prompt's time. Calls from before that are over.
    pub(crate) fn goes_on_from(
        &self,
        event: &str,
        attributes: Attributes<'_>,
    ) -> Option<(u64, u64)> {
        let agent =
            is_request(event, attributes).then(|| key(attributes.name("conversation.id")))?;
        Some((agent, *self.prompted.peek(agent)?))
    }

    fn read_request(&mut self, conversation: u64, attributes: Attributes<'_>, log: &mut Received) {
        if attributes.text("error.message").is_some() {
            log.fail(attributes.text("http.response.status_code").as_deref());
            return log.role = model_call(attributes);
        }
        let expects_stream = match attributes.text("endpoint") {
            Some(endpoint) => endpoint.ends_with("responses"),
            None => self.prompted.contains(conversation),
        };
        if expects_stream {
            log.role = model_call(attributes);
        }
        self.completed.remove(conversation);
        if let Some(dropped) = self.requests.begin(conversation, log.take()) {
            *log = dropped;
        }
    }

    /// A reply's end is logged once as it comes, and again with its usage or its error.
    fn read_stream_event(
        &mut self,
        conversation: u64,
        attributes: Attributes<'_>,
        log: &mut Received,
    ) {
        let error = attributes.text("error.message");
        let has_usage = attributes.has("input_token_count");
        let is_open = self.requests.is_open(conversation);
        let is_repeat = if error.is_some() || has_usage {
            self.completed.remove(conversation).is_some()
        } else if is_open && attributes.is("event.kind", "response.completed") {
            self.completed.insert(conversation, ());
            false
        } else {
            return;
        };
        // A broken stream is logged more than once.
        if error.is_some() && !is_repeat && !is_open {
            return;
        }
        log.role = model_call(attributes);
        error.inspect(|message| read_stream_error(message, log));
        if is_repeat {
            self.requests.add_to_answer(conversation, log);
        } else if let Some(began) = self.requests.answer(conversation, log) {
            log.start = began.min(log.end);
        }
        if !is_repeat && attributes.count("output_token_count") == Some(0) {
            take_as_warm_up(log);
        }
    }
}

fn call_key(conversation: u64, attributes: Attributes<'_>) -> u64 {
    key((conversation, attributes.text("call_id")))
}

/// Whether the record is of a request to the model.
fn is_request(event: &str, attributes: Attributes<'_>) -> bool {
    matches!(event, "api_request" | "websocket_request")
        && (attributes.text("endpoint")).is_none_or(|endpoint| endpoint.contains("responses"))
}

/// On a WebSocket, the first request asks for no reply.
fn take_as_warm_up(log: &mut Received) {
    match &mut log.role {
        Role::Call(Detail::ModelCall(call)) if call.usage.input > Some(0) => {
            call.purpose = Some("warm_up".into());
        }
        _ => log.role = Role::Ignored,
    }
}

/// Codex waits again and again for an agent or a script, and for a command by writing nothing to it.
fn is_poll(attributes: Attributes<'_>) -> bool {
    match attributes.text("tool_name").as_deref() {
        Some("wait" | "wait_agent") => attributes.text("mcp_server").is_none(),
        Some("write_stdin") => {
            let arguments = attributes.text("arguments").unwrap_or_default();
            let arguments: Value = serde_json::from_str(&arguments).unwrap_or_default();
            arguments["chars"].as_str().is_none_or(str::is_empty)
        }
        _ => false,
    }
}

fn read_stream_error(message: &str, log: &mut Received) {
    let Role::Call(Detail::ModelCall(call)) = &mut log.role else {
        return;
    };
    let event: Value = serde_json::from_str(message).unwrap_or_default();
    // On a WebSocket, an HTTP error comes as an event.
    let status = event["status"].as_u64().map(|status| status.to_string());
    let mut kind = (event["response"]["error"]["code"].as_str()).or(status.as_deref());
    if let Some((_, reason)) = message.split_once("Incomplete response returned, reason: ") {
        call.finish_reason = is_word(reason).then(|| reason.into());
        kind = Some("incomplete");
    }
    log.fail(kind.or(Some(STREAM_CUT)));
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

fn model_call(attributes: Attributes<'_>) -> Role {
    Role::Call(Detail::ModelCall(Box::new(ModelCallRecord {
        model: attributes.name("model"),
        usage: Usage {
            input: attributes.count("input_token_count"),
            output: attributes.count("output_token_count"),
            cached: attributes.count("cached_token_count"),
            cache_write: attributes.count("cache_write_token_count"),
            cache_write_1h: None,
            reasoning: attributes.count("reasoning_token_count"),
        },
        ..ModelCallRecord::default()
    })))
}
