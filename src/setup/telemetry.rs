//! The guard: counts, flush and shutdown.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::processor::SpanProcessor;
use super::shutdown::{Shutdown, Trigger, counts};
use crate::export::Delivery;
use crate::health::{Counts, Incomplete};
use crate::layer::Tracker;

/// Stands in for a time-out so long that the clock cannot hold its end.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// Keeps telemetry running. Hold it until the program ends.
///
/// Dropping it is a [`shutdown`](Self::shutdown) that reports any loss as an alert. So is the
/// process's exit, if the guard is in a static or `process::exit` skips the drop. Its methods
/// block, but need no runtime and cannot deadlock one.
#[must_use = "dropping it shuts telemetry down"]
pub struct Telemetry {
    pub(crate) tracker: Arc<Tracker>,
    pub(super) delivery: Option<Arc<Delivery>>,
    pub(super) shutdown: Arc<Shutdown>,
}

impl Telemetry {
    pub(super) fn new(tracker: Arc<Tracker>, delivery: Option<Arc<Delivery>>) -> Self {
        Self {
            shutdown: Shutdown::new(Arc::clone(&tracker), delivery.clone()),
            tracker,
            delivery,
        }
    }

    /// Where every span is now, and what else has been counted.
    pub fn counts(&self) -> Counts {
        counts(&self.tracker.recorder, self.delivery.as_deref())
    }

    /// The events file's absolute path; none if there is no file.
    pub fn events_file(&self) -> Option<&Path> {
        self.tracker.recorder.journal.as_ref()?.path.as_deref()
    }

    /// Writes and sends what has ended, waiting at most `timeout`. What is unsent after a quarter
    /// of that time is also written to the spool.
    ///
    /// Fails if anything was lost since start, or is still undelivered.
    pub fn flush(&self, timeout: Duration) -> Result<Counts, Incomplete> {
        let deadline = Instant::now() + timeout.min(FOREVER);
        self.tracker.recorder.flush_rows();
        if let Some(delivery) = &self.delivery {
            delivery.flush(deadline);
        }
        self.counts().into_result()
    }

    /// A [`flush`](Self::flush) before a kill, with an alert if spans stay in the spool.
    #[cfg(feature = "cli")]
    #[doc(hidden)]
    pub fn flush_to_spool(&self, timeout: Duration) {
        let _ = self.flush(timeout);
        if let Some(delivery) = &self.delivery {
            delivery.report_unsent(timeout);
        }
        self.tracker
            .recorder
            .alerts
            .flush(Instant::now() + timeout / 4);
    }

    /// Ends open spans as cancelled, sends what it can and spools the rest, in at most 1.5 s.
    ///
    /// Fails if anything was lost since start, or is still undelivered.
    pub fn shutdown(self) -> Result<Counts, Incomplete> {
        self.shutdown.run(Trigger::Explicit)
    }

    /// Like [`shutdown`](Self::shutdown), but keeps trying until all is delivered or `timeout` has
    /// passed. It suits a pod or a CI job, whose spool no later process will read.
    pub fn shutdown_within(self, timeout: Duration) -> Result<Counts, Incomplete> {
        self.shutdown.run(Trigger::Within(timeout.min(FOREVER)))
    }

    /// turnscope's delivery, to add to a tracer provider of the application's own.
    pub fn span_processor(&self) -> SpanProcessor {
        SpanProcessor::new(self.delivery.clone(), self.tracker.recorder.service.clone())
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let _ = self.shutdown.run(Trigger::Implicit);
    }
}

impl fmt::Debug for Telemetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Telemetry")
            .field("counts", &self.counts())
            .finish_non_exhaustive()
    }
}
