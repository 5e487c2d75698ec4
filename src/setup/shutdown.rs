//! Shutting down, once: through the guard, or at the process's exit if the guard is never dropped.

use std::panic::catch_unwind;
use std::sync::{Arc, Mutex, Once, Weak, mpsc};
use std::time::{Duration, Instant};

use opentelemetry_sdk::metrics::SdkMeterProvider;

use crate::export::{Delivery, EXIT_LIMIT};
use crate::fork::{self, PerProcess};
use crate::health::{Alert, AlertKind, Counts, Incomplete};
use crate::layer::{Recorder, Tracker};
use crate::sync::{lock, spawn};

/// The end of a shutdown that is kept for the last alerts.
const TIME_FOR_ALERTS: Duration = Duration::from_millis(30);
/// The same if there are metrics to export too.
const TIME_FOR_METRICS: Duration = Duration::from_millis(300);

static AT_EXIT: Mutex<Vec<Weak<Shutdown>>> = Mutex::new(Vec::new());

/// What asked for the shutdown.
#[derive(Clone, Copy)]
pub(super) enum Trigger {
    /// The guard's drop or the exit hook. Nobody reads the result, so a loss is an alert.
    Implicit,
    Explicit,
    /// Keeps trying for this long.
    Within(Duration),
}

pub(super) struct Shutdown {
    tracker: Arc<Tracker>,
    delivery: Option<Arc<Delivery>>,
    /// Locked throughout a shutdown, so that the exit hook waits for one on another thread.
    state: PerProcess<Mutex<State>>,
}

#[derive(Default)]
struct State {
    meter_provider: Option<SdkMeterProvider>,
    is_done: bool,
}

impl Shutdown {
    /// Also registers it with the exit hook.
    pub(super) fn new(tracker: Arc<Tracker>, delivery: Option<Arc<Delivery>>) -> Arc<Self> {
        let shutdown = Arc::new(Self {
            tracker,
            delivery,
            state: PerProcess::default(),
        });
        let _busy = fork::postpone();
        install_exit_hook();
        let mut at_exit = lock(&AT_EXIT);
        at_exit.retain(|earlier| earlier.strong_count() > 0);
        at_exit.push(Arc::downgrade(&shutdown));
        shutdown
    }

    pub(super) fn set_meter_provider(&self, provider: Option<SdkMeterProvider>) {
        lock(self.state.get()).meter_provider = provider;
    }

    pub(super) fn run(&self, trigger: Trigger) -> Result<Counts, Incomplete> {
        let (start, mut state) = (Instant::now(), lock(self.state.get()));
        let result = || counts(&self.tracker.recorder, self.delivery.as_deref()).into_result();
        if std::mem::replace(&mut state.is_done, true) {
            return result();
        }
        let (limit, keep_trying) = match trigger {
            Trigger::Within(limit) => (limit, true),
            _ => (EXIT_LIMIT, false),
        };
        let for_alerts = TIME_FOR_ALERTS.min(limit / 40);
        let reserved = match state.meter_provider {
            Some(_) => TIME_FOR_METRICS.min(limit / 4),
            None => for_alerts,
        };
        self.tracker.close();
        if let Some(delivery) = &self.delivery {
            delivery.shutdown(start + (limit - reserved), keep_trying);
        }
        let result = result();
        if let (Err(incomplete), Trigger::Implicit) = (result, trigger) {
            self.report_loss(incomplete);
        }
        let deadline = start + (limit - for_alerts);
        if let Some(provider) = state.meter_provider.take() {
            let (done, exported) = mpsc::channel::<()>();
            let _ = spawn("metrics-exit", move || drop((provider.shutdown(), done)));
            let _ = exported.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        let alerts = &self.tracker.recorder.alerts;
        alerts.flush(deadline.max(Instant::now() + for_alerts));
        result
    }

    /// An incident's alert has the count at its start, so this one gives the final count.
    fn report_loss(&self, incomplete: Incomplete) {
        let (alerts, spans) = (&self.tracker.recorder.alerts, incomplete.counts.spans);
        let lost = spans.pending + spans.rejected + spans.dropped;
        let expected = alerts.is_open(AlertKind::NoCollector);
        if incomplete.counts.rows_lost > 0 || (lost > 0 && !expected) {
            alerts.announce(Alert::new(AlertKind::LostAtExit, incomplete.to_string()).spans(lost));
        }
    }
}

pub(super) fn counts(recorder: &Recorder, delivery: Option<&Delivery>) -> Counts {
    Counts {
        spans: delivery.map(Delivery::counts).unwrap_or_default(),
        ..recorder.counts()
    }
}

#[allow(unsafe_code)]
fn install_exit_hook() {
    extern "C" fn hook() {
        let _ = catch_unwind(shut_all_down);
    }
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: the hook cannot unwind.
        unsafe { libc::atexit(hook) };
        if cfg!(panic = "abort") && !std::thread::panicking() {
            shut_down_on_panic();
        }
    });
}

/// With `panic = "abort"`, every panic ends the process and runs neither a drop nor the exit hook.
fn shut_down_on_panic() {
    let earlier = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        earlier(panic);
        shut_all_down();
    }));
}

/// The exiting thread has lost its thread-locals and may hold any lock, so new threads do the work
/// and this one only waits, for a bounded time.
fn shut_all_down() {
    let deadline = Instant::now() + EXIT_LIMIT + TIME_FOR_METRICS;
    let running: Vec<_> = lock(&AT_EXIT).iter().filter_map(Weak::upgrade).collect();
    let start =
        |shutdown: Arc<Shutdown>| spawn("exit", move || _ = shutdown.run(Trigger::Implicit));
    let threads: Vec<_> = running.into_iter().flat_map(start).collect();
    while threads.iter().any(|thread| !thread.is_finished()) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use tracing_subscriber::layer::SubscriberExt;

    /// Tests unwind, so a process of its own installs the hook by hand and ends without a drop.
    #[test]
    fn a_panic_that_aborts_shuts_down_first() {
        const FILE: &str = "TURNSCOPE_TEST_PANIC_FILE";
        if let Some(file) = std::env::var_os(FILE) {
            let builder = crate::builder().export(crate::Export::off());
            let (layer, _telemetry) = builder.events_file(file).build().unwrap();
            let _default =
                tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
            let _open = crate::tool("Bash").start();
            super::shut_down_on_panic();
            let _ = std::panic::catch_unwind(|| panic!("on purpose"));
            std::process::abort();
        }
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("events.jsonl");
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("a_panic_that_aborts").current_dir(&folder);
        assert!(!command.env(FILE, &file).output().unwrap().status.success());
        let rows = std::fs::read_to_string(file).unwrap();
        assert!(rows.contains("cancelled"), "{rows}");
    }
}
