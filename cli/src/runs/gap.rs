//! Evidence that is missing.

use crate::output::{count, warn};

const GAPS_SHOWN: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GapKind {
    /// A damaged line that may belong to the runs.
    Damage,
    /// One of a run's writers never ended it.
    NeverEnded,
    /// A run has fewer rows than its marker declares.
    MissingRows,
    /// A run that ended has a call that never did.
    OpenCall,
    /// A `telemetry_gap` alert.
    Telemetry,
    /// A proxied server failed to start, or died before it answered a call.
    Server,
    /// A run's end doesn't say how it ended. Only a judge of runs needs to know.
    NoOutcome,
}

/// A reason why a gate cannot judge.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gap {
    pub(crate) kind: GapKind,
    /// Safe to print.
    pub(crate) text: String,
    /// The key of the run that it is about.
    pub(super) run: u64,
}

impl Gap {
    /// The texts of the first few of each kind, and how many more there are.
    pub(crate) fn describe(gaps: &[Self]) -> Vec<String> {
        let mut texts = Vec::new();
        for of_a_kind in gaps.chunk_by(|a, b| a.kind == b.kind) {
            // Damage comes shortened already.
            let shown = match of_a_kind[0].kind {
                GapKind::Damage => of_a_kind.len(),
                _ => of_a_kind.len().min(GAPS_SHOWN),
            };
            texts.extend(of_a_kind[..shown].iter().map(|gap| gap.text.clone()));
            let more = of_a_kind.len() - shown;
            texts.extend((more > 0).then(|| count(more, "more incomplete run")));
        }
        texts
    }

    /// For commands that go on regardless: warns of the gaps that make their figures too low.
    pub(crate) fn warn<'a>(gaps: impl IntoIterator<Item = &'a Self>) {
        let lowers_figures = |gap: &&Self| {
            matches!(
                gap.kind,
                GapKind::MissingRows | GapKind::OpenCall | GapKind::Telemetry
            )
        };
        let gaps: Vec<Self> = gaps.into_iter().filter(lowers_figures).cloned().collect();
        Self::describe(&gaps).into_iter().for_each(warn);
    }
}
