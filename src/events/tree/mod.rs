//! From rows to runs, as trees of spans.

mod assemble;
mod describe;
mod node;
#[cfg(feature = "cli")]
mod running;
mod waterfall;

pub use assemble::TreeBuilder;
pub use node::{Kind, Node, Run, State, Tree};
pub use waterfall::Waterfall;
