//! A collector's URL, which may hold credentials and is never shown whole.

use std::fmt;
use std::net::IpAddr;

use http::Uri;

/// A path segment of this length is taken for a key, which some vendors put there.
const TOKEN_LENGTH: usize = 20;

#[derive(Clone)]
pub(crate) struct Endpoint(Uri);

impl Endpoint {
    /// Parses a URL. The error never repeats the text, which may hold a key.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str =
            "expected a URL that starts with http:// or https://, with no quotes or spaces";
        let uri: Uri = text.trim().parse().map_err(|_| EXPECTED)?;
        let (Some("http" | "https"), Some(authority), Some(host)) =
            (uri.scheme_str(), uri.authority(), uri.host())
        else {
            return Err(EXPECTED);
        };
        if host.is_empty() {
            return Err("the URL names no host");
        }
        if uri.port_u16().is_none() && !authority.as_str().ends_with(host) {
            return Err("the URL's port is not a number up to 65535");
        }
        Ok(Self(uri))
    }

    /// This URL with `path` after its own path, and before its query.
    pub(super) fn join(&self, path: &str) -> Result<Self, &'static str> {
        let url = self.0.to_string();
        let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        Self::parse(&format!("{}{path}{query}", base.trim_end_matches('/')))
    }

    pub(crate) fn uri(&self) -> &Uri {
        &self.0
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    /// The host, without the brackets of an IPv6 address.
    pub(crate) fn host(&self) -> &str {
        self.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        let usual = if self.is_tls() { 443 } else { 80 };
        self.0.port_u16().unwrap_or(usual)
    }

    pub(crate) fn is_loopback(&self) -> bool {
        let host = self.host();
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    pub(crate) fn origin(&self) -> String {
        let scheme = self.0.scheme_str().unwrap_or_default();
        let host = self.0.host().unwrap_or_default().to_ascii_lowercase();
        format!("{scheme}://{host}:{}", self.port())
    }

    pub(crate) fn user_info(&self) -> Option<&str> {
        Some(self.0.authority()?.as_str().rsplit_once('@')?.0)
    }

    /// The parts of the URL that may be credentials.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let login = self
            .user_info()
            .into_iter()
            .flat_map(|info| info.split(':'));
        let query = self
            .0
            .query()
            .into_iter()
            .flat_map(|query| query.split('&'));
        let tokens = self
            .0
            .path()
            .split('/')
            .filter(|part| part.len() >= TOKEN_LENGTH);
        login
            .chain(query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value)))
            .chain(tokens)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin())?;
        let mut segments = self.0.path().split('/').filter(|part| !part.is_empty());
        segments.try_for_each(|part| match part.len() {
            TOKEN_LENGTH.. => f.write_str("/…"),
            _ => write!(f, "/{part}"),
        })
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
