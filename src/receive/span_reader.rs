//! Decodes each span into the memory of the one before.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::encoding::{DecodeContext, WireType, decode_key};
use prost::{DecodeError, Message};

/// The field number of `Span.attributes`.
const ATTRIBUTES: u32 = 9;

#[derive(Default)]
pub(super) struct SpanReader {
    span: Span,
    /// Attributes of earlier spans. Two strings for each are most of what decoding would allocate.
    spare: Vec<KeyValue>,
}

impl SpanReader {
    /// None if the span is damaged, or its ids are not valid.
    pub(super) fn read(&mut self, bytes: &[u8]) -> Option<&Span> {
        self.decode(bytes).ok()?;
        let Span {
            trace_id, span_id, ..
        } = &self.span;
        (trace_id.len() == 16 && span_id.len() == 8 && *span_id != [0; 8]).then_some(&self.span)
    }

    fn decode(&mut self, mut bytes: &[u8]) -> Result<(), DecodeError> {
        self.spare.extend(self.span.attributes.drain(..).rev());
        self.span.clear();
        while !bytes.is_empty() {
            match decode_key(&mut bytes)? {
                (ATTRIBUTES, WireType::LengthDelimited) => {
                    let mut pair = self.spare.pop().map(emptied).unwrap_or_default();
                    pair.merge_length_delimited(&mut bytes)?;
                    self.span.attributes.push(pair);
                }
                (field, wire_type) => (self.span).merge_field(
                    field,
                    wire_type,
                    &mut bytes,
                    DecodeContext::default(),
                )?,
            }
        }
        Ok(())
    }
}

/// An empty string stays as the value, which readers take for none.
fn emptied(mut pair: KeyValue) -> KeyValue {
    let mut value = pair.value.take();
    pair.clear();
    if let Some(Value::StringValue(text)) = value.as_mut().and_then(|any| any.value.as_mut()) {
        text.clear();
        pair.value = value;
    }
    pair
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue};

    use super::*;
    use crate::adopt::received::text;

    fn random_pair(rng: &mut fastrand::Rng) -> KeyValue {
        let value = match rng.u8(..4) {
            0 => Some(Value::StringValue("x".repeat(rng.usize(..9)))),
            1 => Some(Value::IntValue(rng.i64(..))),
            2 => Some(Value::ArrayValue(ArrayValue {
                values: vec![AnyValue::default()],
            })),
            _ => None,
        };
        KeyValue {
            key: "k".repeat(rng.usize(..3)),
            value: (rng.u8(..5) > 0).then_some(AnyValue { value }),
            ..KeyValue::default()
        }
    }

    #[test]
    fn nothing_of_one_span_shows_in_the_next() {
        let (mut rng, mut reader) = (fastrand::Rng::with_seed(3), SpanReader::default());
        let meaning = |span: &Span| {
            let pair = |pair: &KeyValue| {
                (
                    pair.key.clone(),
                    pair.value.as_ref().and_then(text).map(String::from),
                )
            };
            let rest = Span {
                attributes: Vec::new(),
                ..span.clone()
            };
            (Vec::from_iter(span.attributes.iter().map(pair)), rest)
        };
        for _ in 0..2000 {
            let span = Span {
                trace_id: vec![1; 16],
                span_id: vec![2; 8],
                parent_span_id: vec![3; 8 * rng.usize(..2)],
                name: "n".repeat(rng.usize(..3)),
                attributes: (0..rng.usize(..6)).map(|_| random_pair(&mut rng)).collect(),
                ..Span::default()
            };
            let bytes = span.encode_to_vec();
            reader.read(&bytes[..rng.usize(..bytes.len())]);
            assert_eq!(meaning(reader.read(&bytes).unwrap()), meaning(&span));
        }
    }
}
