//! A `tracing` layer for AI agent harnesses.

mod config;
pub mod events;
mod export;
mod health;
mod redact;
mod sync;

pub use config::ConfigError;
pub use export::{Export, Protocol};
pub use health::{Alert, AlertKind, Counts, Incomplete, SpanCounts};
