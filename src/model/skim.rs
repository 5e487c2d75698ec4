//! Looks into JSON without checking, copying or unescaping it.
//!
//! A conversation is mostly long strings that nothing here needs to read, and `serde_json` stops at
//! each of their escapes. Text that is no JSON yields nothing or nonsense, but never a panic.

use std::borrow::Cow;

/// One value's bytes. What is absent is empty, so that look-ups can be chained.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Json<'a>(pub(crate) &'a [u8]);

impl<'a> Json<'a> {
    /// The values of these keys, in one pass.
    pub(crate) fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let (mut values, mut cursor) = ([Self::default(); N], Cursor::new(self.0));
        if cursor.eat(b'{') {
            while let Some(key) = cursor.next_key() {
                let value = cursor.skip();
                if let Some(index) = keys.iter().position(|wanted| wanted.as_bytes() == key) {
                    values[index] = value;
                }
            }
        }
        values
    }

    /// The value of `key`. It reads no further than that.
    pub(crate) fn get(self, key: &str) -> Self {
        let mut cursor = Cursor::new(self.0);
        if cursor.eat(b'{') {
            while let Some(found) = cursor.next_key() {
                let value = cursor.skip();
                if found == key.as_bytes() {
                    return value;
                }
            }
        }
        Self::default()
    }

    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let mut cursor = Cursor::new(self.0);
        let is_array = cursor.eat(b'[');
        std::iter::from_fn(move || (is_array && cursor.has_item()).then(|| cursor.skip()))
    }

    /// Neither absent nor null.
    pub(crate) fn exists(self) -> bool {
        !matches!(self.0, b"" | b"null")
    }

    pub(crate) fn is_true(self) -> bool {
        self.0 == b"true"
    }

    /// A string as it is spelled, to compare with a known word.
    pub(crate) fn word(self) -> &'a [u8] {
        match self.0 {
            [b'"', word @ .., b'"'] => word,
            _ => b"",
        }
    }

    /// A string, unless it is empty.
    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        match self.word() {
            b"" => None,
            word if word.contains(&b'\\') => serde_json::from_slice(self.0).ok().map(Cow::Owned),
            word => str::from_utf8(word).ok().map(Cow::Borrowed),
        }
    }

    pub(crate) fn count(self) -> Option<u64> {
        str::from_utf8(self.0).ok()?.parse().ok()
    }
}

/// A place in JSON text. Every step moves it on, so loops over it end.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// What is left, from the next token on.
    #[inline]
    pub(crate) fn rest(&mut self) -> &'a [u8] {
        while let [..=b' ', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest
    }

    /// The bytes passed since [`rest`](Self::rest) was `start`.
    pub(crate) fn since(&self, start: &'a [u8]) -> Json<'a> {
        Json(&start[..start.len() - self.rest.len()])
    }

    #[inline]
    pub(crate) fn eat(&mut self, byte: u8) -> bool {
        let found = self.rest().first() == Some(&byte);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    /// Inside an object, moves to the next value, or past the object's end.
    #[inline]
    pub(crate) fn next_key(&mut self) -> Option<&'a [u8]> {
        self.eat(b',');
        if self.rest().first() != Some(&b'"') {
            self.eat(b'}');
            return None;
        }
        let key = self.take(string_length(self.rest));
        self.eat(b':').then(|| key.word())
    }

    /// Inside an array, moves to the next item, or past the array's end.
    pub(crate) fn has_item(&mut self) -> bool {
        self.eat(b',');
        !self.eat(b']') && !self.rest.is_empty()
    }

    /// Passes one value.
    #[inline]
    pub(crate) fn skip(&mut self) -> Json<'a> {
        let length = match self.rest() {
            [] => 0,
            [b'"', ..] => string_length(self.rest),
            [b'{' | b'[', ..] => nested_length(self.rest),
            [_, rest @ ..] => {
                let is_inside = |byte: &&u8| !matches!(byte, b',' | b'}' | b']' | ..=b' ');
                1 + rest.iter().take_while(is_inside).count()
            }
        };
        self.take(length)
    }

    #[inline]
    fn take(&mut self, length: usize) -> Json<'a> {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        Json(taken)
    }
}

/// The length of the string that `bytes` starts with, with its quotes.
#[inline]
fn string_length(bytes: &[u8]) -> usize {
    let mut from = 1;
    while let Some(offset) = find_quote(&bytes[from..]) {
        let quote = from + offset;
        let before = bytes[..quote].iter().rev();
        if before.take_while(|&&byte| byte == b'\\').count() % 2 == 0 {
            return quote + 1;
        }
        from = quote + 1;
    }
    bytes.len()
}

/// Most strings are keys, which end before a call of `memchr` would have begun.
#[inline]
fn find_quote(bytes: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 255;
    if let Some(head) = bytes.first_chunk() {
        let zero_at_quotes = u128::from_le_bytes(*head) ^ (ONES * u128::from(b'"'));
        let zeros = zero_at_quotes.wrapping_sub(ONES) & !zero_at_quotes & (ONES << 7);
        if zeros != 0 {
            return Some(zeros.trailing_zeros() as usize / 8);
        }
    }
    memchr::memchr(b'"', bytes)
}

/// The length of the object or array that `bytes` starts with.
fn nested_length(bytes: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => at += string_length(&bytes[at..]) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    bytes.len()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn random_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let characters = ['a', '"', '\\', '}', ']', ',', '\n', '語', '#'];
        let length = rng.usize(..30);
        match rng.u32(..if depth == 0 { 3 } else { 5 }) {
            0 => [Value::Null, json!(true), json!(-1.5e-9)][length % 3].clone(),
            1 => json!(rng.u64(..)),
            2 => String::from_iter((0..length).filter_map(|_| rng.choice(characters))).into(),
            3 => Value::from_iter((0..length % 4).map(|_| random_value(rng, depth - 1))),
            _ => (0..length % 4)
                .map(|key| (format!("key{key}"), random_value(rng, depth - 1)))
                .collect(),
        }
    }

    fn assert_same(json: Json<'_>, value: &Value) {
        assert_eq!(serde_json::from_slice::<Value>(json.0).unwrap(), *value);
        assert_eq!(json.count(), value.as_u64());
        let text = value.as_str().filter(|text| !text.is_empty());
        assert_eq!(json.text().as_deref(), text);
        assert_eq!(json.items().count(), value.as_array().map_or(0, Vec::len));
        for (index, item) in json.items().enumerate() {
            assert_same(item, &value[index]);
        }
        for (key, member) in value.as_object().into_iter().flatten() {
            assert_same(json.get(key), member);
            let [absent, picked] = json.pick(["absent", key]);
            assert_eq!((absent.exists(), picked.0), (false, json.get(key).0));
        }
    }

    #[test]
    fn it_finds_what_serde_json_finds_and_survives_any_cut() {
        let mut rng = fastrand::Rng::with_seed(12);
        for _ in 0..1000 {
            let value = random_value(&mut rng, 3);
            for text in [format!("{value}"), format!("{value:#}")] {
                assert_same(Json(text.as_bytes()), &value);
                let (head, tail) = text.as_bytes().split_at(rng.usize(..text.len()));
                for part in [Json(head), Json(tail)] {
                    assert!(part.items().count() <= text.len());
                    assert!(part.get("key1").0.len() <= text.len());
                }
            }
        }
    }
}
