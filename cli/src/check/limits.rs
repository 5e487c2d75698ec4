//! The expectations that each run's totals settle.

use turnscope::events::Millis;
use turnscope::receive::UNREPORTED;

use super::expectations::Expectations;
use super::outcome::{Outcome, Status};
use crate::compare::{Failures, RunSet, SetRun, mean};
use crate::output::{count, round, some_of};

pub(super) fn judge(expected: &Expectations, set: &RunSet<'_>) -> Vec<Outcome> {
    let mut outcomes = Vec::from_iter(expected.max_failed.map(|max| failed_runs(set, max)));
    for (name, least) in &expected.min_score {
        outcomes.push(or_unscored(least_score(set, name, *least), set, name));
    }
    for (name, least) in &expected.min_mean_score {
        outcomes.push(or_unscored(mean_score(set, name, *least), set, name));
    }
    outcomes.extend(expected.max_turns.map(|max| {
        let turns = |run: SetRun<'_>| run.most_turns().map(f64::from);
        let show = |turns| count(turns as u64, "turn");
        at_most(format!("max-turns {max}"), set, max.into(), turns, show)
    }));
    outcomes.extend(expected.max_time.map(|max| {
        let (flag, show) = (format!("max-time {}", Millis(max)), |ms| {
            Millis(ms).to_string()
        });
        at_most(flag, set, max, |run| run.info.latency_ms(), show)
    }));
    outcomes.extend(expected.must_call.iter().map(|tool| calls(set, tool, true)));
    outcomes.extend(
        expected
            .must_not_call
            .iter()
            .map(|tool| calls(set, tool, false)),
    );
    outcomes
}

fn percent(share: f64) -> String {
    format!("{}%", round(100.0 * share, 2))
}

fn failed_runs(set: &RunSet<'_>, max: f64) -> Outcome {
    let flag = format!("max-failed {}", percent(max));
    let Failures {
        runs: failed,
        reasons,
    } = Failures::among(set.runs());
    let share = |runs: usize| runs as f64 / set.runs().len() as f64;
    let offence = match max {
        0.0 => "failed".into(),
        _ => format!(
            "failed ({}; at most {} may)",
            percent(share(failed.len())),
            percent(max)
        ),
    };
    let mut outcome = Outcome::of_each_run(flag, set, &failed, &offence);
    outcome.why = (!failed.is_empty()).then_some(reasons);
    let unmarked = set
        .runs()
        .filter(|run| !run.info.failed() && !run.info.is_complete());
    match unmarked.count() {
        _ if share(failed.len()) > max => {}
        unmarked if share(failed.len() + unmarked) > max => {
            let runs = count(unmarked, "run");
            let message = format!(
                "no runs.v1 row says how {runs} ended; `turnscope gate` can judge tool calls alone"
            );
            outcome = Outcome::new(outcome.expectation, Status::Unknown, message);
        }
        _ => outcome.status = Status::Met,
    }
    outcome
}

/// The runs whose value is above `max`, the highest first.
fn above<'a>(
    set: &'a RunSet<'a>,
    max: f64,
    measure: impl Fn(SetRun<'a>) -> Option<f64>,
) -> Vec<SetRun<'a>> {
    let values = set.runs().filter_map(|run| Some((measure(run)?, run)));
    let mut above: Vec<_> = values.filter(|&(value, _)| value > max).collect();
    above.sort_by(|a, b| b.0.total_cmp(&a.0));
    above.into_iter().map(|(_, run)| run).collect()
}

