//! From settings to a layer and its guard.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;
use tracing::Subscriber;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use super::settings::{Builder, ConfigError, Settings};
use super::telemetry::Telemetry;
use super::{log, metrics};
use crate::content::ContentFile;
use crate::events::write::file::EventsFile;
use crate::export::batch::Batch;
use crate::export::{Delivery, Hooks};
use crate::health::Alerts;
use crate::layer::{Layer, Recorder, RecorderSettings, RowSink, SpanSink, Tracker};
use crate::propagation::Caller;
use crate::record::{Ended, Scrubber, Shas};

/// Sets up everything from the environment, as the global subscriber. See [`Builder::init`].
///
/// ```no_run
/// let telemetry = turnscope::init()?;
/// # Ok::<(), turnscope::ConfigError>(())
/// ```
pub fn init() -> Result<Telemetry, ConfigError> {
    builder().init()
}

/// Settings in code, and a layer for a subscriber of your own.
pub fn builder() -> Builder {
    Builder::default()
}

impl Builder {
    /// Installs a global subscriber with turnscope's layer and a redacted log on stderr.
    ///
    /// `RUST_LOG` (default `warn`) filters only the log. Fails on a bad value in the builder, or
    /// if there is a global subscriber already; then use [`build`](Self::build). A bad variable is
    /// only an alert.
    pub fn init(self) -> Result<Telemetry, ConfigError> {
        let mut settings = self.resolve()?;
        let log_filter = settings.log_filter.take();
        let telemetry = start(settings, None);
        let layer = Layer::new(Arc::clone(&telemetry.tracker));
        let log = log::layer(
            log_filter.as_deref(),
            Arc::clone(&telemetry.tracker.recorder),
        );
        tracing::subscriber::set_global_default(
            tracing_subscriber::registry().with(layer).with(log),
        )
        .map_err(|_| {
            ConfigError::new(
                "init",
                "a global subscriber is set already; add the layer from `builder().build()` to it",
            )
        })?;
        Ok(telemetry)
    }

    /// Makes the layer, and the guard to keep until the program ends. Nothing global is installed.
    ///
    /// ```no_run
    /// use tracing_subscriber::prelude::*;
    ///
    /// let (layer, telemetry) = turnscope::builder().service("reviewer").build()?;
    /// tracing_subscriber::registry().with(layer).init();
    /// # Ok::<(), turnscope::ConfigError>(())
    /// ```
    pub fn build<S>(self) -> Result<(Layer<S>, Telemetry), ConfigError>
    where
        S: Subscriber + for<'a> LookupSpan<'a> + Send + Sync,
    {
        let telemetry = start(self.resolve()?, None);
        Ok((Layer::new(Arc::clone(&telemetry.tracker)), telemetry))
    }
}

/// Starts the recorder and export. Given `in_memory`, spans go there and rows stay in memory too.
pub(crate) fn start(settings: Settings, in_memory: Option<Arc<Mutex<Vec<SpanData>>>>) -> Telemetry {
    let alerts = Arc::new(Alerts::new(settings.alert_callbacks));
    let recorder = Recorder::start(
        RecorderSettings {
            service: settings.service,
            content: (settings.events_file.as_deref())
                .filter(|_| settings.keep_content && in_memory.is_none())
                .map(|path| ContentFile::beside(path, Arc::clone(&alerts))),
            rows: match settings.events_file {
                _ if in_memory.is_some() => RowSink::Memory,
                Some(path) => RowSink::File(EventsFile::new(path, settings.rotation)),
                None => RowSink::Nowhere,
            },
            scrubber: Scrubber::new(
                settings.redactor,
                settings.capture_content,
                settings.span_limits,
                settings.value_length_limit,
            ),
            default_shas: Shas {
                prompt: settings.prompt_sha.map(Into::into),
                tools: settings.tools_sha.map(Into::into),
            },
        },
        Arc::clone(&alerts),
    );
    for problem in settings.ignored {
        alerts.announce(problem.to_alert());
    }

    let (export, resource) = (settings.export, settings.resource);
    let meter = metrics::meter(
        settings.metrics,
        export.as_ref(),
        &resource,
        recorder.writer(),
    );
    let encode = Box::new(scrub_and_encode(Arc::clone(&recorder)));
    let hooks = Hooks { alerts, encode };
    let delivery = export.map(|export| Arc::new(Delivery::start(export, resource, hooks)));
    let spans = (in_memory.map(SpanSink::Memory)).or(delivery.clone().map(SpanSink::Delivery));
    let caller =
        (settings.traceparent).and_then(|ids| Caller::parse(&ids, settings.tracestate.as_deref()));
    let tracker = Tracker::new(
        recorder,
        spans,
        settings.sampler,
        caller,
        settings.stall_after,
    );
    tracker.yields.store(settings.existing_otel_layer, Relaxed);
    let telemetry = Telemetry::new(Arc::new(tracker), delivery);
    if let Some((meter, provider)) = meter {
        metrics::observe(&meter, &telemetry);
        telemetry.shutdown.set_meter_provider(provider);
    }
    telemetry
}

fn scrub_and_encode(recorder: Arc<Recorder>) -> impl Fn(&Resource, Vec<Ended>) -> Batch {
    move |resource, spans| {
        // After a kill, `replay` must find the ancestors of whatever has left the process.
        recorder.flush_rows();
        let scrubbed = spans.into_iter().map(|span| recorder.scrubber.export(span));
        Batch::encode(resource, scrubbed)
    }
}
