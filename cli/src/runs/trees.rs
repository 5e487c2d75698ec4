//! A second pass, which builds the trees of the picked runs and holds only those in progress.

use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::{Result, anyhow};
use foldhash::HashMap;
use turnscope::events::{Run, TreeBuilder};

use super::picked::Picked;
use crate::read::Inputs;

/// A tree takes about 2 KB a row.
pub(crate) const MAX_ROWS_IN_A_TREE: u64 = 500_000;

/// Hands `each` the tree of each of `wanted`, with its position, when its last row has been read.
pub(crate) fn each_tree(
    inputs: &Inputs,
    picked: &Picked,
    wanted: &[usize],
    mut each: impl FnMut(usize, Run) -> Result<()> + Send,
) -> Result<()> {
    // Drawing a tree costs about as much as reading it, so the two go on side by side.
    let (sender, whole_runs) = mpsc::sync_channel::<(usize, TreeBuilder)>(4);
    thread::scope(|scope| {
        let reading = scope.spawn(move || collect_rows(inputs, picked, wanted, &sender));
        for (position, builder) in whole_runs {
            let mut runs = builder.finish().runs.into_iter();
            let Some(mut run) = runs.next() else { continue };
            // Rows that make no node, such as those of a later kind, can leave a sub-agent apart.
            run.roots.extend(runs.flat_map(|run| run.roots));
            picked.index.live.mark(&mut run);
            each(position, run)?;
        }
        reading
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn collect_rows(
    inputs: &Inputs,
    picked: &Picked,
    wanted: &[usize],
    whole_runs: &SyncSender<(usize, TreeBuilder)>,
) -> Result<()> {
    let counts = |at: usize| &picked.index.runs[at].counts;
    let unread = wanted
        .iter()
        .map(|&at| (at, (counts(at).rows, TreeBuilder::default())));
    let mut unread: HashMap<usize, (u64, TreeBuilder)> = unread.collect();
    let stretches = wanted.iter().filter_map(|&at| counts(at).lines).collect();
    inputs.scan_within(stretches, |row, line| {
        let owner = picked.owner(row);
        let Some((position, (rows_left, builder))) =
            owner.and_then(|at| Some((at, unread.get_mut(&at)?)))
        else {
            return Ok(());
        };
        line.row()?.into_iter().for_each(|row| builder.push(row));
        *rows_left -= 1;
        if let Some((_, builder)) = (*rows_left == 0)
            .then(|| unread.remove(&position))
            .flatten()
        {
            whole_runs
                .send((position, builder))
                .map_err(|_| anyhow!("no more trees are wanted"))?;
        }
        Ok(())
    })?;
    anyhow::ensure!(unread.is_empty(), "a file changed while being read");
    Ok(())
}
