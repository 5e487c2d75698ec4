//! The user's prices file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::call::ModelCall;
use super::rates::Rates;
use crate::read::open_text;

#[derive(Deserialize)]
pub(super) struct UserPrices {
    pub(super) currency: Option<String>,
    /// By `provider/model` or `model`, in their [`plain`] spelling once loaded.
    models: HashMap<String, ModelPrices>,
}

#[derive(Deserialize)]
struct ModelPrices {
    input_per_million: Option<Price>,
    cached_per_million: Option<Price>,
    cache_write_per_million: Option<Price>,
    cache_write_1h_per_million: Option<Price>,
    output_per_million: Option<Price>,
    #[serde(flatten)]
    other: HashMap<String, serde_json::Value>,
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

/// Makers write `Claude Sonnet 4.5` in a price list, and `claude-sonnet-4-5` in an API.
fn plain(model: &str) -> String {
    let plain = |c: char| {
        if matches!(c, '.' | '_' | ' ') {
            '-'
        } else {
            c.to_ascii_lowercase()
        }
    };
    model.trim().chars().map(plain).collect()
}

impl UserPrices {
    pub(super) fn load(path: &Path) -> Result<Self> {
        let mut prices: Self = serde_json::from_str(&open_text(path)?).with_context(|| {
            format!(
                "{} is not a prices file as `turnscope usage --help` shows it",
                path.display()
            )
        })?;
        // A note beside the prices is harmless. A misspelt price would pass for a missing one.
        let mut keys = prices.models.values().flat_map(|model| model.other.keys());
        if let Some(key) = keys.find(|key| key.contains("per_")) {
            bail!(
                "{}: {key:?} is not one of the prices that `turnscope usage --help` shows",
                path.display()
            );
        }
        for (name, model) in std::mem::take(&mut prices.models) {
            if prices.models.insert(plain(&name), model).is_some() {
                bail!(
                    "{}: {name:?} has a second entry, spelt another way",
                    path.display()
                );
            }
        }
        Ok(prices)
    }

    /// The entry of the model that answered, else that of the one requested.
    pub(super) fn rates(&self, call: &ModelCall<'_>) -> Option<Rates> {
        let find = |model: &str| {
            let with_provider = call
                .provider
                .map(|provider| [provider, "/", model].concat());
            let entry = with_provider.and_then(|name| self.models.get(&plain(&name)));
            entry.or_else(|| self.models.get(&plain(model)))
        };
        let prices =
            find(call.model.unwrap_or("unknown")).or_else(|| find(call.requested_model?))?;
        let per_million = [
            prices.input_per_million,
            prices.cached_per_million,
            prices.cache_write_per_million,
            prices.cache_write_1h_per_million,
            prices.output_per_million,
            prices.output_per_million,
        ];
        Some(Rates {
            per_request: 0.0,
            per_million: per_million.map(|price| price.map(|Price(price)| price)),
        })
    }
}
