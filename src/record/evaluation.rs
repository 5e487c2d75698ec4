//! An evaluation of a run: an event on the run's span or, after its end, a span of its own below it.

use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry::trace::Event;

use super::position::{RowBase, row, text};
use crate::events::EvalRow;
use crate::events::row::EVALS;
use crate::keys;
use crate::names::Name;

#[derive(Clone, Debug)]
pub(crate) struct EvaluationRecord {
    pub(crate) name: Name,
    pub(crate) score: f64,
    /// Redacted before it is recorded.
    pub(crate) verdict: Option<String>,
    pub(crate) time: SystemTime,
}

impl EvaluationRecord {
    pub(super) fn span_name(&self) -> String {
        ["evaluation ", &self.name].concat()
    }

    pub(super) fn event(&self) -> Event {
        let label = |verdict| KeyValue::new("gen_ai.evaluation.score.label", verdict);
        let mut attributes = vec![
            KeyValue::new("gen_ai.evaluation.name", self.name.to_string()),
            KeyValue::new("gen_ai.evaluation.score.value", self.score),
        ];
        attributes.extend(self.verdict.clone().map(label));
        Event::new(keys::EVALUATION_EVENT, self.time, attributes, 0)
    }

    /// Backends search by attributes, and not by events.
    pub(super) fn add_attributes(self, out: &mut super::attributes::Attributes) {
        out.set("turnscope.score", self.score);
        out.maybe("turnscope.verdict", self.verdict);
    }

    pub(crate) fn write_row(&self, base: &RowBase<'_>, out: &mut Vec<u8>) {
        let mut row = row!(
            base,
            EvalRow {
                name: Some(self.name.as_str().into()),
                score: Some(self.score),
                verdict: text(&self.verdict),
            }
        );
        // One that is an event has the run's ids, and no span of its own.
        row.span_id.take_if(|_| base.ending.is_none());
        row.write_line(EVALS, out);
    }

    /// `otherwise` is the time of one whose row has none.
    #[cfg(feature = "cli")]
    pub(crate) fn from_row(row: &EvalRow<'_>, otherwise: SystemTime) -> Option<Self> {
        let time = |us| SystemTime::UNIX_EPOCH.checked_add(std::time::Duration::from_micros(us));
        Some(Self {
            name: super::position::owned(&row.name).unwrap_or_default(),
            score: row.score?,
            verdict: super::position::owned(&row.verdict),
            time: row.start_us.and_then(time).unwrap_or(otherwise),
        })
    }
}
