//! Suspects on the model's side: the prompt, the cache, rate limits, and slower or longer replies.

use super::search::Search;
use crate::compare::figure::{Figure, Unit};
use crate::compare::rank_test::Direction;
use crate::compare::run_set::SetRun;
use crate::compare::work::FirstCall;
use crate::findings::FindingKind;

/// An output token costs several input tokens. This errs low, and only ranks causes.
const WEIGHT_OF_OUTPUT: f64 = 2.0;

pub(super) fn suspects(search: &mut Search<'_>) {
    rate_limits(search);
    other_errors(search);
    if search.part_of_tokens(1.0) > 0.0 || search.is_worse(&Figure::CacheShare) {
        cache(search);
        prompt(search);
        output(search);
    }
    if search.is_worse(&Figure::Time) {
        time(search);
        if !search.has("rate_limit", None) {
            waits(search);
        }
    }
    if !search.has("repeats", None) && !search.has("more_calls", None) {
        more_calls(search);
    }
}

fn answers_after(search: &Search<'_>) -> f64 {
    search.mean(true, |run| Some(run.work.answers.into()))
}

fn for_an_answer(run: SetRun<'_>, total: f64) -> Option<f64> {
    (run.work.answers > 0).then(|| total / f64::from(run.work.answers))
}

/// The part that `errors` more failed model calls play. They may have failed their runs.
fn part_of_errors(search: &Search<'_>, errors: f64) -> f64 {
    let of_failures = search.part_of(&Figure::FailedRuns, errors).min(0.9);
    search
        .part_of(&Figure::ModelErrors, errors)
        .max(of_failures)
}

fn rate_limits(search: &mut Search<'_>) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| Some(run.work.rate_limits.into()))?;
    let part = part_of_errors(search, shift.by());
    let message = format!(
        "model calls refused by a rate limit (429) {} a run",
        shift.words
    );
    let cause = search.blame("rate_limit", &shift, part, message)?;
    cause.shown_by(&[FindingKind::RateLimited]);
    Some(())
}

fn other_errors(search: &mut Search<'_>) -> Option<()> {
    let errors = |run: SetRun<'_>| run.work.model_errors.saturating_sub(run.work.rate_limits);
    let shift = search.rise(Unit::Count, |run| Some(errors(run).into()))?;
    let part = part_of_errors(search, shift.by());
    let message = format!("failed model calls {} a run", shift.words);
    let cause = search.blame("model_errors", &shift, part, message)?;
    cause.shown_by(&[FindingKind::ReplyCut, FindingKind::RetryTime]);
    Some(())
}

fn cache(search: &mut Search<'_>) -> Option<()> {
    // The share alone also falls when the cache works, and the input grows.
    let shift = search.shift(Unit::Count, Direction::Down, |run| {
        Figure::CacheShare.measure(run)?;
        for_an_answer(run, run.info.counts.models.tokens.cached as f64)
    })?;
    let matters = search.is_worse(&Figure::CacheShare) || search.is_worse(&Figure::Cost);
    // A cache that holds a quarter less is the whole story.
    let part = f64::from(matters) * 4.0 * shift.by() / shift.before;
    let message = format!(
        "the prompt cache misses: cached tokens {} a model call",
        shift.words
    );
    let cause = search.blame("cache", &shift, part, message)?;
    cause.shown_by(&[FindingKind::CacheLost]);
    Some(())
}

fn prompt(search: &mut Search<'_>) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| {
        Some(run.work.first_call?.input_tokens as f64)
    })?;
    let part = search.part_of_tokens(shift.by() * answers_after(search));
    let growth = |bytes: fn(FirstCall) -> Option<u64>| {
        let shift = search.rise(Unit::Bytes, |run| Some(bytes(run.work.first_call?)? as f64));
        shift.map_or(0.0, |shift| shift.by())
    };
    let (system, tools) = (
        growth(|call| call.system_bytes),
        growth(|call| call.tools_bytes),
    );
    // A part that grew by fewer bytes than the input did tokens is under a quarter of the growth.
    let what = match system.max(tools) {
        bytes if bytes < shift.by() => "the prompt",
        _ if system >= tools => "the system prompt",
        _ => "the tool definitions in the prompt",
    };
    let message = format!(
        "{what} grew: the first model call's input {} tokens",
        shift.words
    );
    search.blame("prompt", &shift, part, message).map(drop)
}

fn output(search: &mut Search<'_>) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| {
        run.info.counts.tokens()?;
        for_an_answer(run, run.info.counts.models.tokens.output as f64)
    })?;
    let part = search.part_of_tokens(shift.by() * answers_after(search) * WEIGHT_OF_OUTPUT);
    let message = format!("the length of the model's reply {} tokens", shift.words);
    search
        .blame("long_replies", &shift, part, message)
        .map(drop)
}

fn time(search: &mut Search<'_>) -> Option<()> {
    let shift = search.rise(Unit::Millis, |run| for_an_answer(run, run.work.answers_ms))?;
    let part = search.part_of(&Figure::Time, shift.by() * answers_after(search));
    let message = format!("the time of a model call {}", shift.words);
    search.blame("slow_model", &shift, part, message).map(drop)
}

fn waits(search: &mut Search<'_>) -> Option<()> {
    let shift = search.rise(Unit::Millis, |run| Some(run.work.waits_ms))?;
    let part = search.part_of(&Figure::Time, shift.by());
    let message = format!("waiting {} a run", shift.words);
    let cause = search.blame("waits", &shift, part, message)?;
    cause.shown_by(&[FindingKind::RateLimited, FindingKind::Time]);
    Some(())
}

fn more_calls(search: &mut Search<'_>) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| Some(run.work.answers.into()))?;
    let new = |total| total * shift.by() / shift.after;
    let parts = [
        search.part_of(&Figure::Turns, shift.by()),
        search.part_of(&Figure::ModelCalls, shift.by()),
        search.part_of_tokens(new(search.mean(true, |run| Figure::Tokens.measure(run)))),
        search.part_of(
            &Figure::Time,
            new(search.mean(true, |run| Some(run.work.answers_ms))),
        ),
    ];
    let part = parts.into_iter().fold(0.0, f64::max);
    let message = format!("model calls {} a run", shift.words);
    search
        .blame("more_model_calls", &shift, part, message)
        .map(drop)
}
