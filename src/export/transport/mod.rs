//! One request to the collector, and the reading of its reply.

mod failure;
#[cfg(feature = "grpc")]
mod grpc;
mod http;

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;

pub use failure::SendError;
pub(crate) use failure::Verdict;

use super::settings::Route;
use crate::redact::Redactor;

const USER_AGENT: &str = concat!("turnscope/", env!("CARGO_PKG_VERSION"));
/// The limits that OTLP recommends.
const MAX_REQUEST_BYTES: usize = 64 << 20;
const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_QUOTE_BYTES: usize = 200;

/// The collector took the request, though perhaps not every span in it.
#[derive(Debug, Default)]
pub(crate) struct Accepted {
    pub(crate) rejected: u64,
    pub(crate) reason: String,
}

impl Accepted {
    /// The replies for traces and metrics have the same shape.
    fn decode(reply: &[u8]) -> Option<Self> {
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
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Detail>,
}

/// `google.protobuf.Any`.
#[derive(Clone, PartialEq, Message)]
struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

/// Connects, and sets TLS up, only at the first request.
pub(crate) struct Transport {
    route: Route,
    http: http::Client,
    #[cfg(feature = "grpc")]
    grpc: grpc::Client,
}

impl Transport {
    pub(crate) fn new(route: Route) -> Self {
        Self {
            route,
            http: http::Client::default(),
            #[cfg(feature = "grpc")]
            grpc: grpc::Client::default(),
        }
    }

    /// Blocks for at most the route's time-out. Not for use on an async runtime's thread.
    pub(crate) fn send(&mut self, body: &Bytes) -> Result<Accepted, SendError> {
        if body.len() > MAX_REQUEST_BYTES {
            return Err(SendError::new(
                Verdict::TooLarge,
                "larger than OTLP's limit of 64 MiB",
            ));
        }
        let mut reply = match self.route.protocol {
            #[cfg(feature = "grpc")]
            super::Protocol::Grpc => self.grpc.send(&self.route, body),
            _ => self.http.send(&self.route, body),
        };
        let (Ok(Accepted { reason: quote, .. }) | Err(SendError { quote, .. })) = &mut reply;
        if !quote.is_empty() {
            *quote = self.without_credentials(quote);
        }
        reply
    }

    /// Servers echo what they were sent.
    fn without_credentials(&self, quote: &str) -> String {
        let values = self
            .route
            .headers
            .values()
            .filter_map(|value| value.to_str().ok());
        let secrets = values
            .flat_map(str::split_whitespace)
            .chain(self.route.endpoint.secrets());
        let patterns = secrets
            .filter(|secret| secret.len() > 3)
            .filter_map(|secret| regex::bytes::Regex::new(&regex::escape(secret)).ok());
        let redactor = Redactor::new(patterns.collect(), MAX_QUOTE_BYTES);
        redactor.clean(quote.trim()).replace(char::is_control, " ")
    }
}
