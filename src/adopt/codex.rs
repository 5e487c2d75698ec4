//! Codex. Its spans describe its own insides, hundreds to a prompt, so only its log is read.

use foldhash::HashMap;

use super::received::{Attributes, Received, Role, key, remember};
use crate::measure::{measure_text, size};
use crate::record::{Detail, ModelCallRecord, Outcome, ToolCallRecord, Usage};

/// The start of its instrumentation's names.
pub(crate) const LIBRARIES: [&str; 2] = ["codex_", "codex-"];

/// What one record says, and a later one needs.
#[derive(Default)]
pub(crate) struct Codex {
    /// When each conversation's request began. Its usage comes with no duration.
    requests: HashMap<u64, u64>,
    refused_calls: HashMap<u64, ()>,
}

impl Codex {
    pub(crate) fn read_log(&mut self, event: &str, attributes: Attributes<'_>, log: &mut Received) {
        log.conversation = attributes.name("conversation.id");
        log.took_ms(attributes.count("duration_ms"));
        let conversation = key(&log.conversation);
        let call = || key((conversation, attributes.text("call_id")));
        let has_failed = attributes.text("error.message").is_some();
        match event {
            "api_request" | "websocket_request" => {
                let endpoint = attributes.text("endpoint");
                if endpoint.is_some_and(|endpoint| !endpoint.contains("responses")) {
                    return;
                }
                if has_failed {
                    log.fail(attributes.text("http.response.status_code").as_deref());
                    log.role = model_call(attributes);
                } else {
                    remember(&mut self.requests, conversation, log.start);
                }
            }
            "sse_event" if has_failed || attributes.text("input_token_count").is_some() => {
                let began = self.requests.remove(&conversation);
                // A broken stream is logged more than once.
                if has_failed && began.is_none() {
                    return;
                } else if has_failed {
                    log.fail(Some("stream_cut"));
                }
                log.start = began.unwrap_or(log.start).min(log.end);
                log.role = model_call(attributes);
            }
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
