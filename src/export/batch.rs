//! Spans encoded as one OTLP request.

use bytes::Bytes;
use opentelemetry::InstrumentationScope;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::resource::v1 as resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;
use prost::Message;
use prost::encoding::{bytes as bytes_field, message as message_field};

/// The field numbers of `resource_spans`, `scope_spans` and `spans`, each within the one before.
const FIELDS: [u32; 3] = [1, 2, 2];

#[derive(Clone, Debug)]
pub(crate) struct Batch {
    /// An uncompressed `ExportTraceServiceRequest`.
    pub(crate) body: Bytes,
    pub(crate) spans: u64,
}

impl Batch {
    /// Encodes with the conversion that `opentelemetry-otlp` uses, but one span at a time, so that
    /// each reuses the memory of the last. A repeated field grows by appending to its message's bytes.
    pub(crate) fn encode(resource: &Resource, spans: impl IntoIterator<Item = SpanData>) -> Self {
        let (mut scopes, mut count) = (Vec::<(InstrumentationScope, Vec<u8>)>::new(), 0);
        for span in spans {
            let scope = &span.instrumentation_scope;
            let known = scopes.iter().position(|(known, _)| known == scope);
            let position = known.unwrap_or_else(|| {
                let empty = ScopeSpans {
                    scope: Some((scope, None).into()),
                    schema_url: scope.schema_url().unwrap_or_default().to_owned(),
                    spans: Vec::new(),
                };
                scopes.push((scope.clone(), empty.encode_to_vec()));
                scopes.len() - 1
            });
            message_field::encode(FIELDS[2], &Span::from(span), &mut scopes[position].1);
            count += 1;
        }
        let converted = ResourceAttributesWithSchema::from(resource);
        let empty = ResourceSpans {
            resource: Some(resource::Resource {
                attributes: converted.attributes.0,
                ..resource::Resource::default()
            }),
            schema_url: converted.schema_url.unwrap_or_default(),
            scope_spans: Vec::new(),
        };
        let (mut of_resource, mut body) = (empty.encode_to_vec(), Vec::new());
        for (_, of_scope) in &scopes {
            bytes_field::encode(FIELDS[1], of_scope, &mut of_resource);
        }
        bytes_field::encode(FIELDS[0], &of_resource, &mut body);
        Self {
            body: body.into(),
            spans: count,
        }
    }

    /// Two batches with half of the spans each; `None` if there is only one span.
    pub(crate) fn halves(&self) -> Option<[Self; 2]> {
        if self.spans < 2 {
            return None;
        }
        let mut first = ExportTraceServiceRequest::decode(self.body.clone()).ok()?;
        let mut second = first.clone();
        let half = self.spans / 2;
        keep_spans(&mut first, |position| position < half);
        keep_spans(&mut second, |position| position >= half);
        Some(
            [(first, half), (second, self.spans - half)].map(|(request, spans)| Self {
                body: request.encode_to_vec().into(),
                spans,
            }),
        )
    }

    /// One request with all their spans: protobuf messages merge when their bytes are concatenated.
    pub(crate) fn join(batches: &[Self]) -> Self {
        if let [only] = batches {
            return only.clone();
        }
        let bodies: Vec<&[u8]> = batches.iter().map(|batch| &*batch.body).collect();
        Self {
            body: bodies.concat().into(),
            spans: batches.iter().map(|batch| batch.spans).sum(),
        }
    }
}

fn keep_spans(request: &mut ExportTraceServiceRequest, keep: impl Fn(u64) -> bool) {
    let mut positions = 0..;
    request.resource_spans.retain_mut(|resource| {
        resource.scope_spans.retain_mut(|scope| {
            scope.spans.retain(|_| positions.next().is_some_and(&keep));
            !scope.spans.is_empty()
        });
        !resource.scope_spans.is_empty()
    });
}
