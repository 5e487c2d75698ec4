//! Reads the settings, starts the layer and export from them, and shuts both down.

mod assemble;
mod log;
mod log_fields;
mod metrics;
mod processor;
pub(crate) mod settings;
mod shutdown;
mod telemetry;

pub(crate) use assemble::start;
pub use assemble::{builder, init};
pub use processor::SpanProcessor;
pub use telemetry::Telemetry;
