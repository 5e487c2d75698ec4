//! From rows to runs, as trees of spans.

mod assemble;
mod describe;
#[cfg_attr(not(feature = "cli"), allow(dead_code, unreachable_pub))]
mod lineage;
mod node;
#[cfg(feature = "cli")]
mod running;
#[cfg_attr(not(feature = "cli"), allow(unreachable_pub))]
mod sides;
mod waterfall;

pub use assemble::TreeBuilder;
pub use node::{Kind, Node, Run, State, Tree};
pub use waterfall::Waterfall;
#[cfg(feature = "cli")]
pub use {lineage::Lineage, sides::CallSide, sides::SideRank};
