//! A time, a token count or a cost that may be unknown, or known only as a lower bound.

use serde::{Serialize, Serializer};
use turnscope::events::Millis;

use crate::money::{Cost, ModelTotals, Prices};
use crate::output::thousands;

#[derive(Default)]
pub(crate) struct Amount {
    pub(crate) value: Option<f64>,
    pub(crate) is_lower_bound: bool,
    /// Empty where there is nothing to measure, as for the cost of a run with no model call.
    pub(crate) text: String,
}

impl Amount {
    fn new(value: f64, is_lower_bound: bool, text: &str) -> Self {
        // "At least nothing" says nothing.
        let (value, text) = match is_lower_bound {
            true if value <= 0.0 => (None, "unknown".to_owned()),
            true => (Some(value), format!("≥ {text}")),
            false => (Some(value), text.to_owned()),
        };
        Self {
            value,
            is_lower_bound,
            text,
        }
    }

    pub(crate) fn time(ms: Option<f64>, is_lower_bound: bool) -> Self {
        let time = ms.map(|ms| Self::new(ms, is_lower_bound, &Millis(ms).to_string()));
        time.unwrap_or_default()
    }

    /// `is_partial` says that model calls may be missing from `models`.
    pub(crate) fn tokens(models: &ModelTotals, is_partial: bool) -> Self {
        if models.calls == 0 {
            return Self::default();
        }
        let (tokens, is_lower_bound) = (
            models.tokens.total(),
            is_partial || models.without_usage > 0,
        );
        Self::new(tokens as f64, is_lower_bound, &thousands(tokens))
    }

    pub(crate) fn cost(models: &ModelTotals, is_partial: bool, prices: &Prices) -> Self {
        if models.calls == 0 {
            return Self::default();
        }
        let cost = if is_partial {
            models.cost().or_more()
        } else {
            models.cost()
        };
        Self {
            value: cost.least().map(Cost::rounded),
            is_lower_bound: cost.exact().is_none(),
            text: prices.show(cost),
        }
    }
}

/// A list, since the HTML page has three for each run.
impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.value, self.is_lower_bound, &self.text).serialize(serializer)
    }
}
