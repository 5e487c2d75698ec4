//! A run that has not ended yet, with its sub-agents.

use turnscope::events::{Kind, Node, Row};

use super::event::shortened;
use super::window::Window;
use crate::amount::Amount;
use crate::findings::{Finding, FindingKind, findings};
use crate::money::{ModelTotals, Prices};
use crate::output::count;
use crate::read::key;
use crate::runs::run_failed;

/// What is known of the processes that write a run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Liveness {
    /// None has been seen alive. It died early, or it is a program that takes no lock.
    #[default]
    Unknown,
    Alive,
    /// One was alive, and now none is.
    Gone,
}

#[derive(Default)]
pub(super) struct ActiveRun {
    pub(super) id: String,
    /// The agent, or a proxy and its server.
    pub(super) agent: String,
    pub(super) is_proxy: bool,
    pub(super) start_us: Option<u64>,
    /// Without its start, its figures may lack earlier rows.
    pub(super) has_start: bool,
    /// The writer to ask after, for a run whose start was not read.
    pub(super) other_writer: Option<String>,
    pub(super) last_row_us: u64,
    pub(super) liveness: Liveness,
    pub(super) turns: u32,
    pub(super) calls: u64,
    pub(super) errors: u64,
    pub(super) models: ModelTotals,
    pub(super) window: Window,
    pub(super) findings: Vec<Finding>,
    /// For each finding, the key of the message that it was last told with.
    told_as: Vec<u64>,
    /// Whether rows have come since its findings were made.
    pub(super) has_news: bool,
    ended_badly: bool,
    /// None until an `evals.v1` row has come.
    failed_evaluation: Option<bool>,
    failed_last_evaluation: bool,
}

/// What is kept of a run that ended, for a late evaluation or its next part.
#[derive(Default)]
pub(super) struct EndedRun {
    /// Whether it is among the ended runs of the totals.
    pub(super) is_counted: bool,
    pub(super) failed_evaluation: bool,
    ended_badly: bool,
    took_us: u64,
    turns: u32,
    calls: u64,
    errors: u64,
    models: ModelTotals,
}

impl EndedRun {
    pub(super) fn failed(&self) -> bool {
        run_failed(self.ended_badly, false, self.failed_evaluation)
    }
}

impl ActiveRun {
    pub(super) fn ended(&self, at_us: u64, is_counted: bool) -> EndedRun {
        EndedRun {
            is_counted,
            failed_evaluation: self
                .failed_evaluation
                .unwrap_or(self.failed_last_evaluation),
            ended_badly: self.ended_badly,
            took_us: at_us.saturating_sub(self.start_us.unwrap_or(at_us)),
            turns: self.turns,
            calls: self.calls,
            errors: self.errors,
            models: self.models,
        }
    }

    /// Goes on from the figures of its earlier parts. Its clock leaves out the pause.
    pub(super) fn resume(&mut self, earlier: &EndedRun, start_us: Option<u64>) {
        self.start_us = start_us.map(|start| start.saturating_sub(earlier.took_us));
        self.failed_evaluation = earlier.failed_evaluation.then_some(true);
        (self.ended_badly, self.turns) = (earlier.ended_badly, earlier.turns);
        (self.calls, self.errors, self.models) = (earlier.calls, earlier.errors, earlier.models);
    }

