//! What a harness calls: the builders and handles of runs, turns, model calls and tool calls.

mod builder;
mod carrier;
mod completion;
mod handle;
mod model;
mod model_reading;
#[cfg(any(feature = "reqwest-middleware", feature = "async-openai"))]
mod model_wire;
mod open;
mod parent;
mod request;
mod run;
mod run_ref;
mod stream;
mod tool;
mod wait;

pub use builder::SpanBuilder;
pub(crate) use carrier::Carrier;
pub use carrier::trace_env;
pub use completion::Completion;
pub use handle::Handle;
pub(crate) use handle::RawHandle;
pub use model::{ModelCall, model_call};
#[cfg(any(feature = "reqwest-middleware", feature = "async-openai"))]
pub(crate) use model_wire::WireCall;
pub use open::Open;
pub(crate) use request::{Request, request};
pub use run::{Run, Turn, run, turn};
pub use run_ref::RunRef;
pub use stream::ModelStream;
pub use tool::{ToolCall, tool};
pub use wait::{Wait, wait};

pub(crate) use crate::events::Side;
pub use crate::propagation::Caller;
