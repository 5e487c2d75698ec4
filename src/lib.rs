//! A `tracing` layer for AI agent harnesses.

mod config;
pub mod events;
mod export;
mod health;
mod hex;
mod keys;
mod layer;
pub mod mcp;
mod measure;
mod outcome;
mod private;
mod redact;
pub mod retry;
mod setup;
mod span;
mod sync;
pub mod testing;

pub use config::{Builder, ConfigError};
pub use export::{Export, Protocol, admin};
pub use health::{Alert, AlertKind, Counts, Incomplete, SpanCounts};
pub use layer::{Layer, Usage};
pub use outcome::Outcome;
pub use setup::{SpanProcessor, Telemetry, builder, init};
pub use span::{
    Completion, Handle, ModelCall, ModelStream, Open, Run, SpanBuilder, ToolCall, Turn, model_call,
    run, tool, trace_env, turn,
};
