//! The rows of the events file, and how their values are read and written.

mod any;
#[cfg_attr(not(feature = "cli"), allow(dead_code, unreachable_pub))]
mod field;
mod schemas;
mod text;
mod timestamp;
mod value;

pub use any::{Row, Side};
#[cfg(feature = "cli")]
pub use field::ValueType;
pub(crate) use field::read_field;
pub(crate) use schemas::{ALERTS, EVALS, EVENTS, RUNS, SERVED, SPANS};
pub use schemas::{AlertRow, EvalRow, RunRow, SpanRow, ToolRow};
pub use text::{Text, TextMap};
pub(crate) use timestamp::{Timestamps, timestamp};
