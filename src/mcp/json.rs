//! Looks into JSON text without copying it, and without minding what else it holds.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// One JSON value, as a slice of the message that it came in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// `text` is not checked here: each way of looking into it fails if it is no JSON.
    pub(super) fn new(text: &'a str) -> Self {
        Self(text.trim_matches([' ', '\t', '\r', '\n']))
    }

    pub(super) fn text(self) -> &'a str {
        self.0
    }

    pub(super) fn is(self, literal: &str) -> bool {
        self.0 == literal
    }

    /// The values of these keys, if this is an object. Of two equal keys the last counts, as in
    /// JavaScript and Python.
    pub(super) fn pick<const N: usize>(self, keys: [&str; N]) -> Option<[Option<Self>; N]> {
        let mut parser = serde_json::Deserializer::from_str(self.0);
        let values = parser.deserialize_map(Pick(keys)).ok()?;
        parser.end().ok().map(|()| values)
    }

    pub(super) fn get(self, key: &str) -> Option<Self> {
        self.pick([key])?[0]
    }

    pub(super) fn items(self) -> Option<impl Iterator<Item = Self>> {
        let items: Vec<&RawValue> = self.parse()?;
        Some(items.into_iter().map(|item| Self(item.get())))
    }

    pub(super) fn string(self) -> Option<Cow<'a, str>> {
        #[derive(Deserialize)]
        struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);
        self.parse().map(|Borrowed(text)| text)
    }

    pub(super) fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0).ok()
    }
}

/// Like [`Json::pick`], but finds nothing in what is absent or no object.
pub(super) fn pick<'a, const N: usize>(
    object: Option<Json<'a>>,
    keys: [&str; N],
) -> [Option<Json<'a>>; N] {
    object
        .and_then(|object| object.pick(keys))
        .unwrap_or([None; N])
}

/// Serialises the value and not its spelling, so that sizes and hashes agree with other sides'.
impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_transcode::transcode(&mut serde_json::Deserializer::from_str(self.0), serializer)
    }
}

struct Pick<'k, const N: usize>([&'k str; N]);

impl<'de, const N: usize> Visitor<'de> for Pick<'_, N> {
    type Value = [Option<Json<'de>>; N];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut values = [None; N];
        while let Some(position) = map.next_key_seed(PositionIn(&self.0))? {
            match position {
                Some(i) => values[i] = Some(Json(map.next_value::<&RawValue>()?.get())),
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(values)
    }
}

struct PositionIn<'k>(&'k [&'k str]);

impl<'de> DeserializeSeed<'de> for PositionIn<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<Self::Value, D::Error> {
        key.deserialize_str(self)
    }
}

impl Visitor<'_> for PositionIn<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.iter().position(|wanted| *wanted == key))
    }
}
