//! The events file: its rows, and how to read them.

pub(crate) mod row;
mod text;
pub(crate) mod value;

pub use row::{AlertRow, RunRow, SpanRow, ToolRow};
pub use text::Text;
