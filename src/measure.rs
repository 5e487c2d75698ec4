//! Sizes and hashes a value's compact JSON in one pass, without holding it.

use std::cell::RefCell;
use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};
use std::io::{self, Write};
use std::sync::LazyLock;

use serde::Serialize;
use serde_json::Serializer;
use serde_json::ser::{CompactFormatter, Formatter};
use sha2::{Digest, Sha256};

use crate::hex::Hex;

/// Random for each process and never stored, so that a hash does not give short arguments away.
static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Debug, Default)]
pub(crate) struct Measure {
    pub(crate) bytes: u64,
    /// The start of the JSON, as far as it was asked for.
    head: Vec<u8>,
    keep: usize,
}

impl Measure {
    /// None if the value cannot be serialised.
    pub(crate) fn of(value: &(impl Serialize + ?Sized), keep: usize) -> Option<Self> {
        let mut measure = Self {
            keep,
            ..Self::default()
        };
        serde_json::to_writer(&mut measure, value)
            .ok()
            .map(|()| measure)
    }

    /// Also gives a keyed hash that does not depend on the order of object keys.
    pub(crate) fn with_hash(value: &(impl Serialize + ?Sized), keep: usize) -> Option<(Self, u64)> {
        let state = RefCell::new(Unordered {
            current: SECRET.build_hasher(),
            waiting: [0; WAITING],
            waiting_len: 0,
            outer: Vec::new(),
        });
        let mut writer = Hashing {
            measure: Self {
                keep,
                ..Self::default()
            },
            state: &state,
        };
        value
            .serialize(&mut Serializer::with_formatter(
                &mut writer,
                Members(&state),
            ))
            .ok()?;
        let hash = state.borrow_mut().hasher().finish();
        Some((writer.measure, hash))
    }

    pub(crate) fn head(&self) -> Option<String> {
        (!self.head.is_empty()).then(|| String::from_utf8_lossy(&self.head).into_owned())
    }

    #[inline]
    fn count(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        if self.head.len() < self.keep {
            self.head
                .extend_from_slice(&bytes[..bytes.len().min(self.keep - self.head.len())]);
        }
    }
}

impl Write for Measure {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.count(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Ties an arguments hash to one run, so that equal arguments cannot be matched across runs.
pub(crate) fn hash_within(run_id: &str, hash: u64) -> u64 {
    SECRET.hash_one((run_id, hash))
}

pub(crate) fn sha256_hex(bytes: &[u8]) -> String {
    Hex::<64>::new(&Sha256::digest(bytes)).to_string()
}

/// Each member of an object is hashed alone, and the object by the sum of its members.
struct Unordered {
    current: DefaultHasher,
    outer: Vec<(DefaultHasher, u64)>,
    /// JSON comes in pieces of a few bytes, and each call to the hasher costs more than a copy.
    waiting: [u8; WAITING],
    waiting_len: usize,
}

const WAITING: usize = 256;

impl Unordered {
    #[inline]
    fn feed(&mut self, bytes: &[u8]) {
        match self
            .waiting
            .get_mut(self.waiting_len..self.waiting_len + bytes.len())
        {
            Some(room) => {
                room.copy_from_slice(bytes);
                self.waiting_len += bytes.len();
            }
            None => self.hasher().write(bytes),
        }
    }

    /// The hasher, having seen all that was fed.
    fn hasher(&mut self) -> &mut DefaultHasher {
        self.current
            .write(&self.waiting[..std::mem::take(&mut self.waiting_len)]);
        &mut self.current
    }

    fn restart(&mut self, hasher: DefaultHasher) -> &mut DefaultHasher {
        (self.current, self.waiting_len) = (hasher, 0);
        &mut self.current
    }
}

struct Hashing<'a> {
    measure: Measure,
    state: &'a RefCell<Unordered>,
}

impl Write for Hashing<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.state.borrow_mut().feed(bytes);
        self.measure.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Members<'a>(&'a RefCell<Unordered>);

impl Formatter for Members<'_> {
    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        CompactFormatter.begin_object(writer)?;
        let state = &mut *self.0.borrow_mut();
        let outer = state.hasher().clone();
        state.outer.push((outer, 0));
        Ok(())
    }

    fn begin_object_key<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        first: bool,
    ) -> io::Result<()> {
        CompactFormatter.begin_object_key(writer, first)?;
        self.0.borrow_mut().restart(SECRET.build_hasher());
        Ok(())
    }

    fn end_object_value<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        let state = &mut *self.0.borrow_mut();
        let member = state.hasher().finish();
        if let Some((_, sum)) = state.outer.last_mut() {
            *sum = sum.wrapping_add(member);
        }
        Ok(())
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        {
            let state = &mut *self.0.borrow_mut();
            if let Some((outer, sum)) = state.outer.pop() {
                state.restart(outer).write_u64(sum);
            }
        }
        CompactFormatter.end_object(writer)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde_json::{Value, json};

    use super::*;

    fn random_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let text = |rng: &mut fastrand::Rng| -> String {
            (0..rng.usize(..3))
                .map(|_| rng.choice(['a', '"', '\n', 'é', '語']).unwrap())
                .collect()
        };
        match rng.u32(..if depth == 0 { 3 } else { 5 }) {
            0 => Value::Null,
            1 => json!(rng.i32(-2..2)),
            2 => json!(text(rng).repeat(rng.choice([1, 1, 200]).unwrap())),
            3 => (0..rng.usize(..3))
                .map(|_| random_value(rng, depth - 1))
                .collect(),
            _ => Value::Object(
                (0..rng.usize(..4))
                    .map(|_| (text(rng), random_value(rng, depth - 1)))
                    .collect(),
            ),
        }
    }

    struct Reversed<'a>(&'a Value);

    impl Serialize for Reversed<'_> {
        fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            match self.0 {
                Value::Object(map) => {
                    out.collect_map(map.iter().rev().map(|(k, v)| (k, Reversed(v))))
                }
                Value::Array(items) => out.collect_seq(items.iter().map(Reversed)),
                scalar => scalar.serialize(out),
            }
        }
    }

    #[test]
    fn size_is_compact_json_and_only_equal_values_share_a_hash() {
        let mut rng = fastrand::Rng::with_seed(11);
        let mut seen = HashMap::new();
        for _ in 0..3000 {
            let value = random_value(&mut rng, 3);
            let (measure, hash) = Measure::with_hash(&value, 0).unwrap();
            assert_eq!(measure.bytes, value.to_string().len() as u64);
            assert_eq!(
                Measure::with_hash(&Reversed(&value), 0).unwrap().1,
                hash,
                "{value}"
            );
            assert_eq!(seen.entry(hash).or_insert_with(|| value.clone()), &value);
        }
    }
}
