//! Spans encoded as one OTLP request.

use std::io::Read;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use prost::Message;

use crate::sync::lock;

#[derive(Clone, Debug)]
pub(crate) struct Batch {
    /// An uncompressed `ExportTraceServiceRequest`.
    pub(crate) body: Bytes,
    pub(crate) spans: u64,
}

impl Batch {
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

/// `opentelemetry-otlp`'s exporter, with a client that keeps each request instead of sending it.
pub(crate) struct Encoder {
    exporter: Result<opentelemetry_otlp::SpanExporter, String>,
    encoded: Arc<Mutex<Bytes>>,
}

impl Encoder {
    pub(crate) fn new(resource: &Resource) -> Self {
        let encoded = Arc::<Mutex<Bytes>>::default();
        let slot = Arc::clone(&encoded);
        let builder = opentelemetry_otlp::SpanExporter::builder().with_http();
        let mut exporter = intercept(builder, move |body| *lock(&slot) = body).build();
        if let Ok(exporter) = &mut exporter {
            exporter.set_resource(resource);
        }
        Self {
            exporter: exporter.map_err(|error| error.to_string()),
            encoded,
        }
    }

    pub(crate) fn encode(&mut self, spans: Vec<SpanData>) -> Result<Batch, String> {
        let count = spans.len() as u64;
        let export = self.exporter.as_ref().map_err(String::clone)?.export(spans);
        futures_executor::block_on(export).map_err(|error| error.to_string())?;
        Ok(Batch {
            body: std::mem::take(&mut *lock(&self.encoded)),
            spans: count,
        })
    }
}

/// Makes an exporter hand each request's protobuf to `take`, whatever the environment says and
/// whichever features other crates have turned on.
pub(crate) fn intercept<B: WithHttpConfig + WithExportConfig>(
    builder: B,
    take: impl Fn(Bytes) + Send + Sync + 'static,
) -> B {
    builder
        .with_http_client(Interceptor(Box::new(take)))
        .with_endpoint("http://unused.invalid")
        .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
        .with_retry_policy(RetryPolicy::default().with_max_retries(0))
        .with_max_request_body_size(usize::MAX)
}

struct Interceptor(Box<dyn Fn(Bytes) + Send + Sync>);

impl std::fmt::Debug for Interceptor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Interceptor")
    }
}

#[async_trait::async_trait]
impl HttpClient for Interceptor {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        (self.0)(decompress(request.into_body())?);
        Ok(http::Response::default())
    }
}

/// With its `gzip-http` or `zstd-http` feature on, which any crate in the build can ask for, the
/// exporter compresses as the environment says and cannot be told not to.
fn decompress(body: Bytes) -> Result<Bytes, HttpError> {
    let mut plain = Vec::new();
    match &*body {
        [0x1f, 0x8b, ..] => flate2::read::GzDecoder::new(&*body).read_to_end(&mut plain)?,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            ruzstd::decoding::StreamingDecoder::new(&*body)?.read_to_end(&mut plain)?
        }
        _ => return Ok(body),
    };
    Ok(plain.into())
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    #[test]
    fn a_body_that_the_exporter_compressed_with_zstd_is_kept_plain() {
        let plain = b"\x0a\x08\x12\x06\x12\x04\x2a\x02hi".repeat(50);
        let compressed = compress_to_vec(&*plain, CompressionLevel::Fastest);
        let kept = Arc::<Mutex<Bytes>>::default();
        let slot = Arc::clone(&kept);
        let client = Interceptor(Box::new(move |body| *lock(&slot) = body));
        let request = http::Request::new(compressed.into());
        futures_executor::block_on(client.send_bytes(request)).unwrap();
        assert_eq!(*lock(&kept), plain);
    }
}
