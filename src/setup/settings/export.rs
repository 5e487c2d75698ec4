//! What the builder and the environment say about export.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::env::Env;
use super::export_builder::Export;
use super::route::{LONGEST_WAIT, Route, RouteReader, Signal};

const SPOOL_FOLDER: &str = ".turnscope-spool";
const SPOOL_MAX_BYTES: u64 = 256 << 20;
const SPOOL_MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const BATCH_SPANS: usize = 512;
const BATCH_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct ExportDefaults {
    /// The events file's folder, absolute.
    pub(crate) spool_parent: PathBuf,
    /// Whether export stays off until an endpoint is given.
    pub(crate) needs_endpoint: bool,
    /// Whether we export metrics. If not, their variables are for the application's own SDK.
    pub(crate) sends_metrics: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct ExportSettings {
    pub(crate) traces: Route,
    pub(crate) metrics: Option<Route>,
    pub(crate) spool: Option<SpoolSettings>,
    pub(crate) batching: Batching,
}

#[derive(Clone, Debug)]
pub(crate) struct SpoolSettings {
    pub(crate) dir: PathBuf,
    pub(crate) max_bytes: u64,
    pub(crate) max_age: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    pub(crate) batch_spans: usize,
    /// How many spans a request of joined batches may have.
    pub(crate) request_spans: usize,
    pub(crate) queue_spans: usize,
    /// The longest that a span waits for its batch to fill.
    pub(crate) delay: Duration,
}

impl Export {
    /// `None` if export is off, or if a setting that says where spans go is bad.
    pub(crate) fn resolve(self, env: &Env, defaults: ExportDefaults) -> Option<ExportSettings> {
        if self.off || is_switched_off(env) {
            return None;
        }
        let route = |signal| {
            let reader = RouteReader {
                export: &self,
                env,
                signal,
            };
            reader
                .read()
                .map_err(|error| {
                    env.note(error.with_fallback(match signal {
                        Signal::Traces => "Nothing is exported",
                        Signal::Metrics => "No metrics are exported",
                    }))
                })
                .ok()
                .filter(|route| route.configured || !defaults.needs_endpoint)
        };
        Some(ExportSettings {
            traces: route(Signal::Traces)?,
            metrics: defaults
                .sends_metrics
                .then(|| route(Signal::Metrics))
                .flatten(),
            spool: self.spool(env, &defaults.spool_parent),
            batching: batching(env),
        })
    }

    fn spool(&self, env: &Env, parent: &Path) -> Option<SpoolSettings> {
        let dir = match self
            .spool_dir
            .clone()
            .filter(|dir| !dir.as_os_str().is_empty())
            .or_else(|| env.path("TURNSCOPE_SPOOL_DIR"))
        {
            Some(dir) if dir.as_os_str().eq_ignore_ascii_case("off") => return None,
            Some(dir) => std::path::absolute(&dir).unwrap_or(dir),
            None => parent.join(SPOOL_FOLDER),
        };
        let max_age = || {
            env.number("TURNSCOPE_SPOOL_MAX_AGE_SECS")
                .map(Duration::from_secs)
        };
        Some(SpoolSettings {
            dir,
            max_bytes: (self.spool_max_bytes)
                .or_else(|| env.number("TURNSCOPE_SPOOL_MAX_BYTES"))
                .unwrap_or(SPOOL_MAX_BYTES),
            max_age: self.spool_max_age.or_else(max_age).unwrap_or(SPOOL_MAX_AGE),
        })
    }
}

/// Whether a variable forbids export. That holds even where the builder gives an endpoint.
fn is_switched_off(env: &Env) -> bool {
    env.flag("OTEL_SDK_DISABLED") == Some(true)
        || env.lists_otlp("OTEL_TRACES_EXPORTER") == Some(false)
}

fn batching(env: &Env) -> Batching {
    let size = |name| {
        env.parse(name, "a whole number above 0", |text| text.parse().ok())
            .map(NonZeroUsize::get)
    };
    let queue_spans = size("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(usize::MAX);
    let batch_spans = size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE");
    Batching {
        batch_spans: batch_spans.unwrap_or(BATCH_SPANS).min(queue_spans),
        request_spans: batch_spans.unwrap_or(usize::MAX),
        queue_spans,
        delay: env
            .millis("OTEL_BSP_SCHEDULE_DELAY")
            .unwrap_or(BATCH_DELAY)
            .min(LONGEST_WAIT),
    }
}
