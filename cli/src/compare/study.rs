//! How often the comparison raises a false alarm, and what it finds, on simulated runs.
//!
//! `cargo test --bins compare::study -- --ignored --nocapture` prints the figures of the manual.

use fastrand::Rng;

use super::figure::Figure;
use super::rank_test::Observation;
use super::sample::Sample;
use super::verdict::{Measured, Verdict, judge};

/// A noisy agent. All but `failed` and `score` are factors on the usual.
#[derive(Clone, Copy)]
struct Agent {
    failed: f64,
    score: f64,
    turns: f64,
    tokens: f64,
    time: f64,
    /// The standard deviation of the logarithm of its amounts.
    noise: f64,
    /// Whether tokens, cost and time follow the turns, as they do in life. Figures that vary each
    /// on its own give chance the most tries.
    is_correlated: bool,
}

const USUAL: Agent = Agent {
    failed: 0.1,
    score: 0.8,
    turns: 1.0,
    tokens: 1.0,
    time: 1.0,
    noise: 0.2,
    is_correlated: true,
};

const WILD: Agent = Agent {
    failed: 0.4,
    noise: 1.0,
    is_correlated: false,
    ..USUAL
};

fn normal(random: &mut Rng) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    radius * (std::f64::consts::TAU * random.f64()).cos()
}

impl Agent {
    /// One run of a case that is `size` times the usual.
    fn run(self, size: f64, random: &mut Rng) -> [(Figure, f64); 10] {
        let failed = random.f64() < (self.failed * size).min(1.0);
        let score = (self.score + 0.5 * self.noise * normal(random)).clamp(0.0, 1.0);
        let mut events = |mean: f64| (-mean * size * (1.0 - random.f64()).ln()).floor();
        let [tool_errors, repeats, model_errors] = [1.0, 1.5, 0.5].map(&mut events);
        let mut factor = |noise: f64| (noise * normal(random)).exp();
        let turns = (6.0 * size * self.turns * factor(self.noise))
            .round()
            .max(1.0);
        let mut amount = |usual: f64| match self.is_correlated {
            true => usual * turns * factor(self.noise / 2.0),
            false => usual * 6.0 * size * factor(self.noise),
        };
        let (tokens, time) = (amount(2e3 * self.tokens), amount(3e3 * self.time));
        let cost = if self.is_correlated {
            tokens * 2e-6
        } else {
            amount(4e-3)
        };
        [
            (Figure::FailedRuns, failed.into()),
            (
                Figure::Evaluation("score".into()),
                (score * 20.0).round() / 20.0,
            ),
            (Figure::Turns, turns),
            (Figure::ToolErrors, tool_errors),
            (Figure::Repeats, repeats),
            (Figure::ModelErrors, model_errors),
            (Figure::Tokens, tokens.round()),
            (Figure::Time, time),
            (Figure::Cost, cost),
            (Figure::CacheShare, (0.6 * factor(self.noise)).min(1.0)),
        ]
    }
}

/// The figures that are judged worse, with `runs` before and after, spread over `cases`.
fn worse(agents: [Agent; 2], runs: [u32; 2], cases: u32, random: &mut Rng) -> Vec<Figure> {
    let spread = if cases > 1 { 0.7 } else { 0.0 };
    let sizes: Vec<f64> = (0..cases)
        .map(|_| (spread * normal(random)).exp())
        .collect();
    let mut columns = agents[0]
        .run(1.0, random)
        .map(|(figure, _)| (figure, Vec::new()));
    for ((agent, runs), is_after) in agents.into_iter().zip(runs).zip([false, true]) {
        for run in 0..runs {
            let case = run % cases;
            let values = agent.run(sizes[case as usize], random);
            for ((_, column), (_, value)) in columns.iter_mut().zip(values) {
                column.push(Observation {
                    run,
                    case,
                    is_after,
                    value,
                });
            }
        }
    }
    let mut figures = columns.map(|(figure, column)| {
        let sample = Sample::new(column, figure.unit().is_relative());
        Measured::new(figure, sample)
    });
    judge(&mut figures);
    let worse = figures
        .into_iter()
        .filter(|one| one.verdict == Verdict::Worse);
    worse.map(|one| one.figure).collect()
}

