//! The library, tested through its public API.

mod concurrency;
mod events_file;
mod foreign_spans;
mod metrics;
mod outcomes;
mod privacy;
mod reading;
mod settings;
mod spans;
mod subscribers;
mod support;
