//! What retries and rate limits cost.

use serde_json::json;
use turnscope::events::{Kind, Millis, Node, State};

use super::calls::{Thread, covered_us, extent_us, group_by, in_turns, named, span_row, tool_row};
use super::finding::{Finding, FindingKind};
use crate::output::{count, round, some_of};

/// Retries that take less than this share of the time, and less than a second, are let be.
const NOTABLE_SHARE: f64 = 0.05;
const NOTABLE_MS: f64 = 1_000.0;

pub(super) fn exhausted(thread: &Thread<'_>) -> Vec<Finding> {
    let finding = |&call: &&Node| {
        let row = tool_row(call).filter(|row| row.retries_exhausted == Some(true))?;
        let message = format!(
            "Retries exhausted: {} still failed after {}{}",
            named(call),
            count(row.attempt.unwrap_or(1), "attempt"),
            in_turns(", ", &[call]),
        );
        Some(Finding::new(FindingKind::RetriesExhausted, message).about(&[call]))
    };
    thread.tool_calls.iter().filter_map(finding).collect()
}

/// A failed attempt or a wait, and the time from its start until the work went on.
type Loss<'a> = (&'a Node, Option<(u64, u64)>);

pub(super) fn time_lost(thread: &Thread<'_>) -> Vec<Finding> {
    let calls = thread.model_calls.iter().chain(&thread.tool_calls).copied();
    let (mut limited, mut retried) = (Vec::<Loss<'_>>::new(), Vec::new());
    for calls in group_by(calls, |&call| (call.kind, call.row.tool())) {
        for (nth, &call) in calls.iter().enumerate() {
            let retry = retry_of(call, &calls[nth + 1..]);
            let until_retry = call.start_us.zip(retry.and_then(|retry| retry.start_us));
            if is_rate_limit(call) {
                limited.push((call, until_retry.or(extent_us(call))));
            } else if retry.is_some() {
                retried.push((call, until_retry));
            }
        }
    }
    let waits = thread.waits.iter().filter(|wait| is_rate_limit(wait));
    limited.extend(waits.map(|&wait| (wait, extent_us(wait))));
    [rate_limited(limited), retry_time(retried, thread)]
        .into_iter()
        .flatten()
        .collect()
}

fn is_rate_limit(span: &Node) -> bool {
    let says_so = span_row(span).is_some_and(|row| {
        row.http_status == Some(429) || row.reason.as_deref() == Some("rate_limit")
    });
    says_so || matches!(span.row.error_type(), Some("429" | "rate_limit_exceeded"))
}

/// The attempt that took the place of `call`, if it failed. `later` are the like calls after it.
fn retry_of<'a>(call: &Node, later: &[&'a Node]) -> Option<&'a Node> {
    /// Calls that run side by side may start between two attempts.
    const LOOK_AHEAD: usize = 16;
    call.failure().filter(|_| call.state == State::Ended)?;
    let is_retry = |next: &&Node| match (next.row.attempt(), call.kind) {
        (Some(attempt @ 2..), _) => attempt - 1 == call.row.attempt().unwrap_or(1),
        // A harness that retries by hand may not number its attempts.
        (_, Kind::ModelCall) => {
            call.row.turn().is_some()
                && next.row.turn() == call.row.turn()
                && next.start_us >= call.end_us()
        }
        _ => false,
    };
    later.iter().copied().take(LOOK_AHEAD).find(is_retry)
}

/// The spans in order of start, and the milliseconds that they lost between them.
fn sum_up(mut losses: Vec<Loss<'_>>) -> (Vec<&Node>, f64) {
    losses.sort_by_key(|(span, _)| span.start_us);
    let us = covered_us(losses.iter().filter_map(|&(_, extent)| extent));
    let spans = losses.into_iter().map(|(span, _)| span);
    (spans.collect(), us as f64 / 1e3)
}

fn rate_limited(losses: Vec<Loss<'_>>) -> Option<Finding> {
    let (spans, ms) = sum_up(losses);
    let refused = spans.iter().filter(|span| span.kind != Kind::Wait).count();
    let what = match refused {
        _ if spans.is_empty() => return None,
        0 => count(spans.len(), "wait"),
        _ => format!("{} refused with 429", count(refused, "call")),
    };
    let turns = in_turns(", ", &spans);
    let message = format!("Rate limited: {} lost to {what}{turns}", Millis(ms));
    let finding = Finding::new(FindingKind::RateLimited, message).about(&spans);
    Some(finding.with(json!({"calls": refused, "lost_ms": round(ms, 3)})))
}

fn retry_time(losses: Vec<Loss<'_>>, thread: &Thread<'_>) -> Option<Finding> {
    let (calls, ms) = sum_up(losses);
    let start_us = thread.spans().filter_map(|span| span.start_us).min()?;
    let end_us = thread.spans().filter_map(Node::end_us).max()?;
    if ms <= NOTABLE_MS.min((end_us - start_us) as f64 / 1e3 * NOTABLE_SHARE) {
        return None;
    }
    let names = calls
        .iter()
        .map(|call| call.row.tool().unwrap_or("the model"));
    let names = group_by(names, |&name| name);
    let message = format!(
        "Retries: {} lost to {} at {}{}",
        Millis(ms),
        count(calls.len(), "failed attempt"),
        some_of(names.iter().map(|same| same[0]), names.len()),
        in_turns(", ", &calls),
    );
    let finding = Finding::new(FindingKind::RetryTime, message).about(&calls);
    Some(finding.with(json!({"calls": calls.len(), "lost_ms": round(ms, 3)})))
}
