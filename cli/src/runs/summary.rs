//! A run in one line.

use std::collections::BTreeMap;

use serde::Serialize;

use super::index::Index;
use super::run::{Evaluation, RunInfo};
use crate::amount::Amount;
use crate::money::Cost;
use crate::output;

#[derive(Serialize)]
pub(crate) struct Summary<'a> {
    pub(crate) run_id: Option<&'a str>,
    pub(crate) agent: Option<&'a str>,
    pub(crate) tenant: Option<&'a str>,
    pub(crate) start: Option<String>,
    pub(crate) outcome: Option<&'a str>,
    pub(crate) failed: bool,
    /// For a running run, its time so far. For one that never ended, up to its last row.
    pub(crate) latency_ms: Option<f64>,
    pub(crate) turns: u32,
    pub(crate) calls: u64,
    pub(crate) errors: u64,
    pub(crate) tokens: Option<u64>,
    /// The tokens that the rows give, whether or not those are all.
    least_tokens: Option<u64>,
    #[serde(flatten)]
    cost: Cost,
    pub(crate) attributes: BTreeMap<&'a str, &'a str>,
    pub(crate) evaluations: Vec<EvaluationSummary<'a>>,
    #[serde(skip)]
    is_unfinished: bool,
}

#[derive(Serialize)]
pub(crate) struct EvaluationSummary<'a> {
    pub(crate) name: Option<&'a str>,
    pub(crate) score: Option<f64>,
    pub(crate) verdict: Option<&'a str>,
    pub(crate) failed: bool,
}

impl<'a> Summary<'a> {
    pub(crate) fn new(index: &'a Index, run: &'a RunInfo) -> Self {
        let text = |name| index.names.text(name);
        let age_ms = |start_us: u64| {
            index
                .live
                .now_us
                .saturating_sub(start_us.saturating_add(run.paused_us)) as f64
                / 1e3
        };
        let tokens = Amount::tokens(&run.counts.models, run.counts.is_partial);
        let attributes = run.attributes.iter();
        let evaluation = |evaluation: &Evaluation| EvaluationSummary {
            name: text(evaluation.name),
            score: evaluation.score,
            verdict: text(evaluation.verdict),
            failed: evaluation.failed,
        };
        Self {
            run_id: run.id.as_deref(),
            agent: text(run.agent),
            tenant: text(run.tenant),
            start: run.start_us().and_then(output::time),
            outcome: run.is_running.then_some("running").or(index.outcome(run)),
            failed: run.failed_so_far(),
            latency_ms: match run.is_running {
                true => run.start_us().map(age_ms),
                false => run.latency_ms(),
            },
            turns: run.turns,
            calls: run.counts.calls,
            errors: run.counts.errors,
            tokens: run.counts.tokens().filter(|_| !tokens.is_lower_bound),
            least_tokens: tokens.value.map(|_| run.counts.models.tokens.total()),
            cost: run.cost(),
            attributes: attributes
                .filter_map(|&(key, value)| text(Some(key)).zip(text(Some(value))))
                .collect(),
            evaluations: run.evaluations.iter().map(evaluation).collect(),
            is_unfinished: run.is_unfinished(),
        }
    }

    pub(crate) fn time(&self) -> Amount {
        Amount::time(self.latency_ms, self.is_unfinished)
    }

    /// Its outcome for people, who would read `ok` as "did not fail".
    pub(crate) fn outcome_in_words(&self) -> &'a str {
        match self.outcome {
            Some("ok") if self.failed => "failed evaluation",
            outcome => outcome.unwrap_or_default(),
        }
    }
}
