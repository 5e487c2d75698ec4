//! OTLP over HTTP.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response};
use prost::Message;
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

use super::failure::{CHECK_KEY, CHECK_PATH, FailureKind, SendError, USE_HTTP_PORT};
use super::protocol::{
    Accepted, MAX_REPLY_BYTES, RpcStatus, USER_AGENT, bad_request, says_too_large,
};
use crate::setup::settings::{Route, Tls, crypto};

/// Above this size a request has `Expect: 100-continue`, or a 413 would show as a broken connection.
const EXPECT_CONTINUE_BYTES: usize = 1 << 20;
const WAIT_FOR_CONTINUE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Client {
    agent: Option<Agent>,
}

impl Client {
    pub(super) fn send(&mut self, route: &Route, body: &[u8]) -> Result<Accepted, SendError> {
        let agent = self.agent.get_or_insert_with(|| agent(route));
        let reply = post(agent, route, body).map_err(|error| explain(&error, route))?;
        classify(&reply)
    }
}

fn agent(route: &Route) -> Agent {
    let proxy = ureq::Proxy::try_from_env().filter(|_| !route.endpoint.is_loopback());
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        // A redirect would take the spans and the key to a place that nobody configured.
        .max_redirects(0)
        .proxy(proxy)
        .user_agent(USER_AGENT)
        .timeout_global(Some(route.timeout))
        .timeout_await_100(Some(WAIT_FOR_CONTINUE));
    config = config.tls_config(tls_config(&route.tls));
    config.build().new_agent()
}

fn tls_config(tls: &Tls) -> TlsConfig {
    let certificates = |pem: &[u8]| -> Vec<Certificate<'static>> {
        let certificate = |item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        };
        ureq::tls::parse_pem(pem).filter_map(certificate).collect()
    };
    let identity = tls.identity.as_ref().and_then(|(chain, key)| {
        Some(ClientCert::new_with_certs(
            &certificates(chain),
            PrivateKey::from_pem(key).ok()?,
        ))
    });
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(crypto()))
        .root_certs(match &tls.roots {
            Some(pem) => RootCerts::new_with_certs(&certificates(pem)),
            None => RootCerts::PlatformVerifier,
        })
        .client_cert(identity)
        .build()
}

fn post(agent: &Agent, route: &Route, body: &[u8]) -> Result<Response<Vec<u8>>, ureq::Error> {
    let mut headers = route.headers.clone();
    headers.remove(CONTENT_LENGTH);
    headers.remove(CONTENT_ENCODING);
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static("application/x-protobuf"),
    );
    let mut compressed = Vec::new();
    let body = if route.gzip {
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        GzEncoder::new(body, Compression::fast()).read_to_end(&mut compressed)?;
        &compressed
    } else {
        body
    };
    if body.len() > EXPECT_CONTINUE_BYTES {
        headers.insert(EXPECT, HeaderValue::from_static("100-continue"));
    }
    let mut request = http::Request::post(route.endpoint.uri()).body(body)?;
    *request.headers_mut() = headers;
    let (head, reply) = agent.run(request)?.into_parts();
    let mut bytes = Vec::new();
    let read = reply
        .into_reader()
        .take(MAX_REPLY_BYTES as u64)
        .read_to_end(&mut bytes);
    // A failure's status says enough, but a success's body may still reject spans.
    if head.status.is_success() {
        read?;
    }
    // Some gateways compress a reply though nobody asked.
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let compressed = std::mem::take(&mut bytes);
        let mut plain = GzDecoder::new(&*compressed).take(MAX_REPLY_BYTES as u64);
        plain.read_to_end(&mut bytes)?;
    }
    Ok(Response::from_parts(head, bytes))
}

fn explain(error: &ureq::Error, route: &Route) -> SendError {
    let failure = match error {
        ureq::Error::Timeout(_) => SendError::no_answer(route.timeout),
        ureq::Error::Protocol(_) => {
            SendError::new(FailureKind::Unavailable, "the answer is not HTTP/1")
                .fixed_by(USE_HTTP_PORT)
        }
        ureq::Error::Io(error) => SendError::network(error),
        ureq::Error::Rustls(error) => SendError::network(error),
        other => SendError::network(other),
    };
    match failure.kind {
        FailureKind::Broken => failure.fixed_by(USE_HTTP_PORT),
        _ => failure,
    }
}

