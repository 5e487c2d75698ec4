//! OpenInference's keys, which its instrumentors write for LangChain, the OpenAI Agents SDK and others.

use opentelemetry::trace::SpanKind;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::Value;

use super::asked::{self, AskedCall};
use super::genai::GenAi;
use super::received::{Attributes, Received, Role, UnreportedTool, agent_name, key, text};
use crate::keys;
use crate::record::{Detail, Outcome, STREAM_CUT, Usage};

const MODEL_KEYS: [(&str, &str); 10] = [
    ("llm.system", keys::PROVIDER),
    ("llm.provider", keys::PROVIDER),
    ("llm.model_name", keys::REQUEST_MODEL),
    ("embedding.model_name", keys::REQUEST_MODEL),
    ("llm.finish_reason", keys::FINISH_REASONS),
    ("llm.token_count.prompt", keys::INPUT_TOKENS),
    ("llm.token_count.completion", keys::OUTPUT_TOKENS),
    (
        "llm.token_count.prompt_details.cache_read",
        keys::CACHED_TOKENS,
    ),
    (
        "llm.token_count.prompt_details.cache_write",
        keys::CACHE_WRITE_TOKENS,
    ),
    (
        "llm.token_count.completion_details.reasoning",
        keys::REASONING_TOKENS,
    ),
];

const TOOL_KEYS: [(&str, &str); 5] = [
    ("tool.name", keys::TOOL_NAME),
    ("tool.id", keys::TOOL_CALL_ID),
    ("tool_call.id", keys::TOOL_CALL_ID),
    ("input.value", keys::TOOL_ARGUMENTS),
    ("output.value", keys::TOOL_RESULT),
];

/// Gives `facts` what the span says, under the conventions' keys.
pub(crate) fn read(library: &str, name: &str, attributes: Attributes<'_>, facts: &mut GenAi) {
    let Some(kind) = attributes.text("openinference.span.kind") else {
        return;
    };
    let is_langchain = library.ends_with(".langchain");
    let (operation, renamed): (_, &[_]) = match &*kind.to_ascii_uppercase() {
        "LLM" => (keys::CHAT, &MODEL_KEYS),
        "EMBEDDING" => ("embeddings", &MODEL_KEYS),
        "TOOL" => (keys::EXECUTE_TOOL, &TOOL_KEYS),
        "AGENT" | "CHAIN" if is_langchain && is_whole_agent(name, attributes) => {
            (keys::INVOKE_AGENT, &[])
        }
        // For LangChain, that is any step with "agent" in its name.
        "AGENT" if !is_langchain => (keys::INVOKE_AGENT, &[]),
        _ => return,
    };
    facts.read_text(keys::OPERATION, operation);
    attributes.read_renamed(renamed, facts);
    if operation == keys::EXECUTE_TOOL && is_langchain {
        read_tool_message(attributes, facts);
    }
}

