//! Tells quickly that an event brings only text, as nearly all of a stream's do.

use memchr::memmem::Finder;

use crate::model::skim::{Cursor, Json};

pub(super) struct Sieve<const N: usize>([Finder<'static>; N]);

impl<const N: usize> Sieve<N> {
    /// `keys` are with their closing quotes.
    pub(super) fn new(keys: [&'static str; N]) -> Self {
        Self(keys.map(Finder::new))
    }

    /// Whether one of the keys may have a value other than null or false, at any depth.
    pub(super) fn catches(&self, json: Json<'_>) -> bool {
        self.0.iter().any(|key| {
            let mut rest = json.0;
            while let Some(at) = key.find(rest) {
                let mut cursor = Cursor::new(&rest[at + key.needle().len()..]);
                let is_key = cursor.eat(b':');
                rest = cursor.rest();
                if is_key && !matches!(rest.first(), Some(b'n' | b'f')) {
                    return true;
                }
            }
            false
        })
    }
}
