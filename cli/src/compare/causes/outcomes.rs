//! Suspects for failed runs and lower scores.

use std::collections::BTreeMap;

use super::search::{Cause, Search, Shift};
use crate::compare::figure::{Figure, Unit};
use crate::compare::rank_test::Direction;
use crate::compare::run_set::{Failures, SetRun};
use crate::findings::FindingKind;
use crate::output::count;

/// How many of the commonest evaluations, and of the commonest endings, are looked into.
const SUSPECTS: usize = 5;

pub(super) fn suspects(search: &mut Search<'_>) {
    if search.is_worse(&Figure::FailedRuns) {
        failed_evaluations(search);
        endings(search);
        if !search.has("evaluation", None) && !search.has("ending", None) {
            mixed_failures(search);
        }
    }
    for (figure, _) in search.worse() {
        if let Figure::Evaluation(name) = figure
            && !search.has("evaluation", Some(name))
        {
            score(search, figure, name);
        }
    }
    if search.results_are_worse() || search.is_worse(&Figure::CutReplies) {
        cut_replies(search);
    }
}

fn commonest<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts
        .into_iter()
        .take(SUSPECTS)
        .map(|(item, _)| item)
        .collect()
}

fn failed_in(run: SetRun<'_>) -> impl Iterator<Item = &str> {
    let failed = run.evaluations().filter(|(_, row)| row.failed);
    failed.map(|(name, _)| name)
}

/// A reason behind less than half of the new failures would mislead if it stood alone.
fn main_part(search: &Search<'_>, shift: &Shift) -> f64 {
    let part = search.part_of(&Figure::FailedRuns, shift.by());
    if part < 0.5 { 0.0 } else { part }
}

fn mixed_failures(search: &mut Search<'_>) {
    let Failures { runs, reasons } = Failures::among(search.sides.runs(true));
    let message = format!("of {}, {reasons}", count(runs.len(), "failed run"));
    search.add(Cause::new("failures", message, runs.first().copied()));
}

fn failed_evaluations(search: &mut Search<'_>) {
    for name in commonest(search.sides.runs(true).flat_map(failed_in)) {
        let failed = |run| Some(failed_in(run).any(|other| other == name).into());
        if let Some(shift) = search.shift(Unit::Share, Direction::Up, failed) {
            let part = main_part(search, &shift);
            let message = format!("runs that failed the evaluation {name} {}", shift.words);
            let cause = search.blame("evaluation", &shift, part, message);
            cause.map(|cause| cause.about(name));
        }
    }
}

fn endings(search: &mut Search<'_>) {
    for ending in commonest(search.sides.runs(true).filter_map(SetRun::bad_ending)) {
        let ended_so = |run: SetRun<'_>| Some((run.bad_ending().as_ref() == Some(&ending)).into());
        if let Some(shift) = search.shift(Unit::Share, Direction::Up, ended_so) {
            let part = main_part(search, &shift);
            let message = format!("runs that {ending} {}", shift.words);
            let cause = search.blame("ending", &shift, part, message);
            cause.map(|cause| cause.shown_by(&[FindingKind::Hung, FindingKind::InFlight]));
        }
    }
}

fn score(search: &mut Search<'_>, figure: &Figure, name: &str) -> Option<()> {
    let shift = search.shift(Unit::Score, Direction::Down, |run| figure.measure(run))?;
    let message = format!("the score of the evaluation {name} {}", shift.words);
    search
        .blame("evaluation", &shift, 1.0, message)?
        .about(name);
    Some(())
}

fn cut_replies(search: &mut Search<'_>) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| Some(run.work.cut_replies.into()))?;
    let part = search
        .part_of(&Figure::CutReplies, shift.by())
        .max(shift.by())
        .min(0.9);
    let message = format!("replies that were cut or filtered {} a run", shift.words);
    let cause = search.blame("reply_cut", &shift, part, message)?;
    cause.shown_by(&[FindingKind::ReplyCut]);
    Some(())
}
