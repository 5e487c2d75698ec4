//! Sums over model calls.

use super::call::{ModelCall, TokenCounts, UsageState};
use super::cost::Cost;
use super::prices::Prices;
use crate::read::Brief;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ModelTotals {
    pub(crate) calls: u64,
    /// The requests that the provider turned away, which are free.
    pub(crate) refused: u64,
    /// The calls whose usage is missing or impossible. With any, `tokens` is a lower bound.
    pub(crate) without_usage: u64,
    /// Those of `without_usage` that ended in an error.
    pub(crate) failed_without_usage: u64,
    pub(crate) tokens: TokenCounts,
    cost: Cost,
}

impl ModelTotals {
    /// Of the row of one model call that ended. With no prices, its cost is unknown.
    pub(crate) fn of(row: &Brief<'_>, prices: Option<&Prices>) -> Self {
        Self::of_call(&ModelCall::of(row), prices)
    }

    pub(crate) fn of_call(call: &ModelCall<'_>, prices: Option<&Prices>) -> Self {
        let lacks_usage = call.lacks_usage();
        Self {
            calls: 1,
            refused: (call.usage == UsageState::Refused).into(),
            without_usage: lacks_usage.into(),
            failed_without_usage: (lacks_usage && call.failed).into(),
            tokens: call.tokens,
            cost: prices.map_or(Cost::Unknown, |prices| prices.cost(call)),
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.refused += other.refused;
        self.without_usage += other.without_usage;
        self.failed_without_usage += other.failed_without_usage;
        self.tokens.add(&other.tokens);
        self.cost += other.cost;
    }

    /// Unknown with no model call, since a proxy sees none of those that its client pays for.
    pub(crate) fn cost(&self) -> Cost {
        match self.calls {
            0 => Cost::Unknown,
            _ => self.cost,
        }
    }
}
