//! From a line to its [`Brief`], at the least cost.
//!
//! Most of a row is the same, byte for byte, as the last row of its schema: every key, and most
//! values. So the JSON parser reads one row whole, and of the next only the values that differ.
//! A valid row with some values swapped for other valid ones is valid too.
//!
//! Only rows that are plainly in order are taken here. Every other line goes to the library's
//! parser, which alone decides what is damaged and how odd values are read.

use std::ops::Range;

use jiter::{Jiter, NumberInt, Peek};

use super::brief::{Brief, Key};

/// One for each of our schemas.
const PRECEDENTS: usize = 4;
/// Enough of a line to tell our schemas apart.
const OPENING_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Skimmer<'a> {
    precedents: [Precedent<'a>; PRECEDENTS],
    oldest: usize,
}

impl<'a> Skimmer<'a> {
    pub(super) fn skim(&mut self, line: &'a [u8]) -> Option<&Brief<'a>> {
        let opening = line.first_chunk::<OPENING_BYTES>()?;
        let line = simdutf8::basic::from_utf8(line).ok()?;
        let opens_alike = |old: &Precedent<'_>| old.line.as_bytes().first_chunk() == Some(opening);
        let found = self.precedents.iter().position(opens_alike);
        if found.is_none() {
            self.oldest = (self.oldest + 1) % PRECEDENTS;
        }
        let precedent = &mut self.precedents[found.unwrap_or(self.oldest)];
        let read = found
            .and_then(|_| precedent.read_changes(line))
            .or_else(|| precedent.read_whole(line));
        precedent.line = if read.is_some() { line } else { "" };
        read.and_then(|()| precedent.brief.classify())?;
        Some(&precedent.brief)
    }
}

/// A line that has been read.
#[derive(Default)]
struct Precedent<'a> {
    line: &'a str,
    /// Where each of its values is, and the field that it went to.
    values: Vec<(Range<usize>, Option<Key>)>,
    brief: Brief<'a>,
}

impl<'a> Precedent<'a> {
    fn read_whole(&mut self, line: &'a str) -> Option<()> {
        self.values.clear();
        self.brief = Brief::default();
        let mut json = Jiter::new(line.as_bytes());
        let mut keys_seen = 0_u64;
        let mut next = json.next_object().ok()?.map(Key::named);
        while let Some(key) = next {
            let bit = key.map_or(0, |key| 1 << key as u32);
            keys_seen = (keys_seen & bit == 0).then_some(keys_seen | bit)?;
            json.peek().ok()?;
            let start = json.current_index();
            read_value(&mut self.brief, key, &mut json, line)?;
            self.values.push((start..json.current_index(), key));
            next = json.next_key().ok()?.map(Key::named);
        }
        json.finish().ok()
    }

    /// Fails unless `line` differs from the last in its values alone.
    fn read_changes(&mut self, line: &'a str) -> Option<()> {
        let (old, new) = (self.line.as_bytes(), line.as_bytes());
        // How much further along things are in the new line, modulo the word size.
        let mut shift = 0;
        let mut differs_at = common_prefix(old, new);
        for (place, key) in &mut self.values {
            let (start, old_end) = (place.start.wrapping_add(shift), place.end);
            if differs_at < place.start {
                return None;
            }
            // A difference just behind a value may be another digit of it.
            if differs_at <= old_end {
                let rest = line.get(start..)?;
                let mut json = Jiter::new(rest.as_bytes());
                read_value(&mut self.brief, *key, &mut json, rest)?;
                let end = start + json.current_index();
                shift = end.wrapping_sub(old_end);
                differs_at = old_end + common_prefix(&old[old_end..], &new[end..]);
            }
            *place = start..old_end.wrapping_add(shift);
        }
        (differs_at == old.len() && differs_at.wrapping_add(shift) == new.len()).then_some(())
    }
}

