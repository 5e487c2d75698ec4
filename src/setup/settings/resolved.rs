//! What the builder and the environment resolve to.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::metrics::Meter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Sampler, SpanLimits};
use regex::bytes::Regex;

use super::builder::Builder;
use super::env::Env;
use super::error::ConfigError;
use super::export::{ExportDefaults, ExportSettings};
use super::otel;
use crate::events::write::file::Rotation;
use crate::fork;
use crate::health::{Alert, Callback};
use crate::redact::Redactor;

const FILE_NAME: &str = "events.jsonl";
const MAX_TEXT_BYTES: usize = 4096;
const STALL_AFTER: Duration = Duration::from_secs(300);
const ROTATE_KEEP: u32 = 5;
const DESKTOP_ROTATE_BYTES: u64 = 32 * 1024 * 1024;
const METRICS_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) enum MetricsSink {
    Nowhere,
    ToMeter(Meter),
    OverOtlp { interval: Duration },
}

pub(crate) struct Settings {
    pub(crate) service: String,
    pub(crate) resource: Resource,
    pub(crate) sampler: Sampler,
    pub(crate) span_limits: SpanLimits,
    pub(crate) value_length_limit: Option<usize>,
    /// An absolute path.
    pub(crate) events_file: Option<PathBuf>,
    pub(crate) rotation: Option<Rotation>,
    pub(crate) export: Option<ExportSettings>,
    pub(crate) metrics: MetricsSink,
    pub(crate) redactor: Redactor,
    pub(crate) capture_content: bool,
    /// Whether there is a content file. If so, `events_file` is a regular file.
    pub(crate) keep_content: bool,
    pub(crate) stall_after: Option<Duration>,
    pub(crate) prompt_sha: Option<String>,
    pub(crate) tools_sha: Option<String>,
    pub(crate) traceparent: Option<String>,
    pub(crate) tracestate: Option<String>,
    pub(crate) log_filter: Option<String>,
    pub(crate) alert_callbacks: Vec<Callback>,
    pub(crate) existing_otel_layer: bool,
    /// Bad settings that the program goes on without.
    pub(crate) ignored: Vec<ConfigError>,
}

impl Builder {
    pub(crate) fn resolve(mut self) -> Result<Settings, ConfigError> {
        let env = Env::new(
            self.env
                .take()
                .unwrap_or_else(|| std::env::vars_os().collect()),
        );
        let home = if self.desktop {
            state_folder(&env)
        } else {
            PathBuf::from(".")
        };
        let events_file = self.events_path(&env, &home).map(|path| absolute(&path));
        let spool_parent = events_file
            .as_deref()
            .filter(|path| !is_device(path))
            .and_then(Path::parent)
            .map_or_else(|| absolute(&home), Path::to_owned);
        let (service, resource) = otel::resource(&env, self.service.take());
        let metrics = self.metrics_sink(&env);
        let sends_metrics = matches!(metrics, MetricsSink::OverOtlp { .. });
        let mut settings = Settings {
            service,
            resource,
            sampler: otel::sampler(&env),
            value_length_limit: otel::value_length_limit(&env),
            span_limits: otel::span_limits(&env),
            rotation: (self.rotation(&env))
                .filter(|_| !events_file.as_deref().is_some_and(is_device)),
            keep_content: self.keeps_content(&env, events_file.as_deref()),
            events_file,
            metrics,
            redactor: self.redactor(&env),
            capture_content: self
                .capture_content
                .or_else(|| env.flag("TURNSCOPE_CAPTURE_CONTENT"))
                .unwrap_or(false),
            stall_after: self.stall_limit(&env),
            prompt_sha: env.text("PROMPT_SHA"),
            tools_sha: env.text("TOOLS_SHA"),
            traceparent: env.text("TRACEPARENT"),
            tracestate: env.text("TRACESTATE"),
            log_filter: env.text("RUST_LOG"),
            export: self.export.resolve(
                &env,
                ExportDefaults {
                    spool_parent,
                    needs_endpoint: self.desktop,
                    sends_metrics,
                },
            ),
            alert_callbacks: self.callbacks,
            existing_otel_layer: self.existing_otel_layer,
            ignored: env.into_problems(),
        };
        if !self.quiet {
            settings.alert_callbacks.push(Arc::new(print_alert));
        }
        match settings.ignored.iter().find(|bad| !bad.is_variable()) {
            Some(problem) if !self.desktop => Err(problem.clone()),
            _ => Ok(settings),
        }
    }

    fn events_path(&self, env: &Env, home: &Path) -> Option<PathBuf> {
        self.events_file
            .clone()
            .filter(|path| path.as_deref() != Some(Path::new("")))
            .unwrap_or_else(|| match env.path("EVENTS_FILE") {
                Some(path) if path.as_os_str().eq_ignore_ascii_case("off") => None,
                path => path.or_else(|| Some(home.join(FILE_NAME))),
            })
    }

