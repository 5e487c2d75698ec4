//! Values that are plainly of their key's type, read straight from the line.

use jiter::{Jiter, NumberInt, Peek};
use turnscope::events::ValueType;

/// Passes over the next value; none if it takes the library's parser to accept or refuse it.
#[inline]
pub(super) fn check(json: &mut Jiter<'_>, value_type: ValueType) -> Option<()> {
    let next = json.peek().ok()?;
    match value_type {
        _ if next == Peek::Null => json.known_null().ok(),
        ValueType::Text => (next == Peek::String).then(|| json.known_str().ok().map(drop))?,
        ValueType::Bool => bool::skim(json, next, "").map(drop),
        ValueType::Float => f64::skim(json, next, "").map(drop),
        ValueType::U32 => u32::skim(json, next, "").map(drop),
        ValueType::U64 => u64::skim(json, next, "").map(drop),
        ValueType::Map => Object::skim(json, next, "").map(drop),
    }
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

/// Stands for an object of texts. Whoever wants its members asks the library's parser.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Object;

impl<'a> Plain<'a> for Object {
    fn skim(json: &mut Jiter<'a>, _: Peek, _: &str) -> Option<Self> {
        let mut has_more = json.next_object().ok()?.is_some();
        while has_more {
            json.next_str().ok()?;
            has_more = json.next_key().ok()?.is_some();
        }
        Some(Self)
    }
}
