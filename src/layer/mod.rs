//! The `tracing` glue, the spans that are open, and the watchdog.

mod attempts;
mod bridge;
mod content;
pub(crate) mod discovery;
mod filter;
mod foreign;
mod foreign_span;
mod inferred_turn;
mod instruments;
mod live;
mod logged_usage;
mod public;
mod recorder;
pub(crate) mod tracer;
mod usage_totals;
mod watchdog;

pub(crate) use instruments::Instruments;
pub(crate) use live::{Exporter, LiveSpan, Start, State, Tracker};
pub use public::Layer;
pub(crate) use recorder::{Recorder, RecorderSettings, RowSink, SpanSink};
