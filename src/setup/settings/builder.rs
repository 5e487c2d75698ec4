//! The settings that an application gives in code.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::metrics::Meter;

use super::export_builder::Export;
use crate::events::write::file::Rotation;
use crate::health::{Alert, Callback};

/// Settings, from [`builder`](crate::builder). What is not set here comes from the environment.
///
/// `docs/settings.md` has the table of all settings and their defaults.
#[derive(Clone, Default)]
#[must_use = "nothing is set up until `init` or `build`"]
pub struct Builder {
    pub(super) service: Option<String>,
    pub(super) events_file: Option<Option<PathBuf>>,
    pub(super) rotation: Option<Rotation>,
    pub(super) export: Export,
    pub(super) callbacks: Vec<Callback>,
    pub(super) quiet: bool,
    pub(super) patterns: Vec<String>,
    pub(super) max_text_bytes: Option<usize>,
    pub(super) capture_content: Option<bool>,
    pub(super) keep_content: Option<bool>,
    pub(super) stall_after: Option<Option<Duration>>,
    pub(super) metrics: Option<bool>,
    pub(super) meter: Option<Meter>,
    pub(super) desktop: bool,
    pub(super) existing_otel_layer: bool,
    pub(super) env: Option<Vec<(OsString, OsString)>>,
}

impl Builder {
    /// The service's name in traces and rows.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.service = Some(name.into());
        self
    }

    /// Where rows go. A relative path is resolved once, when the layer is built.
    pub fn events_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.events_file = Some(Some(path.into()));
        self
    }

    /// Writes no events file.
    pub fn no_events_file(mut self) -> Self {
        self.events_file = Some(None);
        self
    }

    /// Starts a new events file once it has `max_bytes`, and keeps `keep` older ones.
    pub fn rotate(mut self, max_bytes: u64, keep: u32) -> Self {
        self.rotation = Some(Rotation { max_bytes, keep });
        self
    }

    /// Where and how spans are sent.
    pub fn export(self, export: Export) -> Self {
        Self { export, ..self }
    }

    /// Calls `callback` for each alert, in order, on a thread of its own. It may block or panic:
    /// that only delays its own later alerts, of which 256 are held for it.
    pub fn on_alert(mut self, callback: impl Fn(&Alert) + Send + Sync + 'static) -> Self {
        self.callbacks.push(Arc::new(callback));
        self
    }

    /// Keeps alerts off stderr. They still go to the file and to callbacks.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Also replaces what this regular expression matches in free text.
    pub fn redact(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// The length to which free text is cut.
    pub fn max_text_bytes(mut self, bytes: usize) -> Self {
        self.max_text_bytes = Some(bytes);
        self
    }

    /// Puts messages, arguments, results and error texts on spans, redacted and cut.
    pub fn capture_content(mut self, capture: bool) -> Self {
        self.capture_content = Some(capture);
        self
    }

    /// Keeps messages, arguments, results and error texts, redacted, in a private file beside the
    /// events file, for `turnscope show`. It exports none of them.
    pub fn keep_content(mut self, keep: bool) -> Self {
        self.keep_content = Some(keep);
        self
    }

    /// How long a run may have no open call and no event before an alert; none for no limit.
    pub fn stall_after(mut self, limit: Option<Duration>) -> Self {
        self.stall_after = Some(limit);
        self
    }

    /// Exports metrics over OTLP, to the same collector as spans.
    pub fn metrics(mut self, export: bool) -> Self {
        self.metrics = Some(export);
        self
    }

    /// Records metrics on the application's own meter, and exports none itself.
    pub fn meter(mut self, meter: Meter) -> Self {
        self.meter = Some(meter);
        self
    }

    /// Defaults for a program on someone's desktop, which a client starts in any folder: the file
    /// is in the user's state folder and rotates, nothing is exported until an endpoint is given,
    /// and a bad value in the builder is an alert, not an error.
    pub fn desktop(mut self) -> Self {
        self.desktop = true;
        self
    }

    /// Says that the subscriber has a `tracing-opentelemetry` layer of the application's own.
    ///
    /// Such a layer is found without this, unless it or turnscope's is behind `reload`.
    pub fn existing_otel_layer(mut self) -> Self {
        self.existing_otel_layer = true;
        self
    }

    /// Reads these variables in place of the process's environment, as a test wants to.
    pub fn env<K: Into<OsString>, V: Into<OsString>>(
        mut self,
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.env = Some(
            vars.into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        );
        self
    }

    pub(crate) fn without_process_env(mut self) -> Self {
        self.env.get_or_insert_default();
        self
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("service", &self.service)
            .field("events_file", &self.events_file)
            .field("export", &self.export)
            .finish_non_exhaustive()
    }
}