/// How many of `pairs` pairs of sets from one agent raise an alarm.
fn false_alarms(agent: Agent, pairs: u64, sizes: impl Fn(&mut Rng) -> ([u32; 2], u32)) -> usize {
    let mut random = Rng::with_seed(1);
    let alarms = (0..pairs).filter(|_| {
        let (runs, cases) = sizes(&mut random);
        !worse([agent; 2], runs, cases, &mut random).is_empty()
    });
    alarms.count()
}

#[test]
fn wild_and_independent_figures_raise_few_false_alarms_in_small_sets() {
    let unpaired = false_alarms(WILD, 400, |random| ([5, random.u32(5..=6)], 1));
    let paired = false_alarms(WILD, 400, |random| {
        let cases = random.u32(5..=9);
        ([cases; 2], cases)
    });
    assert!(unpaired <= 20 && paired <= 20, "{unpaired}, {paired}");
}

#[test]
fn pairing_finds_a_change_that_the_spread_of_the_cases_would_hide() {
    let after = Agent {
        tokens: 2.0,
        ..USUAL
    };
    let found = (0..20).filter(|&seed| {
        worse([USUAL, after], [10, 10], 10, &mut Rng::with_seed(seed)).contains(&Figure::Tokens)
    });
    assert!(found.count() >= 17);
}

#[test]
#[ignore = "takes a minute"]
#[allow(clippy::print_stdout)]
fn false_alarms_stay_within_five_percent_from_5_to_50_runs() {
    for (name, agent) in [("usual", USUAL), ("wild", WILD)] {
        let unpaired = false_alarms(agent, 200, |random| {
            ([(); 2].map(|()| random.u32(5..=50)), 1)
        });
        let paired = false_alarms(agent, 200, |random| {
            let runs = random.u32(5..=50);
            ([runs; 2], random.u32(2..=runs))
        });
        println!("{name} agent: {unpaired} of 200 unpaired, {paired} of 200 paired");
        assert!(unpaired <= 10 && paired <= 10);
    }
}

#[test]
#[ignore = "takes a minute"]
#[allow(clippy::print_stdout)]
fn the_changes_that_the_manual_lists_are_found_four_times_in_five() {
    type Change = fn(f64) -> Agent;
    let score = Figure::Evaluation("score".into());
    let changes: [(Figure, Change, [f64; 3]); 5] = [
        (
            Figure::FailedRuns,
            |failed| Agent { failed, ..USUAL },
            [1.0, 0.85, 0.4],
        ),
        (score, |score| Agent { score, ..USUAL }, [0.4, 0.55, 0.72]),
        (
            Figure::Turns,
            |turns| Agent { turns, ..USUAL },
            [2.5, 1.6, 1.25],
        ),
        (
            Figure::Tokens,
            |tokens| Agent { tokens, ..USUAL },
            [2.5, 1.6, 1.25],
        ),
        (
            Figure::Time,
            |time| Agent { time, ..USUAL },
            [2.5, 1.6, 1.4],
        ),
    ];
    let mut random = Rng::with_seed(1);
    for (figure, changed, amounts) in changes {
        for (runs, amount) in [5, 10, 50].into_iter().zip(amounts) {
            let agents = [USUAL, changed(amount)];
            let found =
                (0..100).filter(|_| worse(agents, [runs; 2], 1, &mut random).contains(&figure));
            let found = found.count();
            println!(
                "{} to {amount}, {runs} runs a side: {found} of 100",
                figure.label()
            );
            assert!(found >= 80);
        }
    }
}
