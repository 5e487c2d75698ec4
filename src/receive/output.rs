//! Where the receiver's records and alerts go.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pool::Pool;
use crate::adopt::asked::AskedCall;
use crate::adopt::received::{Received, Role, http_error};
use crate::events::write::journal::Urgency;
use crate::health::{Alert, AlertKind};
use crate::layer::Tracker;
use crate::names::Name;
use crate::record::{Annotations, Detail, Ending, ModelCallRecord, Outcome, Position, Record};

/// What has been given a row.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Totals {
    /// Apart from sub-agents' runs and the command's own.
    pub runs: u64,
    /// Turns that were inferred.
    pub turns: u64,
    /// Model calls.
    pub model_calls: u64,
    /// Tool calls.
    pub tool_calls: u64,
    /// Those of the tool calls that failed.
    pub failed_tool_calls: u64,
    /// Input and output tokens.
    pub tokens: u64,
}

impl Totals {
    fn add(&mut self, detail: &Detail, outcome: Outcome) {
        match detail {
            Detail::Turn => self.turns += 1,
            Detail::ToolCall(call) if call.call_id.is_none() => {
                self.tool_calls += 1;
                self.failed_tool_calls += u64::from(outcome != Outcome::Ok);
            }
            Detail::ModelCall(call) => {
                let (input, output) = call.usage.totals();
                self.tokens = self.tokens.saturating_add(input.saturating_add(output));
                self.model_calls += 1;
            }
            _ => {}
        }
    }
}

pub(super) fn ending(
    outcome: Outcome,
    error_type: Option<Name>,
    of_tool: bool,
    took: u64,
) -> Ending {
    Ending {
        outcome,
        error_type: (outcome.error_type(of_tool))
            .map(|general| error_type.map_or(general, Into::into)),
        took: Duration::from_nanos(took),
    }
}

pub(super) struct Output {
    pub(super) tracker: Arc<Tracker>,
    /// The time of the pass under way, which saves reading the clock for each row.
    pub(super) now: Instant,
    pub(super) totals: RefCell<Totals>,
    pub(super) model_calls: Pool<ModelCallRecord>,
}

impl Output {
    /// Writes the row which says that a run, turn or call has begun.
    pub(super) fn open(&self, position: &Position, detail: &Detail) {
        self.write_row(position, detail, None);
    }

    pub(super) fn record(&self, span: &mut Received, position: Position) {
        let (mut outcome, took) = (span.outcome, span.end.saturating_sub(span.start));
        let detail = match &mut span.role {
            Role::Call(detail) => detail,
            Role::Other(kind) | Role::Recorded(kind, _) => &mut Detail::Application(kind.clone()),
            _ => return,
        };
        if let Detail::ToolCall(call) = detail {
            if call.unfinished {
                return self.open(&position, detail);
            }
            outcome = call.conclude(outcome, false);
        } else if let Detail::ModelCall(call) = detail {
            call.http_status = call
                .http_status
                .or_else(|| http_error(span.error_type.as_ref()?));
        }
        let of_tool = matches!(detail, Detail::ToolCall(_));
        let ending = ending(outcome, span.error_type.take(), of_tool, took);
        self.end(position, detail, ending, span.annotations.take());
        if let Role::Call(Detail::ModelCall(call)) =
            std::mem::replace(&mut span.role, Role::Ignored)
        {
            self.model_calls.give_back(call);
        }
    }

    /// Writes the row of a call that has no span, and took no time.
    pub(super) fn end_asked(
        &self,
        position: Position,
        call: AskedCall,
        outcome: Outcome,
        error_type: Option<Name>,
    ) {
        let mut call = call.into_record();
        let ending = ending(call.conclude(outcome, false), error_type, true, 0);
        self.end(position, &mut Detail::ToolCall(call), ending, None);
    }

    /// Writes the row. `detail` is large, and is taken only if the span is exported.
    pub(super) fn end(
        &self,
        position: Position,
        detail: &mut Detail,
        ending: Ending,
        annotations: Option<Box<Annotations>>,
    ) {
        self.totals.borrow_mut().add(detail, ending.outcome);
        let recorder = &self.tracker.recorder;
        self.write_row(&position, detail, Some(&ending));
        recorder.measure(detail, &ending);
        if let Some(sink) = &self.tracker.spans {
            let mut annotations = *annotations.unwrap_or_default();
            // A call is named as ours are.
            annotations.name.take_if(|_| detail.has_row());
            let record = Record {
                position,
                detail: std::mem::replace(detail, Detail::Turn),
                ending,
                annotations,
            };
            recorder.export(record, Some(sink));
        }
    }

    fn write_row(&self, position: &Position, detail: &Detail, ending: Option<&Ending>) {
        let recorder = &self.tracker.recorder;
        if let Some(journal) = &recorder.journal {
            journal.write(Urgency::Soon, self.now, |lines| {
                recorder.write_row(position, detail, ending, lines)
            });
        }
    }

    /// Says that some evidence of a run is missing, so that no gate judges it.
    pub(super) fn gap(&self, run_id: Option<&str>, message: &str) {
        self.tracker.recorder.alerts.announce(Alert {
            run_id: run_id.map(str::to_owned),
            ..Alert::new(AlertKind::TelemetryGap, message)
        });
    }
}
