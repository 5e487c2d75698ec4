//! The one server that the proxy talks to, whatever a request or a redirect names.

use anyhow::{Context, ensure};
use http::header::{CONNECTION, HOST, LOCATION};
use http::uri::Scheme;
use http::{HeaderMap, Request, Response, Uri, Version, request};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use super::request::RequestBody;

/// Headers that describe one connection (RFC 9110, section 7.6.1).
const HOP_BY_HOP: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub(super) struct Upstream {
    url: Uri,
    origin: String,
    client: Transport,
}

/// Plain HTTP is apart so that it works on a machine with no root certificates.
enum Transport {
    Plain(Client<HttpConnector, RequestBody>),
    Tls(Client<HttpsConnector<HttpConnector>, RequestBody>),
}

impl Upstream {
    /// Errors do not repeat the URL, which may hold a credential.
    pub(super) fn new(url: &str) -> anyhow::Result<Self> {
        let url: Uri = url.trim().parse()?;
        let (scheme, authority) = (url.scheme().zip(url.authority()))
            .filter(|(scheme, _)| [Scheme::HTTP, Scheme::HTTPS].contains(scheme))
            .context("the URL must begin with http:// or https://")?;
        ensure!(
            !authority.as_str().contains('@'),
            "a user and password belong in the client's Authorization header, which is passed on"
        );
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let mut client = Client::builder(TokioExecutor::new());
        client
            .http1_preserve_header_case(true)
            .pool_timer(TokioTimer::new());
        let client = if *scheme == Scheme::HTTPS {
            #[allow(deprecated, reason = "the same provider as the library's")]
            let tls = HttpsConnectorBuilder::new()
                .with_provider_and_native_roots(rustls::crypto::ring::default_provider())?;
            Transport::Tls(client.build(tls.https_only().enable_http1().wrap_connector(tcp)))
        } else {
            Transport::Plain(client.build(tcp))
        };
        let origin = format!("{scheme}://{authority}");
        Ok(Self {
            url,
            origin,
            client,
        })
    }

    pub(super) fn host(&self) -> &str {
        self.url.host().unwrap_or_default()
    }

    pub(super) async fn send(
        &self,
        mut head: request::Parts,
        body: RequestBody,
    ) -> anyhow::Result<Response<Incoming>> {
        head.uri = self.locate(&head.uri)?;
        head.version = Version::HTTP_11;
        head.headers.remove(HOST);
        remove_hop_by_hop(&mut head.headers);
        let request = Request::from_parts(head, body);
        let mut reply = match &self.client {
            Transport::Plain(client) => client.request(request).await?,
            Transport::Tls(client) => client.request(request).await?,
        };
        remove_hop_by_hop(reply.headers_mut());
        self.keep_redirect_here(reply.headers_mut());
        Ok(reply)
    }

    /// `/` and the endpoint's own path lead to the endpoint; other paths stay as they are.
    fn locate(&self, asked: &Uri) -> anyhow::Result<Uri> {
        let (path, own_query) = match asked.path() {
            path if path == "/" || path == self.url.path() => (self.url.path(), self.url.query()),
            path => (path, None),
        };
        ensure!(path.starts_with('/'), "the request names no path");
        let own: Vec<&str> = own_query.iter().flat_map(|own| own.split('&')).collect();
        let added = asked.query().into_iter().flat_map(|query| query.split('&'));
        let added = added.filter(|pair| !own.contains(pair));
        let pairs: Vec<&str> = own.iter().copied().chain(added).collect();
        let query = match pairs[..] {
            [] => String::new(),
            _ => format!("?{}", pairs.join("&")),
        };
        Ok(format!("{}{path}{query}", self.origin).parse()?)
    }

    /// A redirect such as `/mcp` to `/mcp/` would otherwise lead the client past the proxy.
    fn keep_redirect_here(&self, headers: &mut HeaderMap) {
        let path = (headers.get(LOCATION).and_then(|url| url.to_str().ok()))
            .and_then(|url| url.strip_prefix(&self.origin))
            .filter(|path| path.starts_with('/') && !path.starts_with("//"));
        if let Some(path) = path.and_then(|path| path.parse().ok()) {
            headers.insert(LOCATION, path);
        }
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named = headers.get(CONNECTION).cloned();
    let named = named.iter().filter_map(|names| names.to_str().ok());
    for name in named.flat_map(|names| names.split(',')).chain(HOP_BY_HOP) {
        headers.remove(name.trim());
    }
}
