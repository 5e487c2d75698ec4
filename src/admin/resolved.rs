//! The settings in force, for a command that starts no telemetry.

use std::path::{Path, PathBuf};

use opentelemetry_sdk::Resource;

use super::sender::Sender;
use crate::setup::settings::{Builder, ConfigError, Env, ExportSettings};

/// The settings in force, with nothing started. It comes from [`Builder::admin`].
#[derive(Debug)]
pub struct Admin {
    service: String,
    pub(super) resource: Resource,
    sampler: String,
    events_file: Option<PathBuf>,
    pub(super) export: Option<ExportSettings>,
}

impl Builder {
    /// Resolves the settings as [`build`](Self::build) does, but starts nothing and writes nothing.
    /// Someone is there to mend a bad variable, so that is an error too.
    pub fn admin(self) -> Result<Admin, ConfigError> {
        let settings = self.resolve()?;
        if let Some(problem) = settings.ignored.first() {
            return Err(problem.clone());
        }
        Ok(Admin {
            service: settings.service,
            resource: settings.resource,
            sampler: format!("{:?}", settings.sampler),
            events_file: settings.events_file,
            export: settings.export,
        })
    }
}

/// The path in `EVENTS_FILE`, expanded as a writer expands it.
pub fn events_file_variable() -> Result<Option<PathBuf>, ConfigError> {
    Env::new(std::env::vars_os()).try_path("EVENTS_FILE")
}

impl Admin {
    /// The events file, unless it is off.
    pub fn events_file(&self) -> Option<&Path> {
        self.events_file.as_deref()
    }

    /// The spool's folder, unless the spool or export is off.
    pub fn spool_dir(&self) -> Option<&Path> {
        Some(&self.export.as_ref()?.spool.as_ref()?.dir)
    }

    /// The URL that spans go to, without credentials; none if export is off.
    pub fn endpoint(&self) -> Option<String> {
        Some(self.export.as_ref()?.traces.endpoint.to_string())
    }

    /// A sender to that URL; none if export is off.
    pub fn sender(&self) -> Option<Sender> {
        Some(Sender::new(self.export.clone()?, self.resource.clone()))
    }

    /// Each setting's name and value, for people to read. Secrets are hidden.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let or_off = |text: Option<String>| text.unwrap_or_else(|| "off".to_owned());
        let shown = |path: &Path| path.display().to_string();
        let mut lines = vec![
            ("service", self.service.clone()),
            ("events_file", or_off(self.events_file().map(shown))),
            ("sampler", self.sampler.clone()),
            ("endpoint", or_off(self.endpoint())),
        ];
        let Some(ExportSettings { traces, spool, .. }) = &self.export else {
            return lines;
        };
        let headers: Vec<_> = traces
            .headers
            .keys()
            .map(|name| format!("{name}=…"))
            .collect();
        lines.extend([
            ("protocol", traces.protocol.to_string()),
            (
                "headers",
                if headers.is_empty() {
                    "none".to_owned()
                } else {
                    headers.join(", ")
                },
            ),
            (
                "compression",
                if traces.gzip { "gzip" } else { "none" }.to_owned(),
            ),
            ("timeout", format!("{:?}", traces.timeout)),
            (
                "tls",
                or_off(
                    traces
                        .endpoint
                        .is_tls()
                        .then(|| format!("{:?}", traces.tls)),
                ),
            ),
            ("spool", or_off(self.spool_dir().map(shown))),
        ]);
        lines.extend(spool.as_ref().map(|spool| {
            (
                "spool_caps",
                format!("{} bytes, {} s", spool.max_bytes, spool.max_age.as_secs()),
            )
        }));
        lines
    }
}
