//! Reading settings from the environment.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::error::ConfigError;

/// The environment's variables, and the problems found while settings were read.
///
/// A bad setting reads as unset and is noted, so that the caller can choose between failing and
/// going on with an alert.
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
    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.vars
            .get(&OsString::from(name))
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        let value = self.path(name)?;
        Some(value.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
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
        self.parse(name, "true or false", |text| match text {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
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
