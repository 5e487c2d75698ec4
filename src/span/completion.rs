//! Reads a span's outcome from what its work returned.

use super::handle::Handle;
use crate::record::Outcome;

/// What traced work may return: a `Result`, whose `Err` fails the span, or `()`. A wait may also
/// return a `bool`, a `String` or an `Option`.
///
/// A tool's `Ok` must be `Serialize` and its `Err` must be `Display`, so that they can be sized.
/// For a run, turn or model call, `Err` must be `Debug`. Only the name of its type is recorded,
/// unless content is asked for.
#[diagnostic::on_unimplemented(
    message = "traced work must return a `Result` or `()`, not `{Self}`",
    note = "for a tool, `Ok` must be `Serialize` and `Err` must be `Display`; elsewhere `Err` must be `Debug`; `start()` takes any work"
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
