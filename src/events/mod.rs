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

mod assemble;
mod field;
pub(crate) mod file;
pub(crate) mod journal;
mod lines;
mod parse;
pub(crate) mod row;
mod show;
mod text;
mod tree;
pub(crate) mod value;
mod waterfall;

pub use assemble::TreeBuilder;
pub use lines::{Block, Damage, Line, MAX_LINE_BYTES, Reader};
pub use parse::{Row, Side};
pub use row::{AlertRow, RunRow, SpanRow, ToolRow};
pub use show::{Millis, Printable};
pub use text::Text;
pub use tree::{Kind, Node, Run, State, Tree};
pub use waterfall::Waterfall;
