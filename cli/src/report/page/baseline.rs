//! The comparison with `--baseline`, which the page then opens with.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::overview::file_names;
use super::sources::missing_evidence;
use crate::compare::{Comparison, RunSet, Verdict};
use crate::money::Prices;
use crate::read::FileArgs;
use crate::runs::{Ids, SelectArgs};

pub(in crate::report) struct Baseline {
    pub(super) files: String,
    pub(super) comparison: Comparison,
    /// What is missing from the baseline's files.
    pub(super) gaps: Vec<String>,
}

impl Baseline {
    /// Compares `set`, which `files` and `select` gave, with the runs in `paths`.
    pub(in crate::report) fn new(
        paths: &[PathBuf],
        set: &RunSet<'_>,
        files: &FileArgs,
        select: &SelectArgs,
        prices: &Prices,
    ) -> Result<Self> {
        let (files, select) = (files.others(paths), select.for_baseline());
        let before = RunSet::read(&files, &select, Ids::Abbreviated, prices);
        let before = before.context("the baseline")?;
        before.picked.warn().context("the baseline")?;
        ensure!(
            before.runs().len() > 0,
            "the baseline has no run to compare with"
        );
        ensure!(
            set.runs().len() > 0,
            "there is no run to compare with the baseline"
        );
        Ok(Self {
            files: file_names(before.inputs.paths()),
            comparison: Comparison::new(&before, set, &[])?,
            gaps: missing_evidence(&before.picked),
        })
    }

    /// The comparison's headline in two parts: the verdict, and the figures behind it.
    pub(super) fn headline(&self) -> (String, &str) {
        let headline = &self.comparison.headline;
        let (verdict, figures) =
            headline.split_at(headline.find([':', '(']).unwrap_or(headline.len()));
        let mut letters = verdict.trim_end().chars();
        let capital = letters.next().into_iter().flat_map(char::to_uppercase);
        (
            capital.chain(letters).collect(),
            figures.trim_start_matches([':', ' ']),
        )
    }

    /// What changed between the two, but for what a cause has named already.
    pub(super) fn other_changes(&self) -> impl Iterator<Item = &str> {
        let changes = self
            .comparison
            .changes
            .iter()
            .map(|change| &*change.message);
        changes.filter(|&change| {
            !self
                .comparison
                .causes
                .iter()
                .any(|cause| cause.message.contains(change))
        })
    }

    /// A class of the style sheet.
    pub(super) fn tone(&self) -> &'static str {
        match (self.comparison.is_worse(), self.comparison.too_few_runs) {
            (true, _) => "bad",
            (false, true) => "warn",
            (false, false) => "",
        }
    }

    pub(super) fn tone_of(&self, verdict: &Verdict) -> &'static str {
        match verdict {
            Verdict::Worse => "bad",
            Verdict::Better => "good",
            Verdict::Unclear => "warn",
            Verdict::Same | Verdict::Chance | Verdict::Unknown | Verdict::NotJudged => "",
        }
    }
}
