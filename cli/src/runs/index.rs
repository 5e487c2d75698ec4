//! The first pass over the files, which sums up each run.

use foldhash::HashMap;
use turnscope::events::{EvalRow, Line, Lineage, Printable, Row, TextMap};

use super::audit::Audit;
use super::gap::{Gap, GapKind};
use super::ledger::{Counted, Ledger};
use super::live::LiveWriters;
use super::names::{Name, Names};
use super::pauses::{RunPart, pauses_us};
use super::run::{Evaluation, RunInfo};
use crate::money::{ModelTotals, Prices};
use crate::read::{Brief, Calls, Damaged, Novelty, Seen, What, key};

/// Every run of the files. A run is known by its position in `runs`.
#[derive(Default)]
pub(crate) struct Index {
    pub(crate) runs: Vec<RunInfo>,
    pub(crate) names: Names,
    pub(crate) damaged: Damaged,
    pub(super) live: LiveWriters,
    pub(super) gaps: Vec<Gap>,
    /// Each sub-agent with its parent. A parent comes before its own sub-agents.
    pub(super) sub_agents: Vec<(usize, usize)>,
    /// By the key of the run id.
    pub(super) positions: HashMap<u64, u32>,
}

impl Index {
    pub(crate) fn position(&self, run_id: Option<&str>) -> Option<usize> {
        self.position_of_key(key(run_id))
    }

    pub(super) fn position_of_key(&self, run: u64) -> Option<usize> {
        self.positions.get(&run).map(|&at| at as usize)
    }

    /// Sorts runs by their start, and those that share one as the files have them.
    pub(crate) fn order(&self, position: usize) -> (Option<u64>, usize) {
        (self.runs[position].start_us(), position)
    }

    /// `ok`, `unfinished`, `restarted` or how it failed; none if no run row says.
    pub(crate) fn outcome(&self, run: &RunInfo) -> Option<&str> {
        let restarted = run.was_restarted && run.is_idle_proxy();
        (run.is_unfinished().then_some("unfinished"))
            .or(self.names.text(run.bad_outcome))
            .or(restarted.then_some("restarted"))
            .or((run.is_complete() && !run.lacks_outcome).then_some("ok"))
    }

    pub(crate) fn attribute(&self, run: &RunInfo, key: &str) -> Option<&str> {
        let key = self.names.find(key)?;
        let (_, value) = run.attributes.iter().find(|(name, _)| *name == key)?;
        self.names.text(Some(*value))
    }

    fn run_mut(&mut self, run: u64) -> Option<&mut RunInfo> {
        let position = self.position_of_key(run)?;
        Some(&mut self.runs[position])
    }
}

pub(super) struct IndexBuilder<'a> {
    index: Index,
    sha: Option<&'a str>,
    prices: Option<&'a Prices>,
    seen: Seen,
    /// Each call's run, and whether it failed.
    calls: Calls<(usize, bool)>,
    ledger: Ledger,
    /// A marker's start, its run, and the id of the parent that it names.
    links: Vec<(Option<u64>, usize, Name)>,
    /// Every marker that has a time, with its run.
    parts: Vec<(usize, RunPart)>,
    /// The `eval_*` keys of end markers, for the runs that turn out to have no evaluation rows.
    marker_evaluations: Vec<(usize, Evaluation)>,
}

impl<'a> IndexBuilder<'a> {
    pub(super) fn new(sha: Option<&'a str>, prices: Option<&'a Prices>) -> Self {
        Self {
            index: Index::default(),
            sha,
            prices,
            seen: Seen::default(),
            calls: Calls::default(),
            ledger: Ledger::new(Counted::Both),
            links: Vec::new(),
            parts: Vec::new(),
            marker_evaluations: Vec::new(),
        }
    }

