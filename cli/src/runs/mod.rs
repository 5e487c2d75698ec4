//! Runs: what a file has of each, which of them a command is about, and whether they are whole.

mod audit;
mod gap;
mod index;
mod last;
mod ledger;
mod live;
mod names;
mod pauses;
mod picked;
mod run;
mod select;
mod servers;
mod summary;
mod trees;

pub(crate) use audit::Audit;
pub(crate) use gap::{Gap, GapKind};
pub(crate) use index::Index;
pub(crate) use ledger::{Counted, Ledger};
pub(crate) use names::{Name, Names};
pub(crate) use pauses::{RunPart, pauses_us};
pub(crate) use picked::{Ids, Picked};
pub(crate) use run::{Evaluation, RunInfo, run_failed};
pub(crate) use select::{SelectArgs, join_last_to_its_number, parse_attribute, parse_time};
pub(crate) use summary::Summary;
pub(crate) use trees::{MAX_ROWS_IN_A_TREE, each_tree};
