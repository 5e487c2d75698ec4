//! Sizes and hashes of a value's compact JSON, which is never held.

mod escapes;
mod sizer;

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use serde::Serialize;
use serde_transcode::Transcoder;
use sha2::{Digest, Sha256};

pub(crate) use self::escapes::needs_escapes;
use self::sizer::Sizer;

/// Random for each process and never stored, so that a hash does not give short arguments away.
static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// None if the value cannot be serialised.
pub(crate) fn size(value: &(impl Serialize + ?Sized)) -> Option<u64> {
    measure(value, false).map(|(bytes, _)| bytes)
}

/// The hash does not depend on the order of object keys. Only [`hash_within`] may reveal it.
pub(crate) fn size_and_hash(value: &(impl Serialize + ?Sized)) -> Option<(u64, u64)> {
    measure(value, true)
}

fn measure(value: &(impl Serialize + ?Sized), hashes: bool) -> Option<(u64, u64)> {
    let mut sizer = Sizer::new(hashes);
    let hash = value.serialize(&mut sizer).ok()?;
    Some((sizer.bytes, hash))
}

/// The size and hash of JSON text, or of other text as a JSON string.
pub(crate) fn measure_text(text: &str) -> Option<(u64, u64)> {
    measure_json_or_text(text, true)
}

/// As [`measure_text`], with no hash.
pub(crate) fn size_of_text(text: &str) -> Option<u64> {
    measure_json_or_text(text, false).map(|(bytes, _)| bytes)
}

fn measure_json_or_text(text: &str, hashes: bool) -> Option<(u64, u64)> {
    let as_json = || {
        let mut json = serde_json::Deserializer::from_str(text);
        measure(&Transcoder::new(&mut json), hashes).filter(|_| json.end().is_ok())
    };
    // A parser's error costs more than measuring a short text.
    let first = text.trim_start().bytes().next();
    let may_be_json = matches!(
        first,
        Some(b'{' | b'[' | b'"' | b'-' | b'0'..=b'9' | b't' | b'f' | b'n')
    );
    may_be_json
        .then(as_json)
        .flatten()
        .or_else(|| measure(text, hashes))
}

/// Ties an arguments hash to one run, so that equal arguments cannot be matched across runs.
pub(crate) fn hash_within(run_id: &str, hash: u64) -> u64 {
    // One word is much quicker to take in than a text and a number.
    let run = foldhash::quality::FixedState::default().hash_one(run_id);
    SECRET.hash_one(u128::from(run) << 64 | u128::from(hash))
}

pub(crate) fn sha256_hex(bytes: &[u8]) -> String {
    const_hex::encode(Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashMap};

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
    fn every_shape_of_serde_measures_as_its_json_does() {
        #[derive(Serialize)]
        struct Unit;
        #[derive(Serialize)]
        struct Pair(u8, char);
        #[derive(Serialize)]
        enum Variant {
            Unit,
            Newtype(Option<f32>),
            Tuple(i64, Unit),
            Struct { pair: Pair, none: Option<()> },
        }
        let value = (
            [
                Variant::Unit,
                Variant::Newtype(Some(0.1)),
                Variant::Tuple(i64::MIN, Unit),
                Variant::Struct {
                    pair: Pair(1, '"'),
                    none: None,
                },
            ],
            BTreeMap::from([(7, f64::NAN), (-1, -1.25)]),
            (0..128).map(char::from).collect::<String>().repeat(9),
            std::ffi::CString::new("bytes").unwrap(),
            serde_json::value::to_raw_value(&true).unwrap(),
            std::net::Ipv4Addr::LOCALHOST,
        );
        let text = serde_json::to_string(&value).unwrap();
        let (bytes, hash) = size_and_hash(&value).unwrap();
        assert_eq!(bytes, text.len() as u64);
        let parsed: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(size_and_hash(&parsed), Some((bytes, hash)));
        assert_eq!(size(&i128::MIN), Some(40));
        assert_eq!(size(&BTreeMap::from([((1, 2), 3)])), None);
    }

    #[test]
    fn size_is_compact_json_and_only_equal_values_share_a_hash() {
        let mut rng = fastrand::Rng::with_seed(11);
        let mut seen = HashMap::new();
        for _ in 0..3000 {
            let value = random_value(&mut rng, 3);
            let (bytes, hash) = size_and_hash(&value).unwrap();
            assert_eq!(bytes, value.to_string().len() as u64);
            assert_eq!(size(&value), Some(bytes));
            assert_eq!(size_and_hash(&Reversed(&value)).unwrap().1, hash, "{value}");
            assert_eq!(seen.entry(hash).or_insert_with(|| value.clone()), &value);
        }
    }
}
