//! Random trace and span ids, and their text.

use std::sync::LazyLock;

use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};

use crate::fork::{self, PerProcess};

/// Room for `BYTES` bytes in lower-case hex, with no allocation.
pub(crate) type Hex<const BYTES: usize> = const_hex::Buffer<BYTES>;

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
