//! From settings to a layer and its guard.

use std::sync::Arc;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, TracerProviderBuilder};
use tracing::Subscriber;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use super::settings::{Builder, ConfigError, Settings, scope};
use super::telemetry::Telemetry;
use super::{log, metrics};
use crate::events::write::file::EventsFile;
use crate::export::{Delivery, Hooks};
use crate::health::Alerts;
use crate::layer::{Layer, Recorder, RecorderSettings, RowsGo, Shas, scrub};
use crate::span::Caller;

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
        let (layer, telemetry) = Parts::new(settings, false).finish();
        let log = log::layer(log_filter.as_deref(), Arc::clone(&telemetry.recorder));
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
        Ok(Parts::new(self.resolve()?, false).finish())
    }
}

/// All but the layer, while the tracer provider can still be added to.
pub(crate) struct Parts {
    pub(crate) provider: TracerProviderBuilder,
    pub(crate) telemetry: Telemetry,
    existing_otel_layer: bool,
}

impl Parts {
    pub(crate) fn new(settings: Settings, rows_in_memory: bool) -> Self {
        let alerts = Arc::new(Alerts::new(settings.alert_callbacks));
        let rows = match settings.events_file {
            _ if rows_in_memory => RowsGo::ToMemory,
            Some(path) => RowsGo::ToFile(EventsFile::new(path, settings.rotation)),
            None => RowsGo::Nowhere,
        };
        let inherited = settings
            .traceparent
            .and_then(|parent| Caller::parse(&parent, settings.tracestate.as_deref()));
        let recorder = Recorder::start(
            RecorderSettings {
                service: settings.service,
                rows,
                redactor: settings.redactor,
                capture_content: settings.capture_content,
                default_shas: Shas {
                    prompt: settings.prompt_sha.map(Into::into),
                    tools: settings.tools_sha.map(Into::into),
                },
                inherited_parent: inherited.map(|caller| caller.ids),
                stall_after: settings.stall_after,
            },
            Arc::clone(&alerts),
        );
        if let Some(journal) = &recorder.journal {
            journal.set_writer(&recorder.writer);
        }
        for problem in settings.ignored {
            alerts.announce(problem.to_alert());
        }

        let meter = metrics::meter(
            settings.metrics,
            settings.export.as_ref(),
            &settings.resource,
            &recorder.writer,
        );
        let hooks = Hooks {
            alerts,
            prepare: Box::new(prepare_for_export(Arc::clone(&recorder))),
        };
        let delivery = settings
            .export
            .map(|export| Arc::new(Delivery::start(export, settings.resource.clone(), hooks)));
        let telemetry = Telemetry::new(recorder, delivery);
        if let Some((meter, provider)) = meter {
            metrics::observe(&meter, &telemetry);
            telemetry.shutdown.set_meter_provider(provider);
        }
        let provider = SdkTracerProvider::builder()
            .with_resource(settings.resource)
            .with_sampler(settings.sampler)
            .with_span_processor(telemetry.span_processor().without_flush());
        Self {
            provider,
            telemetry,
            existing_otel_layer: settings.existing_otel_layer,
        }
    }

    /// The provider lives on in the layer's tracer and is never shut down by us: spans that end
    /// after that would vanish before they could be counted.
    pub(crate) fn finish<S>(self) -> (Layer<S>, Telemetry)
    where
        S: Subscriber + for<'a> LookupSpan<'a> + Send + Sync,
    {
        let tracer = self.provider.build().tracer_with_scope(scope());
        (
            Layer::new(
                Arc::clone(&self.telemetry.recorder),
                tracer,
                self.existing_otel_layer,
            ),
            self.telemetry,
        )
    }
}

fn prepare_for_export(recorder: Arc<Recorder>) -> impl Fn(&mut [SpanData]) + Send + Sync {
    move |spans| {
        // After a kill, `replay` must find the ancestors of whatever has left the process.
        recorder.flush_rows();
        spans.iter_mut().for_each(|span| scrub(&recorder, span));
    }
}
