//! The tokens of a model call.

/// The tokens that one model call was billed for.
///
/// ```
/// let usage = turnscope::Usage::new(1200, 300).cached(1000).reasoning(120);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub(crate) input: Option<u64>,
    pub(crate) output: Option<u64>,
    pub(crate) cached: Option<u64>,
    pub(crate) cache_write: Option<u64>,
    pub(crate) cache_write_1h: Option<u64>,
    pub(crate) reasoning: Option<u64>,
}

impl Usage {
    /// Totals: `input` includes cached tokens, and `output` includes reasoning ones. Where a
    /// provider reports those apart, as Anthropic does its cache, add them in.
    pub fn new(input: u64, output: u64) -> Self {
        Self {
            input: Some(input),
            output: Some(output),
            ..Self::default()
        }
    }

    /// How many of the input tokens were read from the provider's cache.
    #[must_use]
    pub fn cached(self, tokens: u64) -> Self {
        Self {
            cached: Some(tokens),
            ..self
        }
    }

    /// How many of the input tokens were written to the provider's cache.
    #[must_use]
    pub fn cache_write(self, tokens: u64) -> Self {
        Self {
            cache_write: Some(tokens),
            ..self
        }
    }

    /// How many of the tokens written to the cache are kept for an hour, which costs more.
    #[must_use]
    pub fn cache_write_1h(self, tokens: u64) -> Self {
        Self {
            cache_write_1h: Some(tokens),
            ..self
        }
    }

    /// How many of the output tokens were spent on reasoning.
    #[must_use]
    pub fn reasoning(self, tokens: u64) -> Self {
        Self {
            reasoning: Some(tokens),
            ..self
        }
    }

    /// Input and output tokens, with zero for what is not known.
    pub(crate) fn totals(self) -> (u64, u64) {
        (self.input.unwrap_or(0), self.output.unwrap_or(0))
    }

    /// Of two counts of the same tokens, the larger, so that a cap never passes on the smaller.
    pub(crate) fn at_least(self, other: Self) -> Self {
        let larger = if other.totals() > self.totals() {
            other
        } else {
            self
        };
        Self {
            input: self.input.max(other.input),
            output: self.output.max(other.output),
            ..larger
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let sum =
            |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        Self {
            input: sum(self.input, other.input),
            output: sum(self.output, other.output),
            cached: sum(self.cached, other.cached),
            cache_write: sum(self.cache_write, other.cache_write),
            cache_write_1h: sum(self.cache_write_1h, other.cache_write_1h),
            reasoning: sum(self.reasoning, other.reasoning),
        }
    }
}
