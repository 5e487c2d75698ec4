//! From rows to runs, as trees of spans.

mod assemble;
mod node;
mod waterfall;

pub use assemble::TreeBuilder;
pub use node::{Kind, Node, Run, State, Tree};
pub use waterfall::Waterfall;
