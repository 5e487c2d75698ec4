//! The commands that turn other programs' OTLP into rows.

pub(crate) mod import;
mod jaeger_page;
pub(crate) mod run;
mod saved;
mod setup;
