//! Values that are plainly of their key's type, read straight from the line.
//!
//! Short strings and numbers are nearly all that a row holds, and starting a JSON parser for each
//! would cost more than reading it. Anything else is left to the parser.

use jiter::Jiter;
use turnscope::events::ValueType;

/// A one in each byte.
const ONES: u64 = u64::from_le_bytes([1; 8]);

const POWERS_OF_TEN: [u64; 19] = {
    let (mut powers, mut exponent) = ([1; 19], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    Count(u64),
    Float(f64),
    Text(&'a str),
    /// A string with escapes, or an object of strings: valid, but not taken apart.
    Opaque,
}

/// The value that `text` starts with and its length; none if it takes the library's parser to
/// accept or refuse it. What follows the value is for the caller to check.
#[inline]
pub(super) fn read_value(text: &str, value_type: ValueType) -> Option<(Value<'_>, usize)> {
    let bytes = text.as_bytes();
    let word = |word: &[u8], value| bytes.starts_with(word).then_some((value, word.len()));
    match (*bytes.first()?, value_type) {
        (b'"', ValueType::Text) => match plain_string(text) {
            Some(string) => Some((Value::Text(string), string.len() + 2)),
            None => opaque(bytes, |json| json.next_str().ok().map(drop)),
        },
        (b'n', _) => word(b"null", Value::Null),
        (b't', ValueType::Bool) => word(b"true", Value::Bool(true)),
        (b'f', ValueType::Bool) => word(b"false", Value::Bool(false)),
        (b'0'..=b'9', ValueType::Float) => {
            float(text).map(|(number, length)| (Value::Float(number), length))
        }
        (b'0'..=b'9', _) => {
            let (number, length) = integer(bytes)?;
            let value = match value_type {
                ValueType::U64 => Value::Count(number),
                ValueType::U32 if number <= u32::MAX.into() => Value::Count(number),
                ValueType::Text => Value::Text(&text[..length]),
                _ => return None,
            };
            Some((value, length))
        }
        (b'{', ValueType::Map) => opaque(bytes, |json| {
            let mut has_more = json.next_object().ok()?.is_some();
            while has_more {
                json.next_str().ok()?;
                has_more = json.next_key().ok()?.is_some();
            }
            Some(())
        }),
        _ => None,
    }
}

/// The length of the value that `text` starts with, whatever its type.
#[inline]
pub(super) fn skip_value(text: &str) -> Option<usize> {
    let plain = text.starts_with('"').then(|| plain_string(text)).flatten();
    let any = || opaque(text.as_bytes(), |json| json.next_skip().ok()).map(|(_, length)| length);
    plain.map(|string| string.len() + 2).or_else(any)
}

fn opaque(
    bytes: &[u8],
    read: impl FnOnce(&mut Jiter<'_>) -> Option<()>,
) -> Option<(Value<'static>, usize)> {
    let mut json = Jiter::new(bytes);
    read(&mut json).map(|()| (Value::Opaque, json.current_index()))
}

/// The first eight of `bytes`, the first of them lowest. Past their end come zeros.
#[inline]
fn first_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes
            .iter()
            .rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// The string whose opening quote starts `text`, if it has no escapes.
#[inline]
fn plain_string(text: &str) -> Option<&str> {
    // The lowest bit set is in the first byte that is below `limit`.
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let (bytes, mut end) = (text.as_bytes(), 1);
    loop {
        let word = first_word(&bytes[end..]);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let special = equal(b'"') | equal(b'\\') | below(word, 0x20);
        end += special.trailing_zeros() as usize / 8;
        if special != 0 {
            return (bytes.get(end) == Some(&b'"')).then(|| &text[1..end]);
        }
    }
}

/// Reads digits onto the end of `number`, eight at a time, and returns how many there were.
#[inline]
fn digits(bytes: &[u8], number: &mut u64) -> usize {
    let mut length = 0;
    loop {
        // Each digit becomes its value, and any other byte 10 or more.
        let word = first_word(&bytes[length..]) ^ (ONES * u64::from(b'0'));
        let others = (word.wrapping_add(ONES * (0x80 - 10)) | word) & (ONES << 7);
        let count = others.trailing_zeros() / 8;
        // Joins neighbours into numbers of two digits, then four, then eight.
        let mut value = word.unbounded_shl(64 - 8 * count);
        value = (value * 10 + (value >> 8)) & 0x00ff_00ff_00ff_00ff;
        value = (value * 100 + (value >> 16)) & 0x0000_ffff_0000_ffff;
        value = (value * 10_000 + (value >> 32)) & 0xffff_ffff;
        *number = number
            .wrapping_mul(POWERS_OF_TEN[count as usize])
            .wrapping_add(value);
        length += count as usize;
        if count < 8 {
            return length;
        }
    }
}

/// A whole number with no leading zero, short enough not to have wrapped, and its length.
#[inline]
fn integer(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut number = 0;
    let length = digits(bytes, &mut number);
    let is_whole = !matches!(bytes.get(length), Some(b'.' | b'e' | b'E'));
    (is_whole && length <= 19 && (length == 1 || bytes[0] != b'0')).then_some((number, length))
}

#[inline]
fn float(text: &str) -> Option<(f64, usize)> {
    let (bytes, mut number) = (text.as_bytes(), 0);
    let whole = digits(bytes, &mut number);
    let has_point = bytes.get(whole) == Some(&b'.');
    let decimals = if has_point {
        digits(&bytes[whole + 1..], &mut number)
    } else {
        0
    };
    let length = whole + usize::from(has_point) + decimals;
    let is_plain = has_point == (decimals > 0) && (whole == 1 || bytes[0] != b'0');
    let number = match whole + decimals {
        _ if !is_plain || matches!(bytes.get(length), Some(b'e' | b'E')) => return None,
        // The very sum that the library's parser does.
        ..=19 => number as f64 / POWERS_OF_TEN[decimals] as f64,
        20..=30 => serde_json::from_str(&text[..length]).ok()?,
        _ => return None,
    };
    Some((number, length))
}

/// Stands for an object of texts. Whoever wants its members asks the library's parser.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Object;

/// A type that a key of a [`Brief`](super::Brief) has.
pub(super) trait FromValue<'a>: Sized {
    /// None for null. [`read_value`] gives no value of another type.
    fn from_value(value: Value<'a>) -> Option<Self>;
}

macro_rules! from_value {
    ($($ty:ty: $pattern:pat => $result:expr,)*) => {$(
        impl<'a> FromValue<'a> for $ty {
            #[inline]
            fn from_value(value: Value<'a>) -> Option<Self> {
                if let $pattern = value { Some($result) } else { None }
            }
        }
    )*};
}

from_value! {
    &'a str: Value::Text(text) => text,
    bool: Value::Bool(flag) => flag,
    f64: Value::Float(number) => number,
    u64: Value::Count(number) => number,
    u32: Value::Count(number) => number as u32,
    Object: Value::Opaque => Object,
}