    fn keeps_content(&self, env: &Env, events_file: Option<&Path>) -> bool {
        const VARIABLE: &str = "TURNSCOPE_KEEP_CONTENT";
        let is_asked = self.keep_content.or_else(|| env.flag(VARIABLE)) == Some(true);
        let has_place = events_file.is_some_and(|path| !is_device(path));
        if is_asked && !has_place {
            let setting = self.keep_content.map_or(VARIABLE, |_| "keep_content");
            env.reject(
                setting,
                "content is kept beside the events file, and there is none on disk",
            );
        }
        is_asked && has_place
    }

    fn rotation(&self, env: &Env) -> Option<Rotation> {
        const KEEP: &str = "TURNSCOPE_ROTATE_KEEP";
        let (rotation, setting) = match self.rotation {
            Some(rotation) => (rotation, "rotate"),
            None => {
                // A bad count turns rotation off: the default might delete files meant to be kept.
                let keep = match env.text(KEEP) {
                    Some(_) => env.number(KEEP)?.try_into().unwrap_or(u32::MAX),
                    None => ROTATE_KEEP,
                };
                let max_bytes = env
                    .number("TURNSCOPE_ROTATE_BYTES")
                    .or(self.desktop.then_some(DESKTOP_ROTATE_BYTES))?;
                (Rotation { max_bytes, keep }, KEEP)
            }
        };
        if rotation.keep == 0 {
            env.reject(
                setting,
                "keep at least one file, or rotation would delete the rows just written",
            );
        }
        Some(rotation).filter(|rotation| rotation.max_bytes > 0 && rotation.keep > 0)
    }

    fn stall_limit(&self, env: &Env) -> Option<Duration> {
        let limit = self
            .stall_after
            .unwrap_or_else(|| env.millis("TURNSCOPE_STALL_AFTER_MS").or(Some(STALL_AFTER)));
        limit.filter(|limit| !limit.is_zero())
    }

    fn metrics_sink(&mut self, env: &Env) -> MetricsSink {
        if let Some(meter) = self.meter.take() {
            return MetricsSink::ToMeter(meter);
        }
        let from_env = || env.lists_otlp("OTEL_METRICS_EXPORTER");
        if !self.metrics.or_else(from_env).unwrap_or(false) {
            return MetricsSink::Nowhere;
        }
        MetricsSink::OverOtlp {
            interval: env
                .millis("OTEL_METRIC_EXPORT_INTERVAL")
                .unwrap_or(METRICS_INTERVAL),
        }
    }

    fn redactor(&self, env: &Env) -> Redactor {
        let from_env = env
            .text("TURNSCOPE_REDACT")
            .map(|pattern| ("TURNSCOPE_REDACT", pattern));
        let mut max_bytes = self.max_text_bytes.unwrap_or_else(|| text_limit(env));
        let mut patterns = Vec::new();
        for (setting, pattern) in self
            .patterns
            .iter()
            .map(|pattern| ("redact", pattern.clone()))
            .chain(from_env)
        {
            match Regex::new(&pattern) {
                Ok(pattern) => patterns.push(pattern),
                Err(error) => {
                    // Only the last line: the others quote the pattern, which may spell out a secret.
                    let text = error.to_string();
                    let error = ConfigError::new(setting, text.lines().last().unwrap_or_default());
                    env.note(error.with_fallback("No free text is recorded"));
                    // Without the pattern, no free text is known to be safe.
                    max_bytes = 0;
                }
            }
        }
        Redactor::new(patterns, max_bytes)
    }
}

/// The standard limits are caps on every exporter of a host, so they only lower ours.
fn text_limit(env: &Env) -> usize {
    let ours = env.number("TURNSCOPE_MAX_TEXT_BYTES");
    let ours = ours.and_then(|bytes| bytes.try_into().ok());
    ours.unwrap_or(MAX_TEXT_BYTES)
        .min(otel::value_length_limit(env).unwrap_or(usize::MAX))
}

/// Whether `path` is like `/dev/stdout`, which must not be renamed and has no room for a spool.
fn is_device(path: &Path) -> bool {
    (path.starts_with("/dev") && !path.starts_with("/dev/shm")) || path.starts_with("/proc")
}

fn print_alert(alert: &Alert) {
    // A child forked while we hold the lock on stderr could never take it.
    let _busy = fork::postpone();
    let _ = std::io::stderr().write_all(format!("turnscope: {alert}\n").as_bytes());
}

fn state_folder(env: &Env) -> PathBuf {
    let folder = env
        .path("XDG_STATE_HOME")
        .or_else(dirs::state_dir)
        .or_else(dirs::data_local_dir);
    folder.map_or_else(|| PathBuf::from("."), |folder| folder.join("turnscope"))
}

/// Without a working folder, the path stays as it is and the first write says why it fails.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
