//! A run in one line.

use serde::Serialize;

use super::index::Index;
use super::run::RunInfo;
use crate::output;

#[derive(Serialize)]
pub(crate) struct Summary<'a> {
    pub(crate) run_id: Option<&'a str>,
    pub(crate) agent: Option<&'a str>,
    pub(crate) tenant: Option<&'a str>,
    pub(crate) start: Option<String>,
    pub(crate) outcome: Option<&'a str>,
    pub(crate) failed: bool,
    pub(crate) latency_ms: Option<f64>,
    pub(crate) turns: u32,
    pub(crate) calls: u64,
    pub(crate) errors: u64,
    pub(crate) tokens: Option<u64>,
}

impl<'a> Summary<'a> {
    pub(crate) fn new(index: &'a Index, run: &'a RunInfo) -> Self {
        Self {
            run_id: run.id.as_deref(),
            agent: index.names.text(run.agent),
            tenant: index.names.text(run.tenant),
            start: run.start_us().and_then(output::time),
            outcome: index.outcome(run),
            failed: run.failed(),
            latency_ms: run.latency_ms(),
            turns: run.turns,
            calls: run.counts.calls,
            errors: run.counts.errors,
            tokens: run.counts.tokens(),
        }
    }
}