fn classify(reply: &Response<Vec<u8>>) -> Result<Accepted, SendError> {
    let (status, body) = (reply.status(), reply.body().as_slice());
    let failure = |kind| SendError::new(kind, format!("HTTP {status}"));
    let explained = |kind| failure(kind).quoting(explanation(body));
    Err(match status.as_u16() {
        200..300 => match accepted(reply) {
            Some(accepted) => return Ok(accepted),
            None => {
                let cause = format!(
                    "HTTP {status}, but with a web page, an error or other text, not an OTLP reply"
                );
                SendError::new(FailureKind::Misconfigured, cause).fixed_by(
                    "check the key, and use the collector's OTLP port (usually 4318), not its UI or a login page",
                )
            }
        },
        429 | 502..=504 => explained(
            retry_after(reply.headers()).map_or(FailureKind::Unavailable, FailureKind::Throttled),
        ),
        // The body is not quoted: these replies may repeat a key in a form that we would not recognise.
        401 | 403 | 407 => failure(FailureKind::Misconfigured).fixed_by(CHECK_KEY),
        404 | 405 => failure(FailureKind::Misconfigured).fixed_by(CHECK_PATH),
        415 => failure(FailureKind::Misconfigured).fixed_by(USE_HTTP_PORT),
        300..400 => failure(FailureKind::Misconfigured)
            .fixed_by("redirects are not followed, so give the final URL as the endpoint"),
        // Go and nginx answer so to plain HTTP on a TLS port.
        400 if memchr::memmem::find(body, b"HTTPS").is_some() => {
            explained(FailureKind::Misconfigured).fixed_by("the port expects TLS, so use https://")
        }
        413 => failure(FailureKind::TooLarge),
        _ if says_too_large(&explanation(body)) => explained(FailureKind::TooLarge),
        // A web page comes from a gateway, which has not looked at the spans.
        400 | 422 if !is_web_page(body) => explained(bad_request(&explanation(body))),
        _ => explained(FailureKind::NotRetryable),
    })
}

/// `None` unless the body of a successful reply is an OTLP response.
fn accepted(reply: &Response<Vec<u8>>) -> Option<Accepted> {
    let body = reply.body().as_slice();
    if body.trim_ascii().is_empty() {
        return Some(Accepted::default());
    }
    let content_type = reply.headers().get(CONTENT_TYPE);
    let content_type = content_type.and_then(|value| value.to_str().ok());
    // Short texts decode as protobuf with unknown fields. A real response starts with field 1.
    let is_protobuf =
        body.starts_with(&[0x0a]) || content_type.is_some_and(|value| value.contains("protobuf"));
    let in_protobuf = Accepted::decode(body).filter(|_| is_protobuf);
    in_protobuf.or_else(|| accepted_in_json(body))
}

/// Some backends answer in JSON whatever they were sent.
fn accepted_in_json(body: &[u8]) -> Option<Accepted> {
    let reply: serde_json::Value = serde_json::from_slice(body).ok()?;
    // Langfuse answers with the job that it has queued for the spans.
    if reply["name"] == "otel-ingestion-job" {
        return Some(Accepted::default());
    }
    // OTLP says to ignore unknown fields. With nothing but those, it is some other API's reply.
    let fields = reply.as_object()?;
    let partial = (fields.get("partialSuccess")).or_else(|| fields.get("partial_success"));
    let has_error = reply["error"].is_string()
        || reply["error"].is_object()
        || reply["errors"].get(0).is_some();
    let Some(partial) = partial.filter(|_| !has_error) else {
        return fields.is_empty().then(Accepted::default);
    };
    let field = |camel: &str, snake: &str| partial.get(camel).unwrap_or(&partial[snake]);
    let rejected = field("rejectedSpans", "rejected_spans");
    Some(Accepted {
        rejected: rejected
            .as_u64()
            .or_else(|| rejected.as_str()?.parse().ok())
            .unwrap_or(0),
        reason: field("errorMessage", "error_message")
            .as_str()
            .unwrap_or_default()
            .to_owned(),
    })
}

fn is_web_page(body: &[u8]) -> bool {
    body.trim_ascii_start().starts_with(b"<")
}

fn explanation(body: &[u8]) -> String {
    match RpcStatus::decode(body) {
        Ok(status) => status.message,
        Err(_) if is_web_page(body) => String::new(),
        Err(_) => String::from_utf8_lossy(body).into_owned(),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .ok(),
    }
}
