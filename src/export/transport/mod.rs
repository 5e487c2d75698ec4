//! One request to the collector, and the reading of its reply.

mod failure;
#[cfg(feature = "grpc")]
mod grpc;
mod http;
mod protocol;

use bytes::Bytes;

pub(crate) use failure::FailureKind;
pub use failure::SendError;

use self::protocol::{Accepted, MAX_REQUEST_BYTES};
use crate::fork;
use crate::redact::Redactor;
use crate::setup::settings::Route;

const MAX_QUOTE_BYTES: usize = 200;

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
                FailureKind::TooLarge,
                "larger than OTLP's limit of 64 MiB",
            ));
        }
        if cfg!(target_vendor = "apple") && fork::generation() > 0 {
            let cause = "this system's network libraries may crash a forked process";
            return Err(SendError::new(FailureKind::Unavailable, cause));
        }
        let mut reply = match self.route.protocol {
            #[cfg(feature = "grpc")]
            crate::Protocol::Grpc => self.grpc.send(&self.route, body),
            _ => self.http.send(&self.route, body),
        };
        let (Ok(Accepted { reason: quote, .. }) | Err(SendError { quote, .. })) = &mut reply;
        if !quote.is_empty() {
            *quote = self.without_credentials(quote);
        }
        reply
    }

    /// Takes our headers and URL secrets out of a reply's text, since servers echo what they get.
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
