//! What a model call's row says about its tokens, and how far that can be believed.

use crate::read::Brief;

/// Cache reads and writes are parts of the input, and reasoning is part of the output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TokenCounts {
    pub(crate) input: u64,
    pub(crate) cached: u64,
    pub(crate) cache_write: u64,
    /// Part of `cache_write`.
    pub(crate) cache_write_1h: u64,
    pub(crate) output: u64,
    pub(crate) reasoning: u64,
}

impl TokenCounts {
    pub(crate) fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (sum, more) in [
            (&mut self.input, other.input),
            (&mut self.cached, other.cached),
            (&mut self.cache_write, other.cache_write),
            (&mut self.cache_write_1h, other.cache_write_1h),
            (&mut self.output, other.output),
            (&mut self.reasoning, other.reasoning),
        ] {
            *sum = sum.saturating_add(more);
        }
    }

    /// What rules these counts out, if anything does.
    fn contradiction(&self) -> Option<&'static str> {
        if self.cached.saturating_add(self.cache_write) > self.input {
            Some("more cached tokens than input tokens, which include them")
        } else if self.cache_write_1h > self.cache_write {
            Some("more one-hour cache writes than cache writes, which include them")
        } else if self.reasoning > self.output {
            Some("more reasoning tokens than output tokens, which include them")
        } else {
            (self.input == 0).then_some("0 input tokens")
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UsageState {
    Given,
    /// The provider answered with an error status and no usage, which is free.
    Refused,
    /// Some or all of it is missing, so the tokens are a lower bound.
    Missing,
    /// It cannot be true, for this reason.
    Impossible(&'static str),
}

/// A model call that ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ModelCall<'a> {
    pub(crate) provider: Option<&'a str>,
    /// The model that answered or, where the row doesn't say, the one requested.
    pub(crate) model: Option<&'a str>,
    pub(crate) requested_model: Option<&'a str>,
    pub(crate) start_us: Option<u64>,
    pub(crate) tokens: TokenCounts,
    pub(crate) usage: UsageState,
    /// Whether its outcome is `error`.
    pub(crate) failed: bool,
}

impl<'a> ModelCall<'a> {
    pub(crate) fn of(row: &Brief<'a>) -> Self {
        let tokens = TokenCounts {
            input: row.input_tokens.unwrap_or(0),
            cached: row.cached_tokens.unwrap_or(0),
            cache_write: row.cache_write_tokens.unwrap_or(0),
            cache_write_1h: row.cache_write_1h_tokens.unwrap_or(0),
            output: row.output_tokens.unwrap_or(0),
            reasoning: row.reasoning_tokens.unwrap_or(0),
        };
        Self {
            provider: row.provider,
            model: row
                .response_model
                .filter(|name| !name.is_empty())
                .or(row.model),
            requested_model: row.model,
            start_us: row.start(),
            tokens,
            usage: usage_state(row, &tokens),
            failed: row.outcome == Some("error"),
        }
    }

    pub(crate) fn lacks_usage(&self) -> bool {
        matches!(self.usage, UsageState::Missing | UsageState::Impossible(_))
    }
}

fn usage_state(row: &Brief<'_>, tokens: &TokenCounts) -> UsageState {
    let has_counts = row.input_tokens.is_some() && row.output_tokens.is_some();
    if row.outcome.is_some_and(|outcome| outcome != "ok") {
        // The body of a refusal may have been timed as a first chunk.
        let has_chunk = row.first_chunk_ms.is_some() && row.http_status < Some(400);
        let reply_began = has_chunk || row.error_type == Some("stream_cut");
        let used_nothing = *tokens == TokenCounts::default();
        if used_nothing && !reply_began && row.outcome == Some("error") {
            let status = row.http_status.or_else(|| row.error_type?.parse().ok());
            // With no status, a harness's explicit 0 and 0 is its word that nothing was billed.
            if status.map_or(has_counts, |status: u32| (400..600).contains(&status)) {
                return UsageState::Refused;
            }
        }
        // A stream gives its final counts at its end, which may be after its finish reason.
        let broke_off = row.outcome == Some("error") || row.finish_reason.is_none();
        if used_nothing || (reply_began && broke_off) {
            return UsageState::Missing;
        }
    }
    match tokens.contradiction() {
        _ if !has_counts => UsageState::Missing,
        Some(why) => UsageState::Impossible(why),
        None => UsageState::Given,
    }
}
