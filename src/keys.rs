//! Span names, and the attribute keys that more than one file needs.

/// The `tracing` target of our spans.
pub(crate) const TARGET: &str = "turnscope::span";

pub(crate) const RUN_SPAN: &str = "agent.run";
pub(crate) const TURN_SPAN: &str = "agent.turn";
pub(crate) const WAIT_SPAN: &str = "agent.wait";
pub(crate) const MODEL_SPAN: &str = "agent.model_call";

pub(crate) const OPERATION: &str = "gen_ai.operation.name";
pub(crate) const INVOKE_AGENT: &str = "invoke_agent";
pub(crate) const CHAT: &str = "chat";
pub(crate) const EXECUTE_TOOL: &str = "execute_tool";

pub(crate) const AGENT_NAME: &str = "gen_ai.agent.name";
pub(crate) const CONVERSATION_ID: &str = "gen_ai.conversation.id";
pub(crate) const USER_ID: &str = "user.id";
pub(crate) const ERROR_TYPE: &str = "error.type";

pub(crate) const PROVIDER: &str = "gen_ai.provider.name";
pub(crate) const REQUEST_MODEL: &str = "gen_ai.request.model";
pub(crate) const RESPONSE_ID: &str = "gen_ai.response.id";
pub(crate) const RESPONSE_MODEL: &str = "gen_ai.response.model";
pub(crate) const FINISH_REASONS: &str = "gen_ai.response.finish_reasons";
pub(crate) const USAGE_PREFIX: &str = "gen_ai.usage.";
pub(crate) const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub(crate) const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
pub(crate) const CACHED_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
/// Newer drafts say `cache_write`, which Jaeger, Phoenix and Langfuse do not read yet.
pub(crate) const CACHE_WRITE_TOKENS: &str = "gen_ai.usage.cache_creation.input_tokens";
pub(crate) const REASONING_TOKENS: &str = "gen_ai.usage.reasoning.output_tokens";
pub(crate) const TOKEN_TYPE: &str = "gen_ai.token.type";

pub(crate) const TOOL_NAME: &str = "gen_ai.tool.name";
pub(crate) const TOOL_CALL_ID: &str = "gen_ai.tool.call.id";
pub(crate) const MCP_METHOD: &str = "mcp.method.name";
pub(crate) const TOOLS_CALL: &str = "tools/call";
pub(crate) const PROMPT_NAME: &str = "gen_ai.prompt.name";
pub(crate) const REQUEST_ID: &str = "jsonrpc.request.id";
pub(crate) const PROTOCOL_VERSION: &str = "mcp.protocol.version";
pub(crate) const TRANSPORT: &str = "network.transport";
#[cfg(feature = "cli")]
pub(crate) const PROGRESS_EVENT: &str = "turnscope.progress";
pub(crate) const INPUT_REQUIRED_EVENT: &str = "turnscope.input_required";
pub(crate) const RETRY_EVENT: &str = "turnscope.retry";
pub(crate) const TASK_EVENT: &str = "turnscope.task";
pub(crate) const RPC_STATUS_CODE: &str = "rpc.response.status_code";

pub(crate) const EVALUATION_EVENT: &str = "gen_ai.evaluation.result";

pub(crate) const TOOL_ARGUMENTS: &str = "gen_ai.tool.call.arguments";
pub(crate) const TOOL_RESULT: &str = "gen_ai.tool.call.result";
pub(crate) const SYSTEM_INSTRUCTIONS: &str = "gen_ai.system_instructions";
/// OpenInference's keys. The GenAI conventions have none that Phoenix shows for a run.
pub(crate) const RUN_INPUT: &str = "input.value";
pub(crate) const RUN_OUTPUT: &str = "output.value";
pub(crate) const INPUT_MESSAGES: &str = "gen_ai.input.messages";
pub(crate) const OUTPUT_MESSAGES: &str = "gen_ai.output.messages";

/// rmcp logs payloads even at WARN, and its connection span would join unrelated requests.
pub(crate) fn is_rmcp_target(target: &str) -> bool {
    target.split(':').next() == Some("rmcp")
}

pub(crate) const RUN_ID: &str = "turnscope.run.id";
pub(crate) const TENANT: &str = "turnscope.tenant";
pub(crate) const PROMPT_SHA: &str = "turnscope.prompt_sha";
pub(crate) const TOOLS_SHA: &str = "turnscope.tools_sha";
pub(crate) const OUTCOME: &str = "turnscope.outcome";
pub(crate) const PURPOSE: &str = "turnscope.purpose";
pub(crate) const SERVER: &str = "turnscope.server";
/// Marks a span whose usage repeats its children's. It is not exported by us.
pub(crate) const USAGE_IS_TOTAL: &str = "turnscope.usage_is_total";
