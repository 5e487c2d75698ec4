//! Spans that never ended, and calls that hung.

use serde_json::json;
use turnscope::events::{Kind, Millis, Node, Run, State};

use super::calls::{Thread, covered_us, extent_us, group_by, in_turns, named};
use super::finding::{Finding, FindingKind};
use crate::output::round;

/// A call hangs only if it takes this many times the median of the thread's like calls.
const TIMES_THE_USUAL: f64 = 10.0;
/// A tool call that is given up sooner than this was cancelled for some other reason.
const CANCELLED_AFTER_MS: f64 = 1_000.0;
const SILENT_FOR_MS: f64 = 30_000.0;
/// A model that reasons may take a minute with nothing wrong.
const MODEL_SILENT_FOR_MS: f64 = 120_000.0;

/// The innermost spans that never ended.
pub(super) fn in_flight(run: &Run) -> Vec<Finding> {
    let is_open = |node: &Node| matches!(node.state, State::Open | State::StandIn);
    let innermost = run
        .nodes()
        .filter(|node| is_open(node) && !node.children.iter().any(is_open));
    let finding = |node: &Node| {
        let turn = match node.kind {
            Kind::Turn => String::new(),
            _ => in_turns(", ", &[node]),
        };
        let message = format!("Never ended: {}{turn}", title(node));
        Finding::new(FindingKind::InFlight, message).about(&[node])
    };
    innermost.map(finding).collect()
}

fn title(node: &Node) -> String {
    node.row
        .tool()
        .map_or_else(|| node.title(), |_| named(node))
}

/// The calls that timed out, or gave no answer for far longer than their like.
pub(super) fn hung(thread: &Thread<'_>) -> Vec<Finding> {
    let calls = thread.tool_calls.iter().chain(&thread.model_calls).copied();
    let mut findings = Vec::new();
    for calls in group_by(calls, |&call| (call.kind, call.row.tool())) {
        let answered = calls.iter().filter(|call| is_answered(call));
        let mut times: Vec<f64> = answered.filter_map(|call| call.latency_ms).collect();
        times.sort_by(f64::total_cmp);
        let usual_ms = times.get(times.len().saturating_sub(1) / 2).copied();
        findings.extend(calls.iter().filter_map(|call| hang(call, usual_ms)));
    }
    findings
}

fn is_answered(call: &Node) -> bool {
    call.state == State::Ended && call.failure().is_none()
}

fn hang(call: &Node, usual_ms: Option<f64>) -> Option<Finding> {
    let ms = call.latency_ms?;
    let silent_for_ms = match call.kind {
        Kind::ModelCall => MODEL_SILENT_FOR_MS,
        _ => SILENT_FOR_MS,
    };
    let timed_out = call.row.error_type() == Some("timeout");
    let (what_happened, least_ms) = match (call.failure(), call.kind) {
        _ if timed_out => ("timed out after", 0.0),
        _ if call.state != State::Ended => ("had no answer after", silent_for_ms),
        (Some("cancelled"), Kind::ToolCall) => ("was cancelled after", CANCELLED_AFTER_MS),
        (Some("cancelled"), _) => ("was cancelled after", SILENT_FOR_MS),
        (Some(_), _) => ("failed after", silent_for_ms),
        (None, _) => ("took", silent_for_ms),
    };
    let least_ms = least_ms.max(usual_ms.unwrap_or(0.0) * TIMES_THE_USUAL);
    if !timed_out && (ms < least_ms || ms - explained_ms(call) < least_ms) {
        return None;
    }
    let usual = usual_ms.map(|ms| format!("; such a call usually takes {}", Millis(ms)));
    let message = format!(
        "Hung: {} {what_happened} {}{}{}",
        title(call),
        Millis(ms),
        in_turns(", ", &[call]),
        usual.unwrap_or_default(),
    );
    let finding = Finding::new(FindingKind::Hung, message).about(&[call]);
    Some(finding.with(json!({"latency_ms": round(ms, 3)})))
}

/// The part of a call that went to a declared wait, a sub-agent or other calls within it.
fn explained_ms(call: &Node) -> f64 {
    let within = call.nodes().skip(1);
    let within = within.filter(|node| node.kind != Kind::Served);
    covered_us(within.filter_map(extent_us)) as f64 / 1e3
}
