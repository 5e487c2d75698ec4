//! A permutation test on ranks: how often would chance alone put the two sides this far apart?
//!
//! With one case this is the Wilcoxon-Mann-Whitney test. With several it is Hodges and Lehmann's
//! test of aligned ranks, which for one run a side in each case is Wilcoxon's signed-rank test.

use std::cell::OnceCell;

/// Up to this many ways to split the runs are all counted. Beyond it, this many are drawn.
const SPLITS: usize = 10_000;
/// Where one split takes more draws than this, the rank sum is as good as normal.
const MAX_DRAWS_IN_A_SPLIT: usize = 300;

/// One run's value of a figure.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    /// The run's place in its set.
    pub(super) run: u32,
    pub(super) case: u32,
    pub(super) is_after: bool,
    pub(super) value: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Up,
    Down,
}

impl Direction {
    pub(super) fn sign(self) -> f64 {
        if self == Self::Up { 1.0 } else { -1.0 }
    }

    pub(super) fn opposite(self) -> Self {
        if self == Self::Up {
            Self::Down
        } else {
            Self::Up
        }
    }
}

pub(super) struct RankTest {
    /// The cases in which the values differ at all. The others can't move the sum.
    cases: Vec<Case>,
    /// The sum of the later side's ranks.
    observed: u64,
    null: OnceCell<Null>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Case {
    /// Twice each rank, so that the mean rank of a tie is whole. In rising order.
    ranks: Vec<u64>,
    /// How many of them are the later side's.
    after: usize,
}

/// What the rank sum would be if the sides made no difference.
enum Null {
    /// Equally likely sums, in rising order.
    Sums(Vec<u64>),
    Normal {
        mean: f64,
        deviation: f64,
    },
}

impl RankTest {
    /// Runs change sides only within their case. Values must already be comparable across cases.
    pub(super) fn new(mut observations: Vec<Observation>) -> Self {
        observations.sort_unstable_by(|a, b| a.value.total_cmp(&b.value));
        let mut ranked = Vec::with_capacity(observations.len());
        for tie in observations.chunk_by(|a, b| a.value == b.value) {
            let rank = (2 * ranked.len() + tie.len() + 1) as u64;
            ranked.extend(tie.iter().map(|run| (run.case, rank, run.is_after)));
        }
        ranked.sort_by_key(|&(case, ..)| case);

        let (mut cases, mut observed) = (Vec::new(), 0);
        for runs in ranked.chunk_by(|a, b| a.0 == b.0) {
            if runs[0].1 != runs[runs.len() - 1].1 {
                let after = runs.iter().filter(|&&(.., is_after)| is_after);
                observed += after.clone().map(|&(_, rank, _)| rank).sum::<u64>();
                cases.push(Case {
                    ranks: runs.iter().map(|&(_, rank, _)| rank).collect(),
                    after: after.count(),
                });
            }
        }
        // The draws then don't depend on the order of the runs in the files.
        cases.sort_unstable();
        Self {
            cases,
            observed,
            null: OnceCell::new(),
        }
    }

    /// The chance of a sum at least as far in `direction` as the observed one.
    pub(super) fn p_value(&self, direction: Direction) -> f64 {
        match self.null() {
            Null::Sums(sums) => tail(sums, self.observed, direction),
            Null::Normal { mean, deviation } => {
                let z = (self.observed as f64 - mean) / deviation;
                normal_tail(direction.sign() * z)
            }
        }
    }

    /// The chance of a p-value of at most `level`. With few runs or many ties it is below `level`.
    pub(super) fn size_at(&self, level: f64, direction: Direction) -> f64 {
        let Null::Sums(sums) = self.null() else {
            return level;
        };
        let most = ((level * sums.len() as f64 + 1e-6) as usize).min(sums.len() - 1);
        // The sums that tie with the first one too many are out with it.
        let beyond = match direction {
            Direction::Up => {
                let first_out = sums[sums.len() - 1 - most];
                sums.len() - sums.partition_point(|&sum| sum <= first_out)
            }
            Direction::Down => sums.partition_point(|&sum| sum < sums[most]),
        };
        beyond as f64 / sums.len() as f64
    }

    /// The least p-value that any split of these values could give.
    pub(super) fn least_p_value(&self) -> f64 {
        let extreme = |Case { ranks, after }: &Case, taken: usize| {
            let first = ranks.len() - taken;
            let tie_start = ranks.partition_point(|&rank| rank < ranks[first]);
            let tie_end = ranks.partition_point(|&rank| rank <= ranks[first]);
            let splits = choose(ranks.len(), *after);
            match splits.is_finite() {
                true => choose(tie_end - tie_start, tie_end - first) / splits,
                false => 0.0,
            }
        };
        let up = self.cases.iter().map(|case| extreme(case, case.after));
        let down = self.cases.iter();
        let down = down.map(|case| extreme(case, case.ranks.len() - case.after));
        f64::min(up.product(), down.product())
    }

    fn null(&self) -> &Null {
        self.null.get_or_init(|| {
            let cases = self.cases.iter();
            let splits = cases
                .clone()
                .map(|case| choose(case.ranks.len(), case.after));
            let mut sums = if splits.product::<f64>() <= SPLITS as f64 {
                self.all_sums()
            } else if cases.map(Case::smaller_side).sum::<usize>() <= MAX_DRAWS_IN_A_SPLIT {
                self.drawn_sums()
            } else {
                return self.normal();
            };
            sums.sort_unstable();
            Null::Sums(sums)
        })
    }

    fn all_sums(&self) -> Vec<u64> {
        self.cases.iter().fold(vec![0], |sums, case| {
            let (own, total) = (subset_sums(&case.ranks, case.smaller_side()), case.total());
            let own = own.into_iter().map(|sum| case.sum_after(sum, total));
            own.flat_map(|own| sums.iter().map(move |sum| sum + own))
                .collect()
        })
    }

