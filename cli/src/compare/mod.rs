//! Comparing two sets of runs: which figures changed beyond chance, and why.

mod causes;
mod changes;
mod figure;
mod habits;
mod rank_test;
mod run_set;
mod sample;
mod sides;
#[cfg(test)]
mod study;
mod verdict;
mod work;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde::Serialize;
use turnscope::events::Printable;

pub(crate) use self::causes::Cause;
use self::changes::Change;
use self::figure::Figure;
pub(crate) use self::run_set::{Failures, RunSet, SetRun};
use self::sample::LEAST_SPLITS;
pub(crate) use self::sample::{Summary, mean};
use self::sides::Sides;
use self::verdict::Measured;
pub(crate) use self::verdict::Verdict;
pub(crate) use self::work::ToolUse;
use crate::output::{count, round, some_of};
use crate::table::Table;

/// Every text in it may hold users' names, unescaped.
#[derive(Serialize)]
pub(crate) struct Comparison {
    /// What got worse, or that nothing did.
    pub(crate) headline: String,
    /// Whether the runs are too few for any change to be beyond chance.
    pub(crate) too_few_runs: bool,
    /// How many cases the runs were paired by.
    pub(crate) cases: Option<usize>,
    pub(crate) figures: Vec<FigureChange>,
    pub(crate) causes: Vec<Cause>,
    pub(crate) changes: Vec<Change>,
    pub(crate) notes: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct FigureChange {
    pub(crate) name: String,
    pub(crate) label: String,
    pub(crate) verdict: Verdict,
    pub(crate) before: Summary,
    pub(crate) after: Summary,
    p_value: Option<f64>,
    /// For a figure that got worse, the run in which it did so most.
    pub(crate) run_id: Option<String>,
    pub(crate) shown: Shown,
}

/// A figure's values with their units.
#[derive(Serialize)]
pub(crate) struct Shown {
    pub(crate) before: String,
    pub(crate) after: String,
    pub(crate) change: String,
    pub(crate) median: String,
    pub(crate) verdict: &'static str,
}

impl Comparison {
    /// `ignored` names the figures that are shown and not judged.
    pub(crate) fn new(before: &RunSet<'_>, after: &RunSet<'_>, ignored: &[String]) -> Result<Self> {
        let sides = Sides::new(before, after);
        let mut figures = measure(&sides, ignored)?;
        verdict::judge(&mut figures);
        let mut changes = changes::changes(&sides);
        let causes = causes::causes(&sides, &figures, &changes)?;
        changes.extend(habits::habits(&sides));
        let could_tell = |one: &Measured| one.is_judged() && one.sample.splits() >= LEAST_SPLITS;
        // A figure that few of the runs have must not get worse under cover of the others.
        let is_thin = |one: &Measured| {
            one.is_judged() && !could_tell(one) && one.moved(one.figure.worse_direction()).is_some()
        };
        let too_few_runs = causes.is_empty()
            && (!figures.iter().any(could_tell)
                || figures
                    .iter()
                    .any(|one| is_thin(one) || one.is_outnumbered()));

        let mut notes = sides.notes();
        figures.retain(|one| one.before.runs + one.after.runs > 0);
        if figures.iter().any(|one| one.figure == Figure::Cost) {
            let is_bound = |run: &SetRun<'_>| {
                Figure::Cost.measure(*run).is_some() && run.info.cost().exact().is_none()
            };
            if let runs @ 1.. = sides
                .runs(false)
                .chain(sides.runs(true))
                .filter(is_bound)
                .count()
            {
                notes.push(format!(
                    "Cost is a lower bound in {}, where a call failed without usage",
                    count(runs, "run")
                ));
            }
            notes.push(format!("Prices: {}", after.prices.source()));
        } else if figures.iter().any(|one| one.figure == Figure::Tokens) {
            notes.push(
                "Cost is not compared, since a price is missing; `turnscope usage` says which"
                    .into(),
            );
        }
        Ok(Self {
            headline: headline(&sides, &figures, too_few_runs),
            too_few_runs,
            cases: sides.cases,
            figures: figures.iter().map(|one| describe(one, after)).collect(),
            causes,
            changes,
            notes,
        })
    }

    pub(crate) fn is_worse(&self) -> bool {
        self.figures.iter().any(|one| one.verdict == Verdict::Worse)
    }

    pub(crate) fn table(&self) -> Table {
        let columns = ["before", "after", "change", "median", "runs", "verdict"];
        let mut table = Table::new(&["mean for a run"], &columns);
        for one in &self.figures {
            let shown = &one.shown;
            let runs = format!("{} → {}", one.before.runs, one.after.runs);
            let cells = [
                &*one.label,
                &shown.before,
                &shown.after,
                &shown.change,
                &shown.median,
                &runs,
                shown.verdict,
            ];
            table.rows.push(cells.map(Into::into).into());
        }
        table
    }

    pub(crate) fn write_notes(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.notes.is_empty() {
            writeln!(out)?;
        }
        let mut notes = self.notes.iter();
        notes.try_for_each(|note| writeln!(out, "{}", Printable(note)))
    }
}

