//! What is known about each kind of span.

use std::sync::Arc;

use opentelemetry::trace::SpanId;

use crate::events::Side;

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

    /// How many of the output tokens were spent on reasoning.
    #[must_use]
    pub fn reasoning(self, tokens: u64) -> Self {
        Self {
            reasoning: Some(tokens),
            ..self
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        let sum =
            |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        Self {
            input: sum(self.input, other.input),
            output: sum(self.output, other.output),
            cached: sum(self.cached, other.cached),
            cache_write: sum(self.cache_write, other.cache_write),
            reasoning: sum(self.reasoning, other.reasoning),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Detail {
    Run(RunDetail),
    Turn,
    Model(ModelDetail),
    Tool(ToolDetail),
    /// An MCP request other than a tool call. It has no row.
    Request(RequestDetail),
}

#[derive(Debug, Default)]
pub(crate) struct RunDetail {
    pub(crate) agent: String,
    pub(crate) goal: Option<String>,
    pub(crate) server: Option<String>,
    pub(crate) evaluation: Option<Evaluation>,
}

#[derive(Debug)]
pub(crate) struct Evaluation {
    pub(crate) name: String,
    pub(crate) score: f64,
    pub(crate) verdict: String,
}

#[derive(Debug, Default)]
pub(crate) struct ModelDetail {
    pub(crate) provider: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) purpose: Option<String>,
    pub(crate) finish_reason: Option<String>,
    pub(crate) usage: Usage,
    /// A framework's span below ours carries the usage, so ours must not repeat it.
    pub(crate) usage_on_child: bool,
    pub(crate) first_chunk_ms: Option<f64>,
    /// An inner wrapper of the same call has joined this span.
    pub(crate) joined: bool,
}

#[derive(Debug, Default)]
pub(crate) struct ToolDetail {
    pub(crate) name: String,
    pub(crate) server: Option<String>,
    /// None for an in-process tool, and for a call that the harness sends by its own means.
    pub(crate) side: Option<Side>,
    pub(crate) attempt: Option<u32>,
    /// The outermost side's span, if that is not this one.
    pub(crate) call_id: Option<SpanId>,
    /// Fingerprints of the files that the sides nearer the agent write to.
    pub(crate) callers_files: Vec<String>,
    pub(crate) bytes_in: Option<u64>,
    pub(crate) bytes_out: Option<u64>,
    pub(crate) structured_bytes: Option<u64>,
    /// A result came, though it may not have a size.
    pub(crate) has_result: bool,
    pub(crate) args_hash: Option<u64>,
    pub(crate) tools_sha: Option<Arc<str>>,
    pub(crate) label: Option<String>,
    pub(crate) model_call_id: Option<String>,
    pub(crate) refused: bool,
    pub(crate) retries_exhausted: bool,
    pub(crate) verified: Option<bool>,
    /// The span is one request of a call that goes on, such as an `input_required` round.
    pub(crate) unfinished: bool,
    /// An inner wrapper of the same call has joined this span.
    pub(crate) joined: bool,
}

#[derive(Debug, Default)]
pub(crate) struct RequestDetail {
    pub(crate) method: String,
    pub(crate) target: Option<String>,
    pub(crate) server: Option<String>,
    pub(crate) side: Option<Side>,
}

impl Detail {
    pub(crate) fn side(&self) -> Option<Side> {
        match self {
            Self::Tool(tool) => tool.side,
            Self::Request(request) => request.side,
            _ => None,
        }
    }

    /// Whether a run that waits for this span is at work, not stalled.
    pub(crate) fn is_call(&self) -> bool {
        !matches!(self, Self::Run(_) | Self::Turn)
    }
}
