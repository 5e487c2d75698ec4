//! The expectations that take each run's tree: the order of its calls, and its findings.

use anyhow::Result;
use foldhash::HashMap;
use turnscope::events::{Kind, Run};

use super::expectations::Expectations;
use super::outcome::{Outcome, Status};
use crate::compare::{Comparison, RunSet};
use crate::findings::FindingKind;
use crate::output::count;
use crate::runs::MAX_ROWS_IN_A_TREE;

/// For one expectation, what each run that missed it did, by the run's position.
type Offences = HashMap<usize, String>;

pub(super) fn judge(
    expected: &Expectations,
    set: &RunSet<'_>,
    comparison: Option<&Comparison>,
) -> Result<Vec<Outcome>> {
    let (order, mut kinds) = (&expected.in_order, expected.forbid.clone());
    kinds.sort();
    kinds.dedup();
    if order.is_empty() && kinds.is_empty() {
        return Ok(Vec::new());
    }
    let (mut disorder, mut found) = (Offences::default(), vec![Offences::default(); kinds.len()]);
    let too_large = set.each_tree(set.runs().map(|run| run.position), |at, run, findings| {
        disorder.extend(out_of_order(run, order).map(|what| (at, what)));
        for (kind, offences) in kinds.iter().zip(&mut found) {
            let finding = findings.iter().find(|finding| finding.kind == *kind);
            offences.extend(finding.map(|finding| (at, finding.message.clone())));
        }
    })?;

    let outcome = |flag: String, offences: &Offences, offence: String| {
        let offenders = set
            .runs()
            .filter(|run| offences.contains_key(&run.position));
        let offenders: Vec<_> = offenders.collect();
        if offenders.is_empty() && !too_large.is_empty() {
            let runs = count(too_large.len(), "run");
            let message =
                format!("--{flag} can't be judged in {runs} of over {MAX_ROWS_IN_A_TREE} rows");
            return Outcome::new(flag, Status::Unknown, message);
        }
        let why = offenders.first().map(|run| offences[&run.position].clone());
        Outcome::of_each_run(flag, set, &offenders, &offence).because(why)
    };
    let mut outcomes = Vec::new();
    if !order.is_empty() {
        let offence = format!("did not call {}", order.join(", then "));
        outcomes.push(outcome(
            format!("in-order {}", order.join(",")),
            &disorder,
            offence,
        ));
    }
    for (kind, offences) in kinds.iter().zip(&found) {
        let (flag, offence) = (
            format!("forbid {kind}"),
            format!("had a finding of the kind {kind}"),
        );
        let mut changes = comparison.iter().flat_map(|comparison| &comparison.changes);
        let changed = changes.find(|change| change.kind == "tool_definition");
        outcomes.push(
            match changed.filter(|_| *kind == FindingKind::ToolChanged) {
                Some(change) => Outcome::new(flag, Status::Missed, change.message.clone()),
                None => outcome(flag, offences, offence),
            },
        );
    }
    Ok(outcomes)
}

/// Where `run` departs from `order`, if it does.
fn out_of_order(run: &Run, order: &[String]) -> Option<String> {
    let mut calls: Vec<_> = run
        .nodes()
        .filter(|node| node.kind == Kind::ToolCall)
        .collect();
    calls.sort_by_key(|call| call.start_us);
    let mut calls = calls.into_iter();
    let missing = order
        .iter()
        .position(|tool| !calls.any(|call| call.row.tool() == Some(tool)))?;
    Some(match missing {
        0 => format!("there was no call to {}", order[0]),
        _ => format!(
            "no call to {} came after {}",
            order[missing],
            order[missing - 1]
        ),
    })
}
