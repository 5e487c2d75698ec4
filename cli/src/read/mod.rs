//! The reader that every command shares: files in, each row's gist out.

mod brief;
mod input;
mod once;
mod scan;
mod skim;

pub(crate) use brief::{Brief, CHANNELS, What};
pub(crate) use input::{FileArgs, Inputs, open_text, protect};
pub(crate) use once::{Calls, Seen, key};
pub(crate) use scan::Damaged;
