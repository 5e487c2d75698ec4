//! Decodes each span into the memory of the one before.

use std::mem::{swap, take};

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use prost::encoding::WireType::LengthDelimited;
use prost::encoding::{DecodeContext, decode_key};

// Field numbers in `Span`, `KeyValue` and `AnyValue`.
const TRACE_ID: u32 = 1;
const SPAN_ID: u32 = 2;
const PARENT_SPAN_ID: u32 = 4;
const NAME: u32 = 5;
const ATTRIBUTES: u32 = 9;
const KEY: u32 = 1;
const VALUE: u32 = 2;
const STRING_VALUE: u32 = 1;

/// Ids, names and text attributes are copied here, since the generated decoder allocates for each. It
/// reads everything else.
#[derive(Default)]
pub(super) struct SpanReader<'a> {
    span: Span,
    /// Earlier spans' attributes, by the first letter of the name. That tells most kinds apart,
    /// and spans of a kind repeat their keys and many values.
    earlier: [Vec<KeyValue>; 32],
    /// What each of those was decoded from.
    encoded: [Vec<Option<&'a [u8]>>; 32],
    /// Where those of `span` came from.
    kind: usize,
}

impl<'a> SpanReader<'a> {
    /// None if the span is damaged, or its ids are not valid.
    pub(super) fn read(&mut self, bytes: &'a [u8]) -> Option<&Span> {
        self.decode(bytes)?;
        let Span {
            trace_id, span_id, ..
        } = &self.span;
        (trace_id.len() == 16 && span_id.len() == 8 && *span_id != [0; 8]).then_some(&self.span)
    }

    fn decode(&mut self, mut bytes: &'a [u8]) -> Option<()> {
        let span = &mut self.span;
        if !span.attributes.is_empty() {
            swap(&mut self.earlier[self.kind], &mut span.attributes);
        }
        let name = take(&mut span.name);
        span.clear();
        span.name = name;
        let (mut count, mut has_name) = (0, false);
        while !bytes.is_empty() {
            let field = match after_tag(ATTRIBUTES, bytes) {
                Some(rest) => {
                    bytes = rest;
                    (ATTRIBUTES, LengthDelimited)
                }
                None => decode_key(&mut bytes).ok()?,
            };
            match field {
                (TRACE_ID, LengthDelimited) => {
                    delimited(&mut bytes)?.clone_into(&mut span.trace_id)
                }
                (SPAN_ID, LengthDelimited) => delimited(&mut bytes)?.clone_into(&mut span.span_id),
                (PARENT_SPAN_ID, LengthDelimited) => {
                    delimited(&mut bytes)?.clone_into(&mut span.parent_span_id)
                }
                (NAME, LengthDelimited) => {
                    has_name = true;
                    overwrite(&mut span.name, delimited(&mut bytes)?)?
                }
                (ATTRIBUTES, LengthDelimited) => {
                    if count == 0 {
                        self.kind = usize::from(span.name.bytes().next().unwrap_or(0) % 32);
                        swap(&mut self.earlier[self.kind], &mut span.attributes);
                    }
                    let (encoded, pair) = (&mut self.encoded[self.kind], delimited(&mut bytes)?);
                    if count == span.attributes.len() {
                        span.attributes.push(KeyValue::default());
                        encoded.truncate(count);
                        encoded.push(None);
                    }
                    if encoded[count].take() != Some(pair) {
                        decode_pair(pair, &mut span.attributes[count])?;
                    }
                    encoded[count] = Some(pair);
                    count += 1;
                }
                (field, wire_type) => {
                    let context = DecodeContext::default();
                    span.merge_field(field, wire_type, &mut bytes, context)
                        .ok()?
                }
            }
        }
        span.attributes.truncate(count);
        if !has_name {
            span.name.clear();
        }
        Some(())
    }
}

fn decode_pair(bytes: &[u8], pair: &mut KeyValue) -> Option<()> {
    let Some([key, value]) = only([KEY, VALUE], bytes) else {
        return KeyValue::decode(bytes).ok().map(|whole| *pair = whole);
    };
    let any = pair.value.get_or_insert_default();
    match (only([STRING_VALUE], value), &mut any.value) {
        (Some([text]), Some(Value::StringValue(old))) => overwrite(old, text)?,
        _ => *any = AnyValue::decode(value).ok()?,
    }
    pair.key_strindex = 0;
    overwrite(&mut pair.key, key)
}

/// Text that is there already needs no second check.
fn overwrite(text: &mut String, bytes: &[u8]) -> Option<()> {
    if text.as_bytes() != bytes {
        str::from_utf8(bytes).ok()?.clone_into(text);
    }
    Some(())
}

/// None unless the message is these fields in this order, as SDKs write it, and no more.
#[inline]
fn only<const N: usize>(numbers: [u32; N], mut bytes: &[u8]) -> Option<[&[u8]; N]> {
    let mut fields = [bytes; N];
    for (number, field) in numbers.into_iter().zip(&mut fields) {
        bytes = after_tag(number, bytes)?;
        *field = delimited(&mut bytes)?;
    }
    bytes.is_empty().then_some(fields)
}

/// Tags of fields below 16 take one byte.
fn after_tag(number: u32, bytes: &[u8]) -> Option<&[u8]> {
    bytes.strip_prefix(&[(number << 3) as u8 | LengthDelimited as u8])
}

#[inline(always)]
fn delimited<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, mut rest) = match *bytes {
        [short @ ..0x80, rest @ ..] => (usize::from(*short), rest),
        mut rest => (prost::decode_length_delimiter(&mut rest).ok()?, rest),
    };
    let field = rest.split_off(..length)?;
    *bytes = rest;
    Some(field)
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::common::v1::ArrayValue;

    use super::*;

    fn random_pair(rng: &mut fastrand::Rng) -> KeyValue {
        let value = match rng.u8(..8) {
            0 => None,
            1 => Some(Value::IntValue(rng.i64(..))),
            2 => Some(Value::ArrayValue(ArrayValue {
                values: vec![AnyValue::default()],
            })),
            _ => Some(Value::StringValue(
                "é".repeat(rng.choice([0, 1, 2, 70]).unwrap()),
            )),
        };
        KeyValue {
            key: "k".repeat(rng.usize(..4)),
            value: (rng.u8(..9) > 0).then_some(AnyValue { value }),
            key_strindex: (rng.u8(..9) == 0).into(),
        }
    }

    #[test]
    fn each_span_reads_as_the_generated_decoder_reads_it_damaged_or_not() {
        let mut rng = fastrand::Rng::with_seed(3);
        let spans = Vec::from_iter((0..20_000).map(|_| {
            let span = Span {
                trace_id: vec![1; 16],
                span_id: vec![2; 8],
                parent_span_id: vec![3; 8 * rng.usize(..2)],
                name: rng.choice(["", "chat", "tool"]).unwrap().into(),
                attributes: (0..rng.usize(..6)).map(|_| random_pair(&mut rng)).collect(),
                ..Span::default()
            };
            let mut bytes = span.encode_to_vec();
            let at = rng.usize(..bytes.len());
            match rng.u8(..8) {
                0 => bytes.truncate(at),
                1 => bytes[at] = rng.u8(..),
                // In protobuf, a field that comes again replaces or extends the first.
                2 => bytes.extend_from_within(..),
                _ => {}
            }
            bytes
        }));
        let mut reader = SpanReader::default();
        for bytes in &spans {
            let read = reader.decode(bytes).map(|()| &reader.span);
            assert_eq!(read, Span::decode(&**bytes).ok().as_ref(), "{bytes:?}");
        }
    }
}
