//! Ids as text, without an allocation.

use std::ops::Deref;

use const_hex::Buffer;

/// Two lower-case hex digits for each of `BYTES` bytes.
pub(crate) struct Hex<const BYTES: usize>(Buffer<BYTES>);

impl<const BYTES: usize> Hex<BYTES> {
    pub(crate) fn new(bytes: [u8; BYTES]) -> Self {
        let mut digits = Buffer::new();
        digits.format(&bytes);
        Self(digits)
    }
}

impl<const BYTES: usize> Deref for Hex<BYTES> {
    type Target = str;

    fn deref(&self) -> &str {
        self.0.as_str()
    }
}
