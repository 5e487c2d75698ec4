//! A second pass, which builds the trees of the picked runs and holds only those in progress.

use anyhow::Result;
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
    let rows = |at: usize| picked.index.runs[at].counts.rows;
    let mut rows_left: HashMap<usize, u64> = wanted.iter().map(|&at| (at, rows(at))).collect();
    let mut builders: HashMap<usize, TreeBuilder> = HashMap::default();
    let mut finish = |position: usize, builder: TreeBuilder| {
        let mut runs = builder.finish().runs.into_iter();
        let Some(mut run) = runs.next() else {
            return Ok(());
        };
        // Rows that make no node, such as those of a later kind, can leave a sub-agent apart.
        run.roots.extend(runs.flat_map(|run| run.roots));
        picked.index.live.mark(&mut run);
        each(position, run)
    };
    inputs.scan(|row, line| {
        let owner = picked.owner(row);
        let Some((position, left)) = owner.and_then(|at| Some((at, rows_left.get_mut(&at)?)))
        else {
            return Ok(());
        };
        let builder = builders.entry(position).or_default();
        line.row()?.into_iter().for_each(|row| builder.push(row));
        *left = left.saturating_sub(1);
        match (*left == 0).then(|| builders.remove(&position)).flatten() {
            Some(builder) => finish(position, builder),
            None => Ok(()),
        }
    })?;
    anyhow::ensure!(builders.is_empty(), "a file changed while being read");
    Ok(())
}