/// For a span of LangChain's.
fn is_whole_agent(name: &str, attributes: Attributes<'_>) -> bool {
    let metadata = attributes.text("metadata").unwrap_or_default();
    let is_graph = metadata.contains(r#""ls_integration""#) && !is_in_graph(attributes);
    is_graph || matches!(name, "LangGraph" | "AgentExecutor")
}

/// All that runs inside a LangGraph graph has the name of a node.
fn is_in_graph(attributes: Attributes<'_>) -> bool {
    (attributes.text("metadata")).is_some_and(|metadata| metadata.contains(r#""langgraph_node""#))
}

/// Adds what the conventions have no key for.
pub(crate) fn read_structure(
    library: &str,
    sent: &Span,
    attributes: Attributes<'_>,
    span: &mut Received,
) {
    if library.ends_with(".langchain") {
        span.unreported_tool = UnreportedTool::Harmless;
        span.is_inner = is_in_graph(attributes);
    }
    if attributes.text("openinference.span.kind").is_none() {
        return;
    }
    match &mut span.role {
        Role::Other(_) => {
            span.agent_name = Some(agent_name(&sent.name));
            span.subgraph = subgraph_of_node(&sent.name, attributes);
        }
        Role::Call(Detail::ToolCall(_)) if span.outcome == Outcome::Ok => {
            let mut raised = sent
                .events
                .iter()
                .filter_map(|event| Attributes::new(&event.attributes).text("exception.type"));
            if raised.any(|kind| kind.ends_with("GraphInterrupt")) {
                span.pause();
            }
        }
        Role::Call(Detail::ModelCall(call)) => {
            let reply = serde_json::from_str(&attributes.text("output.value").unwrap_or_default());
            let reply = reply.unwrap_or_default();
            if is_from_cache(&reply) {
                return span.role = Role::Other(SpanKind::Internal);
            }
            read_usage_details(&reply, &mut call.usage);
            span.asked = asked_calls(attributes, &reply);
            // The Agents SDK's finish reason is `stop` on a tool call too.
            if span.asked.iter().any(|call| !call.is_hosted())
                && call.finish_reason.as_deref() == Some("stop")
            {
                call.finish_reason = Some("tool_calls".into());
            }
            if call.usage.input.is_none() && span.outcome == Outcome::Ok && lacks_an_end(&reply) {
                span.fail(Some(STREAM_CUT));
            }
        }
        _ => {}
    }
}

/// For a node of a LangGraph subgraph, whose own span has no mark.
fn subgraph_of_node(name: &str, attributes: Attributes<'_>) -> Option<u64> {
    let is_nested = |namespace: &str| namespace.contains('|');
    let metadata = attributes.text("metadata").filter(|text| is_nested(text))?;
    let metadata: Value = serde_json::from_str(&metadata).ok()?;
    let (node, graph) = (
        metadata["langgraph_checkpoint_ns"].as_str()?,
        metadata["checkpoint_ns"].as_str()?,
    );
    // What runs inside a node has the node's metadata, and may have its name.
    (metadata["langgraph_node"] == name && is_nested(node) && node != graph).then(|| key(graph))
}

/// Of a stream of Chat Completions, the Agents SDK has these in the reply alone.
fn read_usage_details(reply: &Value, usage: &mut Usage) {
    let count = |details, key| reply[0]["usage"][details][key].as_u64();
    let input = |key| count("input_tokens_details", key);
    usage.cached = usage.cached.or_else(|| input("cached_tokens"));
    usage.cache_write = usage.cache_write.or_else(|| input("cache_write_tokens"));
    usage.reasoning =
        (usage.reasoning).or_else(|| count("output_tokens_details", "reasoning_tokens"));
}

/// LangChain repeats the usage of a reply that it had kept, and marks it as free.
fn is_from_cache(reply: &Value) -> bool {
    let usage = &reply["generations"][0][0]["message"]["kwargs"]["usage_metadata"];
    usage["total_cost"] == 0 && reply["llm_output"].is_null()
}

/// LangChain takes a stream from OpenAI's API for whole, wherever that stops.
fn lacks_an_end(reply: &Value) -> bool {
    let generation = &reply["generations"][0][0];
    let metadata = &generation["message"]["kwargs"]["response_metadata"];
    let ends = [
        &generation["generation_info"]["finish_reason"],
        &metadata["finish_reason"],
        &metadata["status"],
    ];
    metadata["model_provider"] == "openai" && ends.into_iter().all(Value::is_null)
}

fn asked_calls(attributes: Attributes<'_>, reply: &Value) -> Vec<AskedCall> {
    let keys = attributes.pairs.iter().map(|pair| &pair.key);
    let outputs = keys.filter(|key| key.starts_with("llm.output_messages."));
    let calls = outputs.filter_map(|key| key.strip_suffix(".function.name"));
    let calls = calls.map(|call| {
        let [id, name, arguments] = ["id", "function.name", "function.arguments"]
            .map(|part| attributes.text(&format!("{call}.{part}")));
        let name = name.unwrap_or_default();
        AskedCall::new(id.as_deref(), &name, arguments.as_deref())
    });
    let unmade: Vec<_> = asked::read_reply(reply).collect();
    // Some hosted calls are listed as functions too.
    let calls = calls.filter(|call| !unmade.iter().any(|other| other.has_id_of(call)));
    asked::checked(calls.chain(unmade.iter().cloned()), || {
        let is_tool = |pair: &&KeyValue| pair.key.starts_with("llm.tools.");
        let tools = attributes.pairs.iter().filter(is_tool);
        tools
            .map(|pair| serde_json::from_str(&text(pair.value.as_ref()?)?).ok())
            .collect()
    })
}

/// LangChain wraps a result in a message, and only that says so if the tool handled its own error.
fn read_tool_message(attributes: Attributes<'_>, facts: &mut GenAi) {
    let output = attributes.text("output.value").unwrap_or_default();
    let message: Value = serde_json::from_str(&output).unwrap_or_default();
    if message["type"] != "tool" {
        return;
    }
    let message = &message["data"];
    facts.read_text(keys::TOOL_RESULT, &message["content"].to_string());
    if let Some(id) = message["tool_call_id"].as_str() {
        facts.read_text(keys::TOOL_CALL_ID, id);
    }
    if message["status"] == "error" {
        facts.outcome = Some(Outcome::Error);
    }
}
