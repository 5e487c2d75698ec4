//! Tokens under other vendors' keys, such as `llm.token_count.prompt` and `ai.usage.inputTokens`.

use crate::keys;

/// The conventions' key for one that holds tokens. A count that we cannot place becomes a total,
/// which makes a call without usage, and so a gap.
pub(crate) fn conventional_usage_key(key: &str) -> Option<&'static str> {
    const PREFIXES: [&str; 6] = [
        "llm.token_count.",
        "llm.usage.",
        "ai.usage.",
        "usage.",
        "gen_ai.usage.details.",
        "langfuse.observation.usage",
    ];
    let (prefix, part) =
        (PREFIXES.iter()).find_map(|prefix| Some((*prefix, key.strip_prefix(prefix)?)))?;
    let part = part.to_ascii_lowercase();
    if prefix.ends_with("usage.") && !part.contains("token") {
        return None;
    }
    let has = |words: &[&str]| words.iter().any(|word| part.contains(word));
    let starts = |words: &[&str]| !has(&["."]) && words.iter().any(|word| part.starts_with(word));
    Some(match () {
        () if has(&["cache"]) && has(&["write", "creation"]) => keys::CACHE_WRITE_TOKENS,
        () if has(&["cache"]) && !has(&["nocache"]) => keys::CACHED_TOKENS,
        () if has(&["reasoning"]) => keys::REASONING_TOKENS,
        // Its other details are parts of what the conventions' own keys count.
        () if prefix.starts_with("gen_ai") => return None,
        () if starts(&["prompt", "input"]) => keys::INPUT_TOKENS,
        () if starts(&["completion", "output"]) => keys::OUTPUT_TOKENS,
        () => "gen_ai.usage.total_tokens",
    })
}
