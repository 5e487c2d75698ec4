//! Changes in what the agent does that no figure shows: a case that broke, and a tool that it took
//! up or dropped.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::Change;
use super::rank_test::Direction;
use super::sides::Sides;
use crate::output::some_of;

/// The share of the runs that call a tool must move by this much, and be this unlikely by chance.
const LEAST_MOVE: f64 = 0.5;
const MAX_P_VALUE: f64 = 0.01;
const TOOLS_NAMED: usize = 5;

pub(super) fn habits(sides: &Sides<'_>) -> impl Iterator<Item = Change> + use<> {
    broken_cases(sides).into_iter().chain(tool_use(sides))
}

/// A case or two are too few runs to fail a check, and yet the first thing to look at.
fn broken_cases(sides: &Sides<'_>) -> Option<Change> {
    sides.cases?;
    let mut cases = BTreeMap::<&str, bool>::new();
    for is_after in [false, true] {
        for run in sides.runs(is_after) {
            if let Some(case) = run.case() {
                *cases.entry(case).or_insert(true) &= run.info.failed() == is_after;
            }
        }
    }
    cases.retain(|_, is_broken| *is_broken);
    let names = some_of(cases.keys(), cases.len());
    let noun = if cases.len() == 1 { "case" } else { "cases" };
    (!cases.is_empty()).then(|| Change {
        kind: "case_failed",
        message: format!("every run of the {noun} {names} failed, and none did before"),
        subject: Some(names),
    })
}

fn tool_use(sides: &Sides<'_>) -> Vec<Change> {
    let [before, after] = [sides.before, sides.after].map(|set| set.tool_shares());
    let tools: BTreeSet<&str> = before.keys().chain(after.keys()).copied().collect();
    let change = |tool: &str| {
        let [old, new] = [&before, &after].map(|shares| shares.get(tool).copied().unwrap_or(0.0));
        if (new - old).abs() < LEAST_MOVE {
            return None;
        }
        let sample = sides.sample(false, |run| {
            (!run.info.is_unfinished()).then(|| (run.tool(tool).calls > 0).into())
        });
        let direction = if new > old {
            Direction::Up
        } else {
            Direction::Down
        };
        let [old, new] = [old, new].map(|share| (100.0 * share).round());
        (sample.test()?.p_value(direction) <= MAX_P_VALUE).then(|| Change {
            kind: "tool_use",
            subject: Some(tool.into()),
            message: format!("{new}% of the runs called {tool}, against {old}% before"),
        })
    };
    tools
        .into_iter()
        .filter_map(change)
        .take(TOOLS_NAMED)
        .collect()
}
