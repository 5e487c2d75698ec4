//! The format of usage.json.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, Serializer};
use turnscope::events::{Printable, SpanRow};

use crate::output::round;
use crate::read::open_text;

pub(super) const SCHEMA: &str = "usage.v1";

#[derive(Serialize, Deserialize)]
pub(super) struct Document {
    pub(super) schema: String,
    pub(super) currency: Option<String>,
    /// Why model calls may be missing from the figures.
    pub(super) gaps: Vec<String>,
    pub(super) missing_prices: Vec<String>,
    pub(super) total: Usage,
    pub(super) models: Vec<ModelUsage>,
    pub(super) tenants: Vec<TenantUsage>,
    pub(super) runs: Vec<RunUsage>,
}

impl Document {
    pub(super) fn load(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            schema: String,
        }

        let text = open_text(path)?;
        let parse = || {
            let Head { schema } = serde_json::from_str(&text)?;
            ensure!(schema == SCHEMA, "its schema is {schema:?}, not {SCHEMA}");
            Ok(serde_json::from_str(&text)?)
        };
        parse().with_context(|| format!("{} is not as `turnscope usage` writes it", path.display()))
    }

    pub(super) fn money(&self, amount: f64) -> String {
        let currency = Printable(self.currency.as_deref().unwrap_or_default().trim());
        format!("{amount:.6} {currency}").trim_end().into()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ModelUsage {
    pub(super) provider: Option<String>,
    pub(super) model: Option<String>,
    #[serde(flatten)]
    pub(super) usage: Usage,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TenantUsage {
    pub(super) tenant: Option<String>,
    #[serde(flatten)]
    pub(super) usage: Usage,
}

/// A run's own model calls, without its sub-agents'.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RunUsage {
    pub(super) run_id: Option<String>,
    /// The outermost run that it works for, or itself.
    pub(super) root_run_id: Option<String>,
    pub(super) tenant: Option<String>,
    #[serde(flatten)]
    pub(super) usage: Usage,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Usage {
    pub(super) model_calls: u64,
    pub(super) calls_without_usage: u64,
    /// Those of `calls_without_usage` that ended in an error.
    pub(super) failed_calls_without_usage: u64,
    pub(super) input_tokens: u64,
    pub(super) cached_tokens: u64,
    pub(super) cache_write_tokens: u64,
    pub(super) output_tokens: u64,
    pub(super) reasoning_tokens: u64,
    pub(super) total_tokens: u64,
    /// What the tokens above cost; none if a price is missing.
    #[serde(serialize_with = "write_cost")]
    pub(super) cost: Option<f64>,
}

/// Drops the error of summing floats, so that a cost equal to its cap passes.
pub(super) fn settle(cost: f64) -> f64 {
    round(cost, 9)
}

fn write_cost<S: Serializer>(cost: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    cost.map(settle).serialize(serializer)
}

impl Usage {
    pub(super) fn of(call: &SpanRow<'_>) -> Self {
        let lacks_usage = call.input_tokens.and(call.output_tokens).is_none();
        let failed = call.outcome.as_deref() == Some("error");
        let [input_tokens, output_tokens] =
            [call.input_tokens, call.output_tokens].map(Option::unwrap_or_default);
        Self {
            model_calls: 1,
            calls_without_usage: lacks_usage.into(),
            failed_calls_without_usage: (lacks_usage && failed).into(),
            input_tokens,
            cached_tokens: call.cached_tokens.unwrap_or(0),
            cache_write_tokens: call.cache_write_tokens.unwrap_or(0),
            output_tokens,
            reasoning_tokens: call.reasoning_tokens.unwrap_or(0),
            total_tokens: input_tokens.saturating_add(output_tokens),
            cost: None,
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        let so_far = if self.model_calls == 0 {
            Some(0.0)
        } else {
            self.cost
        };
        self.cost = so_far.zip(other.cost).map(|(a, b)| a + b);
        for (sum, more) in [
            (&mut self.model_calls, other.model_calls),
            (&mut self.calls_without_usage, other.calls_without_usage),
            (
                &mut self.failed_calls_without_usage,
                other.failed_calls_without_usage,
            ),
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.cached_tokens, other.cached_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.reasoning_tokens, other.reasoning_tokens),
            (&mut self.total_tokens, other.total_tokens),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}
