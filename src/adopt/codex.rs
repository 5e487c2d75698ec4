//! Codex. Its spans describe its own insides, hundreds to a prompt, so only its log is read.

use foldhash::HashMap;
use serde_json::Value;

use super::received::{Attributes, Received, Role, is_word, key, remember};
use super::requests::Requests;
use crate::measure::{measure_text, size};
use crate::names::Name;
use crate::record::{Detail, ModelCallRecord, Outcome, STREAM_CUT, ToolCallRecord, Usage};

/// The start of its instrumentation's names.
pub(crate) const LIBRARIES: [&str; 2] = ["codex_", "codex-"];

/// What one record says, and a later one needs.
#[derive(Default)]
pub(crate) struct Codex {
    pub(crate) requests: Requests,
    /// The conversations whose last reply has ended, and whose usage has not followed.
    completed: HashMap<u64, ()>,
    refused_calls: HashMap<u64, ()>,
    /// In files, the outermost conversation that each sub-agent's works for.
    callers: HashMap<u64, Name>,
}

impl Codex {
    /// Under a command, every further conversation is a sub-agent. In a file it must be spawned.
    pub(crate) fn read_log(
        &mut self,
        event: &str,
        attributes: Attributes<'_>,
        is_saved: bool,
        log: &mut Received,
    ) {
        log.conversation = attributes.name("conversation.id");
        log.took_ms(attributes.count("duration_ms"));
        let conversation = key(&log.conversation);
        if let Some(caller) = self.callers.get(&conversation) {
            log.conversation = Some(caller.clone());
            log.sub_agent = Some((conversation, "sub-agent".into()));
        }
        let call = || key((conversation, attributes.text("call_id")));
        match event {
            "api_request" | "websocket_request" => {
                self.read_request(conversation, attributes, log);
            }
            "sse_event" => self.read_stream_event(conversation, attributes, log),
            "tool_decision" if attributes.is("decision", "denied") => {
                remember(&mut self.refused_calls, call(), ())
            }
            "tool_decision" => {
                log.role = Role::Call(Detail::ToolCall(ToolCallRecord {
                    name: attributes.name("tool_name").unwrap_or_default(),
                    tool_call_id: attributes.name("call_id"),
                    unfinished: true,
                    ..ToolCallRecord::default()
                }));
            }
            "tool_result" => {
                let output = attributes.text("output").unwrap_or_default();
                if self.refused_calls.remove(&call()).is_some() {
                    log.outcome = Outcome::Refused;
                } else if attributes.is("success", "false") || command_failed(attributes, &output) {
                    log.fail(None);
                }
                if is_saved && attributes.is("tool_name", "spawn_agent") {
                    let spawned: Value = serde_json::from_str(&output).unwrap_or_default();
                    let agent = spawned["agent_id"].as_str().map(|id| key(Some(id)));
                    self.callers.extend(agent.zip(log.conversation.clone()));
                }
                let arguments = attributes.text("arguments");
                let (bytes_in, args_hash) = arguments.and_then(|text| measure_text(&text)).unzip();
                log.role = Role::Call(Detail::ToolCall(ToolCallRecord {
                    name: attributes.name("tool_name").unwrap_or_default(),
                    server: attributes.name("mcp_server"),
                    tool_call_id: attributes.name("call_id"),
                    bytes_in,
                    args_hash,
                    bytes_out: size(&*output)
                        .filter(|_| !attributes.is("output_truncated", "true")),
                    ..ToolCallRecord::default()
                }));
            }
            _ => {}
        }
    }

    fn read_request(&mut self, conversation: u64, attributes: Attributes<'_>, log: &mut Received) {
        let endpoint = attributes.text("endpoint");
        if (endpoint.as_ref()).is_some_and(|endpoint| !endpoint.contains("responses")) {
            return;
        }
        if attributes.text("error.message").is_some() {
            log.fail(attributes.text("http.response.status_code").as_deref());
            return log.role = model_call(attributes);
        }
        // Only a stream over HTTP is known to log its end without fail.
        if endpoint.is_some_and(|endpoint| endpoint.ends_with("responses")) {
            log.role = model_call(attributes);
        }
        self.completed.remove(&conversation);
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
            self.completed.remove(&conversation).is_some()
        } else if is_open && attributes.is("event.kind", "response.completed") {
            remember(&mut self.completed, conversation, ());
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
    }
}

fn read_stream_error(message: &str, log: &mut Received) {
    let Role::Call(Detail::ModelCall(call)) = &mut log.role else {
        return;
    };
    let event: Value = serde_json::from_str(message).unwrap_or_default();
    let mut kind = event["response"]["error"]["code"].as_str();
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
