//! A first pass, which sums up each run in a few numbers.

use anyhow::Result;
use foldhash::HashMap;

use super::names::{Name, Names};
use crate::read::{Brief, Calls, Damaged, Inputs, Seen, What, key};

/// One run, or all the calls outside any. Its counts include its sub-agents', but for `turns`.
#[derive(Default)]
pub(crate) struct RunInfo {
    pub(crate) id: Option<Box<str>>,
    /// The position of the run that it works for, if the files have that one.
    pub(crate) parent: Option<u32>,
    pub(crate) agent: Option<Name>,
    pub(crate) tenant: Option<Name>,
    /// Whether any of its rows has the sha that the index was built for.
    pub(super) has_sha: bool,
    /// The first outcome other than `ok` that one of its writers gave.
    bad_outcome: Option<Name>,
    failed_evaluation: bool,
    pub(crate) is_proxy: bool,
    pub(crate) trace_key: Option<u64>,
    /// The first start and the last end, in microseconds since 1970.
    pub(crate) extent_us: Option<(u64, u64)>,
    starts: u32,
    ends: u32,
    pub(crate) turns: u32,
    pub(crate) counts: Counts,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) rows: u64,
    pub(crate) calls: u64,
    pub(crate) errors: u64,
    pub(crate) model_calls: u64,
    input_tokens: u64,
    output_tokens: u64,
    lacks_usage: bool,
}

impl Counts {
    /// Input and output tokens, if there were model calls and all that succeeded gave their usage.
    pub(crate) fn tokens(&self) -> Option<u64> {
        let is_known = self.model_calls > 0 && !self.lacks_usage;
        is_known.then(|| self.input_tokens.saturating_add(self.output_tokens))
    }

    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.calls += other.calls;
        self.errors += other.errors;
        self.model_calls += other.model_calls;
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.lacks_usage |= other.lacks_usage;
    }

    fn add_call(&mut self, failed: bool) {
        self.calls += 1;
        self.errors += u64::from(failed);
    }
}

impl RunInfo {
    pub(crate) fn is_complete(&self) -> bool {
        self.ends > 0 && self.ends >= self.starts
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        self.ends < self.starts
    }

    /// A proxy's own run stays empty when its callers bring their runs.
    pub(crate) fn is_idle_proxy(&self) -> bool {
        self.is_proxy && self.counts.calls == 0
    }

    /// Whether anything went wrong: its outcome, its evaluation or a tool call.
    pub(crate) fn failed(&self) -> bool {
        let ended_badly = self.bad_outcome.is_some() || self.is_unfinished();
        ended_badly || self.failed_evaluation || self.counts.errors > 0
    }

    pub(crate) fn start_us(&self) -> Option<u64> {
        self.extent_us.map(|(start, _)| start)
    }

    pub(crate) fn latency_ms(&self) -> Option<f64> {
        self.extent_us
            .map(|(start, end)| (end - start) as f64 / 1e3)
    }
}

#[derive(Default)]
pub(crate) struct Index {
    pub(crate) runs: Vec<RunInfo>,
    pub(crate) names: Names,
    pub(crate) damaged: Damaged,
    positions: HashMap<u64, u32>,
}

/// Sub-agents nest far less deeply than this; only a cycle of ids goes further.
const MAX_ANCESTORS: usize = 100;

