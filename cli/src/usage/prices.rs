//! The user's prices.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use turnscope::events::SpanRow;

use super::document::Usage;
use crate::read::open_text;

#[derive(Deserialize)]
pub(super) struct Prices {
    pub(super) currency: Option<String>,
    /// By `provider/model` or `model`.
    models: HashMap<String, ModelPrices>,
}

#[derive(Deserialize)]
struct ModelPrices {
    input_per_million: Option<Price>,
    cached_per_million: Option<Price>,
    cache_write_per_million: Option<Price>,
    output_per_million: Option<Price>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct Price(f64);

impl TryFrom<serde_json::Value> for Price {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        let price = number.filter(|price| (0.0..f64::INFINITY).contains(price));
        price
            .map(Self)
            .ok_or_else(|| format!("{value} is not a price like 2.5"))
    }
}

impl Prices {
    pub(super) fn load(path: &Path) -> Result<Self> {
        serde_json::from_str(&open_text(path)?).with_context(|| {
            format!(
                "{} is not a prices file as `turnscope usage --help` shows it",
                path.display()
            )
        })
    }

    /// What the tokens of a call cost, or which price is missing.
    pub(super) fn cost(&self, call: &SpanRow<'_>, usage: &Usage) -> Result<f64, String> {
        let model = call.model.as_deref().unwrap_or("unknown");
        let with_provider = call.provider.as_ref().map(|name| format!("{name}/{model}"));
        let prices = with_provider
            .and_then(|name| self.models.get(&name))
            .or_else(|| self.models.get(model))
            .ok_or_else(|| format!("no prices for the model {model}"))?;
        let through_cache = usage.cached_tokens.saturating_add(usage.cache_write_tokens);
        let fresh = usage
            .input_tokens
            .checked_sub(through_cache)
            .ok_or_else(|| {
                format!(
                    "a call to {model} has more cached tokens than input tokens, which include them"
                )
            })?;
        let parts = [
            ("input", fresh, prices.input_per_million),
            ("cached", usage.cached_tokens, prices.cached_per_million),
            (
                "cache_write",
                usage.cache_write_tokens,
                prices.cache_write_per_million,
            ),
            ("output", usage.output_tokens, prices.output_per_million),
        ];
        let cost = |(name, tokens, price): (&str, u64, Option<Price>)| match price {
            _ if tokens == 0 => Ok(0.0),
            Some(Price(price)) => Ok(tokens as f64 * price / 1e6),
            None => Err(format!("no {name}_per_million for the model {model}")),
        };
        parts.into_iter().map(cost).sum()
    }
}
