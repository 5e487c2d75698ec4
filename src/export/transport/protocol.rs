//! What OTLP over HTTP and over gRPC have in common.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;

pub(super) const USER_AGENT: &str = concat!("turnscope/", env!("CARGO_PKG_VERSION"));
/// The limits that OTLP recommends.
pub(super) const MAX_REQUEST_BYTES: usize = 64 << 20;
pub(super) const MAX_REPLY_BYTES: usize = 4 << 20;

/// Whether a failure's message says that the request was too large. gRPC has no code for that, and
/// Go's HTTP servers answer 400. These are the words of those, of grpc-java and of tonic.
pub(super) fn says_too_large(message: &str) -> bool {
    let message = message.to_ascii_lowercase();
    ["too large", "larger than max", "exceeds maximum size"]
        .iter()
        .any(|words| message.contains(words))
}

/// The collector took the request, though perhaps not every span in it.
#[derive(Debug, Default)]
pub(crate) struct Accepted {
    pub(crate) rejected: u64,
    pub(crate) reason: String,
}

impl Accepted {
    /// The replies for traces and metrics have the same shape.
    pub(super) fn decode(reply: &[u8]) -> Option<Self> {
        let partial = ExportTraceServiceResponse::decode(reply)
            .ok()?
            .partial_success;
        Some(partial.map_or_else(Self::default, |partial| Self {
            rejected: partial.rejected_spans.try_into().unwrap_or(0),
            reason: partial.error_message,
        }))
    }
}

/// `google.rpc.Status`, which explains a failure on both transports.
#[derive(Clone, PartialEq, Message)]
pub(super) struct RpcStatus {
    #[prost(string, tag = "2")]
    pub(super) message: String,
    #[prost(message, repeated, tag = "3")]
    pub(super) details: Vec<Detail>,
}

/// `google.protobuf.Any`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Detail {
    #[prost(string, tag = "1")]
    pub(super) type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) value: Vec<u8>,
}
