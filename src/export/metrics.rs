//! Metrics over the same transport as spans: best effort, with no retry, spool or alert.

use std::io::Read;
use std::sync::Mutex;

use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{MetricExporter, RetryPolicy, WithExportConfig, WithHttpConfig};

use super::transport::Transport;
use crate::setup::settings::ExportSettings;
use crate::sync::lock;

impl ExportSettings {
    /// An exporter for a `PeriodicReader`. Each export blocks for at most the request time-out.
    pub(crate) fn metric_exporter(&self) -> Option<MetricExporter> {
        let transport = Mutex::new(Transport::new(self.metrics.clone()?));
        let send = move |body| drop(lock(&transport).send(&body));
        intercept(MetricExporter::builder().with_http(), send)
            .build()
            .ok()
    }
}

/// Makes an exporter hand each request's protobuf to `take`, whatever the environment says and
/// whichever features other crates have turned on.
fn intercept<B: WithHttpConfig + WithExportConfig>(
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
    use std::sync::Arc;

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
