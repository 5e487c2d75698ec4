//! From the bytes of an events file to rows.

mod lines;
mod parse;

#[cfg(feature = "cli")]
pub use lines::{Block, Line};
pub use lines::{Damage, MAX_LINE_BYTES, Reader};
