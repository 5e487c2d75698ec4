//! Appending rows to the events file.

pub(crate) mod file;
pub(crate) mod journal;
mod pipe;
