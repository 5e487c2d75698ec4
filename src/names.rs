//! Names and ids, which are never redacted.

const MAX_NAME_BYTES: usize = 512;

/// A name or id, cut to a length that no real one reaches.
pub(crate) fn bounded(name: &str) -> String {
    name[..crate::redact::boundary_below(name, MAX_NAME_BYTES)].to_owned()
}
