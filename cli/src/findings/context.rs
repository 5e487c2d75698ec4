//! Sudden growth of the model's input, and the tool result behind it.

use serde_json::json;
use turnscope::events::Node;

use super::calls::{Answer, Thread, in_turns, named, result_bytes};
use super::finding::{Finding, FindingKind};
use crate::output::thousands;

/// Growth by this much always stands out.
const MANY_TOKENS: u64 = 20_000;
/// Growth by this much stands out if it also adds half to the context.
const SOME_TOKENS: u64 = 5_000;

pub(super) fn growth(thread: &Thread<'_>) -> Vec<Finding> {
    let mut jumps = Vec::new();
    for answers in thread.answers_by_model() {
        // Measuring from the largest so far passes over short side questions to the same model.
        let mut largest = answers[0];
        for pair in answers.windows(2) {
            let (before, call) = (pair[0], pair[1]);
            let is_same_talk = before.row.system_hash == call.row.system_hash
                && before.row.purpose == call.row.purpose;
            let from = if is_same_talk { before } else { largest };
            let tokens = call.input_tokens.saturating_sub(from.input_tokens);
            if tokens >= (from.input_tokens / 2).clamp(SOME_TOKENS, MANY_TOKENS) {
                jumps.push((tokens, jump(from, call, tokens, thread)));
            }
            if call.input_tokens >= largest.input_tokens {
                largest = call;
            }
        }
    }
    jumps.sort_by_key(|&(tokens, _)| std::cmp::Reverse(tokens));
    jumps.into_iter().map(|(_, finding)| finding).collect()
}

fn jump(before: Answer<'_>, call: Answer<'_>, tokens: u64, thread: &Thread<'_>) -> Finding {
    // A token is about four bytes, so a part of fewer bytes than this is under a quarter of it.
    let explains = |bytes: u64| bytes >= tokens;
    let grew = |from: Option<u64>, to: Option<u64>| {
        to.is_some_and(|to| explains(to.saturating_sub(from.unwrap_or(0))))
    };
    let started_before = |answer: Answer<'_>| {
        let calls = &thread.tool_calls;
        calls.partition_point(|call| call.start_us < answer.node.start_us)
    };
    let between = &thread.tool_calls[started_before(before)..started_before(call)];
    let largest = between.iter().max_by_key(|call| result_bytes(call));
    let sizes = between.iter().filter_map(|call| result_bytes(call));
    let largest_bytes = sizes.clone().max();

    let (cause, culprits): (String, Vec<&Node>) = match largest {
        Some(&tool) if largest_bytes.map_or(between.len() == 1, explains) => {
            (format!(" after {}", named(tool)), vec![tool])
        }
        _ if grew(before.row.tools_bytes, call.row.tools_bytes) => {
            (" with the tool list".into(), Vec::new())
        }
        _ if grew(before.row.system_bytes, call.row.system_bytes) => {
            (" with the system prompt".into(), Vec::new())
        }
        _ if explains(sizes.fold(0, u64::saturating_add)) => {
            let cause = format!(" after {} tool calls", between.len());
            (cause, between.to_vec())
        }
        _ => Default::default(),
    };
    let message = format!(
        "The context grew by {} tokens{cause}{}",
        thousands(tokens),
        in_turns(", ", &[call.node]),
    );
    let spans = [&culprits[..], &[call.node]].concat();
    let finding = Finding::new(FindingKind::ContextGrowth, message).about(&spans);
    finding.with(json!({"tokens": tokens}))
}
