//! What a secret or a personal detail looks like, whatever it is called.

mod account;
mod address;
mod key;
mod random;

pub(super) use key::{is_labelled, labels_public_value};
pub(super) use random::{is_hex, is_random, oddness};

/// Calls `hide` with each part of `text` that its shape gives away. `is_public` says that the text
/// is labelled as an id or a digest, so that its being random means nothing.
pub(super) fn find<'a>(text: &'a str, is_public: bool, hide: &mut impl FnMut(&'a str)) {
    key::find(text, is_public, hide);
    account::find(text, hide);
    address::find(text, hide);
}
