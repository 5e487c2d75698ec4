//! Reads JSON in one pass, in place, and measures each value on the way.
//!
//! It takes all that one of the official MCP clients takes, which no JSON crate does: `NaN` and
//! `Infinity`, invalid UTF-8, half a surrogate pair, and any depth of nesting.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};
use std::ops::{Index, Range};
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use serde::{Serialize, Serializer};

/// Members can be looked up this deep, which reaches `result._meta.serverInfo.name`.
const INDEXED_DEPTH: usize = 4;
/// Members whose own members are never looked up.
const PAYLOADS: [&[u8]; 3] = [b"arguments", b"content", b"structuredContent"];
/// A value that is nested deeper has no size, as with `serde_json`.
const MEASURED_DEPTH: usize = 128;
/// How many bytes of a string are checked at once.
const BLOCK: usize = 32;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
static ABSENT: Json<'static> = Json {
    text: &[],
    start: 0,
    measure: None,
    children: Vec::new(),
};

/// The length and a hash of a value's compact JSON. Spelling and key order change neither.
type Measure = Option<(u64, u64)>;

/// One value of a message. Indexing by a missing key gives an absent value.
pub(super) struct Json<'a> {
    text: &'a [u8],
    start: usize,
    measure: Measure,
    /// An object's members, or the items of the outermost array under empty keys.
    children: Vec<(Cow<'a, [u8]>, Json<'a>)>,
}

impl<'a> Json<'a> {
    pub(super) fn parse(text: &'a [u8]) -> Option<Self> {
        let at = if text.starts_with(BYTE_ORDER_MARK) {
            3
        } else {
            0
        };
        let mut parser = Parser { text, at };
        let json = parser.value(0, INDEXED_DEPTH)?;
        parser.peek().is_none().then_some(json)
    }

    pub(super) fn text(&self) -> &'a [u8] {
        self.text
    }

    /// Where the value lies in the text that was parsed.
    pub(super) fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    pub(super) fn measure(&self) -> Measure {
        self.measure
    }

    pub(super) fn is_present(&self) -> bool {
        !self.text.is_empty()
    }

    /// Present and not null.
    pub(super) fn is_given(&self) -> bool {
        self.is_present() && self.text != b"null"
    }

    pub(super) fn is_object(&self) -> bool {
        self.text.starts_with(b"{")
    }

    pub(super) fn is_array(&self) -> bool {
        self.text.starts_with(b"[")
    }

    /// The items of the outermost array, or else the value itself.
    pub(super) fn batch(&self) -> impl Iterator<Item = &Self> {
        let is_array = self.is_array();
        let items = self.children.iter().take_while(move |_| is_array);
        (items.map(|(_, item)| item)).chain((!is_array).then_some(self))
    }

    pub(super) fn string(&self) -> Option<Cow<'a, str>> {
        let inside = self.text.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        if !inside.contains(&b'\\') {
            return Some(String::from_utf8_lossy(inside));
        }
        let decoded = serde_json::from_str(&String::from_utf8_lossy(self.text));
        Some(decoded.map_or_else(|_| String::from_utf8_lossy(inside), Cow::Owned))
    }

    /// A number or a boolean as text, with or without quotes: Python's client converts either.
    pub(super) fn scalar(&self) -> Cow<'a, str> {
        self.string()
            .unwrap_or_else(|| String::from_utf8_lossy(self.text))
    }
}

impl<'a> Index<&str> for Json<'a> {
    type Output = Json<'a>;

    /// Of two equal keys the last counts, as in JavaScript and Python.
    fn index(&self, key: &str) -> &Json<'a> {
        let mut members = self.children.iter();
        let member = members.rfind(|(name, _)| **name == *key.as_bytes());
        member.map_or(&ABSENT, |(_, value)| value)
    }
}

/// For content capture, which records the value and not its spelling.
impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut parser = serde_json::Deserializer::from_slice(self.text);
        serde_transcode::transcode(&mut parser, serializer)
    }
}

fn hash(parts: impl Hash) -> u64 {
    HASHER.hash_one(parts)
}

fn measure(compact: &[u8]) -> Measure {
    Some((compact.len() as u64, hash(compact)))
}

/// Measures a number or a string that `serde_json` may spell otherwise.
fn measure_respelled(text: &[u8]) -> Measure {
    let value: serde_json::Value = serde_json::from_slice(text).ok()?;
    measure(value.to_string().as_bytes())
}

