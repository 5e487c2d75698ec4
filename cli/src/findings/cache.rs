//! Model calls that missed the provider's prompt cache, and why.

use serde_json::json;
use turnscope::events::{Node, Text};

use super::calls::{Answer, Thread, group_by, in_turns, span_row};
use super::finding::{Finding, FindingKind};
use crate::output::thousands;

/// OpenAI and Anthropic cache no shorter prompt than this.
const LEAST_CACHED_TOKENS: u64 = 1_024;
/// How long they keep an unused entry by default.
const CACHE_LIFE_US: u64 = 5 * 60 * 1_000_000;

struct Miss<'a> {
    call: &'a Node,
    reason: Option<&'static str>,
    tokens: u64,
}

pub(super) fn lost(thread: &Thread<'_>) -> Vec<Finding> {
    let mut misses = Vec::new();
    for answers in thread.answers_by_model() {
        let pairs = answers.windows(2);
        misses.extend(pairs.filter_map(|pair| miss(pair[0], pair[1], thread)));
    }
    let finding = |misses: Vec<Miss<'_>>| {
        let calls: Vec<&Node> = misses.iter().map(|miss| miss.call).collect();
        let tokens = misses.iter().map(|miss| miss.tokens);
        let (tokens, reason) = (tokens.fold(0, u64::saturating_add), misses[0].reason);
        let message = format!(
            "The cache was lost{}{}; {} tokens were read anew",
            in_turns(" ", &calls),
            reason.map(|why| format!(": {why}")).unwrap_or_default(),
            thousands(tokens),
        );
        let finding = Finding::new(FindingKind::CacheLost, message).about(&calls);
        finding.with(json!({"reason": reason, "tokens": tokens}))
    };
    let by_reason = group_by(misses, |miss| miss.reason);
    by_reason.into_iter().map(finding).collect()
}

fn miss<'a>(before: Answer<'_>, call: Answer<'a>, thread: &Thread<'_>) -> Option<Miss<'a>> {
    let written = before.row.cache_write_tokens.unwrap_or(0);
    let was_cached = written.saturating_add(before.row.cached_tokens.unwrap_or(0));
    let change = change(before, call, thread);
    let cached = call.row.cached_tokens.unwrap_or(0);
    let could_be_cached = was_cached > 0
        || (call.row.cached_tokens.is_some() && before.input_tokens >= LEAST_CACHED_TOKENS);
    // A prompt that changes in every turn is never seen whole in the cache, so `was_cached` is no
    // measure of what it lost.
    let (expected, least) = match change {
        Some(_) if could_be_cached => (before.input_tokens, most_of(before.input_tokens)),
        _ => (was_cached, was_cached / 2),
    };
    // A shorter prompt is a side question or a compacted history, which no cache could have held.
    if cached >= least || call.input_tokens < most_of(before.input_tokens) {
        return None;
    }
    let idle_us = call.node.start_us.zip(before.node.start_us);
    let expired = idle_us.is_some_and(|(now, then)| now.saturating_sub(then) > CACHE_LIFE_US);
    Some(Miss {
        call: call.node,
        reason: change.or(expired.then_some("over five minutes had passed since the call before")),
        tokens: expected.min(call.input_tokens).saturating_sub(cached),
    })
}

fn most_of(tokens: u64) -> u64 {
    tokens - tokens / 4
}

/// The first part of the prompt that changed, in the order in which providers cache the parts.
fn change(before: Answer<'_>, call: Answer<'_>, thread: &Thread<'_>) -> Option<&'static str> {
    let differ = |a: &Option<Text<'_>>, b: &Option<Text<'_>>| a.is_some() && b.is_some() && a != b;
    // `prefix_hash` speaks of the very call before, which may be a failed attempt or another model's.
    let between = &thread.model_calls[before.position..=call.position];
    let was_edited = || {
        let mut pairs = between.windows(2);
        pairs.any(|pair| match (span_row(pair[0]), span_row(pair[1])) {
            (Some(a), Some(b)) => a.model == b.model && differ(&a.messages_hash, &b.prefix_hash),
            _ => false,
        })
    };
    // A request that was read and has no tools, or no system prompt, has no hash of them.
    let both_were_read = before.row.messages_hash.is_some() && call.row.messages_hash.is_some();
    let part_changed = |a, b| differ(a, b) || (both_were_read && a != b);
    if part_changed(&before.row.tools_hash, &call.row.tools_hash) {
        Some("the tool list changed")
    } else if part_changed(&before.row.system_hash, &call.row.system_hash) {
        Some("the system prompt changed")
    } else {
        was_edited().then_some("earlier messages were changed")
    }
}
