//! The one sum that turns tokens into money.

use super::call::TokenCounts;

/// The kinds of token that have a price of their own, as a prices file names them.
const KINDS: [&str; 6] = [
    "input",
    "cached",
    "cache_write",
    "cache_write_1h",
    "output",
    "reasoning",
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Rates {
    pub(super) per_request: f64,
    /// For each of [`KINDS`]. Input is what no cache had a part in, and output leaves out reasoning.
    pub(super) per_million: [Option<f64>; KINDS.len()],
}

impl Rates {
    /// What `tokens` cost, or the kind of token that is among them and has no price.
    pub(super) fn amount(&self, tokens: &TokenCounts) -> Result<f64, &'static str> {
        let through_cache = tokens.cached.saturating_add(tokens.cache_write);
        let counts = [
            tokens.input.saturating_sub(through_cache),
            tokens.cached,
            tokens.cache_write.saturating_sub(tokens.cache_write_1h),
            tokens.cache_write_1h,
            tokens.output.saturating_sub(tokens.reasoning),
            tokens.reasoning,
        ];
        let mut millionths = 0.0;
        for ((kind, count), price) in KINDS.into_iter().zip(counts).zip(self.per_million) {
            if count > 0 {
                millionths += count as f64 * price.ok_or(kind)?;
            }
        }
        Ok(self.per_request + millionths / 1e6)
    }
}