    /// Returns the position of the row's own run, and whether a call's row counts.
    pub(super) fn add(&mut self, row: &Brief<'_>, line: Line<'_>) -> (usize, Novelty) {
        let runs = &mut self.index.runs;
        let position = *self
            .index
            .positions
            .entry(key(row.run_id))
            .or_insert_with(|| {
                runs.push(RunInfo {
                    id: row.run_id.map(Into::into),
                    ..RunInfo::default()
                });
                runs.len() as u32 - 1
            }) as usize;
        runs[position].counts.rows += 1;
        runs[position].counts.add_lines((row.offset, row.offset));
        if row.what.is_span() {
            self.add_span(position, row);
        }
        let counts = &mut self.index.runs[position].counts;
        let novelty = match row.what {
            What::Call => self.calls.classify(row, || (position, row.failed())),
            _ => Novelty::Counts,
        };
        if novelty == Novelty::Copy || !self.ledger.add(row, line) {
            return (position, Novelty::Copy);
        }
        match row.what {
            What::Call if novelty == Novelty::Counts => counts.add_call(row.failed()),
            What::ModelCall => counts.models.add(&ModelTotals::of(row, self.prices)),
            What::RunStart | What::RunEnd if self.seen.insert_row(row) => {
                self.add_marker(position, row, line)
            }
            What::Evaluation => self.add_evaluation(position, row, line),
            _ => {}
        }
        (position, novelty)
    }

    /// Takes what any span says of its run.
    fn add_span(&mut self, position: usize, row: &Brief<'_>) {
        let (run, names) = (&mut self.index.runs[position], &mut self.index.names);
        run.offsets = Some((
            run.offsets.map_or(row.offset, |(first, _)| first),
            row.offset,
        ));
        run.turns = run
            .turns
            .max(row.turn.map_or(0, |turn| turn.saturating_add(1)));
        run.tenant = run.tenant.or_else(|| names.add(row.tenant));
        run.has_sha = run.has_sha || self.sha.is_some_and(|sha| row.has_sha(sha));
        // A tool row has the hash of its own server's tools, so a marker's is preferred.
        for (known, given) in [
            (&mut run.prompt_sha, row.prompt_sha),
            (&mut run.tools_sha, row.tools_sha),
        ] {
            if known.is_none() || row.what == What::RunEnd {
                *known = names.add(given).or(*known);
            }
        }
        if let Some((start, end)) = row.extent_us() {
            let (first, last) = run.extent_us.unwrap_or((start, end));
            run.extent_us = Some((first.min(start), last.max(end)));
        }
    }

    fn add_marker(&mut self, position: usize, row: &Brief<'_>, line: Line<'_>) {
        let (run, names) = (&mut self.index.runs[position], &mut self.index.names);
        // Where a harness and its proxies share a run id, the run is the harness's.
        let is_first = !run.has_start && !run.has_end;
        if is_first || (run.is_proxy && row.server.is_none()) {
            run.agent = names.add(row.agent);
            run.trace_key = row.trace_id.map(key);
            run.is_proxy = row.server.is_some();
        }
        run.has_start |= row.what == What::RunStart;
        run.has_end |= row.what == What::RunEnd;
        self.parts.extend(row.extent_us().map(|(start_us, end_us)| {
            let end_us = (row.what == What::RunEnd).then_some(end_us);
            (
                position,
                RunPart {
                    is_proxy: row.server.is_some(),
                    start_us,
                    end_us,
                },
            )
        }));
        let parent = names.add(row.parent_run_id);
        self.links
            .extend(parent.map(|parent| (row.start(), position, parent)));

        let has_more = row.attributes.or(row.tool_shas).is_some()
            || row.eval_name.or(row.eval_verdict).is_some()
            || row.eval_score.is_some();
        if let Some(Ok(Some(Row::Run(marker)))) = has_more.then(|| line.row()) {
            let is_final = row.what == What::RunEnd;
            merge(
                &mut run.attributes,
                marker.attributes.as_ref(),
                is_final,
                names,
            );
            merge(
                &mut run.tool_shas,
                marker.tool_shas.as_ref(),
                is_final,
                names,
            );
            let last = marker
                .last_evaluation()
                .map(|last| (position, evaluation(&last, names)));
            self.marker_evaluations.extend(last);
        }
    }

    fn add_evaluation(&mut self, position: usize, row: &Brief<'_>, line: Line<'_>) {
        let is_new = row.start_us.is_none() || self.seen.insert(key(line.bytes()));
        if let Some(Ok(Some(Row::Eval(row)))) = is_new.then(|| line.row()) {
            let evaluation = evaluation(&row, &mut self.index.names);
            self.index.runs[position].evaluations.push(evaluation);
        }
    }

