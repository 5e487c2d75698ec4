//! A serializer that makes no JSON, but counts what `serde_json` would write, and hashes it.
//!
//! Writing JSON costs a branch for each byte of a string. Counting its escapes is vectorised.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

use super::escapes::added_by_escapes;

/// Quick, and not secret: `hash_within` is what keeps a hash from being guessed at.
static MIXER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

type Hashed = Result<u64, Error>;

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Value,
    /// Numbers and booleans are quoted here.
    Key,
    /// Inside `RawValue` or a number of arbitrary precision, which give their JSON as a string.
    Verbatim,
}

#[derive(Clone, Copy, Hash)]
enum Shape {
    Literal,
    String,
    Array,
    Object,
}

pub(super) struct Sizer {
    pub(super) bytes: u64,
    /// Without it, every hash is zero.
    mixer: Option<&'static RandomState>,
    position: Position,
}

impl Sizer {
    pub(super) fn new(hashes: bool) -> Self {
        Self {
            bytes: 0,
            mixer: hashes.then(|| &*MIXER),
            position: Position::Value,
        }
    }

    fn mix(&self, parts: impl std::hash::Hash) -> u64 {
        self.mixer.map_or(0, |mixer| mixer.hash_one(parts))
    }

    fn text(&mut self, shape: Shape, text: &[u8]) -> u64 {
        let added = match shape {
            Shape::String => 2 + added_by_escapes(text),
            _ => 0,
        };
        self.bytes += (text.len() + added) as u64;
        self.mix((shape, text))
    }

    fn scalar(&mut self, value: impl Serialize) -> Hashed {
        let mut buffer = [0; 48];
        let mut room = &mut buffer[..];
        serde_json::to_writer(&mut room, &value)?;
        let unused = room.len();
        let shape = match self.position {
            Position::Key => Shape::String,
            _ => Shape::Literal,
        };
        Ok(self.text(shape, &buffer[..buffer.len() - unused]))
    }

    fn at(&mut self, position: Position, value: &(impl Serialize + ?Sized)) -> Hashed {
        self.position = position;
        let hash = value.serialize(&mut *self);
        self.position = Position::Value;
        hash
    }

    fn open(&mut self, shape: Shape, variant: Option<&'static str>) -> Result<Compound<'_>, Error> {
        if self.position == Position::Key {
            return Err(Error::custom("a key must be a string"));
        }
        Ok(Compound {
            sizer: self,
            shape,
            variant,
            items: 0,
            key: 0,
            hash: 0,
        })
    }

    /// Puts a value that has been counted into `{"variant":…}`.
    fn tag(&mut self, variant: &'static str, value: u64) -> Hashed {
        let mut object = self.open(Shape::Object, None)?;
        object.key(variant)?;
        object.add(value);
        object.close()
    }
}

/// An array, or an object, whose hash is a sum so that the order of its members does not matter.
pub(super) struct Compound<'a> {
    sizer: &'a mut Sizer,
    shape: Shape,
    variant: Option<&'static str>,
    items: u64,
    key: u64,
    hash: u64,
}

impl Compound<'_> {
    fn key(&mut self, key: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.key = self.sizer.at(Position::Key, key)?;
        self.sizer.bytes += ":".len() as u64;
        Ok(())
    }

    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let value = value.serialize(&mut *self.sizer)?;
        self.add(value);
        Ok(())
    }

    fn field(&mut self, key: &'static str, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        if let Shape::Literal = self.shape {
            self.hash = self.sizer.at(Position::Verbatim, value)?;
            return Ok(());
        }
        self.key(key).and_then(|()| self.value(value))
    }

    fn add(&mut self, value: u64) {
        self.items += 1;
        self.hash = match self.shape {
            Shape::Object => self.hash.wrapping_add(self.sizer.mix((self.key, value))),
            _ => self.sizer.mix((self.hash, value)),
        };
    }

    fn close(self) -> Hashed {
        if let Shape::Literal = self.shape {
            return Ok(self.hash);
        }
        // The brackets and the commas.
        self.sizer.bytes += 2 + self.items.saturating_sub(1);
        let hash = self.sizer.mix((self.shape, self.hash));
        (self.variant).map_or(Ok(hash), |variant| self.sizer.tag(variant, hash))
    }
}

macro_rules! scalars {
    ($($method:ident: $ty:ty),*) => {$(
        fn $method(self, value: $ty) -> Hashed {
            self.scalar(value)
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Sizer {
    type Ok = u64;
    type Error = Error;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    scalars! {
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128,
        serialize_f32: f32, serialize_f64: f64, serialize_bool: bool
    }

    fn serialize_str(self, text: &str) -> Hashed {
        let shape = match self.position {
            Position::Verbatim => Shape::Literal,
            _ => Shape::String,
        };
        Ok(self.text(shape, text.as_bytes()))
    }

    fn serialize_char(self, value: char) -> Hashed {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Hashed {
        self.collect_seq(bytes)
    }

    fn serialize_unit(self) -> Hashed {
        self.scalar(())
    }

    fn serialize_none(self) -> Hashed {
        self.scalar(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Hashed {
        self.scalar(())
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Hashed {
        self.serialize_str(variant)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Hashed {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Hashed {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Hashed {
        let value = value.serialize(&mut *self)?;
        self.tag(variant, value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>, Error> {
        self.open(Shape::Array, None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>, Error> {
        self.open(Shape::Array, None)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Compound<'a>, Error> {
        self.open(Shape::Array, None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Error> {
        self.open(Shape::Array, Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>, Error> {
        self.open(Shape::Object, None)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Compound<'a>, Error> {
        match name.starts_with("$serde_json::") {
            true => self.open(Shape::Literal, None),
            false => self.open(Shape::Object, None),
        }
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Error> {
        self.open(Shape::Object, Some(variant))
    }
}

/// Implements each of serde's traits for compounds by the method of `Compound` after the arrow.
macro_rules! compounds {
    ($($name:ident { $($method:ident($($key:ident)?) => $own:ident),* })*) => {$(
        impl ser::$name for Compound<'_> {
            type Ok = u64;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Result<(), Error> {
                self.$own($($key,)? value)
            })*

            fn end(self) -> Hashed {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() => value }
    SerializeTuple { serialize_element() => value }
    SerializeTupleStruct { serialize_field() => value }
    SerializeTupleVariant { serialize_field() => value }
    SerializeMap { serialize_key() => key, serialize_value() => value }
    SerializeStruct { serialize_field(key) => field }
    SerializeStructVariant { serialize_field(key) => field }
}
