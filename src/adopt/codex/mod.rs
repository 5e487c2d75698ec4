//! Codex. Its spans describe its own insides, hundreds to a prompt, so only its log is read.

mod scripts;
mod sub_agents;
mod tool_calls;

use serde_json::Value;

use self::scripts::is_from_script;
use self::sub_agents::SubAgents;
use self::tool_calls::ToolCalls;
use super::received::{Attributes, Received, Role, is_word, key};
use super::requests::Requests;
use crate::recent::Recent;
use crate::record::{Detail, ModelCallRecord, Outcome, STREAM_CUT, Usage};

/// The start of its instrumentation's names.
pub(crate) const LIBRARIES: [&str; 2] = ["codex_", "codex-"];

/// What one record says, and a later one needs.
#[derive(Default)]
pub(crate) struct Codex {
    requests: Requests,
    tool_calls: ToolCalls,
    /// The tool calls that their agent has gone on without.
    pub(crate) interrupted: Vec<Received>,
    pub(crate) sub_agents: SubAgents,
    /// The conversations whose last reply has ended, and whose usage has not followed.
    completed: Recent<()>,
    /// The time of each conversation's last prompt or task.
    /// A request before the first warms up a socket.
    prompted: Recent<u64>,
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
            "tool_decision" => self.tool_calls.read_start(attributes, log),
            // That is all there is of an MCP call which its script does not wait for.
            "guardian_probe_comparison" if is_first_of_inner_call(attributes) => {
                log.conversation = attributes.name("thread_id");
                self.tool_calls.read_start(attributes, log);
            }
            "tool_result" => {
                self.tool_calls.read_result(attributes, log);
                log.may_precede_reply = self.requests.is_open(conversation);
                if log.outcome == Outcome::Ok {
                    self.sub_agents.read_result(attributes);
                }
            }
            _ => {}
        }
    }

    /// How many conversations wait for a reply, and how many for a tool.
    pub(crate) fn waiting(&self) -> usize {
        self.requests.unanswered() + self.tool_calls.waiting()
    }

    /// The calls with no end. Those of tools are cancelled, unless Codex `has_died`.
    pub(crate) fn take_unfinished(&mut self, has_died: bool) -> impl Iterator<Item = Received> {
        (self.tool_calls.take_all(has_died)).chain(self.requests.take_unanswered())
    }

    fn read_request(&mut self, conversation: u64, attributes: Attributes<'_>, log: &mut Received) {
        if let Some(&time) = self.prompted.peek(conversation) {
            (self.interrupted).extend(self.tool_calls.take_interrupted(conversation, time));
        }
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

fn is_first_of_inner_call(attributes: Attributes<'_>) -> bool {
    let id = attributes.text("call_id");
    attributes.is("stage", "tool") && id.is_some_and(|id| is_from_script(&id))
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
