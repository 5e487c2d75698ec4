//! Sees spans, makes their rows, and completes them for export.

mod app_spans;
mod attributes;
mod bridge;
mod detail;
mod filter;
mod foreign;
mod genai_fields;
mod inferred_turn;
mod instruments;
mod node;
pub(crate) mod presence;
mod public;
mod recorder;
mod rows;
mod run_state;
mod scrub;
mod watch;

pub(crate) use attributes::describe;
pub use detail::Usage;
pub(crate) use detail::{Detail, Evaluation, ModelDetail, RequestDetail, RunDetail, ToolDetail};
pub(crate) use filter::is_rmcp;
pub(crate) use inferred_turn::CurrentTurn;
pub(crate) use instruments::Instruments;
pub(crate) use node::{Ending, Identity, Live, Node, Place};
pub use public::Layer;
pub(crate) use recorder::{Recorder, RecorderSettings, RowsGo};
pub(crate) use rows::millis;
pub(crate) use run_state::{Heritage, RunState, Shas};
pub(crate) use scrub::{clean_value, scrub};

pub(crate) use crate::events::Side;
