//! The prices that come with the `genai-prices` crate.
//!
//! That crate takes microseconds for a call, and doesn't expose its rates. So each model's rates
//! are read off the cost of a few made-up calls, once, and real calls are priced from those.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};

use super::call::{ModelCall, TokenCounts};
use super::rates::Rates;
use crate::read::key;

/// Cargo.toml pins this version.
pub(super) const SOURCE: &str = "genai-prices 0.4.3";

/// Prices change at midnight UTC, and those that follow the time of day on the half hour.
const PERIOD_US: u64 = 30 * 60 * 1_000_000;
/// More input tokens than any long-context tier starts at.
const LONGEST_INPUT: u64 = 1 << 24;
/// These run on the user's own machines, so a maker's price for the same model is not theirs.
const SELF_HOSTED: [&str; 8] = [
    "local",
    "ollama",
    "vllm",
    "sglang",
    "llama.cpp",
    "llamacpp",
    "lmstudio",
    "lm_studio",
];

/// The data is decoded when the first call needs it.
#[derive(Default)]
pub(super) struct BuiltIn {
    /// By provider and model; none for a model with no price.
    models: HashMap<u64, Option<Model>>,
}

impl BuiltIn {
    pub(super) fn rates(&mut self, call: &ModelCall<'_>) -> Option<Rates> {
        let name = call.model?;
        let known = self.models.entry(key((call.provider, name)));
        let model = known
            .or_insert_with(|| Model::find(call.provider, name))
            .as_mut()?;
        let now = || {
            Some(
                SystemTime::now()
                    .duration_since(UNIX_EPOCH)
                    .ok()?
                    .as_micros() as u64,
            )
        };
        let tiers = model.tiers(call.start_us.or_else(now)? / PERIOD_US)?;
        let (_, rates) = tiers
            .iter()
            .rfind(|(least, _)| *least <= call.tokens.input.max(1))?;
        Some(*rates)
    }
}

/// The least input tokens of each tier, with its rates.
type Tiers = Vec<(u64, Rates)>;

struct Model {
    provider: Option<String>,
    name: String,
    /// Each set of prices that the model has had, known by the cost of two made-up calls.
    tariffs: Vec<([f64; 2], Tiers)>,
    /// Which of `tariffs` holds in each period since 1970.
    periods: HashMap<u64, usize>,
}

impl Model {
    fn find(provider: Option<&str>, name: &str) -> Option<Self> {
        let provider = provider.map(str::to_lowercase);
        // The OpenTelemetry conventions spell some providers otherwise than the data does.
        let provider = match provider.as_deref() {
            Some(own) if SELF_HOSTED.contains(&own) => return None,
            Some("gcp.gen_ai") => Some("google"),
            Some("x_ai") => Some("x-ai"),
            Some(azure) if azure.starts_with("azure") => Some("azure"),
            other => other,
        };
        // A gateway, or another maker behind one of these two APIs, gets the maker's price.
        let sells_only_its_own = provider.is_some_and(|id| {
            let known = Calculator::bundled().find_provider(Some(id), None);
            matches!(known, Ok(Some(known)) if !["openai", "anthropic"].contains(&known.id()))
        });
        let mut providers =
            [provider, None]
                .into_iter()
                .take(if sells_only_its_own { 1 } else { 2 });
        providers.find_map(|provider| {
            let model = Self {
                provider: provider.map(Into::into),
                name: name.trim_start_matches("models/").into(),
                tariffs: Vec::new(),
                periods: HashMap::default(),
            };
            model.quote(0, &TokenCounts::default()).map(|_| model)
        })
    }

    fn tiers(&mut self, period: u64) -> Option<&Tiers> {
        if let Some(&tariff) = self.periods.get(&period) {
            return Some(&self.tariffs[tariff].1);
        }
        let sample = |input: u64| {
            let (cached, cache_write, cache_write_1h) = (input / 3, input / 5, input / 11);
            let tokens = TokenCounts {
                input,
                cached,
                cache_write,
                cache_write_1h,
                output: 1009,
                reasoning: 97,
            };
            self.quote(period, &tokens)
        };
        let samples = [sample(1000)?, sample(LONGEST_INPUT)?];
        // The data gives no token prices both for free models and for those billed in other ways.
        if samples == [0.0; 2] && !self.name.ends_with("free") {
            return None;
        }
        let known = self.tariffs.iter().position(|(other, _)| *other == samples);
        if known.is_none() {
            self.tariffs.push((samples, self.find_tiers(period)?));
        }
        let tariff = known.unwrap_or(self.tariffs.len() - 1);
        self.periods.insert(period, tariff);
        Some(&self.tariffs[tariff].1)
    }

