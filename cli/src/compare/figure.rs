//! The figures that are compared: how each is measured, and how much of a change matters.

use turnscope::events::Millis;

use super::rank_test::Direction;
use super::run_set::SetRun;
use super::sample::mean;
use crate::money::{Cost, Prices};
use crate::output::{round, thousands};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Count,
    Bytes,
    Millis,
    Money,
    Share,
    Score,
}

impl Unit {
    /// Whether changes in it scale with the size of a case.
    pub(super) fn is_relative(self) -> bool {
        !matches!(self, Self::Share | Self::Score)
    }

    pub(super) fn show(self, value: f64, prices: &Prices) -> String {
        match self {
            Self::Count if value >= 100.0 => thousands(value.round() as u64),
            Self::Count => round(value, 2).to_string(),
            Self::Bytes => format!("{} B", thousands(value.round() as u64)),
            Self::Millis => Millis(value).to_string(),
            Self::Money => prices.show(Cost::Exact(value)),
            Self::Share => format!("{}%", round(value * 100.0, 1)),
            Self::Score => round(value, 3).to_string(),
        }
    }

    pub(super) fn show_change(self, before: f64, after: f64, prices: &Prices) -> String {
        let (sign, by) = (
            if after < before { '-' } else { '+' },
            (after - before).abs(),
        );
        let amount = self.show(by, prices);
        match self {
            _ if by <= before.abs() * 1e-9 => "none".into(),
            Self::Share => format!("{sign}{} points", round(by * 100.0, 1)),
            _ if before <= 0.0 => format!("{sign}{amount}"),
            _ => match (100.0 * by / before).round() {
                0.0 => format!("{sign}{amount}"),
                percent => format!("{sign}{amount} ({sign}{percent}%)"),
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Figure {
    FailedRuns,
    Evaluation(String),
    Turns,
    Calls,
    ToolErrors,
    Repeats,
    ResultBytes,
    Time,
    ModelCalls,
    ModelErrors,
    CutReplies,
    Tokens,
    CacheShare,
    Cost,
}

impl Figure {
    pub(super) fn all<'a>(evaluations: impl IntoIterator<Item = &'a str>) -> Vec<Self> {
        let mut all = vec![Self::FailedRuns];
        all.extend(
            evaluations
                .into_iter()
                .map(|name| Self::Evaluation(name.into())),
        );
        all.extend([
            Self::Turns,
            Self::Calls,
            Self::ToolErrors,
            Self::Repeats,
            Self::ResultBytes,
            Self::Time,
            Self::ModelCalls,
            Self::ModelErrors,
            Self::CutReplies,
            Self::Tokens,
            Self::CacheShare,
            Self::Cost,
        ]);
        all
    }

    /// Its key in JSON, its label, its unit, and the share and amount of its least change.
    fn row(&self) -> (&'static str, &'static str, Unit, f64, f64) {
        match self {
            Self::FailedRuns => ("failed_runs", "failed runs", Unit::Share, 0.0, 0.02),
            Self::Evaluation(_) => ("evaluation", "evaluation", Unit::Score, 0.05, 0.0),
            Self::Turns => ("turns", "turns", Unit::Count, 0.2, 0.5),
            Self::Calls => ("calls", "calls", Unit::Count, 0.2, 0.5),
            Self::ToolErrors => ("errors", "tool errors", Unit::Count, 0.25, 0.25),
            Self::Repeats => ("repeats", "repeats", Unit::Count, 0.25, 0.5),
            Self::ResultBytes => ("result_bytes", "result size", Unit::Bytes, 0.5, 4e3),
            Self::Time => ("latency_ms", "time", Unit::Millis, 0.3, 500.0),
            Self::ModelCalls => ("model_calls", "model calls", Unit::Count, 0.2, 0.5),
            Self::ModelErrors => ("model_errors", "model errors", Unit::Count, 0.25, 0.5),
            Self::CutReplies => ("cut_replies", "cut replies", Unit::Count, 0.25, 0.25),
            Self::Tokens => ("tokens", "tokens", Unit::Count, 0.1, 0.0),
            Self::CacheShare => ("cache_share", "cache share", Unit::Share, 0.0, 0.1),
            Self::Cost => ("cost", "cost", Unit::Money, 0.1, 0.0),
        }
    }

    pub(super) fn name(&self) -> String {
        match self {
            Self::Evaluation(name) => format!("evaluation:{name}"),
            _ => self.row().0.into(),
        }
    }

    pub(super) fn label(&self) -> String {
        match self {
            Self::Evaluation(name) => format!("evaluation {name}"),
            _ => self.row().1.into(),
        }
    }

    /// Whether a user who writes `word` means this figure: by its label, its key, or an
    /// evaluation's own name.
    pub(super) fn is_called(&self, word: &str) -> bool {
        word == self.name()
            || word.replace(['_', '-'], " ") == self.row().1
            || matches!(self, Self::Evaluation(name) if name == word)
    }

    pub(super) fn unit(&self) -> Unit {
        self.row().2
    }

    /// Whether a change `by` so much from `before` is large enough to matter. It must reach both the
    /// figure's least share and its least amount.
    pub(super) fn matters(&self, before: f64, by: f64) -> bool {
        let (.., share, mut amount) = self.row();
        if *self == Self::Time {
            // A busy machine can double the time of a run against a mock model, but seldom does more.
            amount = (1.5 * before).clamp(100.0, amount);
        }
        // The slack lets 0.9 - 0.8 count as 0.1.
        by > 0.0 && by * (1.0 + 1e-9) >= amount.max(share * before.abs())
    }

    pub(super) fn worse_direction(&self) -> Direction {
        match self {
            Self::Evaluation(_) | Self::CacheShare => Direction::Down,
            _ => Direction::Up,
        }
    }

    /// The figure that says the same better. This one is judged only where that one is unknown, as
    /// in a proxy's file.
    pub(super) fn stands_in_for(&self) -> Option<Self> {
        match self {
            Self::Calls | Self::ModelCalls => Some(Self::Turns),
            Self::ResultBytes => Some(Self::Tokens),
            _ => None,
        }
    }

    /// None where the run's rows do not say.
    pub(super) fn measure(&self, run: SetRun<'_>) -> Option<f64> {
        let (info, counts) = (run.info, &run.info.counts);
        let called_a_model = counts.models.calls > 0;
        match self {
            Self::FailedRuns => (info.failed() || info.is_complete()).then(|| info.failed().into()),
            Self::Evaluation(name) => mean(run.scores(name)),
            _ if info.is_unfinished() => None,
            Self::Turns => (counts.turns > 0).then_some(counts.turns as f64),
            Self::Calls => Some(counts.calls as f64),
            Self::ToolErrors => Some(counts.errors as f64),
            Self::Repeats => run.all_tools().repeats(),
            Self::ResultBytes => Some(run.all_tools().result_bytes),
            Self::Time => info.latency_ms(),
            Self::ModelCalls => called_a_model.then_some(counts.models.calls as f64),
            Self::ModelErrors => called_a_model.then_some(run.work.model_errors.into()),
            Self::CutReplies => called_a_model.then_some(run.work.cut_replies.into()),
            Self::Tokens => Some(counts.tokens()? as f64),
            Self::CacheShare => {
                let tokens = counts.tokens().and(Some(&counts.models.tokens))?;
                (tokens.input > 0).then(|| tokens.cached as f64 / tokens.input as f64)
            }
            Self::Cost => match info.cost() {
                Cost::Exact(cost) => Some(cost),
                // As for tokens, a call that failed without usage does not hide its run. A model
                // with no price does, since it may be most of the cost.
                Cost::AtLeast(cost) if counts.models.failed_without_usage > 0 && cost > 0.0 => {
                    counts.tokens().and(Some(cost))
                }
                _ => None,
            },
        }
    }
}
