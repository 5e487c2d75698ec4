//! The guard: counts, flush and shutdown.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use opentelemetry_sdk::metrics::SdkMeterProvider;

use super::processor::SpanProcessor;
use crate::export::{Delivery, EXIT_LIMIT};
use crate::health::{Alert, AlertKind, Counts, Incomplete};
use crate::layer::Recorder;
use crate::sync::spawn;

/// The end of a shutdown that is kept for the last metrics and alerts, and for slack.
const RESERVE: Duration = Duration::from_millis(300);
/// Stands in for a time-out so long that the clock cannot hold its end.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// Keeps telemetry running. Hold it until the program ends.
///
/// Dropping it is a [`shutdown`](Self::shutdown) that reports any loss as an alert. Its methods
/// block, but need no runtime and cannot deadlock one.
#[must_use = "dropping it shuts telemetry down"]
pub struct Telemetry {
    pub(crate) recorder: Arc<Recorder>,
    pub(super) delivery: Option<Arc<Delivery>>,
    pub(super) meter_provider: Option<SdkMeterProvider>,
    shut_down: bool,
}

impl Telemetry {
    pub(super) fn new(recorder: Arc<Recorder>, delivery: Option<Arc<Delivery>>) -> Self {
        Self {
            recorder,
            delivery,
            meter_provider: None,
            shut_down: false,
        }
    }

    /// Where every span is now, and what else has been counted.
    pub fn counts(&self) -> Counts {
        counts(&self.recorder, self.delivery.as_deref())
    }

    /// The events file's absolute path; none if there is no file.
    pub fn events_file(&self) -> Option<&Path> {
        self.recorder.journal.as_ref()?.path.as_deref()
    }

    /// Writes and sends what has ended, waiting at most `timeout`.
    ///
    /// Fails if anything was lost since start, or is still undelivered.
    pub fn flush(&self, timeout: Duration) -> Result<Counts, Incomplete> {
        let deadline = Instant::now() + timeout.min(FOREVER);
        self.recorder.flush_rows();
        if let Some(delivery) = &self.delivery {
            delivery.flush(deadline);
        }
        self.counts().into_result()
    }

    /// Ends open spans as cancelled, sends what it can and spools the rest, in at most 1.5 s.
    ///
    /// Fails if anything was lost since start, or is still undelivered.
    pub fn shutdown(mut self) -> Result<Counts, Incomplete> {
        self.stop(EXIT_LIMIT, false, false)
    }

    /// Like [`shutdown`](Self::shutdown), but keeps trying until all is delivered or `timeout` has
    /// passed. It suits a pod or a CI job, whose spool no later process will read.
    pub fn shutdown_within(mut self, timeout: Duration) -> Result<Counts, Incomplete> {
        self.stop(timeout.min(FOREVER), true, false)
    }

    /// turnscope's delivery, to add to a tracer provider of the application's own.
    pub fn span_processor(&self) -> SpanProcessor {
        SpanProcessor::new(self.delivery.clone(), self.recorder.service.clone())
    }

    fn stop(
        &mut self,
        limit: Duration,
        keep_trying: bool,
        alert_on_loss: bool,
    ) -> Result<Counts, Incomplete> {
        self.shut_down = true;
        let (start, reserve) = (Instant::now(), RESERVE.min(limit / 4));
        self.recorder.close();
        if let Some(delivery) = &self.delivery {
            delivery.shutdown(start + (limit - reserve), keep_trying);
        }
        let result = self.counts().into_result();
        if let (Err(incomplete), true) = (result, alert_on_loss) {
            self.report_loss(incomplete);
        }
        let deadline = start + (limit - reserve / 3);
        if let Some(provider) = self.meter_provider.take() {
            let (done, exported) = mpsc::channel::<()>();
            let _ = spawn("metrics-exit", move || drop((provider.shutdown(), done)));
            let _ = exported.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        self.recorder.alerts.flush(deadline);
        result
    }

    /// An incident's alert has the count at its start, and nobody is there to read the final one.
    fn report_loss(&self, incomplete: Incomplete) {
        let Counts {
            spans, rows_lost, ..
        } = incomplete.counts;
        let lost = spans.pending + spans.rejected + spans.dropped;
        let expected = self.recorder.alerts.is_open(AlertKind::NoCollector);
        if rows_lost > 0 || (lost > 0 && !expected) {
            self.recorder
                .alerts
                .announce(Alert::new(AlertKind::LostAtExit, incomplete.to_string()).spans(lost));
        }
    }
}

pub(super) fn counts(recorder: &Recorder, delivery: Option<&Delivery>) -> Counts {
    Counts {
        spans: delivery.map(Delivery::counts).unwrap_or_default(),
        ..recorder.counts()
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if !self.shut_down {
            let _ = self.stop(EXIT_LIMIT, false, true);
        }
    }
}

impl fmt::Debug for Telemetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Telemetry")
            .field("counts", &self.counts())
            .finish_non_exhaustive()
    }
}
