//! The library, tested through its public API.

mod reading;
mod support;