    /// The observed split is one of them, which keeps the test exact however the draws fall.
    fn drawn_sums(&self) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(0);
        let mut sums = vec![0; SPLITS - 1];
        for case in &self.cases {
            let (mut ranks, total) = (case.ranks.clone(), case.total());
            let (all, drawn) = (ranks.len(), case.smaller_side());
            for sum in &mut sums {
                let mut own = 0;
                for nth in 0..drawn {
                    ranks.swap(nth, random.u64(nth as u64..all as u64) as usize);
                    own += ranks[nth];
                }
                *sum += case.sum_after(own, total);
            }
        }
        sums.push(self.observed);
        sums
    }

    fn normal(&self) -> Null {
        let (mut mean, mut variance) = (0.0, 0.0);
        for case in &self.cases {
            let (all, after) = (case.ranks.len() as f64, case.after as f64);
            let middle = case.total() as f64 / all;
            let squares = case
                .ranks
                .iter()
                .map(|&rank| (rank as f64 - middle).powi(2));
            mean += after * middle;
            variance += squares.sum::<f64>() * after * (all - after) / (all * (all - 1.0));
        }
        let deviation = variance.sqrt();
        Null::Normal { mean, deviation }
    }
}

impl Case {
    fn smaller_side(&self) -> usize {
        self.after.min(self.ranks.len() - self.after)
    }

    fn total(&self) -> u64 {
        self.ranks.iter().sum()
    }

    /// The later side's sum, given the smaller side's.
    fn sum_after(&self, smaller: u64, total: u64) -> u64 {
        match self.after == self.smaller_side() {
            true => smaller,
            false => total - smaller,
        }
    }
}

/// The sum of each way to take `taken` of `ranks`.
fn subset_sums(ranks: &[u64], taken: usize) -> Vec<u64> {
    if taken == 0 {
        return vec![0];
    }
    let with_first = |first: usize| {
        let rest = subset_sums(&ranks[first + 1..], taken - 1);
        rest.into_iter().map(move |sum| sum + ranks[first])
    };
    (0..=ranks.len() - taken).flat_map(with_first).collect()
}

fn tail(sums: &[u64], observed: u64, direction: Direction) -> f64 {
    let as_far = match direction {
        Direction::Up => sums.len() - sums.partition_point(|&sum| sum < observed),
        Direction::Down => sums.partition_point(|&sum| sum <= observed),
    };
    as_far as f64 / sums.len() as f64
}

fn normal_tail(z: f64) -> f64 {
    libm::erfc(z / std::f64::consts::SQRT_2) / 2.0
}

/// The binomial coefficient; infinite where it is too large for a float.
pub(super) fn choose(all: usize, taken: usize) -> f64 {
    let factors = 0..taken.min(all - taken);
    factors.fold(1.0, |ways, nth| {
        ways * (all - nth) as f64 / (nth + 1) as f64
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn test(cases: &[(&[f64], &[f64])]) -> RankTest {
        let mut observations = Vec::new();
        for (case, (before, after)) in (0..).zip(cases) {
            for (is_after, values) in [(false, before), (true, after)] {
                observations.extend(values.iter().map(|&value| Observation {
                    run: 0,
                    case,
                    is_after,
                    value,
                }));
            }
        }
        RankTest::new(observations)
    }

    fn ones(ones: usize, all: usize) -> Vec<f64> {
        (0..all).map(|nth| f64::from(nth < ones)).collect()
    }

    /// Fisher's exact test, from the hypergeometric distribution.
    fn fisher(before: usize, after: usize, runs: [usize; 2]) -> f64 {
        let total = before + after;
        let ways = |after: usize| choose(runs[1], after) * choose(runs[0], total - after);
        (after..=total.min(runs[1])).map(ways).sum::<f64>() / choose(runs[0] + runs[1], total)
    }

    #[test]
    fn counted_drawn_and_normal_p_values_agree_with_fishers_test() {
        for (before, after, runs, slack) in [
            (0, 4, [5, 5], 1e-9),
            (1, 3, [9, 4], 1e-9),
            (1, 6, [4, 9], 1e-9),
            (1, 7, [10, 10], 0.003),
            (0, 1, [1000, 10], 0.003),
            (30, 52, [400, 400], 0.003),
        ] {
            let test = test(&[(&ones(before, runs[0]), &ones(after, runs[1]))]);
            let (ours, exact) = (test.p_value(Direction::Up), fisher(before, after, runs));
            assert!((ours - exact).abs() < slack, "{runs:?}: {ours}, {exact}");
        }
    }

    #[test]
    fn pairs_give_the_signed_rank_test() {
        // Only the smallest of five differences is negative: 2 of the 32 patterns of signs.
        let pairs = [-1.0, 2.0, 3.0, 4.0, 5.0].map(|half: f64| ([-half], [half]));
        let test = test(&pairs.each_ref().map(|(a, b)| (&a[..], &b[..])));
        assert_eq!(test.p_value(Direction::Up), 2.0 / 32.0);
        assert_eq!(test.p_value(Direction::Down), 31.0 / 32.0);
        assert_eq!(test.least_p_value(), 1.0 / 32.0);
        assert_eq!(test.size_at(0.05, Direction::Up), 1.0 / 32.0);
        assert_eq!(test.size_at(0.03, Direction::Down), 0.0);
    }

    #[test]
    fn equal_values_are_never_beyond_chance() {
        let test = test(&[(&[3.0; 700], &[3.0; 700])]);
        assert_eq!(test.p_value(Direction::Up), 1.0);
        assert_eq!(test.size_at(0.5, Direction::Up), 0.0);
    }
}
