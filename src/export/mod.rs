//! Durable delivery of spans over OTLP.
//!
//! `delivery` queues spans and keeps the count. `batch` encodes them, `attempt` tries once
//! to send a batch over a `transport`, and `spool` keeps what could not be sent.

pub(crate) mod attempt;
pub(crate) mod backoff;
pub(crate) mod batch;
mod delivery;
mod metrics;
pub(crate) mod spool;
// `SendError` is public only through `admin`.
#[cfg_attr(not(feature = "cli"), allow(unreachable_pub, dead_code))]
pub(crate) mod transport;

pub(crate) use delivery::{Delivery, EXIT_LIMIT, Hooks};