/// `before` is `block` moved back by one byte. With no branch, the compiler vectorises this.
fn is_plain(before: &[u8; BLOCK], block: &[u8; BLOCK]) -> bool {
    let mut stops = 0_u8;
    for (&before, &byte) in before.iter().zip(block) {
        let is = |wanted| u8::from(byte == wanted);
        let is_escaped = u8::from(before == b'\\');
        let is_common_escape = is_escaped & (is(b'n') + is(b't') + is(b'r'));
        stops |= u8::from(byte < b' ') | (is_escaped ^ (is(b'"') + is_common_escape));
    }
    stops == 0
}

/// Each method returns `None` for what is no JSON.
struct Parser<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Parser<'a> {
    /// The next byte that is no white space.
    fn peek(&mut self) -> Option<u8> {
        while let b' ' | b'\t' | b'\r' | b'\n' = self.text.get(self.at)? {
            self.at += 1;
        }
        Some(self.text[self.at])
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn next_byte(&mut self) -> Option<u8> {
        self.at += 1;
        self.text.get(self.at - 1).copied()
    }

    /// `indexed` is how many levels of objects keep their members.
    fn value(&mut self, depth: usize, indexed: usize) -> Option<Json<'a>> {
        let (first, start, mut children) = (self.peek()?, self.at, Vec::new());
        let measure = match first {
            b'{' | b'[' if depth > MEASURED_DEPTH => self.skip_nested().map(|()| None)?,
            b'{' => self.object(depth, indexed, &mut children)?,
            b'[' => self.array(depth, &mut children)?,
            b'"' => self.string()?,
            _ => self.literal()?,
        };
        Some(Json {
            text: &self.text[start..self.at],
            start,
            measure,
            children,
        })
    }

    fn object(
        &mut self,
        depth: usize,
        indexed: usize,
        members: &mut Vec<(Cow<'a, [u8]>, Json<'a>)>,
    ) -> Option<Measure> {
        self.sequence(b'}', |parser, sum| {
            parser.peek().filter(|&byte| byte == b'"')?;
            let key = parser.value(depth + 1, 0)?;
            parser.eat(b':').then_some(())?;
            let name = match &key.text[1..key.text.len() - 1] {
                name if indexed == 0 || !name.contains(&b'\\') => Cow::Borrowed(name),
                _ => Cow::Owned(key.string()?.into_owned().into_bytes()),
            };
            let below = indexed.saturating_sub(1) * usize::from(!PAYLOADS.contains(&&*name));
            let value = parser.value(depth + 1, below)?;
            // A sum of hashes does not depend on the order of the members.
            let measure = (key.measure.zip(value.measure))
                .map(|(key, value)| (key.0 + 1 + value.0, sum.wrapping_add(hash((key, value)))));
            if indexed > 0 {
                members.push((name, value));
            }
            Some(measure)
        })
    }

    fn array(
        &mut self,
        depth: usize,
        items: &mut Vec<(Cow<'a, [u8]>, Json<'a>)>,
    ) -> Option<Measure> {
        self.sequence(b']', |parser, chain| {
            let item = parser.value(depth + 1, if depth == 0 { INDEXED_DEPTH } else { 0 })?;
            let measure = item.measure.map(|item| (item.0, hash((chain, item))));
            if depth == 0 {
                items.push((Cow::default(), item));
            }
            Some(measure)
        })
    }

    /// Reads up to `close`. `part` gets the hash so far, and gives its own length and the new hash.
    fn sequence(
        &mut self,
        close: u8,
        mut part: impl FnMut(&mut Self, u64) -> Option<Measure>,
    ) -> Option<Measure> {
        self.at += 1;
        if self.eat(close) {
            return Some(measure(&[b' ', close]));
        }
        let mut total = Some((1, u64::from(close)));
        loop {
            let part = part(self, total.map_or(0, |(_, hash)| hash))?;
            total =
                (total.zip(part)).map(|((before, _), (bytes, hash))| (before + bytes + 1, hash));
            if !self.eat(b',') {
                return self.eat(close).then_some(total);
            }
        }
    }

    /// Only counts brackets, so that depth costs no stack.
    fn skip_nested(&mut self) -> Option<()> {
        let mut open = 0_usize;
        loop {
            match self.peek()? {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'{' | b'[' => open += 1,
                b'}' | b']' => open -= 1,
                _ => {}
            }
            self.at += 1;
            if open == 0 {
                return Some(());
            }
        }
    }

    fn literal(&mut self) -> Option<Measure> {
        let rest = &self.text[self.at..];
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let word = &rest[..rest.iter().take_while(is_part).count()];
        self.at += word.len();
        match word {
            b"true" | b"false" | b"null" | b"0" => Some(measure(word)),
            b"NaN" | b"Infinity" | b"-Infinity" => Some(measure(word)),
            [b'1'..=b'9', rest @ ..] if rest.len() < 18 && rest.iter().all(u8::is_ascii_digit) => {
                Some(measure(word))
            }
            [b'-' | b'0'..=b'9', ..] if str::from_utf8(word).ok()?.parse::<f64>().is_ok() => {
                Some(measure_respelled(word))
            }
            _ => None,
        }
    }

    fn string(&mut self) -> Option<Measure> {
        let (start, mut is_compact) = (self.at, true);
        self.at += 1;
        loop {
            self.skip_plain_blocks();
            let block_end = self.at + BLOCK;
            // Blocks go on only where the byte before cannot be taken for the start of an escape.
            while self.at <= block_end || self.text[self.at - 1] == b'\\' {
                match self.next_byte()? {
                    b'"' if is_compact => return Some(measure(&self.text[start..self.at])),
                    b'"' => return Some(measure_respelled(&self.text[start..self.at])),
                    b'\\' => match self.next_byte()? {
                        b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't' => {}
                        b'u' | b'/' => is_compact = false,
                        _ => return None,
                    },
                    ..b' ' => return None,
                    _ => {}
                }
            }
        }
    }

    /// Skips blocks that hold only text and the commonest escapes.
    fn skip_plain_blocks(&mut self) {
        let (before, _) = self.text[self.at - 1..].as_chunks();
        let (blocks, _) = self.text[self.at..].as_chunks();
        let pairs = before.iter().zip(blocks);
        self.at += BLOCK * pairs.take_while(|(a, b)| is_plain(a, b)).count();
        // An escape may lie across the end of the last block.
        self.at -= usize::from(self.text[self.at - 1] == b'\\');
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use fastrand::Rng;
    use serde_json::Value;

    use super::*;

    fn any_json(rng: &mut Rng, depth: u32) -> String {
        #[rustfmt::skip]
        const PIECES: [&str; 12] = [
            "a", "é", r"\u00e9", r"\n", r"\u000a", r#"\""#, r"\\", r"\/", r"\b", r"\u0001", "]}", "plain text of some length",
        ];
        let literals = ["null", "true", "0", "-0", "17", "1.50", "1.5", "1E3", "-7"];
        let parts = 0..rng.usize(..4);
        match rng.u32(..if depth == 0 { 2 } else { 4 }) {
            0 => rng.choice(literals).unwrap().into(),
            1 => {
                let pieces = 0..rng.choice([0, 1, 2, 40]).unwrap();
                let text: String = pieces.map(|_| rng.choice(PIECES).unwrap()).collect();
                format!("\"{text}\"")
            }
            2 => {
                let items: Vec<_> = parts.map(|_| any_json(rng, depth - 1)).collect();
                format!("[{} ]", items.join(", "))
            }
            _ => {
                let member = |key| format!("\"{key}\" : {}", any_json(rng, depth - 1));
                let mut members: Vec<_> = parts.map(member).collect();
                rng.shuffle(&mut members);
                format!("{{{}}}", members.join(","))
            }
        }
    }

    #[test]
    fn sizes_are_serde_json_s_and_only_equal_values_share_a_hash() {
        let (mut rng, mut seen) = (Rng::with_seed(5), HashMap::new());
        for _ in 0..5000 {
            let text = any_json(&mut rng, 3);
            let compact = serde_json::from_str::<Value>(&text).unwrap().to_string();
            let measured = |text: &str| Json::parse(text.as_bytes()).unwrap().measure().unwrap();
            let (bytes, hash) = measured(&text);
            assert_eq!(bytes, compact.len() as u64, "{text}");
            assert_eq!(hash, measured(&compact).1, "{text}");
            assert_eq!(*seen.entry(hash).or_insert(compact.clone()), compact);
        }
    }

    #[test]
    fn damaged_text_is_measured_only_if_serde_json_reads_it() {
        let mut rng = Rng::with_seed(6);
        for _ in 0..20_000 {
            let mut text = any_json(&mut rng, 2).into_bytes();
            let at = rng.usize(..text.len());
            match rng.u8(..3) {
                0 => text.truncate(at),
                1 => drop(text.remove(at)),
                _ => text[at] = rng.choice(*b"\"\\\n,:{}[]x").unwrap(),
            }
            let text = String::from_utf8_lossy(&text);
            assert_eq!(
                Json::parse(text.as_bytes()).is_some_and(|json| json.measure().is_some()),
                serde_json::from_str::<Value>(&text).is_ok(),
                "{text}"
            );
        }
    }
}
