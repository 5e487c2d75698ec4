//! Metrics over the same transport as spans: best effort, with no retry, spool or alert.

use std::sync::Mutex;

use opentelemetry_otlp::MetricExporter;

use super::batch::intercept;
use super::transport::Transport;
use crate::setup::settings::ExportSettings;
use crate::sync::lock;

impl ExportSettings {
    /// An exporter for a `PeriodicReader`. Each export blocks for at most the request time-out.
    pub(crate) fn metric_exporter(&self) -> Option<MetricExporter> {
        let transport = Mutex::new(Transport::new(self.metrics.clone()?));
        let send = move |body| drop(lock(&transport).send(&body));
        intercept(MetricExporter::builder().with_http(), send)
            .build()
            .ok()
    }
}
