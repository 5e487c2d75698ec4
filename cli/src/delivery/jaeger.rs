//! Asks Jaeger's `/api/v3` which spans it has.

use std::collections::HashMap;
use std::io::BufReader;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::{Response, StatusCode, Uri};
use serde::Deserialize;
use turnscope::admin::RecordedSpan;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::output;
use crate::runs::parse_time;

/// How far a trace may reach beyond the spans that a file has of it: a day, in microseconds.
const MARGIN_US: u64 = 24 * 3600 * 1_000_000;
const TIMEOUT: Duration = Duration::from_secs(60);
const NOT_JAEGER: &str = "the answer is not from Jaeger's query API; give --jaeger the URL of its UI (usually port 16686)";

#[derive(clap::Args)]
pub(super) struct LookbackArgs {
    /// How far back Jaeger finds a trace by its id. An older span that it does not show may still be there
    #[arg(long, value_name = "AGE", default_value = "72h", value_parser = parse_time)]
    lookback: u64,
}

impl LookbackArgs {
    /// Whether Jaeger may have `span` and yet not show it. On Elasticsearch it looks a trace up
    /// only within `max_span_age`, 72 hours by default, whatever times the request gives.
    pub(super) fn excludes(&self, span: &RecordedSpan<'_>) -> bool {
        (span.node().start_us).is_some_and(|start| start < self.lookback)
    }
}

pub(super) struct Jaeger {
    agent: Agent,
    /// The API's URL. It may hold a password, so it is never shown.
    api: String,
}

/// Each span of a trace, with its parent. A span that was sent twice may have two.
pub(super) type Trace = HashMap<String, Vec<String>>;

#[derive(Deserialize)]
struct Message {
    result: Traces,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Traces {
    #[serde(default)]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceSpans {
    #[serde(default)]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Deserialize)]
struct ScopeSpans {
    #[serde(default)]
    spans: Vec<Span>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Span {
    span_id: String,
    #[serde(default)]
    parent_span_id: String,
}

impl Jaeger {
    /// Makes sure that Jaeger answers there, or every 404 would read as a missing trace.
    pub(super) fn connect(url: &str) -> Result<Self> {
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.context("--jaeger: expected a URL that starts with http:// or https://")?;
        let is_local = matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        #[allow(deprecated, reason = "the same provider as the library's")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .timeout_global(Some(TIMEOUT))
            .tls_config(tls.build());
        let jaeger = Self {
            agent: config.build().new_agent(),
            api: format!("{}/api/v3", url.trim_end_matches('/')),
        };
        let services = jaeger.get("services")?.context(NOT_JAEGER)?;
        let services: Result<serde_json::Value, _> = serde_json::from_reader(body(services));
        ensure!(services.is_ok_and(|json| json.is_object()), NOT_JAEGER);
        Ok(jaeger)
    }

    /// The trace that `spans` are part of. Empty if Jaeger shows nothing of it.
    pub(super) fn trace(&self, id: &str, spans: &[RecordedSpan<'_>]) -> Result<Trace> {
        let mut trace = Trace::new();
        let query = time_range(spans).unwrap_or_default();
        let Some(response) = self.get(&format!("traces/{id}{query}"))? else {
            return Ok(trace);
        };
        // A large trace comes as several messages.
        for message in serde_json::Deserializer::from_reader(body(response)).into_iter() {
            let message: Message =
                message.with_context(|| format!("cannot read trace {id} from Jaeger"))?;
            let scopes = message
                .result
                .resource_spans
                .into_iter()
                .flat_map(|resource| resource.scope_spans);
            for span in scopes.flat_map(|scope| scope.spans) {
                trace
                    .entry(span.span_id)
                    .or_default()
                    .push(span.parent_span_id);
            }
        }
        Ok(trace)
    }

    fn get(&self, path: &str) -> Result<Option<Response<Body>>> {
        let response = self
            .agent
            .get(format!("{}/{path}", self.api))
            .call()
            .context("cannot reach Jaeger")?;
        match response.status() {
            StatusCode::OK => Ok(Some(response)),
            StatusCode::NOT_FOUND => Ok(None),
            status => bail!("Jaeger answered HTTP {status}"),
        }
    }
}

/// A query that tells the storage where to look, in the old spelling and that of newer releases.
fn time_range(spans: &[RecordedSpan<'_>]) -> Option<String> {
    let starts = || spans.iter().filter_map(|span| span.node().start_us);
    let start = output::time(starts().min()?.saturating_sub(MARGIN_US))?;
    let end = output::time(starts().max()?.saturating_add(MARGIN_US))?;
    Some(format!(
        "?start_time={start}&end_time={end}&startTime={start}&endTime={end}"
    ))
}

fn body(response: Response<Body>) -> impl std::io::Read {
    BufReader::new(response.into_body().into_reader())
}
