//! What OTLP over HTTP and over gRPC have in common.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;

use super::failure::FailureKind;

pub(super) const USER_AGENT: &str = concat!("turnscope/", env!("CARGO_PKG_VERSION"));
/// The limits that OTLP recommends.
pub(super) const MAX_REQUEST_BYTES: usize = 64 << 20;
pub(super) const MAX_REPLY_BYTES: usize = 4 << 20;

/// Whether a failure's message says that the request's body was too large. gRPC has no code for
/// that, and Go's HTTP servers answer 400. Headers, queues and rates can be too large as well.
pub(super) fn says_too_large(message: &str) -> bool {
    let message = message.to_ascii_lowercase().replace(" is ", " ");
    let bodies = [
        "body", "payload", "entity", "content", "request", "message", "length",
    ];
    let names_body = |(before, _): (&str, &str)| bodies.iter().any(|it| before.ends_with(it));
    // The other two are the words of grpc-go and of grpc-java.
    message.split_once(" too large").is_some_and(names_body)
        || message.contains("larger than max")
        || message.contains("exceeds maximum size")
}

/// What a status for bad data means. Backends also use it for a wrong key or header.
pub(super) fn bad_request(message: &str) -> FailureKind {
    const NOT_ABOUT_SPANS: [&str; 11] = [
        "key",
        "token",
        "auth",
        "credential",
        "forbidden",
        "permission",
        "quota",
        "request header",
        "missing header",
        "content type",
        "content-type",
    ];
    let message = message.to_ascii_lowercase();
    match NOT_ABOUT_SPANS.iter().any(|words| message.contains(words)) {
        true => FailureKind::NotRetryable,
        false => FailureKind::Rejected,
    }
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
