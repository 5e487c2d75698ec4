//! Traces every model call of an HTTP client, with one line.
//!
//! | client | feature | line |
//! |---|---|---|
//! | reqwest, or rig | `reqwest-middleware` | `.with(TraceModels::new())` |
//! | async-openai | `async-openai` | `.with_http_service(openai_service())` |
//!
//! Each request to a model becomes an `agent.model_call` span that lasts until its reply has been
//! read, or joins the model call that is open around it. Other requests are left alone. Every byte
//! is passed on as it comes, and no header or URL is recorded.

#[cfg(feature = "async-openai")]
mod async_openai;
mod endpoint;
mod exchange;
mod layer;
#[cfg(feature = "reqwest-middleware")]
mod middleware;

#[cfg(feature = "async-openai")]
pub use self::async_openai::{TracedService, openai_service};
pub use self::layer::TraceModels;
