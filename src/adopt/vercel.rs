//! The Vercel AI SDK's `ai.*` spans. Its model calls have the conventions' older keys too.

use super::genai::GenAi;
use super::received::Attributes;
use crate::keys;

const RENAMED: [(&str, &str); 9] = [
    ("ai.toolCall.name", keys::TOOL_NAME),
    ("ai.toolCall.id", keys::TOOL_CALL_ID),
    ("ai.toolCall.args", keys::TOOL_ARGUMENTS),
    ("ai.toolCall.result", keys::TOOL_RESULT),
    ("ai.usage.cachedInputTokens", keys::CACHED_TOKENS),
    (
        "ai.usage.inputTokenDetails.cacheReadTokens",
        keys::CACHED_TOKENS,
    ),
    (
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        keys::CACHE_WRITE_TOKENS,
    ),
    ("ai.usage.reasoningTokens", keys::REASONING_TOKENS),
    (
        "ai.usage.outputTokenDetails.reasoningTokens",
        keys::REASONING_TOKENS,
    ),
];

/// Gives `facts` what the span says, under the conventions' keys.
pub(crate) fn read(attributes: Attributes<'_>, facts: &mut GenAi) {
    let operation = match attributes.text("ai.operationId").as_deref() {
        Some("ai.toolCall") => keys::EXECUTE_TOOL,
        Some("ai.generateText" | "ai.streamText") => keys::INVOKE_AGENT,
        Some(id) if id.ends_with(".doGenerate") || id.ends_with(".doStream") => keys::CHAT,
        _ => return,
    };
    facts.read_text(keys::OPERATION, operation);
    attributes.read_renamed(&RENAMED, facts);
}
