//! The format of usage.json.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use turnscope::events::Printable;

use crate::money::{Cost, ModelCall, UsageState};
use crate::read::open_text;

pub(super) const SCHEMA: &str = "usage.v1";

#[derive(Serialize, Deserialize)]
pub(super) struct Document {
    pub(super) schema: String,
    pub(super) currency: Option<String>,
    /// Where the prices are from.
    pub(super) prices: Option<String>,
    /// Why model calls may be missing from the figures.
    pub(super) gaps: Vec<String>,
    pub(super) missing_prices: Vec<String>,
    pub(super) total: UsageSums,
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
        ensure!(
            !text.is_empty(),
            "{} is empty, as `turnscope usage` leaves it when it fails",
            path.display()
        );
        let parse = || {
            let mut json = serde_json::from_str(&text)?;
            let Head { schema } = Head::deserialize(&json)?;
            ensure!(schema == SCHEMA, "its schema is {schema:?}, not {SCHEMA}");
            restore_integers(&mut json);
            Ok(serde_json::from_value(json)?)
        };
        parse().with_context(|| format!("{} is not as `turnscope usage` writes it", path.display()))
    }

    /// Empties an earlier document at `path`, so that the gate cannot pass on it if no new one follows.
    pub(super) fn void(path: &Path) -> Result<()> {
        if path != Path::new("-") && path.is_file() && Self::load(path).is_ok() {
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    pub(super) fn money(&self, amount: f64) -> String {
        let currency = Printable(self.currency.as_deref().unwrap_or_default().trim());
        format!("{amount:.6} {currency}").trim_end().into()
    }
}

/// A tool that rewrote the file may have turned 2 into 2.0.
fn restore_integers(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(members) => members.values_mut().for_each(restore_integers),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|&n| n as u64 as f64 == n) {
                *number = (whole as u64).into();
            }
        }
        _ => {}
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ModelUsage {
    pub(super) provider: Option<String>,
    /// The model that was requested.
    pub(super) model: Option<String>,
    /// The models that answered, where they are not `model`. The prices are theirs.
    #[serde(default)]
    pub(super) response_models: Vec<String>,
    #[serde(flatten)]
    pub(super) usage: UsageSums,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TenantUsage {
    pub(super) tenant: Option<String>,
    #[serde(flatten)]
    pub(super) usage: UsageSums,
}

/// A run's own model calls, without its sub-agents'.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RunUsage {
    pub(super) run_id: Option<String>,
    /// The outermost run that it works for, or itself.
    pub(super) root_run_id: Option<String>,
    pub(super) tenant: Option<String>,
    #[serde(flatten)]
    pub(super) usage: UsageSums,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct UsageSums {
    pub(super) model_calls: u64,
    /// The requests that the provider turned away, which are free.
    #[serde(default)]
    pub(super) refused_calls: u64,
    pub(super) calls_without_usage: u64,
    /// Those of `calls_without_usage` that ended in an error.
    pub(super) failed_calls_without_usage: u64,
    pub(super) input_tokens: u64,
    pub(super) cached_tokens: u64,
    pub(super) cache_write_tokens: u64,
    pub(super) output_tokens: u64,
    pub(super) reasoning_tokens: u64,
    pub(super) total_tokens: u64,
    /// What the calls cost; none if a price or a call's usage is missing.
    #[serde(serialize_with = "write_cost")]
    pub(super) cost: Option<f64>,
    /// What the tokens above cost, though some calls gave none; none if a price is missing.
    #[serde(serialize_with = "write_cost")]
    pub(super) known_cost: Option<f64>,
    /// The same in a form that keeps what is known when a price is missing.
    #[serde(skip)]
    pub(super) shown_cost: Cost,
}

fn write_cost<S: Serializer>(cost: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    cost.map(Cost::rounded).serialize(serializer)
}

impl UsageSums {
    /// `known_cost` is what the tokens that `call` gives cost, if there is a price for them.
    pub(super) fn of(call: &ModelCall<'_>, known_cost: Option<f64>) -> Self {
        let (tokens, lacks_usage) = (&call.tokens, call.lacks_usage());
        let cost = known_cost.map_or(Cost::Unknown, Cost::Exact);
        Self {
            model_calls: 1,
            refused_calls: (call.usage == UsageState::Refused).into(),
            calls_without_usage: lacks_usage.into(),
            failed_calls_without_usage: (lacks_usage && call.failed).into(),
            input_tokens: tokens.input,
            cached_tokens: tokens.cached,
            cache_write_tokens: tokens.cache_write,
            output_tokens: tokens.output,
            reasoning_tokens: tokens.reasoning,
            total_tokens: tokens.total(),
            cost: known_cost.filter(|_| !lacks_usage),
            known_cost,
            shown_cost: if lacks_usage { cost.or_more() } else { cost },
        }
    }

    /// The cost if the calls without usage were free.
    pub(super) fn least_cost(&self) -> Option<f64> {
        self.cost.or(self.known_cost)
    }

    pub(super) fn add(&mut self, other: &Self) {
        let is_first = self.model_calls == 0;
        let sum = |so_far: Option<f64>, more: Option<f64>| match is_first {
            true => more,
            false => Some(so_far? + more?),
        };
        self.known_cost = sum(self.least_cost(), other.least_cost());
        self.cost = sum(self.cost, other.cost);
        self.shown_cost += other.shown_cost;
        for (sum, more) in [
            (&mut self.model_calls, other.model_calls),
            (&mut self.refused_calls, other.refused_calls),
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
