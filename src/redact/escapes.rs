//! A text as a terminal or a browser shows it, so that colours and escapes hide no secret's name.

use std::ops::Range;

use super::words::{head, leading};

/// How an escape character is written: as itself, and in logs and source code.
const ESCAPE: [&str; 6] = ["\x1b", "\\x1b", "\\u001b", "\\u{1b}", "\\033", "\\e"];
/// The longest that a colour code or an entity can be.
const MAX_ESCAPE_BYTES: usize = 48;

/// A text without colour codes, and with `%22` and `&quot;` decoded.
pub(super) struct Unescaped {
    pub(super) text: String,
    /// Each escape's place in `text`, and where it ended in the source.
    escapes: Vec<(Range<usize>, usize)>,
}

impl Unescaped {
    /// `None` if `source` has no escape.
    pub(super) fn new(source: &str) -> Option<Self> {
        let (mut text, mut escapes, mut done) = (String::new(), Vec::new(), 0);
        for (at, byte) in source.bytes().enumerate() {
            if matches!(byte, b'\x1b' | b'\\' | b'%' | b'&')
                && at >= done
                && let Some((length, meaning)) = escape(head(&source[at..], MAX_ESCAPE_BYTES))
            {
                text.push_str(&source[done..at]);
                let start = text.len();
                text.extend(meaning);
                done = at + length;
                escapes.push((start..text.len(), done));
            }
        }
        (done > 0).then(|| Self {
            text: text + &source[done..],
            escapes,
        })
    }

    /// Where `range` of the text stands in the source. Colour codes around it are left out.
    pub(super) fn in_source(&self, range: Range<usize>) -> Range<usize> {
        let shift = |at: usize, escapes_before: usize| match self.escapes[..escapes_before].last() {
            Some((place, source_end)) => source_end + (at - place.end),
            None => at,
        };
        let before_start = (self.escapes).partition_point(|(place, _)| place.end <= range.start);
        let before_end = (self.escapes).partition_point(|(place, _)| place.start < range.end);
        shift(range.start, before_start)..shift(range.end, before_end)
    }
}

/// The length of the escape that `text` starts with, and the ASCII character that it stands for.
fn escape(text: &str) -> Option<(usize, Option<char>)> {
    let ascii = |digits: &str, radix| {
        let code = u8::from_str_radix(digits, radix).ok();
        code.filter(u8::is_ascii).map(char::from)
    };
    if let Some(rest) = text.strip_prefix('%') {
        let digits = rest.get(..2).filter(|digits| !digits.starts_with('+'))?;
        return Some((3, Some(ascii(digits, 16)?)));
    }
    if let Some(rest) = text.strip_prefix('&') {
        let (name, _) = rest.split_once(';')?;
        let meaning = match name {
            "quot" => '"',
            "apos" => '\'',
            "amp" => '&',
            "lt" => '<',
            "gt" => '>',
            _ => match name.strip_prefix("#x") {
                Some(digits) => ascii(digits, 16)?,
                None => ascii(name.strip_prefix('#')?, 10)?,
            },
        };
        return Some((name.len() + 2, Some(meaning)));
    }
    let rest = ESCAPE.iter().find_map(|start| text.strip_prefix(start))?;
    let rest = rest.strip_prefix('[')?;
    let parameters = leading(rest, |c| c.is_ascii_digit() || c == ';');
    let rest = rest[parameters.len()..].strip_prefix(['m', 'K'])?;
    Some((text.len() - rest.len(), None))
}