    /// Bisects for each input length at which the rates change.
    fn find_tiers(&self, period: u64) -> Option<Tiers> {
        let alike = |a: &Rates, b: &Rates| {
            let mut pairs = a
                .per_million
                .iter()
                .flatten()
                .zip(b.per_million.iter().flatten());
            pairs.all(|(a, b)| (a - b).abs() < 1e-7)
        };
        let mut tiers = vec![(1, self.rates_at(period, 1)?)];
        let top = self.rates_at(period, LONGEST_INPUT)?;
        while let Some(&(mut below, rates)) = tiers.last().filter(|(_, rates)| !alike(rates, &top))
        {
            let mut above = LONGEST_INPUT;
            while above - below > 1 {
                let middle = below.midpoint(above);
                match alike(&rates, &self.rates_at(period, middle)?) {
                    true => below = middle,
                    false => above = middle,
                }
            }
            tiers.push((above, self.rates_at(period, above)?));
        }
        Some(tiers)
    }

    /// The rates of a call with this many input tokens.
    fn rates_at(&self, period: u64, input: u64) -> Option<Rates> {
        const MILLION: u64 = 1_000_000;
        let per_request = self.quote(period, &TokenCounts::default())?;
        let fresh = TokenCounts {
            input,
            ..TokenCounts::default()
        };
        let of_input =
            |tokens| Some((self.quote(period, &tokens)? - per_request) * 1e6 / input as f64);
        let of_output = |tokens| Some(self.quote(period, &tokens)? - self.quote(period, &fresh)?);
        let (written, answered) = (
            TokenCounts {
                cache_write: input,
                ..fresh
            },
            TokenCounts {
                output: MILLION,
                ..fresh
            },
        );
        let per_million = [
            of_input(fresh),
            of_input(TokenCounts {
                cached: input,
                ..fresh
            }),
            of_input(written),
            of_input(TokenCounts {
                cache_write_1h: input,
                ..written
            }),
            of_output(answered),
            of_output(TokenCounts {
                reasoning: MILLION,
                ..answered
            }),
        ];
        Some(Rates {
            per_request,
            per_million,
        })
    }

    /// What the crate says that a call costs.
    fn quote(&self, period: u64, tokens: &TokenCounts) -> Option<f64> {
        let time = UNIX_EPOCH.checked_add(Duration::from_micros(period * PERIOD_US))?;
        quote(self.provider.as_deref(), &self.name, time, tokens)
    }
}

fn quote(
    provider: Option<&str>,
    model: &str,
    time: SystemTime,
    tokens: &TokenCounts,
) -> Option<f64> {
    let counts = [
        (UsageKey::INPUT_TOKENS, tokens.input),
        (UsageKey::CACHE_READ_TOKENS, tokens.cached),
        (UsageKey::CACHE_WRITE_TOKENS, tokens.cache_write),
        (UsageKey::CACHE_WRITE_1H_TOKENS, tokens.cache_write_1h),
        (UsageKey::OUTPUT_TOKENS, tokens.output),
        (UsageKey::OUTPUT_REASONING_TOKENS, tokens.reasoning),
    ];
    let usage = Usage::from(counts.map(|(key, count)| (key, count as f64)));
    let mut request = PriceRequest::new(model, &usage).with_timestamp(time);
    request.provider_id = provider;
    Some(genai_prices::calculate(&request).ok()?.total_price)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::money::UsageState;

    #[test]
    fn the_version_shown_is_the_one_pinned() {
        let pin = SOURCE.replace(' ', " = \"=") + "\"";
        assert!(include_str!("../../Cargo.toml").contains(&pin));
    }

    #[test]
    fn remembered_rates_give_what_the_crate_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut built_in, mut priced) = (BuiltIn::default(), 0);
        let makers = [
            "anthropic",
            "openai",
            "google",
            "deepseek",
            "x-ai",
            "perplexity",
        ];
        let providers = Calculator::bundled().providers();
        let providers = providers.filter(|provider| makers.contains(&provider.id()));
        let models =
            providers.flat_map(|maker| maker.models().map(move |model| (maker.id(), model.id())));
        for (provider, model) in models.step_by(3) {
            for input in [
                1, 900, 128_001, 199_999, 200_000, 200_001, 272_000, 272_001, 600_000,
            ] {
                let start_us = random.u64(1_735_000_000_000_000..1_800_000_000_000_000);
                let (cache_write, output) = (random.u64(..=input / 2), random.u64(..9000));
                let tokens = TokenCounts {
                    input,
                    cached: random.u64(..=input / 2),
                    cache_write,
                    cache_write_1h: random.u64(..=cache_write),
                    output,
                    reasoning: random.u64(..=output),
                };
                let call = ModelCall {
                    provider: Some(provider),
                    model: Some(model),
                    requested_model: None,
                    start_us: Some(start_us),
                    tokens,
                    usage: UsageState::Given,
                    failed: false,
                };
                let time = UNIX_EPOCH + Duration::from_micros(start_us);
                let theirs = quote(Some(provider), model, time, &tokens);
                if let Some(theirs) = theirs.filter(|&amount| amount > 0.0) {
                    let ours = built_in.rates(&call).unwrap().amount(&tokens).unwrap();
                    assert!((ours - theirs).abs() < 1e-9, "{ours} {theirs} {call:?}");
                    priced += 1;
                }
            }
        }
        assert!(priced > 400, "{priced}");
    }
}
