//! Loops whose arguments change a little each time round, so that no two calls are identical.

use foldhash::HashSet;
use serde_json::json;
use turnscope::events::Node;

use super::calls::{Thread, group_by, in_turns, result_bytes, tool_row};
use super::finding::{Finding, FindingKind};

/// The fewest rounds, where results or labels show that the calls are alike.
const LEAST_ROUNDS: usize = 4;
/// The fewest rounds, where only the size of the arguments does.
const LEAST_ROUNDS_BY_SIZE_ALONE: usize = 6;
/// How many turns, or calls where there are no turns, one round may take.
const LONGEST_ROUND: usize = 3;
/// Room for an answer such as "no matches".
const SHORT_RESULT_BYTES: u64 = 500;

/// How alike a call is to the one of the round before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    None,
    SizeAlone,
    Clear,
}

pub(super) fn loops(thread: &Thread<'_>) -> Vec<Finding> {
    let calls = thread.first_attempts().into_iter().enumerate();
    let steps = calls.map(|(nth, call)| (call.row.turn().map_or(nth, |turn| turn as usize), call));
    let mut findings = Vec::new();
    for mut steps in group_by(steps, |&(_, call)| (call.row.server(), call.row.tool())) {
        // The calls of one turn were asked for together, before any of their results was seen.
        steps.dedup_by_key(|&mut (step, _)| step);
        let stretches = steps.chunk_by(|&(from, a), &(to, b)| {
            from.abs_diff(to) <= LONGEST_ROUND && likeness(a, b) > Likeness::None
        });
        findings.extend(stretches.filter_map(|stretch| {
            drifting(&stretch.iter().map(|&(_, call)| call).collect::<Vec<_>>())
        }));
    }
    findings
}

fn likeness(a: &Node, b: &Node) -> Likeness {
    let (Some(row_a), Some(row_b)) = (tool_row(a), tool_row(b)) else {
        return Likeness::None;
    };
    // A slack of a quarter, and of a word or two for short arguments.
    let sizes = row_a.bytes_in.zip(row_b.bytes_in);
    if sizes.is_some_and(|(a, b)| a.abs_diff(b) > (a.max(b) / 4).max(16)) {
        return Likeness::None;
    }
    let sizes_are_close = sizes.is_some_and(|(a, b)| a.abs_diff(b) <= 2);
    let failed_alike = a.failure().is_some() && a.failure() == b.failure();
    let same_result = result_bytes(a).is_some() && result_bytes(a) == result_bytes(b);
    match a.row.label().zip(b.row.label()) {
        _ if failed_alike => Likeness::Clear,
        Some((a, b)) if are_similar(a, b) => Likeness::Clear,
        // Writing to four files gives four equal results, and is progress.
        Some(_) => Likeness::None,
        // Large results of one size may only have been cut to a cap.
        None if same_result && (sizes_are_close || result_bytes(a) < Some(SHORT_RESULT_BYTES)) => {
            Likeness::Clear
        }
        None if sizes_are_close => Likeness::SizeAlone,
        None => Likeness::None,
    }
}

/// Whether two labels differ only in their numbers, or share at least half of their words.
fn are_similar(a: &str, b: &str) -> bool {
    let words = |label: &str| -> HashSet<String> {
        let words = label.split_whitespace();
        words
            .map(|word| word.replace(char::is_numeric, ""))
            .collect()
    };
    let (a, b) = (words(a), words(b));
    2 * a.intersection(&b).count() >= a.len().max(b.len())
}

fn drifting(calls: &[&Node]) -> Option<Finding> {
    let pairs = calls.windows(2).map(|pair| likeness(pair[0], pair[1]));
    let least_rounds = match pairs.min()? {
        Likeness::Clear => LEAST_ROUNDS,
        _ => LEAST_ROUNDS_BY_SIZE_ALONE,
    };
    let hashes = calls
        .iter()
        .filter_map(|call| tool_row(call)?.args_hash.as_deref());
    // Calls that mostly repeat one another are a plain loop.
    let drifts = 2 * hashes.collect::<HashSet<_>>().len() > calls.len();
    if calls.len() < least_rounds || !drifts {
        return None;
    }
    let (first, last, rounds) = (calls[0], calls[calls.len() - 1], calls.len());
    let labels = match first.row.label().zip(last.row.label()) {
        Some((first, last)) if first == last => format!(" on {first}"),
        Some((first, last)) => format!(" ({first} … {last})"),
        None => String::new(),
    };
    let result = if calls.iter().all(|call| call.failure().is_some()) {
        "; every call failed"
    } else if result_bytes(first)
        .is_some_and(|bytes| calls.iter().all(|call| result_bytes(call) == Some(bytes)))
    {
        "; every result had the same size"
    } else {
        ""
    };
    let (tool, turns) = (first.row.tool().unwrap_or("unknown"), in_turns(", ", calls));
    let message = format!(
        "Drifting loop: {tool} was called {rounds} times with slightly different arguments{labels}{turns}{result}"
    );
    let finding = Finding::new(FindingKind::DriftingLoop, message).about(calls);
    Some(finding.with(json!({"rounds": rounds})))
}
