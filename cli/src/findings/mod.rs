//! What stands out in a run. Calls are compared by `args_hash`, so no content is needed.

mod baseline;
mod finding;
mod time;

use foldhash::HashMap;
use serde_json::json;
use turnscope::events::{Kind, Millis, Node, Row, Run, State};

pub(crate) use self::baseline::Baselines;
pub(crate) use self::finding::Finding;
use crate::output::{count, round, some_of};
use crate::runs::RunInfo;

const FINDINGS_OF_A_KIND: usize = 10;
const LONGEST_LOOP: usize = 8;

pub(crate) fn findings(run: &Run, info: &RunInfo, baselines: &Baselines) -> Vec<Finding> {
    let mut calls: Vec<&Node> = run
        .nodes()
        .filter(|node| node.kind == Kind::ToolCall)
        .collect();
    calls.sort_by_key(|call| call.start_us);
    let (successes, failures): (Vec<_>, Vec<_>) =
        calls.iter().partition(|call| call.failure().is_none());
    let kinds = [
        in_flight(run),
        baselines.outliers(info).collect(),
        loops(&calls),
        identical(&successes)
            .iter()
            .map(|calls| repeated(calls))
            .collect(),
        identical(&failures)
            .iter()
            .map(|calls| retried_unchanged(calls))
            .collect(),
        calls.iter().filter_map(|call| exhausted(call)).collect(),
        time::split(run).into_iter().collect(),
    ];
    kinds.into_iter().flat_map(shortened).collect()
}

fn shortened(mut findings: Vec<Finding>) -> Vec<Finding> {
    if findings.len() > FINDINGS_OF_A_KIND {
        let more = findings.split_off(FINDINGS_OF_A_KIND).len();
        findings.push(Finding::new("more", format!("and {more} more like these")));
    }
    findings
}

/// The tool, with its label if the harness gave one.
fn named(call: &Node) -> String {
    let tool = call.row.tool().unwrap_or("unknown");
    call.row
        .label()
        .map_or(tool.into(), |label| format!("{tool} {label}"))
}

/// Equal for calls of one run to one tool with equal arguments.
fn identity(call: &Node) -> Option<[Option<&str>; 4]> {
    let Row::Tool(row) = &call.row else {
        return None;
    };
    let arguments = row.args_hash.as_deref()?;
    Some([
        call.row.run_id(),
        call.row.server(),
        call.row.tool(),
        Some(arguments),
    ])
}

/// The sets of identical calls that ended alike, those that lost the most time first.
fn identical<'a>(calls: &[&'a Node]) -> Vec<Vec<&'a Node>> {
    let mut sets: HashMap<_, Vec<&Node>> = HashMap::default();
    for &call in calls {
        if let Some(identity) = identity(call) {
            let ending = (call.failure(), call.row.error_type());
            sets.entry((identity, ending)).or_default().push(call);
        }
    }
    let mut sets: Vec<_> = sets.into_values().filter(|calls| calls.len() > 1).collect();
    sets.sort_by_cached_key(|calls| {
        let lost_us = (repeats_ms(calls) * 1e3) as u64;
        (
            std::cmp::Reverse(lost_us),
            calls[0].start_us,
            identity(calls[0]),
        )
    });
    sets
}

fn repeats_ms(calls: &[&Node]) -> f64 {
    let repeats = calls[1..].iter().filter_map(|call| call.latency_ms);
    repeats.fold(0.0, |sum, ms| sum + ms)
}

fn about_set(kind: &'static str, what_happened: &str, calls: &[&Node]) -> Finding {
    let (first, ms) = (calls[0], repeats_ms(calls));
    let message = format!(
        "{} {what_happened} {} times with the same arguments{}; the {} took {}",
        named(first),
        calls.len(),
        in_turns(calls),
        if calls.len() == 2 {
            "repeat"
        } else {
            "repeats"
        },
        Millis(ms),
    );
    Finding::new(kind, message).with(json!({
        "tool": first.row.tool(),
        "label": first.row.label(),
        "calls": calls.len(),
        "repeats_ms": round(ms, 3),
    }))
}

fn repeated(calls: &[&Node]) -> Finding {
    let mut finding = about_set("repeated_call", "was called", calls);
    finding.message.insert_str(0, "Repeated: ");
    finding
}

fn retried_unchanged(calls: &[&Node]) -> Finding {
    let mut finding = about_set("retried_unchanged", "failed in the same way", calls);
    finding.message.insert_str(0, "Retried unchanged: ");
    finding
}

fn in_turns(calls: &[&Node]) -> String {
    let mut turns: Vec<u32> = calls.iter().filter_map(|call| call.row.turn()).collect();
    turns.dedup();
    match turns[..] {
        [] => String::new(),
        [turn] => format!(", in turn {turn}"),
        _ => format!(", in turns {}", some_of(&turns, turns.len())),
    }
}

/// Stretches in which an agent went round the same two or more calls at least twice in a row.
fn loops(calls: &[&Node]) -> Vec<Finding> {
    let is_first_attempt = |call: &&Node| call.row.attempt().is_none_or(|attempt| attempt <= 1);
    let mut calls: Vec<&Node> = calls.iter().copied().filter(is_first_attempt).collect();
    calls.sort_by_key(|call| call.row.run_id());
    let steps: Vec<_> = calls.iter().map(|call| identity(call)).collect();
    let rounds = |start: usize, length: usize| {
        let pairs = steps[start..].iter().zip(&steps[start + length..]);
        1 + pairs.take_while(|(a, b)| a.is_some() && a == b).count() / length
    };

    let mut findings = Vec::new();
    let mut start = 0;
    while start + 1 < steps.len() {
        // One call over and over is a repeat, so a loop starts where the next call differs.
        let longest = if steps[start] == steps[start + 1] {
            0
        } else {
            LONGEST_LOOP
        };
        let mut lengths = 2..=longest.min((steps.len() - start) / 2);
        let Some(length) = lengths.find(|&length| rounds(start, length) > 1) else {
            start += 1;
            continue;
        };
        let rounds = rounds(start, length);
        let stretch = &calls[start..start + rounds * length];
        let round: Vec<String> = stretch[..length].iter().map(|call| named(call)).collect();
        let turns = in_turns(stretch);
        let message = format!(
            "Loop: {}, {rounds} times in a row{turns}",
            round.join(" → ")
        );
        findings
            .push(Finding::new("loop", message).with(json!({"steps": round, "rounds": rounds})));
        start += stretch.len();
    }
    findings
}

fn exhausted(call: &Node) -> Option<Finding> {
    let Row::Tool(row) = &call.row else {
        return None;
    };
    (row.retries_exhausted == Some(true)).then(|| {
        let (attempts, turn) = (
            count(row.attempt.unwrap_or(1), "attempt"),
            in_turns(&[call]),
        );
        let message = format!(
            "Retries exhausted: {} still failed after {attempts}{turn}",
            named(call)
        );
        Finding::new("retries_exhausted", message)
    })
}

/// The innermost spans that never ended.
fn in_flight(run: &Run) -> Vec<Finding> {
    let is_open = |node: &Node| node.state != State::Ended;
    let innermost = run
        .nodes()
        .filter(|node| is_open(node) && !node.children.iter().any(is_open));
    let finding = |node: &Node| {
        let what = if node.row.tool().is_some() {
            named(node)
        } else {
            node.title()
        };
        let turn = if node.kind == Kind::Turn {
            String::new()
        } else {
            in_turns(&[node])
        };
        Finding::new("in_flight", format!("Never ended: {what}{turn}"))
    };
    innermost.map(finding).collect()
}
