//! From other programs' OTLP to rows and spans: what `turnscope run` and `import` do.
//!
//! A span is read (`read`), waits for its parent (`waiting`, `readiness`), is merged with other views
//! of the same call (`same_call`), and gets its place (`placer`): in an agent's run (`agents`,
//! `owners`, `spanless`, `runs`) and in a turn (`open_run`, `turn`).

mod agents;
mod approvals;
mod batch;
mod doubt;
mod endings;
mod forest;
mod forward;
mod invocations;
mod logs;
mod open_run;
mod outermost;
mod output;
mod owners;
mod place;
mod placer;
mod pool;
mod read;
mod readiness;
mod receiver;
mod recent_spans;
mod run_history;
mod runs;
mod same_call;
mod span_reader;
mod spanless;
mod turn;
mod waiting;

pub use self::batch::{Batch, Encoding, Signal};
pub use self::output::Totals;
pub use self::read::Sender;
pub use self::receiver::{Receiver, Report};
pub use crate::adopt::asked::UNREPORTED;
