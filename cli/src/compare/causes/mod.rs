//! Why figures got worse, as far as the rows tell.
//!
//! Each suspect, such as one tool's time for a call, is measured for every run like a figure. It is
//! a cause if it moved beyond chance, and accounts for a good part of a figure that got worse.

mod model;
mod outcomes;
mod search;
mod tools;

use anyhow::Result;

pub(crate) use self::search::Cause;
use self::search::Search;
use super::changes::Change;
use super::sides::Sides;
use super::verdict::{Measured, Verdict};
use crate::findings::FindingKind;

const CAUSES_NAMED: usize = 4;

/// The causes, the weightiest first. There is one at least if any figure got worse.
pub(super) fn causes(
    sides: &Sides<'_>,
    figures: &[Measured],
    changes: &[Change],
) -> Result<Vec<Cause>> {
    let Some(first) = figures.iter().find(|one| one.verdict == Verdict::Worse) else {
        return Ok(Vec::new());
    };
    let mut search = Search::new(sides, figures);
    outcomes::suspects(&mut search);
    tools::suspects(&mut search);
    model::suspects(&mut search, changes);
    let mut causes = search.into_causes();
    causes.truncate(CAUSES_NAMED);
    if causes.is_empty() {
        let run = first.sample.furthest_run(first.figure.worse_direction());
        causes.push(Cause::unexplained(
            changes,
            run.map(|nth| sides.after.run(nth)),
        ));
    }
    illustrate(&mut causes, sides)?;
    Ok(causes)
}

/// Gives each cause the finding that shows it in its run.
fn illustrate(causes: &mut [Cause], sides: &Sides<'_>) -> Result<()> {
    let wanting = causes.iter().filter(|cause| !cause.shown_by.is_empty());
    let mut positions: Vec<usize> = wanting.filter_map(|cause| cause.position).collect();
    positions.sort_unstable();
    positions.dedup();
    sides.after.each_tree(positions, |position, _, findings| {
        for cause in causes
            .iter_mut()
            .filter(|cause| cause.position == Some(position))
        {
            let of_kind = |&kind: &FindingKind| {
                let mut findings = findings.iter().filter(|finding| finding.kind == kind);
                findings.find(|finding| cause.subject.iter().all(|tool| finding.concerns(tool)))
            };
            let Some(finding) = cause.shown_by.iter().find_map(of_kind) else {
                continue;
            };
            cause.finding = Some(finding.message.clone());
            match finding.kind {
                FindingKind::Loop => cause.kind = "loop",
                FindingKind::DriftingLoop => cause.kind = "drifting_loop",
                _ => {}
            }
        }
    })?;
    Ok(())
}
