//! What a [`Ledger`](super::Ledger) found.

use foldhash::HashMap;
use turnscope::events::Printable;

use super::gap::{Gap, GapKind};
use super::servers::ServerReport;
use crate::output::count;
use crate::read::key;

pub(super) const RUN_IDS_KEPT: usize = 100;

/// What the markers say, once all rows have been read.
#[derive(Default)]
pub(crate) struct Audit {
    /// In order of kind.
    pub(crate) gaps: Vec<Gap>,
    /// Whether any marker gives an outcome.
    pub(crate) any_completed: bool,
    /// How many runs there are, sub-agents and idle proxies apart.
    pub(crate) runs: usize,
    /// The first of their ids.
    pub(crate) run_ids: Vec<String>,
    /// How many of those runs ended badly.
    pub(crate) ended_badly: usize,
    /// How many of those did so before any tool call.
    pub(crate) ended_before_any_call: usize,
    pub(crate) servers: ServerReport,
    pub(super) bad_ends: Vec<BadEnd>,
    /// The runs with an end marker that gives no outcome.
    pub(super) without_outcome: Vec<u64>,
    pub(super) unended: Vec<Unended>,
}

/// An end marker whose outcome is not `ok`.
pub(super) struct BadEnd {
    pub(super) marker: u64,
    pub(super) run: u64,
    pub(super) is_sub_agent: bool,
    pub(super) outcome: Box<str>,
    pub(super) error_type: Option<Box<str>>,
}

/// A start marker with no end.
pub(super) struct Unended {
    pub(super) run_id: Box<str>,
    pub(super) writer: Option<Box<str>>,
    pub(super) server: Option<Box<str>>,
}

impl Audit {
    pub(super) fn count_run(&mut self, id: &str) {
        self.runs += 1;
        if self.run_ids.len() < RUN_IDS_KEPT {
            self.run_ids.push(id.to_owned());
        }
    }

    /// Takes the run id of each. In a run that never ended, an open call is no news.
    pub(super) fn add_open_calls(
        &mut self,
        calls: impl Iterator<Item = Option<Box<str>>>,
        noun: &str,
    ) {
        let mut by_run = HashMap::<_, u64>::default();
        calls.for_each(|run_id| *by_run.entry(run_id).or_default() += 1);
        for start in &self.unended {
            by_run.remove(&Some(start.run_id.clone()));
        }
        for (run_id, calls) in by_run {
            let whose = run_id
                .as_deref()
                .map(|id| format!(" in run {}", Printable(id)));
            let text = format!(
                "{} never ended{}",
                count(calls, noun),
                whose.unwrap_or_default()
            );
            self.gaps.push(Gap {
                kind: GapKind::OpenCall,
                text,
                run: key(run_id.as_deref()),
            });
        }
    }

    pub(super) fn add_gap(&mut self, kind: GapKind, run_id: &str, what: &str) {
        let text = Printable(&format!("run {run_id} {what}")).to_string();
        self.gaps.push(Gap {
            kind,
            text,
            run: key(Some(run_id)),
        });
    }
}
