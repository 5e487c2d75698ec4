//! One typed record for a span, whoever made it: a builder, a framework's span or a row.
//!
//! Each kind has a file with its fields, its name, its attributes, its row and the way back from a
//! row.

mod annotations;
mod attributes;
mod detail;
mod ended;
mod evaluation;
mod history;
mod model_call;
mod outcome;
mod position;
mod reading;
#[cfg(feature = "cli")]
mod replay;
mod request;
mod run;
mod run_context;
mod same_call;
mod scrub;
mod tool_call;
mod turn;
mod usage;
mod wait;

pub(crate) use self::annotations::Annotations;
pub(crate) use self::detail::Detail;
pub(crate) use self::ended::{Ended, Record, scope};
pub(crate) use self::evaluation::EvaluationRecord;
pub(crate) use self::history::History;
pub(crate) use self::model_call::{ModelCallRecord, STREAM_CUT, Wire};
pub use self::outcome::Outcome;
pub(crate) use self::outcome::{Ending, millis};
pub(crate) use self::position::{Position, RowBase, RowText, Writer};
pub(crate) use self::reading::Reading;
pub(crate) use self::request::RequestRecord;
pub(crate) use self::run::RunRecord;
pub(crate) use self::run_context::{Inherited, RunContext, Shas};
pub(crate) use self::same_call::{adopts_same_call, is_same_call};
pub(crate) use self::scrub::Scrubber;
pub(crate) use self::tool_call::ToolCallRecord;
pub(crate) use self::turn::write_turn_row;
pub use self::usage::Usage;
pub(crate) use self::wait::WaitRecord;
pub(crate) use crate::names::bounded;
