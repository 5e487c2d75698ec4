//! OTLP over gRPC: the same bytes as over HTTP, in a unary call.

use std::error::Error;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use http::uri::PathAndQuery;
use prost::Message;
use tokio::runtime::Runtime;
use tonic::client::Grpc;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Status};

use super::failure::{CHECK_KEY, FailureKind, SendError};
use super::protocol::{
    Accepted, MAX_REPLY_BYTES, RpcStatus, USER_AGENT, bad_request, says_too_large,
};
use crate::setup::settings::{Route, Signal};

/// How long an idle connection is reused. Nothing drives it between calls, so it may have died.
const MAX_IDLE: Duration = Duration::from_secs(15);
const USE_GRPC_PORT: &str = "use the collector's gRPC port (usually 4317), with https:// if it expects TLS, or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf";

#[derive(Default)]
pub(super) struct Client {
    runtime: Option<Runtime>,
    idle: Option<(Channel, Instant)>,
}

impl Client {
    pub(super) fn send(&mut self, route: &Route, body: &Bytes) -> Result<Accepted, SendError> {
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build();
                none.insert(runtime.map_err(|error| SendError::network(&error))?)
            }
        };
        let idle = self
            .idle
            .take()
            .filter(|(_, since)| since.elapsed() < MAX_IDLE);
        let attempt = async {
            let channel = match idle {
                Some((channel, _)) => channel,
                None => connect(route)
                    .await
                    .map_err(|error| SendError::network(&error))?,
            };
            let reply = call(channel.clone(), route, body.clone()).await;
            let reply = reply.map_err(|status| classify(&status))?;
            self.idle = Some((channel, Instant::now()));
            Accepted::decode(&reply).ok_or_else(|| {
                SendError::new(
                    FailureKind::Misconfigured,
                    "the answer is not an OTLP reply",
                )
                .fixed_by(USE_GRPC_PORT)
            })
        };
        runtime
            .block_on(async { tokio::time::timeout(route.timeout, attempt).await })
            .unwrap_or_else(|_| Err(SendError::no_answer(route.timeout)))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Dropping a runtime inside another one panics.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn connect(route: &Route) -> Result<Channel, tonic::transport::Error> {
    let mut endpoint = Channel::builder(route.endpoint.uri().clone()).user_agent(USER_AGENT)?;
    if route.endpoint.is_tls() {
        let mut tls = ClientTlsConfig::new().domain_name(route.endpoint.host());
        tls = match &route.tls.roots {
            Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
            None => tls.with_native_roots(),
        };
        if let Some((chain, key)) = &route.tls.identity {
            tls = tls.identity(Identity::from_pem(chain, key));
        }
        endpoint = endpoint.tls_config(tls)?;
    }
    endpoint.connect().await
}

async fn call(channel: Channel, route: &Route, body: Bytes) -> Result<Bytes, Status> {
    let mut grpc = Grpc::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);
    if route.gzip {
        let gzip = CompressionEncoding::Gzip;
        grpc = grpc.send_compressed(gzip).accept_compressed(gzip);
    }
    let mut request = tonic::Request::new(body);
    *request.metadata_mut() = MetadataMap::from_headers(route.headers.clone());
    let method = PathAndQuery::from_static(match route.signal {
        Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
        Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    });
    grpc.ready()
        .await
        .map_err(|error| Status::from_error(error.into()))?;
    Ok(grpc.unary(request, method, RawCodec).await?.into_inner())
}

fn classify(status: &Status) -> SendError {
    // Only a status made on our side has a source: the collector has not judged the batch.
    if let Some(source) = status.source() {
        return SendError::network(source).fixed_by(USE_GRPC_PORT);
    }
    let failure = |kind| SendError::new(kind, format!("gRPC status {:?}", status.code()));
    let message = status.message();
    let kind = match (status.code(), retry_delay(status)) {
        (Code::Unauthenticated | Code::PermissionDenied, _) => {
            return failure(FailureKind::Misconfigured).fixed_by(CHECK_KEY);
        }
        (Code::Unimplemented | Code::NotFound, _) => {
            return failure(FailureKind::Misconfigured)
                .quoting(message)
                .fixed_by(USE_GRPC_PORT);
        }
        (_, None) if says_too_large(message) => FailureKind::TooLarge,
        (Code::ResourceExhausted, Some(delay)) => FailureKind::Throttled(delay),
        (
            Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Aborted
            | Code::OutOfRange
            | Code::Unavailable
            | Code::DataLoss,
            delay,
        ) => delay.map_or(FailureKind::Unavailable, FailureKind::Throttled),
        (Code::InvalidArgument, _) => bad_request(message),
        _ => FailureKind::NotRetryable,
    };
    failure(kind).quoting(message)
}

/// `google.rpc.RetryInfo`.
#[derive(Clone, PartialEq, Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<RetryDelay>,
}

/// `google.protobuf.Duration`.
#[derive(Clone, PartialEq, Message)]
struct RetryDelay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

fn retry_delay(status: &Status) -> Option<Duration> {
    let details = RpcStatus::decode(status.details()).ok()?.details;
    let info = details
        .iter()
        .find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&*info.value)
        .ok()?
        .retry_delay
        .unwrap_or_default();
    Some(Duration::new(
        delay.seconds.try_into().ok()?,
        delay.nanos.try_into().ok()?,
    ))
}

/// Passes messages through as they are, since they are encoded already.
struct RawCodec;

impl Codec for RawCodec {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for RawCodec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put(message);
        Ok(())
    }
}

impl Decoder for RawCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
