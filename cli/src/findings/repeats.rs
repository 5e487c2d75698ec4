//! Identical tool calls: alone, and in cycles.

use std::cmp::Reverse;

use serde_json::json;
use turnscope::events::{Millis, Node};

use super::calls::{Thread, group_by, in_turns, named, tool_row};
use super::finding::{Finding, FindingKind};
use crate::output::round;

const LONGEST_LOOP: usize = 8;

/// Equal for calls to one tool with equal arguments.
fn identity(call: &Node) -> Option<(Option<&str>, Option<&str>, &str)> {
    let arguments = tool_row(call)?.args_hash.as_deref()?;
    Some((call.row.server(), call.row.tool(), arguments))
}

/// The sets of identical calls that ended alike, those that lost the most time first.
pub(super) fn identical(threads: &[Thread<'_>]) -> Vec<Finding> {
    let mut sets = Vec::new();
    for thread in threads {
        let calls = thread.tool_calls.iter().copied();
        let calls = calls.filter(|call| identity(call).is_some());
        sets.extend(group_by(calls, |&call| {
            (identity(call), call.failure(), call.row.error_type())
        }));
    }
    sets.retain(|calls| calls.len() > 1);
    sets.sort_by_cached_key(|calls| (Reverse((repeats_ms(calls) * 1e3) as u64), calls[0].start_us));
    sets.iter().map(|calls| about_set(calls)).collect()
}

fn repeats_ms(calls: &[&Node]) -> f64 {
    let repeats = calls[1..].iter().filter_map(|call| call.latency_ms);
    repeats.fold(0.0, |sum, ms| sum + ms)
}

fn about_set(calls: &[&Node]) -> Finding {
    let (first, ms) = (calls[0], repeats_ms(calls));
    let (kind, lead, what_happened) = match first.failure() {
        None => (FindingKind::RepeatedCall, "Repeated", "was called"),
        Some(_) => (
            FindingKind::RetriedUnchanged,
            "Retried unchanged",
            "failed in the same way",
        ),
    };
    let message = format!(
        "{lead}: {} {what_happened} {} times with the same arguments{}; the repeat{} took {}",
        named(first),
        calls.len(),
        in_turns(", ", calls),
        if calls.len() == 2 { "" } else { "s" },
        Millis(ms),
    );
    Finding::new(kind, message).about(calls).with(json!({
        "label": first.row.label(),
        "calls": calls.len(),
        "repeats_ms": round(ms, 3),
    }))
}

/// Stretches in which an agent went round the same calls: two or more of them at least twice in a
/// row, or one at least three times.
pub(super) fn loops(thread: &Thread<'_>) -> Vec<Finding> {
    let calls = thread.first_attempts();
    let steps: Vec<_> = calls.iter().map(|call| identity(call)).collect();
    let rounds = |start: usize, length: usize| {
        let pairs = steps[start..].iter().zip(&steps[start + length..]);
        1 + pairs.take_while(|(a, b)| a.is_some() && a == b).count() / length
    };

    let mut findings = Vec::new();
    let mut start = 0;
    while start + 1 < steps.len() {
        let mut lengths = 1..=LONGEST_LOOP.min((steps.len() - start) / 2);
        let least_rounds = |length| if length == 1 { 3 } else { 2 };
        let Some(length) = lengths.find(|&length| rounds(start, length) >= least_rounds(length))
        else {
            start += 1;
            continue;
        };
        let rounds = rounds(start, length);
        let stretch = &calls[start..start + rounds * length];
        let round: Vec<String> = stretch[..length].iter().map(|call| named(call)).collect();
        let (steps, turns) = (round.join(" → "), in_turns(", ", stretch));
        let message = format!("Loop: {steps}, {rounds} times in a row{turns}");
        let finding = Finding::new(FindingKind::Loop, message).about(stretch);
        findings.push(finding.with(json!({"steps": round, "rounds": rounds})));
        start += stretch.len();
    }
    findings
}
