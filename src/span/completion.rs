//! Reads a span's outcome from what its work returned.

use std::fmt::Display;

use serde::Serialize;

use super::handle::Link;
use super::{Handle, ModelCall, Run, ToolCall, Turn};
use crate::outcome::Outcome;

/// What traced work may return: a `Result`, whose `Err` fails the span, or `()`.
///
/// A tool's `Ok` must be `Serialize` and its `Err` must be `Display`, so that they can be sized.
/// For other spans, only the name of the error's type is recorded.
#[diagnostic::on_unimplemented(
    message = "traced work must return a `Result` or `()`, not `{Self}`",
    note = "for a tool, `Ok` must be `Serialize` and `Err` must be `Display`; `start()` takes any work"
)]
pub trait Completion<K: Handle> {
    #[doc(hidden)]
    fn conclude(&self, span: &K) -> Outcome;
}

impl<K: Handle> Completion<K> for () {
    fn conclude(&self, _: &K) -> Outcome {
        Outcome::Ok
    }
}

impl<T: Serialize, E: Display> Completion<ToolCall> for Result<T, E> {
    fn conclude(&self, call: &ToolCall) -> Outcome {
        match self {
            Ok(result) => call.result(result),
            Err(error) => call.result(&format_args!("{error}")),
        }
        if self.is_ok() {
            Outcome::Ok
        } else {
            Outcome::Error
        }
    }
}

pub(super) fn conclude_by_type<T, E>(result: &Result<T, E>, link: &Link) -> Outcome {
    if result.is_ok() {
        return Outcome::Ok;
    }
    link.update(|live| {
        live.error_type
            .get_or_insert(std::any::type_name::<E>().into());
    });
    Outcome::Error
}

macro_rules! by_type {
    ($($kind:ty),*) => {$(
        impl<T, E> Completion<$kind> for Result<T, E> {
            fn conclude(&self, span: &$kind) -> Outcome {
                conclude_by_type(self, &span.0)
            }
        }
    )*};
}

by_type!(Run, Turn, ModelCall);