fn measure(sides: &Sides<'_>, ignored: &[String]) -> Result<Vec<Measured>> {
    let all = Figure::all(&sides.before.evaluation_names() | &sides.after.evaluation_names());
    for word in ignored {
        let words = all.iter().map(|figure| match figure {
            Figure::Evaluation(name) => name.clone(),
            _ => figure.label().replace(' ', "_"),
        });
        // An evaluation that neither side has any more may stay in a list of figures to ignore.
        let is_known = word.starts_with("evaluation:") || all.iter().any(|one| one.is_called(word));
        ensure!(
            is_known,
            "there is no figure {word:?} to ignore; there are {}",
            Vec::from_iter(words).join(", ")
        );
    }
    let measured = |figure: Figure| {
        let sample = sides.sample(figure.unit().is_relative(), |run| figure.measure(run));
        Measured::new(figure, sample)
    };
    let mut figures: Vec<Measured> = all.into_iter().map(measured).collect();
    // With no cache and no cut reply on either side, those two would be rows of zeros.
    let is_used = |one: &Measured| one.before.mean > Some(0.0) || one.after.mean > Some(0.0);
    figures.retain(|one| {
        !matches!(one.figure, Figure::CacheShare | Figure::CutReplies) || is_used(one)
    });
    let known = figures.iter().filter(|one| one.is_judged());
    let known: Vec<Figure> = known.map(|one| one.figure.clone()).collect();
    for one in &mut figures {
        let is_covered = one
            .figure
            .stands_in_for()
            .is_some_and(|better| known.contains(&better));
        if is_covered || ignored.iter().any(|word| one.figure.is_called(word)) {
            one.verdict = Verdict::NotJudged;
        }
    }
    Ok(figures)
}

fn headline(sides: &Sides<'_>, figures: &[Measured], too_few_runs: bool) -> String {
    let list = |verdict: Verdict| {
        let of_verdict = figures.iter().filter(|one| one.verdict == verdict);
        let moves: Vec<String> = of_verdict
            .filter_map(|one| {
                let (before, after) = one.moved(one.figure.worse_direction())?;
                let show = |value| one.figure.unit().show(value, sides.after.prices);
                let median = if one.means() == Some((before, after)) {
                    ""
                } else {
                    "median "
                };
                let label = one.figure.label();
                Some(format!(
                    "{median}{label} {} → {}",
                    show(before),
                    show(after)
                ))
            })
            .collect();
        (!moves.is_empty()).then(|| some_of(&moves, moves.len()))
    };
    if let Some(worse) = list(Verdict::Worse) {
        return format!("worse than the baseline: {worse}");
    }
    let [before, after] = [false, true].map(|is_after| sides.runs(is_after).count());
    let cases = sides
        .cases
        .map(|cases| format!(", paired in {}", count(cases, "case")));
    let mut runs = format!(
        "{} against {before}{}",
        count(after, "run"),
        cases.unwrap_or_default()
    );
    if too_few_runs && before.min(after) < 5 {
        runs += "; it takes 5 a side";
    }
    let failed = |is_after| sides.runs(is_after).filter(|run| run.info.failed()).count();
    if failed(true) > 0 && !too_few_runs {
        runs += &format!("; {} failed, against {}", failed(true), failed(false));
    }
    let about = list(Verdict::Unclear).map(|figures| format!(" about {figures}"));
    let unknown = figures.iter().filter(|one| one.verdict == Verdict::Unknown);
    let unknown: Vec<String> = unknown.map(|one| one.figure.label()).collect();
    let mut headline = match about {
        _ if too_few_runs => format!("too few runs to tell ({runs}){}", about.unwrap_or_default()),
        Some(about) => {
            format!("no figure is worse beyond chance ({runs}); too few runs to tell{about}")
        }
        None if list(Verdict::Chance).is_some() => {
            format!("no figure is worse beyond chance ({runs})")
        }
        None => format!("no figure is worse than the baseline ({runs})"),
    };
    if !unknown.is_empty() {
        headline += &format!("; not compared: {}", some_of(&unknown, unknown.len()));
    }
    headline
}

fn describe(one: &Measured, after: &RunSet<'_>) -> FigureChange {
    let (figure, unit) = (&one.figure, one.figure.unit());
    let show = |value: Option<f64>| value.map_or("unknown".into(), |v| unit.show(v, after.prices));
    let change = one
        .means()
        .map(|(old, new)| unit.show_change(old, new, after.prices));
    let worst =
        (one.verdict == Verdict::Worse).then(|| one.sample.furthest_run(figure.worse_direction()));
    let decimals = if *figure == Figure::Cost { 9 } else { 3 };
    let rounded = |summary: Summary| Summary {
        mean: summary.mean.map(|mean| round(mean, decimals)),
        median: summary.median.map(|median| round(median, decimals)),
        ..summary
    };
    FigureChange {
        name: figure.name(),
        label: figure.label(),
        verdict: one.verdict,
        before: rounded(one.before),
        after: rounded(one.after),
        p_value: one.p_value,
        run_id: worst
            .flatten()
            .and_then(|nth| after.run(nth).id())
            .map(Into::into),
        shown: Shown {
            before: show(one.before.mean),
            after: show(one.after.mean),
            change: change.unwrap_or_default(),
            median: match figure {
                Figure::FailedRuns => String::new(),
                _ => format!("{} → {}", show(one.before.median), show(one.after.median)),
            },
            verdict: one.verdict.words(),
        },
    }
}
