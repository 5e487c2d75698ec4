//! How each type of value is written into a row.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

use super::text::Text;

pub(crate) trait JsonValue {
    fn write_json(&self, out: &mut Vec<u8>);
}

impl JsonValue for Text<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        if needs_escapes(self.as_bytes()) {
            // Writing to a `Vec` cannot fail.
            let _ = serde_json::to_writer(out, &**self);
        } else {
            out.push(b'"');
            out.extend_from_slice(self.as_bytes());
            out.push(b'"');
        }
    }
}

/// Ids and names need none. A chunk of fixed size is checked in one vector step.
fn needs_escapes(text: &[u8]) -> bool {
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    let in_chunk = |chunk: &[u8; 16]| {
        chunk
            .iter()
            .fold(false, |any, &byte| any | is_special(byte))
    };
    match text.last_chunk() {
        Some(last) => in_chunk(last) || text.as_chunks().0.iter().any(in_chunk),
        None => text.iter().any(|&byte| is_special(byte)),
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

/// `time` as the `ts` key has it: UTC, milliseconds, `Z`.
pub(crate) fn timestamp(time: SystemTime) -> String {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    PRINTER.timestamp_to_string(&Timestamp::try_from(time).unwrap_or_default())
}