#[inline]
fn read_value<'a>(
    brief: &mut Brief<'a>,
    key: Option<Key>,
    json: &mut Jiter<'a>,
    text: &'a str,
) -> Option<()> {
    match key {
        Some(key) => brief.set(key, json, text),
        None => json.next_skip().ok(),
    }
}

/// How many bytes `a` and `b` start alike with.
#[inline]
fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut alike = 0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let difference = u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b);
        if difference != 0 {
            return alike + difference.trailing_zeros() as usize / 8;
        }
        alike += size_of::<u128>();
    }
    alike
        + a[alike..]
            .iter()
            .zip(&b[alike..])
            .take_while(|(a, b)| a == b)
            .count()
}

/// The next value, which may be null; none if it needs the library's parser.
#[inline]
pub(super) fn plain<'a, T: Plain<'a>>(json: &mut Jiter<'a>, text: &'a str) -> Option<Option<T>> {
    match json.peek().ok()? {
        Peek::Null => json.known_null().ok().map(|()| None),
        next => T::skim(json, next, text).map(Some),
    }
}

/// A type that is read straight from the line.
pub(super) trait Plain<'a>: Sized {
    fn skim(json: &mut Jiter<'a>, next: Peek, line: &'a str) -> Option<Self>;
}

impl<'a> Plain<'a> for &'a str {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, line: &'a str) -> Option<Self> {
        let start = json.current_index() + 1;
        let length = (next == Peek::String)
            .then(|| json.known_str().ok())??
            .len();
        // An escape makes the text shorter than its spelling.
        let spelling = line.get(start..json.current_index() - 1)?;
        (spelling.len() == length).then_some(spelling)
    }
}

impl<'a> Plain<'a> for bool {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, _: &str) -> Option<Self> {
        json.known_bool(next).ok()
    }
}

impl<'a> Plain<'a> for f64 {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, _: &str) -> Option<Self> {
        let number = json.known_float(next).ok()?;
        (0.0..f64::INFINITY).contains(&number).then_some(number)
    }
}

impl<'a> Plain<'a> for u64 {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, _: &str) -> Option<Self> {
        let NumberInt::Int(number) = json.known_int(next).ok()?;
        number.try_into().ok()
    }
}

impl<'a> Plain<'a> for u32 {
    #[inline]
    fn skim(json: &mut Jiter<'a>, next: Peek, line: &'a str) -> Option<Self> {
        u64::skim(json, next, line)?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_reads_the_same_whatever_came_before_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pick = |values: &[&'static str]| *random.choice(values).unwrap();
        let numbers = [
            "1",
            "12",
            "123",
            "1.5",
            "1e2",
            " 1",
            "1 ",
            "null",
            "-1",
            "1,\"x\":2",
        ];
        let texts = [
            r#""a""#, r#""ab""#, r#""é""#, r#""è""#, r#""\n""#, "null", "[1]", "\"a",
        ];
        let ends = [
            "}",
            "}",
            "}",
            "}",
            "",
            "}}",
            "} ",
            ",\"ok\":true}",
            ",\"turn\":3}",
        ];
        let lines: Vec<String> = (0..50_000)
            .map(|_| {
                let (a, b, c) = (pick(&numbers), pick(&texts), pick(&texts));
                let (ok, d, end) = (pick(&["true", "false", "null"]), pick(&numbers), pick(&ends));
                format!(r#"{{"schema":"events.v1","latency_ms":{a},"tool":{b},"y":{c},"ok":{ok},"bytes_in":{d}{end}"#)
            })
            .collect();

        let (mut skimmer, mut rows) = (Skimmer::default(), 0);
        for line in &lines {
            let alone = Skimmer::default().skim(line.as_bytes()).cloned();
            assert_eq!(skimmer.skim(line.as_bytes()), alone.as_ref(), "{line}");
            rows += usize::from(alone.is_some());
        }
        assert!(rows > 2000, "{rows}");
    }
}