fn at_most(
    flag: String,
    set: &RunSet<'_>,
    max: f64,
    measure: impl Fn(SetRun<'_>) -> Option<f64>,
    show: impl Fn(f64) -> String,
) -> Outcome {
    if set.runs().all(|run| measure(run).is_none()) {
        let message = format!("the rows of no run tell whether it kept to --{flag}");
        return Outcome::new(flag, Status::Unknown, message);
    }
    let offenders = above(set, max, &measure);
    let most = offenders.first().and_then(|&run| measure(run));
    Outcome::of_each_run(
        flag,
        set,
        &offenders,
        &format!("took more than {}", show(max)),
    )
    .because(most.map(|most| format!("the longest took {}", show(most))))
}

fn lowest_score(run: SetRun<'_>, name: &str) -> Option<f64> {
    run.scores(name).reduce(f64::min)
}

fn below<'a>(set: &'a RunSet<'a>, name: &str, least: f64) -> Vec<SetRun<'a>> {
    above(set, -least, |run| Some(-lowest_score(run, name)?))
}

fn least_score(set: &RunSet<'_>, name: &str, least: f64) -> Outcome {
    let (flag, offenders) = (format!("min-score {name}={least}"), below(set, name, least));
    let lowest = offenders.first().and_then(|&run| lowest_score(run, name));
    Outcome::of_each_run(
        flag,
        set,
        &offenders,
        &format!("scored below {least} in {name}"),
    )
    .because(lowest.map(|score| format!("the lowest scored {score}")))
}

fn mean_score(set: &RunSet<'_>, name: &str, least: f64) -> Outcome {
    let flag = format!("min-mean-score {name}={least}");
    // Rounding lets the mean of ten scores of 0.1 be 0.1.
    let mean = mean(set.runs().filter_map(|run| mean(run.scores(name)))).map(|n| round(n, 9));
    let is_missed = mean.is_some_and(|mean| mean < least);
    let offenders = if is_missed {
        below(set, name, least)
    } else {
        Vec::new()
    };
    let mean = round(mean.unwrap_or(least), 4);
    Outcome {
        message: format!("the mean score of {name} is {mean}, and must be at least {least}"),
        ..Outcome::of_each_run(flag, set, &offenders, "")
    }
}

/// A run that ended well and has no score might have had any, so it can't meet an expectation.
fn or_unscored(outcome: Outcome, set: &RunSet<'_>, name: &str) -> Outcome {
    let unscored = || set.runs().filter(|&run| lowest_score(run, name).is_none());
    let none_is_scored = unscored().count() == set.runs().len();
    let runs = unscored().filter(|run| none_is_scored || !run.info.failed());
    let runs: Vec<_> = runs.collect();
    if outcome.status == Status::Missed || runs.is_empty() {
        return outcome;
    }
    let names = set.evaluation_names();
    let others = match names.is_empty() || names.contains(name) {
        true => String::new(),
        false => format!("; there are {}", some_of(&names, names.len())),
    };
    let offence = format!("had no evaluation {name}{others}");
    Outcome {
        status: Status::Unknown,
        ..Outcome::of_each_run(outcome.expectation, set, &runs, &offence)
    }
}

fn calls(set: &RunSet<'_>, tool: &str, must: bool) -> Outcome {
    let (flag, offence) = match must {
        true => (format!("must-call {tool}"), format!("did not call {tool}")),
        false => (format!("must-not-call {tool}"), format!("called {tool}")),
    };
    let offenders = set.runs().filter(|run| (run.tool(tool).calls > 0) != must);
    let mut outcome = Outcome::of_each_run(flag, set, &offenders.collect::<Vec<_>>(), &offence);
    let mistaken = set.tool_mistaken_for(tool).map(|other| {
        format!("no run called {tool}, but {other} was called; names are compared exactly")
    });
    let may_have_called =
        |run: SetRun<'_>| run.tool(tool).calls == 0 && run.tool(UNREPORTED).calls > 0;
    let unnamed = (set.runs().any(may_have_called))
        .then(|| format!("an agent did not report the tool of a call, which may be {tool}"));
    if let Some(hint) = mistaken.or(unnamed) {
        match outcome.status {
            Status::Met => outcome = Outcome::new(outcome.expectation, Status::Unknown, hint),
            _ => outcome.why = Some(hint),
        }
    }
    outcome
}
