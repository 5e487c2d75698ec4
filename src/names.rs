//! Names and ids, which are never redacted.

const MAX_NAME_BYTES: usize = 512;

/// Up to 24 bytes are held in place, so most names cost no allocation.
pub(crate) type Name = compact_str::CompactString;

/// A name or id, cut to a length that no real one reaches.
#[inline]
pub(crate) fn bounded<'a, T: From<&'a str>>(name: &'a str) -> T {
    name[..crate::redact::boundary_below(name, MAX_NAME_BYTES)].into()
}
