//! Durable delivery of spans over OTLP.
//!
//! `delivery` queues spans and keeps the count. `batch` encodes them, `courier` makes one attempt
//! to send a batch over a `transport`, and `spool` keeps what could not be sent.

pub mod admin;
mod backoff;
mod batch;
mod courier;
mod delivery;
mod metrics;
mod settings;
mod spool;
mod transport;

pub(crate) use delivery::{Delivery, Hooks};
pub use settings::{Export, Protocol};
pub(crate) use settings::{ExportDefaults, ExportSettings};
