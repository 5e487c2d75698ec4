//! Which keys and events hold prompts, replies, arguments and results, whoever named them.

use super::words::{vocabulary, words};

/// Whether the value under `key` is content. The last word that is no mere wrapper decides, so that
/// `gen_ai.prompt` is content and `gen_ai.prompt.name` is not.
pub(crate) fn is_content_key(key: &str) -> bool {
    let (mut about_model, mut is_content, mut before) = (false, false, "");
    let (mut about_tool, mut is_flattened) = (false, false);
    for word in words(key) {
        if measures(word) || is_problem(word) {
            return false;
        }
        // Lists are flattened into keys such as `llm.input_messages.0.message.role`.
        if is_content && word.as_bytes()[0].is_ascii_digit() {
            return true;
        }
        // So are a tool's arguments, into keys such as `mcp.request.argument.path`.
        if is_flattened && !is_fact(word) {
            return true;
        }
        is_flattened = about_tool && is_argument(word);
        about_tool |= names_tool(word);
        is_content = is_conversation(word)
            || is_flattened
            || is_content_pair(before, word)
            || about_model && is_payload(word)
            || is_content && wraps(word)
            || is_payload(before) && holds(word);
        about_model |= names_model_work(word);
        before = word;
    }
    is_content
        || matches!(
            key,
            "final_result" | "ai.value" | "ai.values" | "llm.prompt_template.variables"
        )
}

/// Two words that are content together, and not each alone.
fn is_content_pair(first: &str, second: &str) -> bool {
    let is = |word: &str, list: &[&str]| list.iter().any(|it| word.eq_ignore_ascii_case(it));
    is(second, &["text"]) && is(first, &["response", "reply", "answer", "input", "output"])
        || is(second, &["ctx", "context"]) && is(first, &["chat", "rag", "retrieved", "prompt"])
        || is(second, &["description"]) && is(first, &["task"])
}

/// Whether an event of this name, such as `gen_ai.user.message`, is content as a whole.
pub(crate) fn is_content_event(name: &str) -> bool {
    name.contains('.') && !name.contains([' ', ':', '/']) && is_content_key(name)
}

/// Whether a `tracing` event has such a name or target. Its message replaces its name on the way
/// to OpenTelemetry, so this must be asked before.
pub(crate) fn is_content_callsite(metadata: &tracing::Metadata<'_>) -> bool {
    metadata.is_event()
        && [metadata.name(), metadata.target()]
            .into_iter()
            .any(is_content_event)
}

vocabulary! {
    /// Content under any prefix, or none.
    is_conversation: "prompt" "prompts" "completion" "completions" "messages" "instruction"
    "instructions" "transcript" "thinking" "thoughts" "backstory" "utterance"
}

vocabulary! {
    /// Content where an earlier word says that a model, an agent or a tool is meant.
    is_payload: "input" "inputs" "output" "outputs" "request" "response" "reply" "answer" "answers"
    "question" "questions" "message" "content" "contents" "text" "body" "choice" "choices" "args"
    "kwargs" "arguments" "parameters" "params" "result" "results" "query" "document" "documents"
    "reasoning" "history" "definitions" "tools" "functions" "calls" "call" "embeddings" "embedding"
    "vector" "data"
}

vocabulary! {
    names_model_work: "ai" "genai" "llm" "model" "agent" "assistant" "chat" "conversation" "tool"
    "function" "mcp" "observation" "generation" "trace" "span" "entity" "workflow" "task" "chain"
    "embedding" "retrieval" "reranker" "document" "message" "user" "system" "langfuse" "langsmith"
    "langchain" "traceloop" "mlflow" "braintrust" "lmnr" "weave" "logfire" "crewai" "openai"
    "anthropic"
}

vocabulary! {
    /// After a content word, names its form.
    wraps: "value" "values" "text" "json" "object" "chunk" "delta" "template" "events" "parts"
    "preview" "raw" "body" "content" "data" "image" "images"
}

vocabulary! {
    /// After a payload word, makes content with no other hint: `input.value`, `request_data`.
    holds: "value" "data"
}

vocabulary! {
    measures: "usage" "cost" "count" "tokens"
}

vocabulary! {
    /// Errors and evaluations are free text, not content.
    is_problem: "error" "exception" "status" "evaluation"
}

vocabulary! {
    names_tool: "tool" "mcp" "function"
}

vocabulary! {
    /// After a word for a tool, a payload whose members may each have a key.
    is_argument: "argument" "arguments" "arg" "args" "kwargs" "parameters" "params" "input" "output"
    "result"
}

vocabulary! {
    /// After such a payload, a fact about it and none of its members.
    is_fact: "size" "bytes" "length" "len" "hash" "sha" "type" "kind" "format" "mime" "truncated"
}
