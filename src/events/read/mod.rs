//! From the bytes of an events file to rows.

mod lines;
mod parse;

pub use lines::{Block, Damage, Line, MAX_LINE_BYTES, Reader};
