//! Which runs the page has room for, and their data.

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;

use super::drawing::Drawing;
use super::run::PageRun;
use super::sources::Sources;
use crate::findings::{Baselines, findings};
use crate::output::{count, thousands};
use crate::runs::{MAX_ROWS_IN_A_TREE, Picked, each_tree};

/// Together these keep the page under about 100 MB.
const MAX_RUNS: usize = 20_000;
const MAX_ROWS: u64 = 2 * MAX_ROWS_IN_A_TREE;

/// Its JSON cannot end a `<script>` element.
pub(super) struct Listing {
    /// An array of [`PageRun`], earliest first.
    pub(super) runs: String,
    /// A line for each [`Drawing`].
    pub(super) drawings: String,
    /// What was left out.
    pub(super) notes: Vec<String>,
}

impl Listing {
    pub(super) fn new(sources: &Sources<'_>) -> Result<Self> {
        let (picked, prices, index) = (sources.picked, sources.prices, &sources.picked.index);
        let mut notes = Vec::new();
        let mut listed = most_wanted(picked, &mut notes);
        let drawn = those_that_fit(picked, &listed, &mut notes);

        let baselines = Baselines::new(index);
        let (mut runs, mut drawings) = (HashMap::default(), String::new());
        each_tree(sources.inputs, picked, &drawn, |position, tree| {
            let info = &index.runs[position];
            let findings = findings(&tree, Some((info, &baselines)));
            let run = PageRun::new(index, info, prices).with_tree(&tree, findings, runs.len());
            runs.insert(position, embeddable(&run)?);
            drawings += &embeddable(&Drawing::new(&tree, prices))?;
            drawings.push('\n');
            Ok(())
        })?;
        listed.sort_by_key(|&at| index.order(at));
        let json = |at: &usize| match runs.remove(at) {
            Some(json) => Ok(json),
            None => embeddable(&PageRun::new(index, &index.runs[*at], prices)),
        };
        let runs = listed.iter().map(json).collect::<Result<Vec<_>>>()?;
        let runs = format!("[{}]", runs.join(","));
        Ok(Self {
            runs,
            drawings,
            notes,
        })
    }
}

fn embeddable(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c"))
}

/// The runs to list: the failed ones and then the others, each latest first.
fn most_wanted(picked: &Picked, notes: &mut Vec<String>) -> Vec<usize> {
    let info = |at: usize| &picked.index.runs[at];
    let mut runs: Vec<usize> = picked.runs.iter().rev().copied().collect();
    runs.retain(|&at| !info(at).is_bystander() || info(at).is_running);
    if let idle @ 1.. = picked.runs.len() - runs.len() {
        notes.push(format!(
            "Not counted or listed: {} that ended well and had no call.",
            count(idle, "proxy run")
        ));
    }
    runs.sort_by_key(|&at| !info(at).failed_so_far());
    if runs.len() > MAX_RUNS {
        let (room, all) = (thousands(MAX_RUNS as u64), thousands(runs.len() as u64));
        notes.push(format!(
            "The figures cover all {all} runs. The list has room for {room}: the failed runs first, then the latest."
        ));
        runs.truncate(MAX_RUNS);
    }
    runs
}

/// Those of `runs` that get a waterfall, the first before the later ones.
fn those_that_fit(picked: &Picked, runs: &[usize], notes: &mut Vec<String>) -> Vec<usize> {
    let mut room = MAX_ROWS;
    let fits = |&at: &usize| {
        let rows = picked.index.runs[at].counts.rows;
        let fits = rows <= room.min(MAX_ROWS_IN_A_TREE);
        room -= if fits { rows } else { 0 };
        fits
    };
    let fitting: Vec<usize> = runs.iter().copied().filter(fits).collect();
    if let left @ 1.. = runs.len() - fitting.len() {
        notes.push(format!(
            "The page has no room for the spans of {}, so the filters by finding, tool, sub-agent and trace miss them. Failed runs got room first.",
            count(left, "run")
        ));
    }
    fitting
}