impl Index {
    /// `keep_loose` says which rows outside any run belong in the index.
    pub(super) fn build(
        inputs: &mut Inputs,
        sha: Option<&str>,
        keep_loose: impl Fn(&Brief<'_>) -> Result<bool> + Sync,
    ) -> Result<Self> {
        inputs.keep()?;
        let mut index = Self::default();
        let (mut seen, mut calls, mut parents) = (Seen::default(), Calls::default(), Vec::new());
        let damaged = inputs.scan(|row, _| {
            if row.run_id.is_none() && !keep_loose(row)? {
                return Ok(());
            }
            let position = index.note(row);
            let run = &mut index.runs[position];
            run.has_sha = run.has_sha || sha.is_some_and(|sha| row.has_sha(sha));
            match row.what {
                What::Call => {
                    if let Some((_, failed)) = calls.offer(row, (position, row.failed())) {
                        run.counts.add_call(failed);
                    }
                }
                What::ModelCall if seen.insert_row(row) => run.counts.add(model_call(row)),
                What::RunStart | What::RunEnd if seen.insert_row(row) => {
                    note_marker(run, row, &mut index.names);
                    parents.extend(row.parent_run_id.map(|id| (position, key(Some(id)))));
                }
                _ => {}
            }
            Ok(())
        })?;
        for (position, failed) in calls.rest() {
            index.runs[position].counts.add_call(failed);
        }
        index.link(parents);
        Ok(Self { damaged, ..index })
    }

    pub(crate) fn position(&self, run_id: Option<&str>) -> Option<usize> {
        self.positions.get(&key(run_id)).map(|&at| at as usize)
    }

    /// Sorts runs by their start, and those that share one as the files have them.
    pub(crate) fn order(&self, position: usize) -> (Option<u64>, usize) {
        (self.runs[position].start_us(), position)
    }

    /// The run at `position`, the run that it works for, and so on.
    pub(crate) fn lineage(&self, position: usize) -> impl Iterator<Item = usize> {
        let parent = |&at: &usize| self.runs[at].parent.map(|parent| parent as usize);
        std::iter::successors(Some(position), parent).take(MAX_ANCESTORS)
    }

    /// `ok`, `unfinished` or how it failed; none without run rows.
    pub(crate) fn outcome(&self, run: &RunInfo) -> Option<&str> {
        let unfinished = run.is_unfinished().then_some("unfinished");
        unfinished
            .or(self.names.text(run.bad_outcome))
            .or(run.is_complete().then_some("ok"))
    }

    /// Takes what any row says of its run, and returns the run's position.
    fn note(&mut self, row: &Brief<'_>) -> usize {
        let position = *self.positions.entry(key(row.run_id)).or_insert_with(|| {
            self.runs.push(RunInfo {
                id: row.run_id.map(Into::into),
                ..RunInfo::default()
            });
            self.runs.len() as u32 - 1
        }) as usize;
        let run = &mut self.runs[position];
        run.counts.rows += 1;
        run.turns = run
            .turns
            .max(row.turn.map_or(0, |turn| turn.saturating_add(1)));
        run.tenant = run.tenant.or_else(|| self.names.add(row.tenant));
        if let Some((start, end)) = row.extent_us() {
            let (first, last) = run.extent_us.unwrap_or((start, end));
            run.extent_us = Some((first.min(start), last.max(end)));
        }
        position
    }

    /// Ties sub-agents to their parents, and adds their counts to those.
    fn link(&mut self, parents: Vec<(usize, u64)>) {
        let mut own_counts = Vec::new();
        for (child, parent) in parents {
            let parent = self.positions.get(&parent).copied();
            let parent = parent.filter(|&at| self.lineage(at as usize).all(|at| at != child));
            if parent.is_some() && self.runs[child].parent.is_none() {
                self.runs[child].parent = parent;
                own_counts.push((child, self.runs[child].counts));
            }
        }
        for (child, counts) in own_counts {
            for ancestor in self.lineage(child).skip(1).collect::<Vec<_>>() {
                self.runs[ancestor].counts.add(counts);
            }
        }
    }
}

fn model_call(row: &Brief<'_>) -> Counts {
    let succeeded = row.outcome.is_none_or(|outcome| outcome == "ok");
    Counts {
        model_calls: 1,
        input_tokens: row.input_tokens.unwrap_or(0),
        output_tokens: row.output_tokens.unwrap_or(0),
        lacks_usage: succeeded && row.input_tokens.and(row.output_tokens).is_none(),
        ..Counts::default()
    }
}

fn note_marker(run: &mut RunInfo, row: &Brief<'_>, names: &mut Names) {
    // Where a harness and its proxies share a run id, the run is the harness's.
    let is_first = run.starts + run.ends == 0;
    if is_first || (run.is_proxy && row.server.is_none()) {
        run.agent = names.add(row.agent);
        run.trace_key = row.trace_id.map(key);
        run.is_proxy = row.server.is_some();
    }
    run.starts += u32::from(row.what == What::RunStart);
    run.ends += u32::from(row.what == What::RunEnd);
    let bad_outcome = row.outcome.filter(|&outcome| outcome != "ok");
    run.bad_outcome = run.bad_outcome.or_else(|| names.add(bad_outcome));
    run.failed_evaluation |= row.eval_verdict == Some("fail");
}
