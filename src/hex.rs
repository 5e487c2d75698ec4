//! Ids as text, without an allocation.

use std::ops::Deref;

/// `DIGITS` lower-case hex digits.
/// Aligned, so that the check for UTF-8 goes by words.
#[repr(align(8))]
pub(crate) struct Hex<const DIGITS: usize>([u8; DIGITS]);

impl<const DIGITS: usize> Hex<DIGITS> {
    #[inline]
    pub(crate) fn new(bytes: &[u8]) -> Self {
        let mut digits = [b'0'; DIGITS];
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(bytes) {
            *pair = [digit(byte >> 4), digit(byte & 15)];
        }
        Self(digits)
    }
}

impl<const DIGITS: usize> Deref for Hex<DIGITS> {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}
