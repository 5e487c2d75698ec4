//! Judges each figure: a change counts if it is large enough to matter and beyond chance.

use serde::Serialize;

use super::figure::Figure;
use super::rank_test::{Direction, RankTest};
use super::sample::{LEAST_SPLITS, Member, Sample, Summary, is_beyond_chance};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Worse,
    Better,
    /// The change is large enough to matter, but chance could give it with so few runs.
    Unclear,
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
            weight: one.figure.weight(),
        });
        let family: Vec<Member<'_>> = members.collect();
        for (one, member) in judged.iter_mut().zip(&family) {
            if one.verdict != Verdict::Better && one.moved(member.direction).is_some() {
                one.p_value = Some(member.test.p_value(member.direction));
                one.verdict = match is_beyond_chance(member, &family) {
                    true => verdict,
                    // A move of the medians alone is too weak a hint to mention.
                    false if one.moved(member.direction) != one.means() => one.verdict,
                    false => Verdict::Unclear,
                };
            }
        }
    }
}
