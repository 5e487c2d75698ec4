//! One figure's values on both sides, and whether they differ by more than chance.

use serde::Serialize;

use super::rank_test::{Direction, Observation, RankTest, choose};

/// A test needs about this many equally likely splits to find anything among several figures. Five runs
/// a side have 252, and eight pairs 256.
pub(super) const LEAST_SPLITS: f64 = 200.0;

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Summary {
    /// Where runs are paired, each case counts once in it.
    pub(crate) mean: Option<f64>,
    pub(crate) median: Option<f64>,
    /// How many runs stand behind it.
    pub(crate) runs: usize,
}

pub(super) struct Sample {
    /// Those of the cases that both sides have, in order of case.
    observations: Vec<Observation>,
    /// Whether changes scale with the case, as tokens do and scores don't.
    is_relative: bool,
}

impl Sample {
    pub(super) fn new(mut observations: Vec<Observation>, is_relative: bool) -> Self {
        observations.retain(|run| run.value.is_finite());
        observations.sort_by_key(|run| run.case);
        let has = |runs: &[Observation], is_after| runs.iter().any(|run| run.is_after == is_after);
        let is_shared = |runs: &&[Observation]| has(runs, false) && has(runs, true);
        let shared = || by_case(&observations).filter(is_shared);
        // With one side unknown, the other's values are still worth showing.
        if shared().next().is_some() {
            observations = shared().flatten().copied().collect();
        }
        Self {
            observations,
            is_relative,
        }
    }

    fn mean(&self, is_after: bool) -> Option<f64> {
        let cases = by_case(&self.observations);
        mean(cases.filter_map(|runs| mean(side(runs, is_after))))
    }

    pub(super) fn summary(&self, is_after: bool) -> Summary {
        let mut values: Vec<f64> = side(&self.observations, is_after).collect();
        let runs = values.len();
        let mut nth = |nth| *values.select_nth_unstable_by(nth, f64::total_cmp).1;
        Summary {
            mean: self.mean(is_after),
            median: (runs > 0).then(|| (nth((runs - 1) / 2) + nth(runs / 2)) / 2.0),
            runs,
        }
    }

    /// The later run that lies furthest in `direction` from the earlier runs of its case.
    pub(super) fn furthest_run(&self, direction: Direction) -> Option<usize> {
        let distances = by_case(&self.observations).flat_map(|runs| {
            let usual = mean(side(runs, false)).unwrap_or(0.0);
            let after = runs.iter().filter(|run| run.is_after);
            after.map(move |run| (direction.sign() * (usual - run.value), run.run))
        });
        let (_, run) = distances.min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(run as usize)
    }

    /// How many runs each case has before and after.
    fn sizes(&self) -> impl Iterator<Item = (usize, usize)> {
        by_case(&self.observations).map(|runs| {
            let after = side(runs, true).count();
            (runs.len() - after, after)
        })
    }

    /// The runs before and after, if all cases split theirs in that same ratio. Only then is it
    /// fair to compare runs across cases: what sets the cases apart then merely adds noise.
    fn balanced_sizes(&self) -> Option<(usize, usize)> {
        let (before, after) = self.sizes().fold((0, 0), |(a, b), (c, d)| (a + c, b + d));
        let is_balanced = self.sizes().all(|(a, b)| a * after == b * before);
        is_balanced.then_some((before, after))
    }

    /// In how many ways a test can split the runs. No p-value is below one in as many.
    pub(super) fn splits(&self) -> f64 {
        let splits = |(before, after)| choose(before + after, after);
        let within_cases = || self.sizes().map(splits).product();
        self.balanced_sizes().map_or_else(within_cases, splits)
    }

    /// None if no case has both sides.
    pub(super) fn test(&self) -> Option<RankTest> {
        let has_both = |&(before, after): &(usize, usize)| before > 0 && after > 0;
        self.sizes().next().filter(has_both)?;
        let pooled = || {
            let runs = self.observations.iter();
            RankTest::new(runs.map(|&run| Observation { case: 0, ..run }).collect())
        };
        if self.sizes().nth(1).is_none() {
            return Some(pooled());
        }
        let paired = RankTest::new(self.aligned());
        // Five pairs that all got worse happen once in 32, but five runs a side once in 252.
        let too_few_pairs = paired.least_p_value() > 1.0 / LEAST_SPLITS;
        let may_pool = too_few_pairs && self.balanced_sizes().is_some();
        Some(if may_pool { pooled() } else { paired })
    }

    /// The p-value of the pairs alone, however few they are; none if runs are not paired.
    pub(super) fn paired_p_value(&self, direction: Direction) -> Option<f64> {
        self.sizes().nth(1)?;
        Some(RankTest::new(self.aligned()).p_value(direction))
    }

    /// The few cases, if there are such, that account for three quarters of a move in `direction`.
    /// Each is given by one of its later runs.
    pub(super) fn main_cases(&self, direction: Direction) -> Vec<usize> {
        const MOST: usize = 3;
        let moves = by_case(&self.observations).filter_map(|runs| {
            let by = mean(side(runs, true))? - mean(side(runs, false))?;
            Some((
                direction.sign() * by,
                runs.iter().find(|run| run.is_after)?.run as usize,
            ))
        });
        let mut moves: Vec<_> = moves.collect();
        moves.sort_by(|a, b| b.0.total_cmp(&a.0));
        let sum = |moves: &[(f64, usize)]| moves.iter().map(|&(by, _)| by.max(0.0)).sum::<f64>();
        let mut counts = 1..=MOST.min(moves.len() / 2);
        let count = counts.find(|&count| sum(&moves[..count]) >= 0.75 * sum(&moves));
        moves[..count.unwrap_or(0)]
            .iter()
            .map(|&(_, run)| run)
            .collect()
    }

    /// Each value as its distance from the mean of its case.
    fn aligned(&self) -> Vec<Observation> {
        let mut aligned = self.observations.clone();
        for runs in aligned.chunk_by_mut(|a, b| a.case == b.case) {
            let middle = mean(runs.iter().map(|run| run.value)).unwrap_or(0.0);
            let is_scaled = self.is_relative && middle > 0.0;
            for run in runs {
                let distance = (run.value - middle) / if is_scaled { middle } else { 1.0 };
                // Rounding keeps equal distances tied, and adding zero makes -0 the same as 0.
                run.value = (distance * 1e9).round() + 0.0;
            }
        }
        aligned
    }
}

fn by_case(observations: &[Observation]) -> impl Iterator<Item = &[Observation]> {
    observations.chunk_by(|a, b| a.case == b.case)
}

fn side(runs: &[Observation], is_after: bool) -> impl Iterator<Item = f64> {
    let runs = runs.iter().filter(move |run| run.is_after == is_after);
    runs.map(|run| run.value)
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let add = |(sum, count), value| (sum + value, count + 1.0);
    let (sum, count) = values.into_iter().fold((0.0, 0.0), add);
    (count > 0.0).then(|| sum / count)
}
