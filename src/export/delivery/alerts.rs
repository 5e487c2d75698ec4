//! The words of every alert about export.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::export::transport::SendError;
use crate::health::{Alert, AlertKind, Alerts, SpanCounts};
use crate::setup::settings::{Endpoint, ExportSettings};

pub(super) struct ExportAlerts {
    alerts: Arc<Alerts>,
    endpoint: Endpoint,
    spool_dir: Option<PathBuf>,
    said_no_collector: AtomicBool,
}

impl ExportAlerts {
    pub(super) fn new(alerts: Arc<Alerts>, settings: &ExportSettings) -> Self {
        Self {
            alerts,
            endpoint: settings.traces.endpoint.clone(),
            spool_dir: settings.spool.as_ref().map(|spool| spool.dir.clone()),
            said_no_collector: AtomicBool::new(false),
        }
    }

    fn raise(&self, kind: AlertKind, spans: u64, message: String) {
        self.alerts.raise(Alert::new(kind, message).spans(spans));
    }

    fn spool(&self) -> std::path::Display<'_> {
        self.spool_dir
            .as_deref()
            .unwrap_or(Path::new("memory"))
            .display()
    }

    pub(super) fn failing(&self, counts: SpanCounts, failure: &SendError) {
        let (spans, endpoint) = (counts.pending + counts.spooled, &self.endpoint);
        let message = format!(
            "cannot export {spans} span(s) to {endpoint}: {failure}. Unsent spans wait in {}",
            self.spool()
        );
        self.raise(AlertKind::ExportFailing, spans, message);
    }

    pub(super) fn recovered(&self) {
        if self.alerts.resolve(AlertKind::ExportFailing) {
            let message = format!("export to {} works again, and has caught up", self.endpoint);
            self.alerts
                .announce(Alert::new(AlertKind::ExportRecovered, message));
        }
    }

    pub(super) fn no_collector(&self, spans: u64) {
        if !self.said_no_collector.swap(true, Relaxed) {
            let message = format!(
                "nothing listens on {}, so spans are not exported. Start a collector or set OTEL_EXPORTER_OTLP_ENDPOINT; `turnscope replay` sends them later from the events file",
                self.endpoint.origin()
            );
            self.raise(AlertKind::NoCollector, spans, message);
        }
    }

    pub(super) fn collector_found(&self) {
        self.alerts.resolve(AlertKind::NoCollector);
    }

    pub(super) fn rejected(&self, spans: u64, why: &SendError) {
        let message = format!("{} rejected {spans} span(s): {why}", self.endpoint);
        self.raise(AlertKind::SpansRejected, spans, message);
    }

    pub(super) fn held(&self, spans: u64, why: &SendError) {
        let message = format!(
            "{} did not take {spans} span(s): {why}. OTLP allows no retry after that answer, so they are held in {} until you run `turnscope spool send`",
            self.endpoint,
            self.spool()
        );
        self.raise(AlertKind::SpansHeld, spans, message);
    }

    pub(super) fn dropped(&self, spans: u64, reason: &str) {
        let message = format!(
            "dropped {spans} span(s) meant for {}: {reason}",
            self.endpoint
        );
        self.raise(AlertKind::SpansDropped, spans, message);
    }

    pub(super) fn ended_after_shutdown(&self) {
        let message = "a span ended after telemetry was shut down, and is not exported; keep the guard until the work is done";
        self.raise(AlertKind::SpansDropped, 1, message.to_owned());
    }

    pub(super) fn no_threads(&self, error: &io::Error) {
        let message = format!("cannot start a thread, so no span is exported: {error}");
        self.alerts
            .raise(Alert::new(AlertKind::SpansDropped, message));
    }

    pub(super) fn evicted(&self, spans: u64, cap: &str) {
        let message = format!(
            "evicted {spans} unsent span(s) from {}, which passed its {cap} cap",
            self.spool()
        );
        self.raise(AlertKind::SpoolFull, spans, message);
    }

    pub(super) fn spool_has_no_room(&self, spans: u64) {
        let message = format!(
            "{} has no room for {spans} span(s), which wait in memory; raise TURNSCOPE_SPOOL_MAX_BYTES",
            self.spool()
        );
        self.raise(AlertKind::SpoolFull, spans, message);
    }

    pub(super) fn spool_not_writable(&self, spans: u64, error: &io::Error) {
        let message = format!(
            "cannot write to {}: {error}. Unsent spans will be lost at exit; set TURNSCOPE_SPOOL_DIR to a writable folder",
            self.spool()
        );
        self.raise(AlertKind::SpoolNotWritable, spans, message);
    }

    pub(super) fn spool_written(&self) {
        self.alerts.resolve(AlertKind::SpoolNotWritable);
    }

    pub(super) fn spool_damaged(&self, spans: u64, aside: &Path) {
        let message = format!(
            "a damaged spool file with {spans} span(s) was set aside as {}",
            aside.display()
        );
        self.raise(AlertKind::SpoolDamaged, spans, message);
    }
}
