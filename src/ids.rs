//! Random trace and span ids.

use std::sync::LazyLock;

use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};

use crate::fork::{self, PerProcess};

/// A forked child inherits the generator's state, and would repeat its parent's ids without this.
fn salt() -> u64 {
    static SALT: LazyLock<PerProcess<u64>> = LazyLock::new(|| PerProcess::new(0));
    *SALT.get_or(fork::random)
}

pub(crate) fn span_id() -> SpanId {
    let random = u64::from_be_bytes(RandomIdGenerator::default().new_span_id().to_bytes());
    (random ^ salt()).into()
}

pub(crate) fn trace_id() -> TraceId {
    let random = u128::from_be_bytes(RandomIdGenerator::default().new_trace_id().to_bytes());
    (random ^ u128::from(salt())).into()
}
