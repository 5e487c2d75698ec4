//! All settings: the builders, the environment, and the [`Settings`] that they resolve to.

mod builder;
mod endpoint;
mod env;
mod error;
mod export;
mod export_builder;
mod otel;
mod path;
mod resolved;
mod route;
mod tls;

pub use builder::Builder;
pub(crate) use endpoint::Endpoint;
#[cfg(feature = "cli")]
pub(crate) use env::Env;
pub use error::ConfigError;
pub(crate) use export::{Batching, ExportSettings, SpoolSettings};
pub use export_builder::{Export, Protocol};
pub(crate) use resolved::{MetricsSink, Settings};
pub(crate) use route::Route;
#[cfg(feature = "grpc")]
pub(crate) use route::Signal;
pub(crate) use tls::{Tls, crypto};
