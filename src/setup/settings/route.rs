//! How one signal reaches its collector: from the builder, else from `OTEL_EXPORTER_OTLP_*`.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use super::endpoint::Endpoint;
use super::env::Env;
use super::error::ConfigError;
use super::export_builder::{Export, Protocol};
use super::tls::Tls;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Stands for "no limit", and can still be added to an `Instant`.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    Traces,
    Metrics,
}

#[derive(Clone, Debug)]
pub(crate) struct Route {
    #[cfg_attr(not(feature = "grpc"), allow(dead_code))]
    pub(crate) signal: Signal,
    pub(crate) endpoint: Endpoint,
    /// False when nobody gave an endpoint, and this is the specification's default.
    pub(crate) configured: bool,
    pub(crate) protocol: Protocol,
    /// The values are marked sensitive, so `Debug` hides them.
    pub(crate) headers: HeaderMap,
    pub(crate) gzip: bool,
    pub(crate) timeout: Duration,
    pub(crate) tls: Tls,
}

pub(super) struct RouteReader<'a> {
    pub(super) export: &'a Export,
    pub(super) env: &'a Env,
    pub(super) signal: Signal,
}

impl RouteReader<'_> {
    /// Fails on a setting without which data might go to the wrong place or account.
    pub(super) fn read(&self) -> Result<Route, ConfigError> {
        let protocol = self.protocol()?;
        let (endpoint, configured) = self.endpoint(protocol)?;
        let Export { gzip, timeout, .. } = *self.export;
        let timeout = timeout.or_else(|| self.setting("TIMEOUT", Env::millis));
        Ok(Route {
            signal: self.signal,
            endpoint,
            configured,
            protocol,
            headers: self.headers()?,
            gzip: gzip.or_else(|| self.compression()).unwrap_or(false),
            timeout: match timeout.unwrap_or(DEFAULT_TIMEOUT) {
                Duration::ZERO => LONGEST_WAIT,
                timeout => timeout.min(LONGEST_WAIT),
            },
            tls: self.tls()?,
        })
    }

    fn signal_variable(&self, suffix: &str) -> Option<String> {
        let name = match self.signal {
            Signal::Traces => format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"),
            Signal::Metrics => format!("OTEL_EXPORTER_OTLP_METRICS_{suffix}"),
        };
        self.env.text(&name).map(|_| name)
    }

    /// The signal's own variable if it is set, else the general one.
    fn variable(&self, suffix: &str) -> String {
        self.signal_variable(suffix)
            .unwrap_or_else(|| format!("OTEL_EXPORTER_OTLP_{suffix}"))
    }

    /// Reads the signal's own variable, or the general one if that is unset or bad.
    fn setting<T>(&self, suffix: &str, read: impl Fn(&Env, &str) -> Option<T>) -> Option<T> {
        let own = self.signal_variable(suffix);
        own.and_then(|name| read(self.env, &name))
            .or_else(|| read(self.env, &format!("OTEL_EXPORTER_OTLP_{suffix}")))
    }

    fn protocol(&self) -> Result<Protocol, ConfigError> {
        let has_grpc = cfg!(feature = "grpc");
        let expected = match has_grpc {
            true => "http/protobuf or grpc",
            false => "http/protobuf (gRPC needs turnscope's `grpc` feature)",
        };
        let read = |env: &Env, name: &str| {
            env.parse(name, expected, |text| match text {
                "http/protobuf" => Some(Protocol::HttpProtobuf),
                "grpc" if has_grpc => Some(Protocol::Grpc),
                _ => None,
            })
        };
        match (self.export.protocol).or_else(|| self.setting("PROTOCOL", read)) {
            Some(Protocol::Grpc) if !has_grpc => Err(ConfigError::new(
                "Export::protocol",
                format_args!("expected {expected}"),
            )),
            protocol => Ok(protocol.unwrap_or_default()),
        }
    }

    fn endpoint(&self, protocol: Protocol) -> Result<(Endpoint, bool), ConfigError> {
        let (setting, given) = match &self.export.endpoint {
            Some(url) => ("Export::endpoint".to_owned(), Some(url.clone())),
            None => (
                self.variable("ENDPOINT"),
                self.env.text(&self.variable("ENDPOINT")),
            ),
        };
        let is_base = self.export.endpoint.is_some() || self.signal_variable("ENDPOINT").is_none();
        let endpoint = match protocol {
            Protocol::Grpc => {
                self.grpc_endpoint(given.as_deref().unwrap_or("http://localhost:4317"))
            }
            Protocol::HttpProtobuf => {
                let url = Endpoint::parse(given.as_deref().unwrap_or("http://localhost:4318"));
                url.and_then(|url| match self.signal {
                    _ if !is_base => Ok(url),
                    Signal::Traces => url.join("/v1/traces"),
                    Signal::Metrics => url.join("/v1/metrics"),
                })
            }
        };
        let endpoint = endpoint.map_err(|problem| ConfigError::new(setting, problem))?;
        Ok((endpoint, given.is_some()))
    }

    /// gRPC allows `host:port`, which is secure unless `INSECURE` says otherwise.
    fn grpc_endpoint(&self, url: &str) -> Result<Endpoint, &'static str> {
        let scheme = match self.setting("INSECURE", Env::flag) {
            _ if url.contains("://") => "",
            Some(true) => "http://",
            _ => "https://",
        };
        let endpoint = Endpoint::parse(&format!("{scheme}{}", url.trim()))?;
        match endpoint.user_info() {
            Some(_) => Err("gRPC takes credentials as headers, not in the URL"),
            None => Ok(endpoint),
        }
    }

    fn compression(&self) -> Option<bool> {
        self.setting("COMPRESSION", |env, name| {
            env.parse(name, "gzip or none", |text| match text {
                "gzip" => Some(true),
                "none" => Some(false),
                _ => None,
            })
        })
    }

    /// Errors give a header's position only: a mistyped list puts secrets where names belong.
    fn headers(&self) -> Result<HeaderMap, ConfigError> {
        let mut headers = HeaderMap::new();
        let mut add = |setting: &str, position: usize, name: &str, value: Option<&[u8]>| {
            let bad =
                |problem| ConfigError::new(setting, format_args!("header {position} {problem}"));
            let value = value.ok_or_else(|| bad("is not of the form name=value"))?;
            let name = HeaderName::try_from(name.trim()).map_err(|_| {
                bad("has a name with a quote, space, colon or other forbidden character")
            })?;
            let mut value = HeaderValue::from_bytes(value.trim_ascii())
                .ok()
                .filter(|value| value.to_str().is_ok())
                .ok_or_else(|| bad("has a value that is not printable ASCII"))?;
            value.set_sensitive(true);
            headers
                .try_insert(name, value)
                .map(drop)
                .map_err(|_| bad("is one too many"))
        };
        let variable = self.variable("HEADERS");
        let list = self.env.text(&variable).unwrap_or_default();
        for (position, pair) in (1..).zip(list.split(',').filter(|pair| !pair.trim().is_empty())) {
            let (name, value) = pair.split_once('=').unzip();
            let value: Option<Vec<u8>> = value.map(|value| percent_decode_str(value).collect());
            add(
                &variable,
                position,
                name.unwrap_or_default(),
                value.as_deref(),
            )?;
        }
        for (position, (name, value)) in (1..).zip(&self.export.headers) {
            add("Export::header", position, name, Some(value.as_bytes()))?;
        }
        Ok(headers)
    }

    fn tls(&self) -> Result<Tls, ConfigError> {
        let file = |given: &Option<PathBuf>, method: &str, suffix| -> Result<_, ConfigError> {
            let variable = self.variable(suffix);
            Ok(match given {
                Some(path) => Some((format!("Export::{method}"), path.clone())),
                None => self.env.try_path(&variable)?.map(|path| (variable, path)),
            })
        };
        let export = self.export;
        Tls::load(
            file(&export.certificate, "certificate", "CERTIFICATE")?,
            file(
                &export.client_certificate,
                "client_certificate",
                "CLIENT_CERTIFICATE",
            )?,
            file(&export.client_key, "client_certificate", "CLIENT_KEY")?,
        )
    }
}
