//! The prices that a command uses: the user's, then the built-in ones.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use turnscope::events::Printable;

use super::built_in::{self, BuiltIn};
use super::call::{ModelCall, UsageState};
use super::cost::Cost;
use super::user::UserPrices;

#[derive(Clone, Default, clap::Args)]
pub(crate) struct PriceArgs {
    /// Your own prices, which override the built-in ones. `turnscope usage --help` shows the format
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
}

impl PriceArgs {
    pub(crate) fn path(&self) -> Option<&Path> {
        self.prices.as_deref()
    }

    pub(crate) fn load(&self) -> Result<Prices> {
        let user = self.path().map(UserPrices::load).transpose()?;
        // The built-in prices are dollars, and two currencies must never meet in one sum.
        let in_dollars = user.as_ref().is_none_or(|user| {
            let currency = user.currency.as_deref().unwrap_or_default().trim();
            currency.eq_ignore_ascii_case("USD") || currency == "$"
        });
        let sources = [
            self.path().map(|path| path.display().to_string()),
            in_dollars.then(|| built_in::SOURCE.to_owned()),
        ];
        Ok(Prices {
            user,
            built_in: in_dollars.then(Mutex::default),
            source: sources
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(", then "),
        })
    }
}

pub(crate) struct Prices {
    user: Option<UserPrices>,
    built_in: Option<Mutex<BuiltIn>>,
    source: String,
}

/// Why a call has no price.
#[derive(Clone, Copy)]
pub(crate) enum MissingPrice {
    Model,
    /// The model has prices, but none for this kind of token.
    Kind(&'static str),
}

impl Prices {
    /// Where the prices are from, such as `genai-prices 0.4.3`.
    pub(crate) fn source(&self) -> String {
        self.source.clone()
    }

    /// None if the user's file names none.
    pub(crate) fn currency(&self) -> Option<&str> {
        self.user
            .as_ref()
            .map_or(Some("USD"), |user| user.currency.as_deref())
    }

    pub(crate) fn cost(&self, call: &ModelCall<'_>) -> Cost {
        let cost = self.amount(call).map_or(Cost::Unknown, Cost::Exact);
        if call.lacks_usage() {
            cost.or_more()
        } else {
            cost
        }
    }

    /// What the tokens that `call` gives cost. Impossible counts add nothing.
    pub(crate) fn amount(&self, call: &ModelCall<'_>) -> Result<f64, MissingPrice> {
        if matches!(call.usage, UsageState::Refused | UsageState::Impossible(_)) {
            return Ok(0.0);
        }
        let built_in = || {
            let built_in = self.built_in.as_ref()?.lock();
            built_in.unwrap_or_else(PoisonError::into_inner).rates(call)
        };
        let own = self.user.as_ref().and_then(|user| user.rates(call));
        let rates = own.or_else(built_in).ok_or(MissingPrice::Model)?;
        rates.amount(&call.tokens).map_err(MissingPrice::Kind)
    }

    /// Says which price is missing, and how to give it.
    pub(crate) fn explain(&self, missing: MissingPrice, call: &ModelCall<'_>) -> String {
        let model = call.model.unwrap_or("unknown");
        let advice = match (&self.user, self.currency()) {
            (None, _) => "; give `turnscope usage` your --prices",
            (_, None) => "; built-in prices fill in only if your file's currency is USD",
            _ => "",
        };
        match missing {
            MissingPrice::Model => format!("no prices for the model {model}{advice}"),
            MissingPrice::Kind(kind) => format!("no {kind}_per_million for the model {model}"),
        }
    }

    /// `$0.0123`, `≥ $0.0123`, `1.20 EUR` or `unknown`: cents, or three digits of a small amount.
    pub(crate) fn show(&self, cost: Cost) -> String {
        let Some(amount) = cost.least() else {
            return "unknown".into();
        };
        let decimals = match amount > 0.0 {
            true => (2.0 - amount.log10().floor()).clamp(2.0, 12.0) as usize,
            false => 2,
        };
        let bound = if cost.exact().is_some() { "" } else { "≥ " };
        match self.currency().map(str::trim) {
            _ if self.built_in.is_some() => format!("{bound}${amount:.decimals$}"),
            Some(currency) => format!("{bound}{amount:.decimals$} {}", Printable(currency)),
            None => format!("{bound}{amount:.decimals$}"),
        }
    }
}