    pub(super) fn new(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            ..Self::default()
        }
    }

    /// Takes what a span of the run, or of one of its sub-agents, says of the whole.
    pub(super) fn note(&mut self, node: &Node) {
        if node.row.run_id() != Some(&self.id) {
            return;
        }
        self.start_us = self.start_us.into_iter().chain(node.start_us).min();
        let turns = node.row.turn().map_or(0, |turn| turn.saturating_add(1));
        self.turns = self.turns.max(turns);
        let Row::Run(row) = &node.row else { return };
        // Where a harness and its proxies share a run id, the run is the harness's.
        if self.agent.is_empty() || (self.is_proxy && row.server.is_none()) {
            let agent = row.agent.as_deref().unwrap_or_default();
            self.is_proxy = row.server.is_some();
            self.agent = shortened(&match &row.server {
                Some(server) => format!("{agent} → {server}"),
                None => agent.to_owned(),
            });
        }
        self.ended_badly |= node.failure().is_some();
        self.failed_last_evaluation |= node.evaluations.iter().any(|row| row.failed());
    }

    pub(super) fn note_evaluation(&mut self, failed: bool) {
        *self.failed_evaluation.get_or_insert(false) |= failed;
    }

    /// The starts that await their ends, sub-agents' among them.
    pub(super) fn open_runs(&self) -> impl Iterator<Item = &Node> {
        let spans = self.window.open_spans();
        spans.filter(|node| node.kind == Kind::Run)
    }

    pub(super) fn writers(&self) -> impl Iterator<Item = &str> {
        let of_starts = self.open_runs().filter_map(|node| node.row.writer());
        of_starts.chain(self.other_writer.as_deref().filter(|_| !self.has_start))
    }

    pub(super) fn is_unfinished(&self) -> bool {
        let mut ids = self.open_runs().map(|node| node.row.run_id());
        ids.any(|id| id == Some(&self.id))
    }

    /// Whether it failed, once no more of it will come.
    pub(super) fn failed(&self) -> bool {
        let failed_evaluation = self
            .failed_evaluation
            .unwrap_or(self.failed_last_evaluation);
        run_failed(self.ended_badly, self.is_unfinished(), failed_evaluation)
    }

    /// A proxy's own run stays empty when its callers bring their runs.
    pub(super) fn is_idle_proxy(&self) -> bool {
        self.is_proxy && self.calls == 0
    }

    /// The innermost thing that it is doing: the open span that started last.
    pub(super) fn current_span(&self) -> Option<&Node> {
        let spans = self.window.open_spans();
        let within =
            spans.filter(|node| node.kind != Kind::Run || node.row.run_id() != Some(&self.id));
        within.max_by_key(|node| (node.start_us, node.kind != Kind::Turn))
    }

    pub(super) fn tokens(&self) -> Amount {
        Amount::tokens(&self.models, !self.has_start)
    }

    pub(super) fn cost(&self, prices: &Prices) -> Amount {
        Amount::cost(&self.models, !self.has_start, prices)
    }

    /// Such as `2 turns, 7 calls, 1 error, 920 tokens, cost $0.0123`.
    pub(super) fn totals(&self, prices: &Prices) -> String {
        let bound = if self.has_start { "" } else { "≥ " };
        let mut parts = vec![
            count(self.turns, "turn"),
            format!("{bound}{}", count(self.calls, "call")),
            format!("{bound}{}", count(self.errors, "error")),
        ];
        if self.models.calls > 0 {
            let is_partial = !self.has_start || self.open_runs().next().is_some();
            let tokens = Amount::tokens(&self.models, is_partial).text;
            let cost = Amount::cost(&self.models, is_partial, prices).text;
            parts.push(format!("{tokens} tokens, cost {cost}"));
        }
        parts.join(", ")
    }

    /// Makes its findings anew, and returns the positions of those to tell of. A finding is told
    /// when it arises; with no `running_at_us` the run is over, and one that grew is told again.
    pub(super) fn review(&mut self, running_at_us: Option<u64>) -> Vec<usize> {
        let mut found = Vec::new();
        for mut run in self.window.builder().finish().runs {
            if let Some(now_us) = running_at_us {
                run.mark_running(now_us, &|_| true);
            }
            found.extend(findings(&run, None));
        }
        found.retain(|finding| match finding.kind {
            // The evaluation has had a line of its own.
            FindingKind::FailedEvaluation => false,
            FindingKind::InFlight => running_at_us.is_none(),
            kind => kind.is_problem(),
        });
        let mut to_tell = Vec::new();
        let told_as = |(position, finding): (usize, &Finding)| {
            let mut earlier = self.findings.iter().zip(&self.told_as);
            let earlier = earlier.find(|(earlier, _)| is_same_finding(earlier, finding));
            let wording = key(&finding.message);
            match earlier {
                Some((_, &told)) if running_at_us.is_some() => return told,
                _ if self.told_as.contains(&wording) => {}
                _ => to_tell.push(position),
            }
            wording
        };
        let told_as = found.iter().enumerate().map(told_as).collect();
        (self.findings, self.told_as, self.has_news) = (found, told_as, false);
        to_tell
    }
}

/// A finding gains spans as the run goes on, and loses its first ones as the window moves.
fn is_same_finding(earlier: &Finding, later: &Finding) -> bool {
    let first = later.span_ids.first();
    earlier.kind == later.kind && first.is_none_or(|id| earlier.span_ids.contains(id))
}
