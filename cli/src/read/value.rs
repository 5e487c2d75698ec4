//! Values that are plainly of their key's type, read straight from the line.
//!
//! Short strings and numbers are nearly all that a row holds, and starting a JSON parser for each
//! would cost more than reading it. Anything else is left to the parser.

use jiter::Jiter;
use turnscope::events::ValueType;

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

/// The string whose opening quote starts `text`, if it has no escapes.
#[inline]
fn plain_string(text: &str) -> Option<&str> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let bytes = &text.as_bytes()[1..];
    let (words, tail) = bytes.as_chunks::<8>();
    let in_words = words.iter().enumerate().find_map(|(position, word)| {
        // The lowest bit set is in the first byte that is below `limit`.
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let special = equal(b'"') | equal(b'\\') | below(word, 0x20);
        (special != 0).then(|| position * 8 + special.trailing_zeros() as usize / 8)
    });
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..0x20);
    let length = in_words.or_else(|| Some(words.len() * 8 + tail.iter().position(is_special)?))?;
    (bytes[length] == b'"').then(|| &text[1..=length])
}

/// Reads digits onto the end of `number`, and returns how many there were.
#[inline]
fn digits(bytes: &[u8], number: &mut u64) -> usize {
    let digits = bytes.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |length, digit| {
        *number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
        length + 1
    })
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
        // Both sides of the division are exact, so the result is rounded correctly.
        ..=15 => number as f64 / 10_u64.pow(decimals as u32) as f64,
        16..=30 => text[..length].parse().ok()?,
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
