//! The error for a bad setting.

use std::fmt;

use crate::health::{Alert, AlertKind};

/// A setting that cannot be used. The message names it and says why, and holds no credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: String,
    problem: String,
    /// What happens instead, where the program goes on.
    fallback: &'static str,
}

impl ConfigError {
    pub(crate) fn new(setting: impl Into<String>, problem: impl fmt::Display) -> Self {
        Self {
            setting: setting.into(),
            problem: problem.to_string(),
            fallback: "It is ignored",
        }
    }

    pub(super) fn with_fallback(self, fallback: &'static str) -> Self {
        Self { fallback, ..self }
    }

    /// Whether the environment gave the value, and not the program's own code.
    pub(super) fn is_variable(&self) -> bool {
        !self.setting.contains(char::is_lowercase)
    }

    pub(crate) fn to_alert(&self) -> Alert {
        Alert::new(AlertKind::BadSetting, format!("{self}. {}", self.fallback))
    }

    /// The environment variable or builder method at fault.
    pub fn setting(&self) -> &str {
        &self.setting
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.setting, self.problem)
    }
}

impl std::error::Error for ConfigError {}
