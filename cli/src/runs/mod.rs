//! Runs: what a file has of each, which of them a command is about, and whether they are whole.

mod index;
mod last;
mod ledger;
mod names;
mod select;
mod summary;
mod trees;

pub(crate) use index::{Index, RunInfo};
pub(crate) use ledger::{Counted, Ledger};
pub(crate) use names::{Name, Names};
pub(crate) use select::{Picked, SelectArgs};
pub(crate) use summary::Summary;
pub(crate) use trees::{MAX_ROWS_IN_A_TREE, each_tree};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ids {
    /// A gate must not judge `build-12` when asked for `build-1`.
    Exact,
    /// The start of a run id will do, or a whole trace id.
    Abbreviated,
}
