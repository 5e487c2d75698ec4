//! Splits text into runs, and identifiers into words, without allocating.

use std::ops::Range;

/// Longer than any word that we look up.
const MAX_WORD_BYTES: usize = 48;

/// The words of an identifier in any casing: `dbAPIKey_v2` has `db`, `API`, `Key`, `v` and `2`.
pub(super) fn words(identifier: &str) -> impl Iterator<Item = &str> {
    let mut rest = identifier;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| !c.is_alphanumeric());
        let bytes = rest.as_bytes();
        let starts_word = |at: usize, c: char| {
            let before = bytes[at - 1];
            let ends_acronym = before.is_ascii_uppercase()
                && bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            !c.is_alphanumeric()
                || c.is_ascii() != before.is_ascii() && (c >= '\u{2E80}' || is_wide(&rest[..at]))
                || c.is_ascii_digit() != before.is_ascii_digit()
                || c.is_ascii_uppercase() && (before.is_ascii_lowercase() || ends_acronym)
        };
        let mut chars = rest.char_indices().skip(1);
        let end = chars.find(|&(at, c)| starts_word(at, c));
        let word;
        (word, rest) = rest.split_at(end.map_or(rest.len(), |(at, _)| at));
        (!word.is_empty()).then_some(word)
    })
}

/// Whether `text` ends in a script such as Chinese, which puts no space before a Latin word.
pub(super) fn is_wide(text: &str) -> bool {
    text.chars().next_back().is_some_and(|c| c >= '\u{2E80}')
}

/// Calls `look_up` with `word` in lower case, or with nothing if it is too long to be known.
pub(super) fn lowercase<T>(word: &str, look_up: impl FnOnce(&str) -> T) -> T {
    if word
        .bytes()
        .all(|b| b.is_ascii() && !b.is_ascii_uppercase())
    {
        return look_up(word);
    }
    let (mut buffer, mut length) = ([0; MAX_WORD_BYTES], 0);
    for c in word.chars().flat_map(char::to_lowercase) {
        if length + c.len_utf8() > MAX_WORD_BYTES {
            return look_up("");
        }
        length += c.encode_utf8(&mut buffer[length..]).len();
    }
    look_up(str::from_utf8(&buffer[..length]).unwrap_or_default())
}

/// Defines a function that says whether a word, in any case, is one of those listed.
macro_rules! vocabulary {
    ($(#[$doc:meta])* $visibility:vis $name:ident: $($word:literal)*) => {
        $(#[$doc])*
        $visibility fn $name(word: &str) -> bool {
            $crate::redact::words::lowercase(word, |word| matches!(word, $($word)|*))
        }
    };
}
pub(super) use vocabulary;

/// The longest runs of bytes that `belongs` accepts. The `n` of `\n` and the digits of `%20` spell
/// a separator, so they start none.
pub(super) fn runs(text: &str, belongs: impl Fn(u8) -> bool) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        while !belongs(*bytes.get(at)?) {
            at += match bytes[at..] {
                [b'\\', b'n' | b'r' | b't' | b'\\', ..] => 2,
                [b'%', b'0'..=b'7', low, ..] if low.is_ascii_hexdigit() => 3,
                _ => 1,
            };
        }
        let start = at;
        at += bytes[at..].iter().take_while(|&&b| belongs(b)).count();
        Some(start..at)
    })
}

/// The start of `text`, as far as `belongs` holds.
pub(super) fn leading(text: &str, belongs: impl Fn(char) -> bool) -> &str {
    &text[..text.find(|c| !belongs(c)).unwrap_or(text.len())]
}

/// The end of `text`, as far back as `belongs` holds.
pub(super) fn trailing(text: &str, belongs: impl Fn(char) -> bool) -> &str {
    &text[text.trim_end_matches(belongs).len()..]
}

/// At most the first `bytes` of `text`. Every look ahead is bounded, so that a scan stays linear.
pub(super) fn head(text: &str, bytes: usize) -> &str {
    &text[..boundary_below(text, bytes)]
}

/// At most about the last `bytes` of `text`.
pub(super) fn tail(text: &str, bytes: usize) -> &str {
    &text[boundary_below(text, text.len().saturating_sub(bytes))..]
}

/// Where `part`, a slice of `text`, lies in it.
pub(super) fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

pub(super) fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\u{a0}')
}

pub(super) fn is_identifier(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The last character boundary at or below `index`.
pub(crate) fn boundary_below(text: &str, index: usize) -> usize {
    if index >= text.len() {
        return text.len();
    }
    (0..=index)
        .rfind(|&i| text.is_char_boundary(i))
        .unwrap_or(0)
}
