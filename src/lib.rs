//! A `tracing` layer for AI agent harnesses.
//!
//! One run of an agent becomes one OpenTelemetry trace, across the harness, the model and every MCP
//! server. The same run lands in `events.jsonl`, and the application is told when telemetry does
//! not arrive. It never panics, prints to stdout or waits on the network.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // Dropping it at the end sends what is left, or says what was not sent.
//! let _telemetry = turnscope::init()?;
//!
//! turnscope::run("reviewer").tenant("acme").trace(async |_| {
//!     turnscope::turn().trace(async |_| {
//!         turnscope::tool("Read").trace(|_| tokio::fs::read_to_string("Cargo.toml")).await
//!     }).await
//! }).await?;
//! # Ok(()) }
//! ```
//!
//! | to | see |
//! |---|---|
//! | set up | [`init`], or [`builder`] for settings and a [`Layer`] for your own subscriber |
//! | make spans | [`run`], [`turn`], [`model_call`], [`tool`], [`wait`], and their [`SpanBuilder`] |
//! | trace every model call of a client | `client` (features `reqwest-middleware` and `async-openai`) |
//! | trace MCP clients and servers | [`mcp`] |
//! | retry tool calls safely | [`retry`] |
//! | learn what arrived | [`Telemetry`], [`Counts`], [`Builder::on_alert`] |
//! | read events files | [`events`] |
//! | assert on runs in your tests | [`testing`] |
//!
//! The manual is in the package's `docs/` folder.

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod admin;
mod adopt;
#[cfg(any(feature = "reqwest-middleware", feature = "async-openai"))]
pub mod client;
mod content;
pub mod events;
mod export;
mod fork;
mod health;
mod ids;
mod keys;
mod layer;
pub mod mcp;
mod measure;
mod model;
mod names;
mod private;
mod propagation;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod receive;
#[cfg(feature = "cli")]
mod recent;
mod record;
mod redact;
pub mod retry;
mod setup;
mod span;
mod sync;
pub mod testing;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use content::{CONTENT_SCHEMA, content_files};
pub use health::{Alert, AlertKind, Counts, Incomplete, SpanCounts};
pub use layer::Layer;
pub use record::{Outcome, Usage};
pub use setup::settings::{Builder, ConfigError, Export, Protocol};
pub use setup::{SpanProcessor, Telemetry, builder, init};
pub use span::{
    Completion, Handle, ModelCall, ModelStream, Open, Run, RunRef, SpanBuilder, ToolCall, Turn,
    Wait, model_call, run, tool, trace_env, turn, wait,
};

/// Compiles the code in the manual.
#[cfg(all(doctest, feature = "rmcp"))]
mod manual {
    macro_rules! pages {
        ($($page:ident)*) => {$(
            #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
            mod $page {}
        )*};
    }

    #[doc = include_str!("../README.md")]
    mod readme {}

    pages!(alerts delivery integrations mcp models privacy retries settings spans);
}