    pub(super) fn finish(mut self, damaged: Damaged) -> Index {
        let mut index = Index {
            damaged,
            ..self.index
        };
        self.ledger.settle_open_calls(&self.calls);
        for (position, failed) in self.calls.rest() {
            index.runs[position].counts.add_call(failed);
        }
        self.marker_evaluations
            .retain(|&(at, _)| index.runs[at].evaluations.is_empty());
        for (position, evaluation) in self.marker_evaluations {
            index.runs[position].evaluations.push(evaluation);
        }
        self.parts.sort_by_key(|&(position, _)| position);
        for parts in self.parts.chunk_by(|a, b| a.0 == b.0) {
            let pauses = pauses_us(parts.iter().map(|&(_, part)| part).collect());
            index.runs[parts[0].0].paused_us = pauses.iter().map(|(start, end)| end - start).sum();
        }
        apply_audit(&mut index, self.ledger.close());
        roll_up(&mut index, self.links);
        index
    }
}

fn evaluation(row: &EvalRow<'_>, names: &mut Names) -> Evaluation {
    Evaluation {
        name: names.add(row.name.as_deref()),
        score: row.score,
        verdict: names.add(row.verdict.as_deref()),
        failed: row.failed(),
    }
}

/// Adds `more` to `pairs`. Where both have a key, `more` wins if it `is_final`.
fn merge(
    pairs: &mut Vec<(Name, Name)>,
    more: Option<&TextMap<'_>>,
    is_final: bool,
    names: &mut Names,
) {
    let more = more.into_iter().flat_map(TextMap::iter);
    let more = more.filter_map(|(key, value)| names.add(Some(key)).zip(names.add(Some(value))));
    let at = if is_final { 0 } else { pairs.len() };
    pairs.splice(at..at, more);
    pairs.sort_by_key(|&(key, _)| key);
    pairs.dedup_by_key(|&mut (key, _)| key);
    pairs.shrink_to_fit();
}

/// Tells each run how it ended, and whether it is whole.
fn apply_audit(index: &mut Index, audit: Audit) {
    for end in audit.bad_ends.iter().rev() {
        let outcome = index.names.add(Some(&end.outcome));
        let error_type = index.names.add(end.error_type.as_deref());
        if let Some(run) = index.run_mut(end.run) {
            (run.bad_outcome, run.error_type) = (outcome, error_type);
        }
    }
    for start in &audit.unended {
        let writer = index.names.add(start.writer.as_deref());
        if let Some(run) = index.run_mut(key(Some(&*start.run_id))) {
            run.unended_writers.extend(writer);
        }
    }
    for &run in audit.servers.cleared.values() {
        index
            .run_mut(run)
            .into_iter()
            .for_each(|run| run.was_restarted = true);
    }
    for gap in &audit.gaps {
        if let Some(run) = index.run_mut(gap.run) {
            run.never_ended |= gap.kind == GapKind::NeverEnded;
            run.counts.is_partial |= gap.kind != GapKind::Server;
        }
    }
    index.gaps = audit.gaps;
    for key in audit.without_outcome {
        if let Some(run) = index.run_mut(key).filter(|run| !run.lacks_outcome) {
            run.lacks_outcome = true;
            let id = Printable(run.id.as_deref().unwrap_or_default());
            let (kind, text) = (
                GapKind::NoOutcome,
                format!("the end of run {id} has no `outcome`"),
            );
            index.gaps.push(Gap {
                kind,
                text,
                run: key,
            });
        }
    }
}

/// Ties sub-agents to their parents, and adds their counts to those.
fn roll_up(index: &mut Index, links: Vec<(Option<u64>, usize, Name)>) {
    let mut found = Vec::new();
    for (start_us, run, parent_id) in links {
        let parent = index.position(index.names.text(Some(parent_id)));
        let parent = parent.filter(|&at| index.runs[at].offsets.is_some());
        found.extend(parent.map(|parent| (start_us, run, parent)));
    }
    index.sub_agents = Lineage::new(found).sub_agents().collect();
    for run in &mut index.runs {
        run.counts.turns = run.turns.into();
    }
    for &(run, parent) in index.sub_agents.iter().rev() {
        index.runs[run].parent = Some(parent as u32);
        let counts = index.runs[run].counts;
        index.runs[parent].counts.add(&counts);
    }
}
