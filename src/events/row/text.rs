//! Strings in rows.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

/// A string in a row, borrowed from its line unless it holds escapes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text<'a>(Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(Cow::Borrowed(text))
    }
}

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Self(Cow::Owned(text))
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An object in a row, from text to text. Writing one allocates a single list of borrowed pairs.
///
/// ```
/// use turnscope::events::TextMap;
///
/// let attributes: TextMap<'_> = [("case", "refund")].into_iter().collect();
/// assert_eq!(attributes.get("case"), Some("refund"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextMap<'a>(pub(super) Vec<(Text<'a>, Text<'a>)>);

impl TextMap<'_> {
    /// The value of `key`; the last, if it was given twice.
    pub fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self.0.iter().rfind(|(name, _)| &**name == key)?;
        Some(value)
    }

    /// Each key with its value, in the order in which they were given.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

impl<'a, K: Into<Text<'a>>, V: Into<Text<'a>>> FromIterator<(K, V)> for TextMap<'a> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter();
        Self(
            pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }
}
