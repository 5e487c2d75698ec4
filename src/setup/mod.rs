//! Puts the parts together, and takes them down again.

mod assemble;
mod log;
mod metrics;
mod processor;
mod telemetry;

pub(crate) use assemble::{Parts, scope};
pub use assemble::{builder, init};
pub use processor::SpanProcessor;
pub use telemetry::Telemetry;
