//! Tokens and money: what a model call used, and what that cost.

mod built_in;
mod call;
mod cost;
mod prices;
mod rates;
mod totals;
mod user;

pub(crate) use call::{ModelCall, UsageState};
pub(crate) use cost::Cost;
pub(crate) use prices::{PriceArgs, Prices};
pub(crate) use totals::ModelTotals;
