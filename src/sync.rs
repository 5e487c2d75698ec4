//! Locks and threads that cannot take the agent down with them.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use opentelemetry::Context;

use crate::fork::Postponed;

/// Locks `mutex` even if a thread panicked while it held it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a named thread whose own work is never traced.
pub(crate) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    // A thread that is starting holds a lock of the standard library's, which a child needs too.
    let starting = Postponed::now();
    thread::Builder::new()
        .name(format!("turnscope-{name}"))
        .spawn(move || {
            let _untraced = Context::enter_telemetry_suppressed_scope();
            drop(starting);
            work();
        })
}
