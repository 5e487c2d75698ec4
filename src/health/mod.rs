//! Counts and alerts: how the application learns that telemetry is not arriving.

mod alert;
mod alerts;
mod counts;

pub use alert::{Alert, AlertKind};
pub(crate) use alerts::{Alerts, Callback};
pub use counts::{Counts, Incomplete, SpanCounts};
