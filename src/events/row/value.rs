//! How each type of value is written into a row.

use super::text::{Text, TextMap};
use crate::measure::needs_escapes;

pub(crate) trait JsonValue {
    fn write_json(&self, out: &mut Vec<u8>);
}

impl JsonValue for Text<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        if needs_escapes(self.as_bytes()) {
            // Writing to a `Vec` cannot fail.
            let _ = serde_json::to_writer(out, &**self);
        } else {
            Plain(self).write_json(out);
        }
    }
}

/// Text that needs no escapes, such as hex digits, a time or a word of our own.
pub(crate) struct Plain<'a>(pub(crate) &'a str);

impl JsonValue for Plain<'_> {
    #[inline]
    fn write_json(&self, out: &mut Vec<u8>) {
        debug_assert!(!needs_escapes(self.0.as_bytes()));
        out.push(b'"');
        out.extend_from_slice(self.0.as_bytes());
        out.push(b'"');
    }
}

impl JsonValue for TextMap<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (position, (key, value)) in self.0.iter().enumerate() {
            if position > 0 {
                out.push(b',');
            }
            key.write_json(out);
            out.push(b':');
            value.write_json(out);
        }
        out.push(b'}');
    }
}

macro_rules! through_serde {
    ($($ty:ty),*) => {$(
        impl JsonValue for $ty {
            #[inline]
            fn write_json(&self, out: &mut Vec<u8>) {
                let _ = serde_json::to_writer(out, self);
            }
        }
    )*};
}

// serde_json writes a whole float as `2.0`, which keeps DuckDB from inferring integers.
through_serde!(bool, u32, u64, f64);
