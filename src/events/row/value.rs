//! How each type of value is written into a row.

use super::text::{Text, TextMap};
use crate::measure::needs_escapes;

pub(crate) trait JsonValue {
    fn write_json(&self, out: &mut Vec<u8>);
}

impl JsonValue for Text<'_> {
    #[inline(always)]
    fn write_json(&self, out: &mut Vec<u8>) {
        write_text(self, out);
    }
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    if needs_escapes(text.as_bytes()) {
        // Writing to a `Vec` cannot fail.
        let _ = serde_json::to_writer(out, text);
    } else {
        Plain(text).write_json(out);
    }
}

/// Text that needs no escapes, such as hex digits, a time or a word of our own.
pub(crate) struct Plain<'a>(pub(crate) &'a str);

impl JsonValue for Plain<'_> {
    #[inline]
    fn write_json(&self, out: &mut Vec<u8>) {
        debug_assert!(!needs_escapes(self.0.as_bytes()));
        out.push(b'"');
        // Most are span ids, and a copy of a known length needs no call.
        match <&[u8; 16]>::try_from(self.0.as_bytes()) {
            Ok(id) => out.extend_from_slice(id),
            Err(_) => out.extend_from_slice(self.0.as_bytes()),
        }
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

impl JsonValue for bool {
    #[inline]
    fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            true => out.extend_from_slice(b"true"),
            false => out.extend_from_slice(b"false"),
        }
    }
}

impl JsonValue for u64 {
    #[inline]
    fn write_json(&self, out: &mut Vec<u8>) {
        match *self {
            digit @ ..10 => out.push(b'0' + digit as u8),
            number => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        }
    }
}

impl JsonValue for u32 {
    #[inline]
    fn write_json(&self, out: &mut Vec<u8>) {
        u64::from(*self).write_json(out);
    }
}

/// A whole float is written as `2.0`, which keeps DuckDB from inferring integers.
impl JsonValue for f64 {
    fn write_json(&self, out: &mut Vec<u8>) {
        // Nearly all are milliseconds to the microsecond, whose digits need no search.
        let micros = (self * 1000.0 + 0.5) as u32;
        if (f64::from(micros) / 1000.0).to_bits() != self.to_bits() {
            let _ = serde_json::to_writer(out, self);
            return;
        }
        (micros / 1000).write_json(out);
        let [tenths, hundredths, thousandths] =
            [100, 10, 1].map(|unit| b'0' + (micros / unit % 10) as u8);
        out.extend_from_slice(&[b'.', tenths, hundredths, thousandths]);
        let zeros =
            usize::from(micros.is_multiple_of(10)) + usize::from(micros.is_multiple_of(100));
        out.truncate(out.len() - zeros);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_is_written_as_serde_json_writes_it() {
        let mut rng = fastrand::Rng::with_seed(4);
        let micros = (0..3000).chain((0..30_000).map(|at| rng.u64(..) >> (at % 64)));
        let others = [-0.0, -1.5, 0.0005, 1.0 / 3.0, f64::NAN, f64::INFINITY];
        for number in micros.map(|micros| micros as f64 / 1000.0).chain(others) {
            let mut written = Vec::new();
            number.write_json(&mut written);
            assert_eq!(written, serde_json::to_vec(&number).unwrap(), "{number}");
        }
    }
}
