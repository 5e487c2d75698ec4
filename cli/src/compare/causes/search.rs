//! Measuring a suspect, and weighing it against the figures that got worse.

use std::fmt;

use serde::Serialize;

use crate::compare::changes::Change;
use crate::compare::figure::{Figure, Unit};
use crate::compare::rank_test::Direction;
use crate::compare::run_set::SetRun;
use crate::compare::sample::{Sample, mean};
use crate::compare::sides::Sides;
use crate::compare::verdict::{Measured, Verdict};
use crate::findings::FindingKind;

/// A cause accounts for at least this part of the change in some figure.
const LEAST_PART: f64 = 0.25;
/// A suspect that moved by less than this share of its value is let be.
pub(super) const LEAST_MOVE: f64 = 0.05;
/// A cause fails no check, so it needs less proof than a figure does.
const MAX_P_VALUE: f64 = 0.025;
const MAX_P_VALUE_OF_A_GUESS: f64 = 0.2;

/// Usual prices, as multiples of an input token's. They only weigh causes.
const OUTPUT_PRICE: f64 = 5.0;
const CACHED_PRICE: f64 = 0.1;

/// A run's usage as so many input tokens' worth.
pub(super) fn priced_tokens(run: SetRun<'_>) -> Option<f64> {
    let tokens = run
        .info
        .counts
        .tokens()
        .and(Some(&run.info.counts.models.tokens))?;
    let saved = tokens.cached as f64 * (1.0 - CACHED_PRICE);
    Some(tokens.input as f64 - saved + tokens.output as f64 * OUTPUT_PRICE)
}

#[derive(Serialize)]
pub(crate) struct Cause {
    pub(crate) kind: &'static str,
    /// The tool or evaluation that it is about.
    pub(crate) subject: Option<String>,
    pub(crate) message: String,
    /// The run in which it is plainest.
    pub(crate) run_id: Option<String>,
    /// What `tree` says of it in that run.
    pub(crate) finding: Option<String>,
    /// That run's position in the index.
    #[serde(skip)]
    pub(super) position: Option<usize>,
    /// The kinds of finding that would show it, the best first.
    #[serde(skip)]
    pub(super) shown_by: &'static [FindingKind],
}

impl Cause {
    pub(super) fn new(kind: &'static str, message: String, run: Option<SetRun<'_>>) -> Self {
        Self {
            kind,
            subject: None,
            message,
            run_id: run.and_then(SetRun::id).map(Into::into),
            finding: None,
            position: run.map(|run| run.position),
            shown_by: &[],
        }
    }

    /// Where no suspect accounts for it, what the agent was given is the best that can be said.
    pub(super) fn unexplained(changes: &[Change], run: Option<SetRun<'_>>) -> Self {
        let model = changes.iter().find(|change| change.kind == "model");
        match model.or(changes.first()) {
            Some(change) => Self {
                subject: change.subject.clone(),
                ..Self::new(
                    change.kind,
                    format!("perhaps because {}", change.message),
                    run,
                )
            },
            None => {
                let message = "no one tool or kind of call accounts for it";
                Self::new("unknown", message.into(), run)
            }
        }
    }

    pub(super) fn about(&mut self, subject: &str) -> &mut Self {
        self.subject = Some(subject.into());
        self
    }

    pub(super) fn shown_by(&mut self, kinds: &'static [FindingKind]) -> &mut Self {
        self.shown_by = kinds;
        self
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.finding
            .iter()
            .try_for_each(|finding| write!(f, ", as in \"{finding}\""))
    }
}

/// A suspect whose mean moved in the direction that would do harm.
pub(super) struct Shift {
    pub(super) before: f64,
    pub(super) after: f64,
    /// Such as "rose from 1 to 7".
    pub(super) words: String,
    sample: Sample,
    direction: Direction,
}

impl Shift {
    pub(super) fn by(&self) -> f64 {
        (self.after - self.before).abs()
    }
}

pub(super) struct Search<'a> {
    pub(super) sides: &'a Sides<'a>,
    figures: &'a [Measured],
    /// Each with the largest part that it accounts for of any figure's change.
    causes: Vec<(f64, Cause)>,
    /// The suspects that would be causes if they were beyond chance, each with its p-value.
    guesses: Vec<(f64, Cause)>,
}

impl<'a> Search<'a> {
    pub(super) fn new(sides: &'a Sides<'a>, figures: &'a [Measured]) -> Self {
        Self {
            sides,
            figures,
            causes: Vec::new(),
            guesses: Vec::new(),
        }
    }

    /// The causes, the weightiest first; failing those, the best guess.
    pub(super) fn into_causes(mut self) -> Vec<Cause> {
        if self.causes.is_empty() {
            let best = self.guesses.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
            return Vec::from_iter(best.map(|(_, guess)| guess));
        }
        self.causes.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.causes.into_iter().map(|(_, cause)| cause).collect()
    }

    /// Takes a cause that needs no test.
    pub(super) fn add(&mut self, cause: Cause) {
        self.causes.push((1.0, cause));
    }

    pub(super) fn has(&self, kind: &str, subject: Option<&str>) -> bool {
        let mut causes = self.causes.iter().map(|(_, cause)| cause);
        causes.any(|cause| {
            cause.kind == kind && subject.is_none_or(|_| cause.subject.as_deref() == subject)
        })
    }

