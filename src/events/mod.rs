//! The events file: its rows, and how to read them.
//!
//! [`Tree::parse`] turns a whole file into runs. [`Reader`] streams rows, goes on past damaged
//! lines, and can feed a [`TreeBuilder`].
//!
//! ```
//! use turnscope::events::{Kind, Tree};
//!
//! let file = br#"{"schema":"events.v1","tool":"Read","latency_ms":18.4,"ok":true}"#;
//! let tree = Tree::parse(file)?;
//! assert_eq!(tree.nodes().filter(|node| node.kind == Kind::ToolCall).count(), 1);
//! println!("{tree}");
//! # Ok::<_, turnscope::events::Damage>(())
//! ```

#[doc(hidden)]
pub mod liveness;
#[cfg_attr(not(feature = "cli"), allow(dead_code, unreachable_pub))]
mod read;
pub(crate) mod row;
#[cfg_attr(not(feature = "cli"), allow(unreachable_pub))]
mod show;
mod tree;
pub(crate) mod write;

pub use read::{Damage, MAX_LINE_BYTES, Reader};
pub use row::{AlertRow, EvalRow, Row, RunRow, Side, SpanRow, Text, TextMap, ToolRow};
pub use tree::{Kind, Node, Run, State, Tree, TreeBuilder, Waterfall};

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use {
    read::{Block, Line},
    row::ValueType,
    show::{Clock, Millis, Printable},
    tree::{CallSide, Lineage, SideRank},
};
