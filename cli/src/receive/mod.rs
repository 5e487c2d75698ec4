//! The commands that turn other programs' OTLP into rows.

pub(crate) mod import;
pub(crate) mod run;
mod setup;
