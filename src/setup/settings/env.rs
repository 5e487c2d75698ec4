//! Reading settings from the environment.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use super::error::ConfigError;
use super::path;

/// The environment's variables, and the problems found while settings were read.
///
/// A bad variable reads as unset, and is noted for an alert.
#[derive(Debug, Default)]
pub(crate) struct Env {
    vars: HashMap<OsString, OsString>,
    problems: RefCell<Vec<ConfigError>>,
}

impl Env {
    pub(crate) fn new(vars: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self {
            vars: vars.into_iter().collect(),
            problems: RefCell::default(),
        }
    }

    pub(crate) fn reject(&self, setting: &str, problem: impl std::fmt::Display) {
        self.note(ConfigError::new(setting, problem));
    }

    /// A variable that is read for both traces and metrics is reported once.
    pub(crate) fn note(&self, problem: ConfigError) {
        let mut problems = self.problems.borrow_mut();
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    pub(crate) fn into_problems(self) -> Vec<ConfigError> {
        self.problems.into_inner()
    }

    /// An empty variable counts as unset, as the OpenTelemetry specification says.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        let value = self.vars.get(OsStr::new(name))?.to_string_lossy();
        if let Cow::Owned(_) = value {
            let error = ConfigError::new(name, "the value is not UTF-8");
            self.note(error.with_fallback("Its bad bytes are replaced"));
        }
        Some(value.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// A path with `~` and variables expanded.
    pub(crate) fn try_path(&self, name: &str) -> Result<Option<PathBuf>, ConfigError> {
        let value = self.vars.get(OsStr::new(name));
        let Some(text) = value.and_then(|value| value.to_str()) else {
            return Ok(value.map(PathBuf::from));
        };
        match path::expand(text.trim(), |name| self.text(name)) {
            Ok(path) => Ok((!path.is_empty()).then(|| path.into())),
            Err(problem) => Err(ConfigError::new(name, problem)),
        }
    }

    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.try_path(name).map_err(|error| self.note(error)).ok()?
    }

    /// Parses a variable that holds no secret: the error repeats its value.
    pub(crate) fn parse<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(name)?;
        let parsed = parse(&text.to_ascii_lowercase());
        if parsed.is_none() {
            self.reject(name, format_args!("expected {expected}, found {text:?}"));
        }
        parsed
    }

    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        // The specification forbids other spellings of `true` in its own variables.
        self.parse(name, "true or false", |text| match text {
            "true" => Some(true),
            "1" if !name.starts_with("OTEL_") => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        })
    }

    /// Reads a list of exporters. Others beside `otlp` are for the application's own SDK.
    pub(crate) fn lists_otlp(&self, name: &str) -> Option<bool> {
        self.parse(name, "otlp or none", |list| {
            let has_otlp = list.split(',').any(|name| name.trim() == "otlp");
            (has_otlp || list == "none").then_some(has_otlp)
        })
    }

    pub(crate) fn number(&self, name: &str) -> Option<u64> {
        self.parse(name, "a whole number", |text| text.parse().ok())
    }

    pub(crate) fn millis(&self, name: &str) -> Option<Duration> {
        self.parse(name, "a whole number of milliseconds", |text| {
            text.parse().ok()
        })
        .map(Duration::from_millis)
    }
}
