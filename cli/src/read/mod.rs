//! The reader that every command shares: files in, each row's gist out.

mod brief;
mod damage;
mod files;
mod input;
mod once;
mod progress;
mod rotated;
mod scan;
mod skim;
mod value;

pub(crate) use brief::{Brief, CHANNELS, Offset, What};
pub(crate) use damage::{Damaged, DamagedLine};
pub(crate) use files::{FileArgs, protect};
pub(crate) use input::{Inputs, open_text};
pub(crate) use once::{Calls, Novelty, Seen, key};