    /// The figures that got worse, each with its values before and after.
    pub(super) fn worse(&self) -> impl Iterator<Item = (&'a Figure, (f64, f64))> + use<'a> {
        let worse = self
            .figures
            .iter()
            .filter(|one| one.verdict == Verdict::Worse);
        worse.filter_map(|one| Some((&one.figure, one.moved(one.figure.worse_direction())?)))
    }

    pub(super) fn is_worse(&self, figure: &Figure) -> bool {
        self.worse().any(|(other, _)| other == figure)
    }

    /// Whether runs fail more, or score less.
    pub(super) fn results_are_worse(&self) -> bool {
        let mut worse = self.worse();
        worse.any(|(figure, _)| matches!(figure, Figure::FailedRuns | Figure::Evaluation(_)))
    }

    /// The part that `amount` is of the change in `figure`; zero if that did not get worse.
    pub(super) fn part_of(&self, figure: &Figure, amount: f64) -> f64 {
        let moved = self.worse().find(|&(other, _)| other == figure);
        moved.map_or(0.0, |(_, (before, after))| amount / (after - before).abs())
    }

    /// The part that `tokens` more of input in a run play in worse tokens, cost or cache share.
    pub(super) fn part_of_tokens(&self, tokens: f64) -> f64 {
        self.part_of_usage(tokens, 1.0)
    }

    pub(super) fn part_of_output(&self, tokens: f64) -> f64 {
        self.part_of_usage(tokens, OUTPUT_PRICE)
    }

    fn part_of_usage(&self, tokens: f64, price: f64) -> f64 {
        let parts = self.worse().map(|(figure, (before, after))| match figure {
            Figure::Tokens => tokens / (after - before),
            Figure::Cost => {
                tokens * price / self.mean(false, priced_tokens) * before / (after - before)
            }
            Figure::CacheShare if price == 1.0 => {
                let all = self.mean(true, |run| Figure::Tokens.measure(run));
                tokens / all * before / (before - after)
            }
            _ => 0.0,
        });
        parts.fold(0.0, f64::max)
    }

    /// The mean of `measure` over the finished runs of one side.
    pub(super) fn mean(&self, is_after: bool, measure: impl Fn(SetRun<'a>) -> Option<f64>) -> f64 {
        let runs = self.sides.runs(is_after);
        mean(
            runs.filter(|run| !run.info.is_unfinished())
                .filter_map(measure),
        )
        .unwrap_or(0.0)
    }

    /// How `measure` rose among the finished runs, if it did.
    pub(super) fn rise(
        &self,
        unit: Unit,
        measure: impl Fn(SetRun<'a>) -> Option<f64>,
    ) -> Option<Shift> {
        self.shift(unit, Direction::Up, |run| {
            measure(run).filter(|_| !run.info.is_unfinished())
        })
    }

    pub(super) fn shift(
        &self,
        unit: Unit,
        direction: Direction,
        measure: impl Fn(SetRun<'a>) -> Option<f64>,
    ) -> Option<Shift> {
        let sample = self.sides.sample(unit.is_relative(), measure);
        let (old, new) = (sample.summary(false), sample.summary(true));
        let has_moved = |&(before, after): &(f64, f64)| {
            direction.sign() * (after - before) > LEAST_MOVE * before.abs()
        };
        // An outlier can hide the move from the means.
        let (before, after) = (old.mean.zip(new.mean).filter(has_moved))
            .or(old.median.zip(new.median).filter(has_moved))?;
        let show = |value| unit.show(value, self.sides.after.prices);
        let verb = if direction == Direction::Up {
            "rose"
        } else {
            "fell"
        };
        Some(Shift {
            words: format!("{verb} from {} to {}", show(before), show(after)),
            before,
            after,
            sample,
            direction,
        })
    }

    /// Takes `shift` as a cause if its `part` in some figure's change is large, and it is no chance.
    pub(super) fn blame(
        &mut self,
        kind: &'static str,
        shift: &Shift,
        part: f64,
        message: String,
    ) -> Option<&mut Cause> {
        let test = (part >= LEAST_PART).then(|| shift.sample.test())??;
        let cases = shift.sample.main_cases(shift.direction).into_iter();
        let cases: Vec<&str> = cases
            .filter_map(|nth| self.sides.after.run(nth).case())
            .collect();
        let message = match cases[..] {
            [] => message,
            [case] => format!("{message}, mostly in the case {case}"),
            _ => format!("{message}, mostly in the cases {}", cases.join(", ")),
        };
        let (list, order, message) = match test.p_value(shift.direction) {
            ..=MAX_P_VALUE => (&mut self.causes, part.min(1.0), message),
            p_value @ ..=MAX_P_VALUE_OF_A_GUESS => (
                &mut self.guesses,
                p_value,
                format!("perhaps because {message}"),
            ),
            _ => return None,
        };
        let run = shift.sample.furthest_run(shift.direction);
        let run = run.map(|nth| self.sides.after.run(nth));
        list.push((order, Cause::new(kind, message, run)));
        list.last_mut().map(|(_, cause)| cause)
    }
}
