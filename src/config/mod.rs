//! Settings: the builder, the environment, and what they resolve to.

mod builder;
mod env;
mod error;
mod otel;
mod settings;

pub use builder::Builder;
pub(crate) use env::Env;
pub use error::ConfigError;
pub(crate) use settings::{MetricsGo, Settings};
