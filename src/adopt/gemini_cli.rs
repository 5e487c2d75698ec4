//! Gemini CLI. Its spans lack tokens and failures, and have no common root, so only its log is read.

use serde_json::Value;

use super::asked::{self, AskedCall};
use super::received::{Attributes, Received, Role, SubAgent, UnreportedTool, key};
use super::requests::Requests;
use crate::measure::measure_text;
use crate::names::Name;
use crate::recent::Recent;
use crate::record::{Detail, ModelCallRecord, Outcome, ToolCallRecord, Usage, bounded};

pub(crate) const LIBRARY: &str = "gemini-cli";

#[derive(Default)]
pub(crate) struct GeminiCli {
    pub(crate) requests: Requests,
    /// The names of those at work, by the key of their ids.
    sub_agents: Recent<Name>,
    /// By session, the agent that was answered last. A rejection of that answer names no agent.
    last_answered: Recent<u64>,
    /// By session, why sub-agents gave up. The tool calls that ran them are logged as successes.
    given_up: Recent<Vec<Name>>,
}

impl GeminiCli {
    pub(crate) fn read_log(&mut self, event: &str, attributes: Attributes<'_>, log: &mut Received) {
        log.conversation = attributes.name("session.id");
        log.took_ms(attributes.count("duration_ms"));
        let session = key(&log.conversation);
        // A sub-agent's prompts are its id, `#` and a number.
        let prompt = attributes.text("prompt_id").unwrap_or_default();
        let prompter = key(prompt.split('#').next().unwrap_or_default());
        let name = self.sub_agents.get(prompter);
        log.sub_agents = Vec::from_iter(name.map(|name| SubAgent::new(prompter, name)));
        // Errands may overlap, so their requests can't be told apart.
        let agent = match attributes.text("role").as_deref() {
            Some("main") => Some(session),
            Some("subagent") => Some(prompter),
            _ => None,
        };
        let id = || attributes.text("agent_id").map(key);
        match (event, agent) {
            ("agent.start", _) => {
                if let Some((id, name)) = id().zip(attributes.name("agent_name")) {
                    self.sub_agents.insert(id, name);
                }
            }
            ("agent.finish", _) => {
                id().and_then(|id| self.sub_agents.remove(id));
                if let Some(why) = attributes
                    .name("terminate_reason")
                    .filter(|why| why != "GOAL")
                {
                    let mut reasons = self.given_up.remove(session).unwrap_or_default();
                    reasons.push(why);
                    self.given_up.insert(session, reasons);
                }
            }
            ("api_request", Some(agent)) => {
                log.role = Role::Call(model_call(attributes));
                // A main agent that goes on has had the results of all its tool calls.
                self.given_up.remove(agent);
                if let Some(dropped) = self.requests.begin(agent, log.take()) {
                    *log = dropped;
                }
            }
            ("api_response" | "api_error", _) => {
                log.role = Role::Call(model_call(attributes));
                (log.asked, log.unreported_tool) =
                    (asked_calls(attributes), UnreportedTool::Harmless);
                if event == "api_error" {
                    log.fail(attributes.text("status_code").as_deref());
                }
                if let Some(agent) = agent {
                    self.requests.answer(agent, log);
                    self.last_answered.insert(session, agent);
                }
            }
            ("chat.content_retry" | "chat.content_retry_failure", _) => {
                if let Some(agent) = self.last_answered.remove(session) {
                    let kind = attributes.text("error_type");
                    log.fail(
                        kind.or_else(|| attributes.text("final_error_type"))
                            .as_deref(),
                    );
                    log.role = Role::Call(Detail::ModelCall(Box::default()));
                    self.requests.add_to_answer(agent, log);
                }
            }
            ("tool_call", _) => self.read_tool_call(session, attributes, log),
            _ => {}
        }
    }

    fn read_tool_call(&mut self, session: u64, attributes: Attributes<'_>, log: &mut Received) {
        let runs_agent = attributes.is("function_name", "invoke_agent");
        let given_up = self.given_up.get_mut(session).filter(|_| runs_agent);
        if attributes.is("decision", "reject") {
            log.outcome = Outcome::Refused;
        } else if let Some(why) = given_up.and_then(Vec::pop) {
            log.fail(Some(&why));
        } else if attributes.is("success", "false") {
            log.fail(attributes.text("error_type").as_deref());
        }
        log.role = Role::Call(tool_call(attributes));
    }
}

fn model_call(attributes: Attributes<'_>) -> Detail {
    // Gemini counts thoughts, and the prompts of its own tools, apart.
    let sum = |main: &str, apart: &str| {
        Some((attributes.count(main)?).saturating_add(attributes.count(apart).unwrap_or(0)))
    };
    let reasons = attributes.text("finish_reasons").unwrap_or_default();
    let reasons: Vec<String> = serde_json::from_str(&reasons).unwrap_or_default();
    Detail::ModelCall(Box::new(ModelCallRecord {
        provider: Some("gcp.gemini".into()),
        model: attributes.name("model"),
        purpose: attributes
            .name("role")
            .filter(|role| role.starts_with("utility")),
        finish_reason: reasons.last().map(|reason| bounded(reason)),
        usage: Usage {
            input: sum("input_token_count", "tool_token_count"),
            output: sum("output_token_count", "thoughts_token_count"),
            cached: attributes.count("cached_content_token_count"),
            reasoning: attributes.count("thoughts_token_count"),
            ..Usage::default()
        },
        ..ModelCallRecord::default()
    }))
}

/// The reply is logged as a list of its chunks, unless `logPrompts` is off.
fn asked_calls(attributes: Attributes<'_>) -> Vec<AskedCall> {
    let reply = attributes
        .text("response_text")
        .filter(|reply| reply.contains("functionCall"));
    let chunks: Vec<Value> = serde_json::from_str(&reply.unwrap_or_default()).unwrap_or_default();
    let parts = chunks
        .iter()
        .filter_map(|chunk| chunk["candidates"][0]["content"]["parts"].as_array());
    let names = parts
        .flatten()
        .filter_map(|part| part["functionCall"]["name"].as_str());
    asked::checked(names.map(|name| AskedCall::new(None, name, None)), || None)
}

fn tool_call(attributes: Attributes<'_>) -> Detail {
    let name = attributes.name("function_name").unwrap_or_default();
    let server = attributes.name("mcp_server_name");
    let bare = (server.as_ref()).and_then(|server| name.strip_prefix(&format!("mcp_{server}_")));
    let arguments = attributes.text("function_args");
    let (bytes_in, args_hash) = arguments.and_then(|text| measure_text(&text)).unzip();
    Detail::ToolCall(ToolCallRecord {
        name: bare.unwrap_or(&name).into(),
        server,
        bytes_in,
        // Waiting for a command in the background is no loop.
        args_hash: args_hash.filter(|_| name != "read_background_output"),
        bytes_out: attributes.count("content_length"),
        ..ToolCallRecord::default()
    })
}
