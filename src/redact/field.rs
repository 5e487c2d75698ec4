//! What a text's key says about it.

use super::secret_name::{Secrecy, secrecy};
use super::shape;

/// What the key above a text says about it.
#[derive(Clone, Copy, Default)]
pub(super) struct Field {
    pub(super) secrecy: Option<Secrecy>,
    /// The key is that of an id or a digest.
    pub(super) is_public: bool,
    /// How many JSON strings the text is inside.
    pub(super) nesting: u8,
}

impl Field {
    pub(super) fn named(key: &str) -> Self {
        let is_public = shape::labels_public_value(key);
        Self {
            // Backends group by ids such as `session.id`.
            secrecy: secrecy(key).filter(|&secrecy| !is_public || secrecy > Secrecy::Possible),
            is_public,
            nesting: 0,
        }
    }
}
