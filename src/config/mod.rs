//! Settings: the builder, and what it and the environment resolve to.

mod builder;
mod otel;
mod settings;

pub use builder::Builder;
pub(crate) use settings::{MetricsGo, Settings};
