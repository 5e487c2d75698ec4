//! Evaluations that failed, and replies that the model did not finish.

use serde_json::json;
use turnscope::events::{Node, Run};

use super::calls::{Thread, group_by, in_turns, span_row};
use super::finding::{Finding, FindingKind};

pub(super) fn failed_evaluations(run: &Run) -> Vec<Finding> {
    let mut findings = Vec::new();
    for node in run.nodes() {
        for evaluation in node.evaluations.iter().filter(|row| row.failed()) {
            let name = evaluation.name.as_deref().unwrap_or("unnamed");
            let score = evaluation.score.map(|score| format!(" scored {score}"));
            let message = format!("Failed evaluation: {name}{}", score.unwrap_or_default());
            let finding = Finding::new(FindingKind::FailedEvaluation, message).about(&[node]);
            findings.push(finding.with(json!({"evaluation": name, "score": evaluation.score})));
        }
    }
    findings
}

/// What stopped a reply short, in words that follow "the reply"; none if the model finished it.
pub(crate) fn how_cut(
    finish_reason: Option<&str>,
    error_type: Option<&str>,
) -> Option<&'static str> {
    const LIMITS: [&str; 4] = [
        "length",
        "max_tokens",
        "max_output_tokens",
        "model_context_window_exceeded",
    ];
    const FILTERS: [&str; 8] = [
        "content_filter",
        "refusal",
        "safety",
        "recitation",
        "blocklist",
        "prohibited_content",
        "spii",
        "image_safety",
    ];
    if error_type == Some("stream_cut") {
        return Some("broke off in mid-stream");
    }
    let reason = finish_reason?;
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(reason));
    if is_among(&LIMITS) {
        Some("was cut at its token limit")
    } else if reason == "incomplete" {
        // The Responses API's word for either.
        Some("was cut at its token limit, or filtered")
    } else {
        is_among(&FILTERS).then_some("was filtered or refused")
    }
}

pub(super) fn cut_replies(thread: &Thread<'_>) -> Vec<Finding> {
    let how = |call: &Node| {
        how_cut(
            span_row(call)?.finish_reason.as_deref(),
            call.row.error_type(),
        )
    };
    let sets = group_by(thread.model_calls.iter().copied(), |call| how(call));
    let finding = |calls: Vec<&Node>| {
        let (how, turns) = (how(calls[0])?, in_turns(", ", &calls));
        let message = format!("Reply cut short: the model's reply {how}{turns}");
        Some(Finding::new(FindingKind::ReplyCut, message).about(&calls))
    };
    sets.into_iter().filter_map(finding).collect()
}
