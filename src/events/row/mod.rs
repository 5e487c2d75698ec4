//! The rows of the events file, and how their values are read and written.

mod any;
mod field;
mod schemas;
mod text;
mod value;

pub use any::{Row, Side};
pub(crate) use field::read_field;
pub(crate) use schemas::{ALERTS, EVALS, EVENTS, RUNS, SERVED, SPANS};
pub use schemas::{AlertRow, EvalRow, RunRow, SpanRow, ToolRow};
pub use text::{Text, TextMap};
pub(crate) use value::timestamp;
