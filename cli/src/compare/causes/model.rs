//! Suspects on the model's side: the prompt, the cache, rate limits, and slower or longer replies.

use std::collections::BTreeSet;

use super::search::{Search, priced_tokens};
use crate::compare::changes::Change;
use crate::compare::figure::{Figure, Unit};
use crate::compare::rank_test::Direction;
use crate::compare::run_set::SetRun;
use crate::compare::work::FirstCall;
use crate::findings::FindingKind;
use crate::output::round;

/// How many sub-agents are looked into.
const SUB_AGENTS: usize = 10;

pub(super) fn suspects(search: &mut Search<'_>, changes: &[Change]) {
    let agents = search.sides.runs(true).flat_map(SetRun::sub_agents);
    let agents: BTreeSet<&str> = agents.map(|(agent, ..)| agent).collect();
    let agents = || agents.iter().take(SUB_AGENTS).map(|&agent| Some(agent));
    rate_limits(search);
    other_errors(search);
    if search.part_of_tokens(1.0) > 0.0 || search.is_worse(&Figure::CacheShare) {
        price(search, changes);
        cache(search);
        for agent in [None].into_iter().chain(agents()) {
            prompt(search, agent);
        }
        output(search);
    }
    if search.is_worse(&Figure::Time) {
        time(search, changes);
        if !search.has("rate_limit", None) {
            waits(search);
        }
    }
    if !search.has("repeats", None) && !search.has("more_calls", None) {
        for agent in agents().chain([None]) {
            if !search.has("more_model_calls", None) {
                more_calls(search, agent);
            }
        }
    }
}

/// The first model call of the run itself, or of the sub-agent `agent`.
fn first_call(run: SetRun<'_>, agent: Option<&str>) -> Option<FirstCall> {
    let Some(agent) = agent else {
        return run.work.first_call;
    };
    let mut parts = run.sub_agents().filter(|&(name, ..)| name == agent);
    parts.find_map(|(.., part)| part.first_call)
}

/// The answered model calls of the whole run, or of the sub-agent `agent`.
fn answers(run: SetRun<'_>, agent: Option<&str>) -> Option<f64> {
    let parts = run.sub_agents().filter(|&(name, ..)| Some(name) == agent);
    let own = || parts.map(|(.., part)| part.answers).sum();
    Some(agent.map_or(run.work.answers, |_| own()).into())
}

fn of_agent(agent: Option<&str>) -> String {
    agent
        .map(|agent| format!(" of the sub-agent {agent}"))
        .unwrap_or_default()
}

/// Another model is the cause of a higher cost if the same usage now costs more.
fn price(search: &mut Search<'_>, changes: &[Change]) -> Option<()> {
    let change = changes.iter().find(|change| change.kind == "model")?;
    let price = |run| Some(Figure::Cost.measure(run)? / priced_tokens(run)?);
    let shift = search.rise(Unit::Money, price)?;
    let part = search.part_of(&Figure::Cost, shift.by() * search.mean(true, priced_tokens));
    let times = round(shift.after / shift.before, 1);
    let message = match times.is_finite() {
        true => format!(
            "{}, and a token costs {times} times as much",
            change.message
        ),
        false => format!("{}, and tokens are no longer free", change.message),
    };
    search.blame("model", &shift, part, message)?.subject = change.subject.clone();
    Some(())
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

fn prompt(search: &mut Search<'_>, agent: Option<&str>) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| {
        Some(first_call(run, agent)?.input_tokens as f64)
    })?;
    let part = search.part_of_tokens(shift.by() * search.mean(true, |run| answers(run, agent)));
    let growth = |bytes: fn(FirstCall) -> Option<u64>| {
        let shift = search.rise(Unit::Bytes, |run| {
            Some(bytes(first_call(run, agent)?)? as f64)
        });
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
        "{what}{} grew: the first model call's input {} tokens",
        of_agent(agent),
        shift.words
    );
    search.blame("prompt", &shift, part, message)?.subject = agent.map(Into::into);
    Some(())
}

fn output(search: &mut Search<'_>) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| {
        run.info.counts.tokens()?;
        for_an_answer(run, run.info.counts.models.tokens.output as f64)
    })?;
    let part = search.part_of_output(shift.by() * answers_after(search));
    let message = format!("the length of the model's reply {} tokens", shift.words);
    search
        .blame("long_replies", &shift, part, message)
        .map(drop)
}

fn time(search: &mut Search<'_>, changes: &[Change]) -> Option<()> {
    let shift = search.rise(Unit::Millis, |run| for_an_answer(run, run.work.answers_ms))?;
    let part = search.part_of(&Figure::Time, shift.by() * answers_after(search));
    let mut message = format!("the time of a model call {}", shift.words);
    if search.worse().count() == 1 && changes.is_empty() {
        message += ", and nothing else changed, so the provider or the machine may have been busy";
    }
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

fn more_calls(search: &mut Search<'_>, agent: Option<&str>) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| answers(run, agent))?;
    let new = |total| total * shift.by() / answers_after(search);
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
    let message = format!("model calls{} {} a run", of_agent(agent), shift.words);
    search
        .blame("more_model_calls", &shift, part, message)?
        .subject = agent.map(Into::into);
    Some(())
}
