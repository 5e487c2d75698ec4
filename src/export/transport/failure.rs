//! Why a request failed, what follows from that, and what the user can do.

use std::error::Error;
use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

pub(super) const CHECK_KEY: &str = "check the key in OTEL_EXPORTER_OTLP_HEADERS";
pub(super) const CHECK_PATH: &str = "check the URL: /v1/traces is appended to OTEL_EXPORTER_OTLP_ENDPOINT, and OTEL_EXPORTER_OTLP_TRACES_ENDPOINT is used as given";
pub(super) const USE_HTTP_PORT: &str = "if this is a gRPC port, use the collector's HTTP port (usually 4318) or set OTEL_EXPORTER_OTLP_PROTOCOL=grpc; if it expects TLS, use https://";

/// What a failure means for the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// Try again later.
    Unavailable,
    /// Try again, but not before the collector's `Retry-After`.
    Throttled(Duration),
    /// The connection broke, as it also does when a server stops reading a body that is too large.
    Broken,
    /// The key or the path is wrong. The batch is good, and waits for the right one.
    Misconfigured,
    TooLarge,
    /// OTLP forbids a retry, but nothing says that the batch is bad. It waits for `spool send`.
    NotRetryable,
    /// The collector will never take this batch.
    Rejected,
}

/// Why spans did not reach the collector. It holds no credential.
#[derive(Clone, Debug)]
pub struct SendError {
    pub(crate) kind: FailureKind,
    pub(crate) cause: String,
    pub(crate) fix: Option<&'static str>,
    /// The collector's own words, which may echo a credential until `Transport` has cleared them.
    pub(super) quote: String,
}

impl SendError {
    pub(crate) fn new(kind: FailureKind, cause: impl Into<String>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            fix: None,
            quote: String::new(),
        }
    }

    pub(crate) fn fixed_by(self, fix: &'static str) -> Self {
        Self {
            fix: Some(fix),
            ..self
        }
    }

    pub(crate) fn quoting(self, quote: impl Into<String>) -> Self {
        Self {
            quote: quote.into(),
            ..self
        }
    }

    pub(crate) fn no_answer(waited: Duration) -> Self {
        Self::new(
            FailureKind::Unavailable,
            format!("no answer within {:.1} s", waited.as_secs_f64()),
        )
        .fixed_by("check that the collector is healthy and that no firewall drops the traffic")
    }

    /// Explains an error below HTTP by the most telling of its sources.
    pub(super) fn network(error: &(dyn Error + 'static)) -> Self {
        let io_error = error.downcast_ref::<io::Error>();
        let wrapped = io_error
            .and_then(io::Error::get_ref)
            .map(|inner| inner as &dyn Error);
        if let Some(source) = wrapped.or_else(|| error.source()) {
            return Self::network(source);
        }
        if let Some(error) = error.downcast_ref::<rustls::Error>() {
            return Self::tls(error);
        }
        match io_error.map(io::Error::kind) {
            Some(ErrorKind::ConnectionRefused) => {
                Self::new(FailureKind::Unavailable, "connection refused")
                    .fixed_by("start the collector, or correct the endpoint's host and port")
            }
            Some(
                ErrorKind::ConnectionReset
                | ErrorKind::ConnectionAborted
                | ErrorKind::BrokenPipe
                | ErrorKind::UnexpectedEof,
            ) => Self::new(
                FailureKind::Broken,
                "the connection was reset or closed before an answer",
            ),
            _ => Self::new(FailureKind::Unavailable, "the request failed")
                .quoting(error.to_string())
                .fixed_by("check the endpoint's host name and the network"),
        }
    }

    fn tls(error: &rustls::Error) -> Self {
        Self::new(FailureKind::Unavailable, format!("TLS failed: {error}")).fixed_by(match error {
            rustls::Error::InvalidMessage(_) => "the port does not speak TLS, so use http://",
            rustls::Error::AlertReceived(_) => "if the collector wants a client certificate, set OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY",
            _ => "check the host name, and give a private authority's PEM file in OTEL_EXPORTER_OTLP_CERTIFICATE",
        })
    }

    /// What went wrong.
    pub fn cause(&self) -> String {
        match self.quote.as_str() {
            "" => self.cause.clone(),
            quote => format!("{} ({quote})", self.cause),
        }
    }

    /// What to do about it, where that is known.
    pub fn fix(&self) -> Option<&str> {
        self.fix
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause())?;
        self.fix.iter().try_for_each(|fix| write!(f, "; {fix}"))
    }
}

impl Error for SendError {}
