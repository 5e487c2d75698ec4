//! How each type of value is read from a row.
//!
//! Other writers spell the same value in other ways: a run id as a number, a count as `128.0`.
//! What has one meaning is accepted. The rest is an error, never a guess.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserializer, Error, MapAccess, Unexpected, Visitor};
use serde_json::Value;

use super::text::{Text, TextMap};

/// The type of a key's value, for a reader that checks rows without building them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ValueType {
    Text,
    Map,
    Bool,
    Float,
    U32,
    U64,
}

/// A type that a row's key can have.
pub(crate) trait FieldValue<'a>: Sized {
    type Owned;
    const TYPE: ValueType;
    const EXPECTED: &'static str;

    fn into_owned(self) -> Self::Owned;

    fn from_text(text: Text<'a>) -> Option<Self>;

    fn from_integer(_: u64) -> Option<Self> {
        None
    }

    fn from_float(_: f64) -> Option<Self> {
        None
    }

    fn from_bool(_: bool) -> Option<Self> {
        None
    }

    fn from_map(_: TextMap<'a>) -> Option<Self> {
        None
    }
}

impl<'a> FieldValue<'a> for Text<'a> {
    type Owned = Text<'static>;
    const TYPE: ValueType = ValueType::Text;
    const EXPECTED: &'static str = "a string";

    fn into_owned(self) -> Text<'static> {
        String::from(&*self).into()
    }

    fn from_text(text: Text<'a>) -> Option<Self> {
        Some(text)
    }

    fn from_integer(number: u64) -> Option<Self> {
        Some(number.to_string().into())
    }

    fn from_float(number: f64) -> Option<Self> {
        Some(number.to_string().into())
    }
}

impl<'a> FieldValue<'a> for TextMap<'a> {
    type Owned = TextMap<'static>;
    const TYPE: ValueType = ValueType::Map;
    const EXPECTED: &'static str = "an object";

    fn into_owned(self) -> TextMap<'static> {
        let owned = |(key, value): (Text<'_>, Text<'_>)| (key.into_owned(), value.into_owned());
        self.0.into_iter().map(owned).collect()
    }

    fn from_text(_: Text<'a>) -> Option<Self> {
        None
    }

    fn from_map(map: Self) -> Option<Self> {
        Some(map)
    }
}

impl FieldValue<'_> for bool {
    type Owned = Self;
    const TYPE: ValueType = ValueType::Bool;
    const EXPECTED: &'static str = "true or false";

    fn into_owned(self) -> Self {
        self
    }

    fn from_text(text: Text<'_>) -> Option<Self> {
        text.parse().ok()
    }

    fn from_bool(value: bool) -> Option<Self> {
        Some(value)
    }
}

impl FieldValue<'_> for f64 {
    type Owned = Self;
    const TYPE: ValueType = ValueType::Float;
    const EXPECTED: &'static str = "a number";

    fn into_owned(self) -> Self {
        self
    }

    fn from_text(text: Text<'_>) -> Option<Self> {
        text.parse().ok().filter(|number: &f64| number.is_finite())
    }

    fn from_integer(number: u64) -> Option<Self> {
        Some(number as f64)
    }

    fn from_float(number: f64) -> Option<Self> {
        Some(number)
    }
}

macro_rules! count {
    ($($ty:ty: $name:ident),*) => {$(
        impl FieldValue<'_> for $ty {
            type Owned = Self;
            const TYPE: ValueType = ValueType::$name;
            const EXPECTED: &'static str = "a whole number from 0";

            fn into_owned(self) -> Self {
                self
            }

            fn from_text(text: Text<'_>) -> Option<Self> {
                text.parse().ok()
            }

            fn from_integer(number: u64) -> Option<Self> {
                number.try_into().ok()
            }

            fn from_float(number: f64) -> Option<Self> {
                let whole = number as Self;
                (whole as f64 == number).then_some(whole)
            }
        }
    )*};
}

count!(u32: U32, u64: U64);

#[inline]
pub(crate) fn read_field<'de: 'a, 'a, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FieldValue<'a>,
{
    deserializer.deserialize_any(FieldVisitor(PhantomData))
}

struct FieldVisitor<'a, T>(PhantomData<(&'a (), T)>);

fn accept<'a, T: FieldValue<'a>, E: Error>(
    value: Option<T>,
    found: Unexpected<'_>,
) -> Result<Option<T>, E> {
    match value {
        Some(_) => Ok(value),
        None => Err(E::invalid_value(found, &T::EXPECTED)),
    }
}

impl<'de: 'a, 'a, T: FieldValue<'a>> Visitor<'de> for FieldVisitor<'a, T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Self::Value, E> {
        accept(T::from_bool(value), Unexpected::Bool(value))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        accept(T::from_integer(value), Unexpected::Unsigned(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Self::Value, E> {
        accept(T::from_float(value as f64), Unexpected::Signed(value))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        accept(T::from_float(value), Unexpected::Float(value))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut map = TextMap::default();
        while let Some((key, value)) = members.next_entry::<String, Value>()? {
            match value {
                Value::Null => {}
                Value::String(text) => map.0.push((key.into(), text.into())),
                other => map.0.push((key.into(), other.to_string().into())),
            }
        }
        accept(T::from_map(map), Unexpected::Map)
    }

    fn visit_borrowed_str<E: Error>(self, value: &'de str) -> Result<Self::Value, E> {
        accept(T::from_text(value.into()), Unexpected::Str(value))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Self::Value, E> {
        accept(
            T::from_text(value.to_owned().into()),
            Unexpected::Str(value),
        )
    }
}
