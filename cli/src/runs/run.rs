//! The model of one run that every command works with.

use super::names::Name;
use crate::money::{Cost, ModelTotals};
use crate::read::Offset;

/// The one definition of a failed run. A tool error or a failed sub-agent that the run recovered
/// from does not fail it.
pub(crate) fn run_failed(ended_badly: bool, never_ended: bool, failed_evaluation: bool) -> bool {
    ended_badly || never_ended || failed_evaluation
}

/// One run, or all the calls outside any. `counts` include its sub-agents'; the rest is its own.
#[derive(Default)]
pub(crate) struct RunInfo {
    pub(crate) id: Option<Box<str>>,
    /// The position of the run that it works for, if the files have that one.
    pub(crate) parent: Option<u32>,
    pub(crate) agent: Option<Name>,
    pub(crate) tenant: Option<Name>,
    pub(crate) is_proxy: bool,
    pub(crate) trace_key: Option<u64>,
    /// The first start and the last end, in microseconds since 1970.
    pub(crate) extent_us: Option<(u64, u64)>,
    /// How much of that lies between its ending and its being resumed.
    pub(super) paused_us: u64,
    pub(crate) turns: u32,
    pub(crate) counts: RunCounts,
    /// The last that any of its rows gave.
    pub(crate) prompt_sha: Option<Name>,
    pub(crate) tools_sha: Option<Name>,
    /// Each tool's name, with the hash of its definition.
    pub(crate) tool_shas: Vec<(Name, Name)>,
    pub(crate) attributes: Vec<(Name, Name)>,
    /// In the order of the files.
    pub(crate) evaluations: Vec<Evaluation>,
    /// The first outcome other than `ok` that one of its writers gave, and its `error_type`.
    pub(super) bad_outcome: Option<Name>,
    pub(crate) error_type: Option<Name>,
    /// The writers that started it and never ended it.
    pub(crate) unended_writers: Vec<Name>,
    pub(super) never_ended: bool,
    /// Whether one of `unended_writers` is alive.
    pub(crate) is_running: bool,
    pub(super) has_start: bool,
    pub(super) has_end: bool,
    pub(super) lacks_outcome: bool,
    /// Whether it is a proxy's failed start that a later start made good.
    pub(super) was_restarted: bool,
    /// Whether any of its rows has the sha that the index was built for.
    pub(super) has_sha: bool,
    /// Its first and last row about a span. None if only evaluations or alerts name it.
    pub(super) offsets: Option<(Offset, Offset)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Evaluation {
    pub(crate) name: Option<Name>,
    pub(crate) score: Option<f64>,
    pub(crate) verdict: Option<Name>,
    pub(crate) failed: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RunCounts {
    pub(crate) rows: u64,
    /// The first and the last of those rows.
    pub(super) lines: Option<(Offset, Offset)>,
    pub(crate) turns: u64,
    pub(crate) calls: u64,
    pub(crate) errors: u64,
    pub(crate) models: ModelTotals,
    /// Whether rows are missing or still to come, which makes every count a lower bound.
    pub(crate) is_partial: bool,
}

impl RunCounts {
    /// Input and output tokens, if there were model calls and all but failed ones gave their usage.
    pub(crate) fn tokens(&self) -> Option<u64> {
        let models = &self.models;
        let is_known = models.calls > 0 && models.without_usage == models.failed_without_usage;
        is_known.then(|| models.tokens.total())
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        other
            .lines
            .into_iter()
            .for_each(|lines| self.add_lines(lines));
        self.turns += other.turns;
        self.calls += other.calls;
        self.errors += other.errors;
        self.models.add(&other.models);
        self.is_partial |= other.is_partial;
    }

    pub(super) fn add_lines(&mut self, (first, last): (Offset, Offset)) {
        let so_far = self.lines.unwrap_or((first, last));
        self.lines = Some((so_far.0.min(first), so_far.1.max(last)));
    }

    pub(super) fn add_call(&mut self, failed: bool) {
        self.calls += 1;
        self.errors += u64::from(failed);
    }
}

impl RunInfo {
    pub(crate) fn is_complete(&self) -> bool {
        self.has_end && !self.never_ended
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        self.never_ended
    }

    /// A proxy's own run stays empty when its callers bring their runs.
    pub(crate) fn is_idle_proxy(&self) -> bool {
        self.is_proxy && self.counts.calls == 0
    }

    /// Whether it is left out wherever runs are counted: a proxy's run with no call that has not failed.
    pub(crate) fn is_bystander(&self) -> bool {
        self.is_idle_proxy() && !self.failed_so_far()
    }

    pub(crate) fn ended_badly(&self) -> bool {
        self.bad_outcome.is_some()
    }

    pub(crate) fn failed(&self) -> bool {
        self.failed_so_far() || self.never_ended
    }

    /// For the views: a running run has not failed by not having ended.
    pub(crate) fn failed_so_far(&self) -> bool {
        let failed_evaluation = self.evaluations.iter().any(|evaluation| evaluation.failed);
        run_failed(
            self.ended_badly(),
            self.never_ended && !self.is_running,
            failed_evaluation,
        )
    }

    /// With its sub-agents'. Unknown if the index was built without prices.
    pub(crate) fn cost(&self) -> Cost {
        let cost = self.counts.models.cost();
        if self.counts.is_partial {
            cost.or_more()
        } else {
            cost
        }
    }

    pub(crate) fn start_us(&self) -> Option<u64> {
        self.extent_us.map(|(start, _)| start)
    }

    /// From its start to its end, without its pauses.
    pub(crate) fn latency_ms(&self) -> Option<f64> {
        self.extent_us
            .map(|(start, end)| (end - start).saturating_sub(self.paused_us) as f64 / 1e3)
    }
}
