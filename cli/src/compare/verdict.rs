//! Judges each figure: a change counts if it is large enough to matter and beyond chance.

use serde::Serialize;

use super::figure::Figure;
use super::rank_test::{Direction, RankTest};
use super::sample::{LEAST_SPLITS, Sample, Summary};

/// The chance of any false alarm among all figures. It leaves a margin below the promised 5%.
const FALSE_ALARM_RATE: f64 = 0.035;
/// Failed runs matter most, so they have the first call on it. A count of failures has few p-values
/// to give, so they seldom take all of this.
const RATE_FOR_FAILED_RUNS: f64 = 0.025;
const MAX_RATE_FOR_THE_REST: f64 = 0.03;
/// A change that would count if its figure were the only one is worth more runs.
const SUSPICIOUS_P_VALUE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Worse,
    Better,
    /// The change is large enough to matter, and it would take more runs to tell it from chance.
    Unclear,
    /// The change is large enough to matter, but chance often gives as much.
    Chance,
    /// The change is too small to matter.
    Same,
    /// One side has no value.
    Unknown,
    NotJudged,
}

impl Verdict {
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Worse => "WORSE",
            Self::Better => "better",
            Self::Unclear => "too few runs",
            Self::Chance => "within chance",
            Self::Same => "same",
            Self::Unknown => "unknown",
            Self::NotJudged => "",
        }
    }
}

pub(super) struct Measured {
    pub(super) figure: Figure,
    pub(super) sample: Sample,
    pub(super) before: Summary,
    pub(super) after: Summary,
    pub(super) verdict: Verdict,
    /// The chance of so large a change in this figure alone, where it had to be worked out.
    pub(super) p_value: Option<f64>,
}

impl Measured {
    pub(super) fn new(figure: Figure, sample: Sample) -> Self {
        let (before, after) = (sample.summary(false), sample.summary(true));
        let is_known = before.runs > 0 && after.runs > 0;
        Self {
            figure,
            sample,
            before,
            after,
            verdict: if is_known {
                Verdict::Same
            } else {
                Verdict::Unknown
            },
            p_value: None,
        }
    }

    /// The values before and after by which it moved enough in `direction`: the means or, where
    /// outliers before hide the change from those, the medians.
    pub(super) fn moved(&self, direction: Direction) -> Option<(f64, f64)> {
        let matters = |&(before, after): &(f64, f64)| {
            let by = direction.sign() * (after - before);
            self.figure.matters(before, by)
        };
        let is_skewed = self.before.median.zip(self.before.mean).filter(matters);
        let medians = is_skewed.and(self.before.median.zip(self.after.median));
        self.means().filter(matters).or(medians.filter(matters))
    }

    pub(super) fn means(&self) -> Option<(f64, f64)> {
        self.before.mean.zip(self.after.mean)
    }

    /// Whether even the clearest change that five runs a side can show was not enough, as happens
    /// when very many figures vary.
    pub(super) fn is_outnumbered(&self) -> bool {
        let is_worse = self.moved(self.figure.worse_direction()).is_some();
        let is_rare = self
            .p_value
            .is_some_and(|p_value| p_value <= 1.0 / LEAST_SPLITS);
        self.verdict == Verdict::Unclear
            && is_worse
            && is_rare
            && self.sample.splits() < 2.0 * LEAST_SPLITS
    }

    /// The verdict on a move that matters and is not beyond chance.
    fn doubt(&self, direction: Direction) -> Verdict {
        let is_suspicious = |p_value: f64| p_value <= SUSPICIOUS_P_VALUE;
        let needs_runs = self.sample.splits() < LEAST_SPLITS
            || self.p_value.is_some_and(is_suspicious)
            || self
                .sample
                .paired_p_value(direction)
                .is_some_and(is_suspicious);
        if needs_runs {
            Verdict::Unclear
        } else {
            Verdict::Chance
        }
    }

    pub(super) fn is_judged(&self) -> bool {
        !matches!(self.verdict, Verdict::Unknown | Verdict::NotJudged)
    }
}

/// Settles the verdicts of the figures that are judged.
pub(super) fn judge(figures: &mut [Measured]) {
    let mut judged: Vec<_> = figures.iter_mut().filter(|one| one.is_judged()).collect();
    let has_moved = |one: &Measured| one.moved(Direction::Up).or(one.moved(Direction::Down));
    if judged.iter().all(|one| has_moved(one).is_none()) {
        return;
    }
    let tests: Vec<RankTest> = judged.iter().filter_map(|one| one.sample.test()).collect();
    // A change for the better is no alarm, so it is tested in a family of its own.
    for verdict in [Verdict::Better, Verdict::Worse] {
        let members = judged.iter().zip(&tests).map(|(one, test)| Member {
            test,
            direction: match verdict {
                Verdict::Worse => one.figure.worse_direction(),
                _ => one.figure.worse_direction().opposite(),
            },
            is_failed_runs: one.figure == Figure::FailedRuns,
        });
        let family: Vec<Member<'_>> = members.collect();
        for (one, member) in judged.iter_mut().zip(&family) {
            if one.verdict != Verdict::Better && one.moved(member.direction).is_some() {
                one.p_value = Some(member.test.p_value(member.direction));
                one.verdict = match member.is_beyond_chance(&family) {
                    true => verdict,
                    false => one.doubt(member.direction),
                };
            }
        }
    }
}

/// One of the tests that share the false-alarm rate.
struct Member<'a> {
    test: &'a RankTest,
    direction: Direction,
    is_failed_runs: bool,
}

impl Member<'_> {
    /// Whether a result like this one, in any test of its `family`, is rarer than the false-alarm
    /// rate. This is Bonferroni's bound, but each test counts only for the p-values that it can
    /// give, so a figure that never varies costs the others nothing.
    fn is_beyond_chance(&self, family: &[Self]) -> bool {
        let p_value = self.test.p_value(self.direction);
        if self.is_failed_runs || p_value > MAX_RATE_FOR_THE_REST {
            return p_value <= RATE_FOR_FAILED_RUNS;
        }
        let taken = |is_failed_runs: bool, level: f64| -> f64 {
            let members = family
                .iter()
                .filter(|one| one.is_failed_runs == is_failed_runs);
            members
                .map(|one| one.test.size_at(level, one.direction))
                .sum()
        };
        let left = MAX_RATE_FOR_THE_REST.min(FALSE_ALARM_RATE - taken(true, RATE_FOR_FAILED_RUNS));
        // The plain bound saves working out the other tests.
        p_value * family.len() as f64 <= left || taken(false, p_value) <= left
    }
}
