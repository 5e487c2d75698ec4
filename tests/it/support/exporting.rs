//! An agent that exports with default settings, from a folder of its own.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;
use turnscope::{
    Alert, AlertKind, Builder, Counts, Export, Incomplete, Outcome, SpanCounts, Telemetry,
};

use super::collector::{Collector, wait_until};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// The promised 1.5 s, and time for a loaded machine to wake the thread.
pub(crate) const EXIT_LIMIT: Duration = Duration::from_millis(2000);

pub(crate) struct Agent {
    dispatch: Dispatch,
    telemetry: Option<Telemetry>,
    alerts: Arc<Mutex<Vec<Alert>>>,
}

/// Settings that ignore the test's own environment.
pub(crate) fn builder_in(folder: &Path) -> Builder {
    let no_variables: [(&str, &str); 0] = [];
    turnscope::builder()
        .env(no_variables)
        .service("agent")
        .events_file(folder.join("events.jsonl"))
}

pub(crate) fn to(collector: &Collector) -> Export {
    Export::new().endpoint(collector.url())
}

impl Agent {
    pub(crate) fn start(folder: &Path, export: Export) -> Self {
        Self::from(builder_in(folder).export(export))
    }

    pub(crate) fn from(builder: Builder) -> Self {
        let alerts = Arc::<Mutex<Vec<Alert>>>::default();
        let seen = Arc::clone(&alerts);
        let builder = builder
            .quiet()
            .on_alert(move |alert| seen.lock().unwrap().push(alert.clone()));
        let (layer, telemetry) = builder.build().unwrap();
        let dispatch = Dispatch::new(tracing_subscriber::registry().with(layer));
        Self {
            dispatch,
            telemetry: Some(telemetry),
            alerts,
        }
    }

    pub(crate) fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        tracing::dispatcher::with_default(&self.dispatch, work)
    }

    /// Ends `count` spans.
    pub(crate) fn call_tools(&self, count: u64) {
        self.within(|| call_tools(count));
    }

    /// Ends a span of the application's own with an attribute of about `bytes` bytes, which is
    /// not text, so that it is not cut.
    pub(crate) fn end_huge_span(&self, bytes: usize) {
        use opentelemetry::{Array, Value};
        use tracing_opentelemetry::OpenTelemetrySpanExt;
        let numbers = Value::Array(Array::F64(vec![0.5; bytes / 11]));
        self.within(|| tracing::info_span!("huge").set_attribute("embedding", numbers));
    }

    /// Checks at each reading that the count adds up.
    pub(crate) fn counts(&self) -> SpanCounts {
        balanced(self.telemetry.as_ref().unwrap().counts())
    }

    pub(crate) fn flush(&self, timeout: Duration) -> SpanCounts {
        judged(self.telemetry.as_ref().unwrap().flush(timeout))
    }

    /// Checks that the exit keeps to its limit.
    pub(crate) fn shutdown(&mut self) -> SpanCounts {
        let start = Instant::now();
        let result = self.telemetry.take().unwrap().shutdown();
        assert!(
            start.elapsed() < EXIT_LIMIT,
            "exit took {:?}",
            start.elapsed()
        );
        judged(result)
    }

    pub(crate) fn shutdown_within(&mut self, timeout: Duration) -> SpanCounts {
        judged(self.telemetry.take().unwrap().shutdown_within(timeout))
    }

    pub(crate) fn drop_guard(&mut self) {
        self.telemetry = None;
    }

    pub(crate) fn alert_kinds(&self) -> Vec<AlertKind> {
        self.alerts
            .lock()
            .unwrap()
            .iter()
            .map(|alert| alert.kind)
            .collect()
    }

    /// Waits for the first alert of this kind.
    #[track_caller]
    pub(crate) fn alert(&self, kind: AlertKind) -> Alert {
        wait_until(kind.as_str(), || self.alert_kinds().contains(&kind));
        self.alerts
            .lock()
            .unwrap()
            .iter()
            .find(|alert| alert.kind == kind)
            .unwrap()
            .clone()
    }
}

pub(crate) fn call_tools(count: u64) {
    for _ in 0..count {
        turnscope::tool("Read")
            .server("files")
            .start()
            .finish(Outcome::Ok);
    }
}

pub(crate) fn balanced(counts: Counts) -> SpanCounts {
    let spans = counts.spans;
    let placed = spans.delivered + spans.pending + spans.spooled + spans.rejected + spans.dropped;
    assert_eq!(spans.ended + spans.recovered, placed, "{spans:?}");
    spans
}

/// Checks that success is reported exactly when everything was delivered.
fn judged(result: Result<Counts, Incomplete>) -> SpanCounts {
    let counts = result.unwrap_or_else(|incomplete| incomplete.counts);
    let spans = balanced(counts);
    let is_whole = spans.delivered == spans.ended + spans.recovered && counts.rows_lost == 0;
    assert_eq!(result.is_ok(), is_whole, "{result:?}");
    spans
}

pub(crate) fn spool_in(folder: &Path) -> PathBuf {
    folder.join(".turnscope-spool")
}

/// The spool's files with this extension, oldest first.
pub(crate) fn spool_files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let files = std::fs::read_dir(spool_in(folder)).into_iter().flatten();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths
}

/// How many different spans the collector has accepted.
pub(crate) fn distinct_spans(collector: &Collector) -> u64 {
    let ids = collector.map_spans(|span| span.span_id);
    ids.iter().collect::<std::collections::HashSet<_>>().len() as u64
}
