//! Where the receiver's records and alerts go.

use std::sync::Arc;
use std::time::Instant;

use crate::events::write::journal::Urgency;
use crate::health::{Alert, AlertKind};
use crate::layer::Tracker;
use crate::record::{Detail, Position, Record};

pub(super) struct Output {
    pub(super) tracker: Arc<Tracker>,
    /// The time of the pass under way, which saves reading the clock for each row.
    pub(super) now: Instant,
}

impl Output {
    /// Writes the row which says that a run or turn has begun.
    pub(super) fn open(&self, position: &Position, detail: &Detail) {
        let recorder = &self.tracker.recorder;
        if let Some(journal) = &recorder.journal {
            journal.write(Urgency::Soon, self.now, |lines| {
                recorder.write_row(position, detail, None, lines)
            });
        }
    }

    pub(super) fn end(&self, record: Record) {
        let recorder = &self.tracker.recorder;
        if let Some(journal) = recorder
            .journal
            .as_ref()
            .filter(|_| record.detail.has_row())
        {
            journal.write(Urgency::Soon, self.now, |lines| {
                recorder.write_row(
                    &record.position,
                    &record.detail,
                    Some(&record.ending),
                    lines,
                );
            });
        }
        recorder.measure(&record);
        recorder.export(record, self.tracker.spans.as_ref());
    }

    /// Says that some evidence of a run is missing, so that no gate judges it.
    pub(super) fn gap(&self, run_id: Option<&str>, message: &str) {
        self.tracker.recorder.alerts.announce(Alert {
            run_id: run_id.map(str::to_owned),
            ..Alert::new(AlertKind::TelemetryGap, message)
        });
    }
}
