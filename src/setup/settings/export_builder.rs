//! The export settings that an application gives in code.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::endpoint::Endpoint;

/// How OTLP travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Protobuf over HTTP, usually on port 4318.
    #[default]
    HttpProtobuf,
    /// gRPC, usually on port 4317. It needs the `grpc` feature.
    Grpc,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HttpProtobuf => "http/protobuf",
            Self::Grpc => "grpc",
        })
    }
}

/// Where and how spans are exported.
///
/// What is set here wins over the `OTEL_*` and `TURNSCOPE_SPOOL_*` variables, and what is not
/// comes from them. A bad value is reported when the builder builds.
///
/// ```
/// let export = turnscope::Export::new()
///     .endpoint("https://otlp.example.com")
///     .header("authorization", "Bearer …")
///     .gzip(true);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Export {
    pub(super) off: bool,
    pub(super) endpoint: Option<String>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) protocol: Option<Protocol>,
    pub(super) gzip: Option<bool>,
    pub(super) timeout: Option<Duration>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) client_certificate: Option<PathBuf>,
    pub(super) client_key: Option<PathBuf>,
    pub(super) spool_dir: Option<PathBuf>,
    pub(super) spool_max_bytes: Option<u64>,
    pub(super) spool_max_age: Option<Duration>,
}

impl Export {
    /// Exports as the environment says.
    pub fn new() -> Self {
        Self::default()
    }

    /// Exports nothing. The events file is still written.
    pub fn off() -> Self {
        Self {
            off: true,
            ..Self::default()
        }
    }

    /// The collector's base URL. Over HTTP, `/v1/traces` is appended to its path.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Adds a header to each request, in place of any of that name in the environment.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The protocol. The default is protobuf over HTTP.
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.protocol = Some(protocol);
        self
    }

    /// Whether requests are compressed. By default they are not.
    pub fn gzip(mut self, gzip: bool) -> Self {
        self.gzip = Some(gzip);
        self
    }

    /// How long one request may take: 10 s by default, and without limit if zero.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// A PEM file of the authorities to trust, in place of the system's.
    pub fn certificate(mut self, path: impl Into<PathBuf>) -> Self {
        self.certificate = Some(path.into());
        self
    }

    /// PEM files with the certificate chain and private key for mutual TLS.
    pub fn client_certificate(
        mut self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.client_certificate = Some(chain.into());
        self.client_key = Some(key.into());
        self
    }

    /// Where unsent spans are kept. The default is `.turnscope-spool` beside the events file.
    pub fn spool_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.spool_dir = Some(path.into());
        self
    }

    /// Keeps unsent spans in memory only, so that they are lost at exit.
    pub fn no_spool(self) -> Self {
        self.spool_dir("off")
    }

    /// The size past which the spool's oldest spans are evicted. The default is 256 MiB.
    pub fn spool_max_bytes(mut self, bytes: u64) -> Self {
        self.spool_max_bytes = Some(bytes);
        self
    }

    /// The age past which spooled spans are evicted. The default is seven days.
    pub fn spool_max_age(mut self, age: Duration) -> Self {
        self.spool_max_age = Some(age);
        self
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoint = self.endpoint.as_deref().map(Endpoint::parse);
        let header_names: Vec<_> = self.headers.iter().map(|(name, _)| name).collect();
        f.debug_struct("Export")
            .field("off", &self.off)
            .field("endpoint", &endpoint)
            .field("headers", &header_names)
            .field("protocol", &self.protocol)
            .field("spool_dir", &self.spool_dir)
            .finish_non_exhaustive()
    }
}
