//! Settings: the builder, the environment, and what they resolve to.

mod env;
mod error;

pub(crate) use env::Env;
pub use error::ConfigError;
