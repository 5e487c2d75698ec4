//! An application whose layer writes to a folder of its own.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;
use turnscope::{Alert, Builder, Export, Telemetry};

pub(crate) use super::captured::{assert_child_of, attribute, named};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Scratch {
    pub(crate) folder: TempDir,
    alerts: (mpsc::Sender<Alert>, Receiver<Alert>),
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            alerts: mpsc::channel(),
        }
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.folder.path().join("events.jsonl")
    }

    /// With no export, and deaf to the test runner's environment.
    pub(crate) fn builder(&self) -> Builder {
        let alerts = self.alerts.0.clone();
        turnscope::builder()
            .env([("EVENTS_FILE", self.file())])
            .export(Export::off())
            .quiet()
            .on_alert(move |alert| drop(alerts.send(alert.clone())))
    }

    pub(crate) fn next_alert(&self) -> Alert {
        self.alerts.1.recv_timeout(PATIENCE).expect("an alert")
    }

    pub(crate) fn alerts_so_far(&self) -> Vec<Alert> {
        self.alerts.1.try_iter().collect()
    }

    pub(crate) fn text(&self) -> String {
        std::fs::read_to_string(self.file()).unwrap()
    }

    /// The whole rows with this schema.
    pub(crate) fn rows(&self, schema: &str) -> Vec<Value> {
        let rows = self.text();
        let rows = rows
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        rows.filter(|row| row["schema"] == schema).collect()
    }
}

pub(crate) fn subscriber(builder: Builder) -> (Dispatch, Telemetry) {
    let (layer, telemetry) = builder.build().unwrap();
    (
        Dispatch::new(tracing_subscriber::registry().with(layer)),
        telemetry,
    )
}

/// Runs `work` under a new layer, and shuts that down.
pub(crate) fn traced<T>(builder: Builder, work: impl FnOnce() -> T) -> T {
    let (dispatch, _telemetry) = subscriber(builder);
    tracing::dispatcher::with_default(&dispatch, work)
}

/// A run with one turn, in which `work` happens.
pub(crate) fn in_a_turn(work: impl FnOnce()) {
    turnscope::run("agent").trace_blocking(|_| turnscope::turn().trace_blocking(|_| work()));
}

pub(crate) fn call(tool: &str) {
    turnscope::tool(tool).trace_blocking(|_| ());
}
