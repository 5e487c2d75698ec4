//! Durable delivery as a span processor.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{self, Span, SpanData};

use crate::export::{Delivery, EXIT_LIMIT};
use crate::health::Counts;
use crate::record::Ended;

/// turnscope's redaction, queue and spool, for a tracer provider of the application's own.
///
/// From [`Telemetry::span_processor`](crate::Telemetry::span_processor). Spans go out under the
/// provider's resource, with turnscope's service name if it has none. Rows always have the name
/// from [`Builder::service`](crate::Builder::service). The provider's flush and shutdown wait at most 1.5 s; delivery itself ends
/// with the [`Telemetry`](crate::Telemetry) guard.
pub struct SpanProcessor {
    delivery: Option<Arc<Delivery>>,
    service: String,
}

impl SpanProcessor {
    pub(super) fn new(delivery: Option<Arc<Delivery>>, service: String) -> Self {
        Self { delivery, service }
    }
}

impl trace::SpanProcessor for SpanProcessor {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        if let Some(delivery) = self
            .delivery
            .as_ref()
            .filter(|_| span.span_context.is_sampled())
        {
            delivery.push(Ended::Span(Box::new(span)));
        }
    }

    fn set_resource(&mut self, resource: &Resource) {
        let Some(delivery) = &self.delivery else {
            return;
        };
        let attributes = resource
            .iter()
            .map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        let mut adopted = match resource.schema_url() {
            Some(url) => Resource::builder_empty().with_schema_url(attributes, url.to_owned()),
            None => Resource::builder_empty().with_attributes(attributes),
        };
        // That is what the SDK calls a service that was given no name.
        let name = resource.get(&"service.name".into());
        if name.is_none_or(|name| name.as_str().starts_with("unknown_service")) {
            adopted = adopted.with_service_name(self.service.clone());
        }
        delivery.set_resource(adopted.build());
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.shutdown_with_timeout(EXIT_LIMIT)
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        let Some(delivery) = &self.delivery else {
            return Ok(());
        };
        delivery.flush(Instant::now() + timeout.min(EXIT_LIMIT));
        let counts = Counts {
            spans: delivery.counts(),
            ..Counts::default()
        };
        counts
            .into_result()
            .map(drop)
            .map_err(|incomplete| OTelSdkError::InternalFailure(incomplete.to_string()))
    }
}

impl fmt::Debug for SpanProcessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpanProcessor").finish_non_exhaustive()
    }
}
