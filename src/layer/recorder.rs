//! Where records go: a row to the events file, a span to the export queue, and the metrics.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Instant, SystemTime};

use foldhash::HashSet;
use opentelemetry::Context;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::trace::SpanData;

use super::attempts::FailedRequests;
use super::instruments::Instruments;
use crate::content::ContentFile;
use crate::events::AlertRow;
use crate::events::row::{ALERTS, timestamp};
use crate::events::write::file::EventsFile;
use crate::events::write::journal::{Journal, Lines, Urgency};
use crate::export::Delivery;
use crate::fork::PerProcess;
use crate::health::{Alert, Alerts, Counts};
use crate::names::Name;
use crate::record::{
    Detail, Ended, Ending, EvaluationRecord, History, Position, Record, RowBase, Scrubber, Shas,
    Writer, write_turn_row,
};
use crate::sync::lock;

/// A model can invent any number of tool names.
const MAX_DISTINCT_TOOLS: usize = 1000;

pub(crate) enum RowSink {
    Nowhere,
    File(EventsFile),
    Memory,
}

pub(crate) enum SpanSink {
    Delivery(Arc<Delivery>),
    Memory(Arc<Mutex<Vec<SpanData>>>),
}

pub(crate) struct RecorderSettings {
    pub(crate) service: String,
    pub(crate) rows: RowSink,
    pub(crate) content: Option<ContentFile>,
    pub(crate) scrubber: Scrubber,
    pub(crate) default_shas: Shas,
}

pub(crate) struct Recorder {
    pub(crate) service: String,
    writer: PerProcess<String>,
    pub(crate) journal: Option<Journal>,
    pub(crate) content: Option<ContentFile>,
    pub(crate) failed_requests: FailedRequests,
    /// What model calls outside any run share.
    pub(crate) history: PerProcess<Mutex<History>>,
    pub(crate) alerts: Arc<Alerts>,
    pub(crate) scrubber: Scrubber,
    pub(crate) default_shas: Shas,
    pub(crate) instruments: OnceLock<Instruments>,
    tools: PerProcess<Mutex<HashSet<Name>>>,
}

impl Recorder {
    pub(crate) fn start(settings: RecorderSettings, alerts: Arc<Alerts>) -> Arc<Self> {
        let journal = match settings.rows {
            RowSink::Nowhere => None,
            RowSink::File(file) => Some(Journal::new(Some(file), Arc::clone(&alerts))),
            RowSink::Memory => Some(Journal::new(None, Arc::clone(&alerts))),
        };
        let recorder = Arc::new(Self {
            service: settings.service,
            writer: PerProcess::new(new_writer_id()),
            journal,
            content: settings.content,
            failed_requests: FailedRequests::default(),
            history: PerProcess::default(),
            alerts,
            scrubber: settings.scrubber,
            default_shas: settings.default_shas,
            instruments: OnceLock::new(),
            tools: PerProcess::default(),
        });
        let weak = Arc::downgrade(&recorder);
        recorder.alerts.record_with(Arc::new(move |alert| {
            weak.upgrade().inspect(|this| this.write_alert(alert));
        }));
        recorder
    }

    /// Adds the row of a span that has ended or, with no `ending`, the notice that it is open.
    pub(crate) fn write_row(
        &self,
        position: &Position,
        detail: &Detail,
        ending: Option<&Ending>,
        lines: &mut Lines,
    ) {
        if !detail.has_row() {
            return;
        }
        let writer = Writer {
            service: &self.service,
            id: self.writer(),
            file_fingerprint: self.file_fingerprint(),
            default_shas: &self.default_shas,
        };
        let (text, out) = lines.span_row();
        let base = RowBase::new(position, ending, writer, text);
        match detail {
            Detail::Run(run) => run.write_row(&base, out),
            Detail::Turn => write_turn_row(&base, out),
            Detail::ModelCall(call) => call.write_row(&base, out),
            Detail::ToolCall(call) => call.write_row(&base, out),
            Detail::Wait(wait) => wait.write_row(&base, out),
            Detail::Evaluation(evaluation) => evaluation.write_row(&base, out),
            Detail::Request(_) | Detail::Application(_) => {}
        }
        // A run's marker declares how many rows there are, so that a reader can miss one.
        match (detail, position.run.as_ref().filter(|_| ending.is_some())) {
            (Detail::ToolCall(call), Some(run)) if !call.unfinished => {
                run.tool_calls.fetch_add(1, Relaxed);
            }
            (Detail::ModelCall(_), Some(run)) => _ = run.model_calls.fetch_add(1, Relaxed),
            _ => {}
        }
    }

    /// Writes the row of an evaluation that is an event on the span of the run at `run`.
    pub(crate) fn write_evaluation(&self, run: &Position, evaluation: EvaluationRecord) {
        let Some(journal) = &self.journal else { return };
        let (id, start) = (Some(run.ids.span_id()), evaluation.time);
        let position = Position {
            parent_id: id,
            ancestor_id: id,
            start,
            ..run.clone()
        };
        journal.write(Urgency::Now, Instant::now(), |lines| {
            self.write_row(&position, &Detail::Evaluation(evaluation), None, lines);
        });
    }

    pub(crate) fn measure(&self, detail: &Detail, ending: &Ending) {
        if let Detail::ToolCall(call) = detail {
            if call.unfinished {
                return;
            }
            let mut tools = lock(self.tools.get());
            if tools.len() < MAX_DISTINCT_TOOLS && !tools.contains(&call.name) {
                tools.insert(call.name.clone());
            }
        }
        if let Some(instruments) = self.instruments.get() {
            instruments.record(detail, ending);
        }
    }

    /// Queues a sampled span. Its attributes are built later, off the caller's thread.
    pub(crate) fn export(&self, record: Record, sink: Option<&SpanSink>) {
        match sink.filter(|_| record.position.ids.is_sampled()) {
            Some(SpanSink::Delivery(delivery)) => delivery.push(Ended::Record(record)),
            Some(SpanSink::Memory(spans)) => {
                let span = self.scrubber.export(Ended::Record(record));
                lock(spans).push(span);
            }
            None => {}
        }
    }

    /// Makes a span of the application's own tracer what we would have exported, and ends it.
    pub(super) fn fill_in(&self, record: Record, context: &Context) {
        let span = context.span();
        if !span.is_recording() {
            return;
        }
        let ours = self.scrubber.export(Ended::Record(record));
        span.set_attributes(ours.attributes);
        for event in ours.events {
            span.add_event_with_timestamp(event.name, event.timestamp, event.attributes);
        }
        for link in ours.links {
            span.add_link(link.span_context, link.attributes);
        }
        span.set_status(ours.status);
        span.end_with_timestamp(ours.end_time);
    }

    /// Adds what only we know to a framework's span, which its owner ends.
    pub(super) fn add_to(&self, mut record: Record, context: &Context) {
        self.scrubber.annotations(&mut record.annotations);
        let (span, annotations) = (context.span(), &mut record.annotations);
        for event in std::mem::take(&mut annotations.events) {
            span.add_event_with_timestamp(event.name, event.timestamp, event.attributes);
        }
        let (attributes, status) = record.into_additions();
        span.set_attributes(attributes);
        span.set_status(status);
    }

    /// A random id of this process.
    pub(crate) fn writer(&self) -> &str {
        self.writer.get_or(new_writer_id)
    }

    /// Lets readers see that this process is alive.
    pub(crate) fn announce_writer(&self) {
        if let Some(journal) = &self.journal {
            journal.set_writer(self.writer());
        }
    }

    pub(crate) fn file_fingerprint(&self) -> Option<&str> {
        self.journal.as_ref()?.fingerprint.as_deref()
    }

    pub(crate) fn flush_rows(&self) {
        if let Some(journal) = &self.journal {
            journal.flush();
        }
    }

    /// Everything but the counts of export.
    pub(crate) fn counts(&self) -> Counts {
        let journal = self.journal.as_ref();
        Counts {
            rows_lost: journal.map_or(0, |journal| journal.rows_lost.load(Relaxed)),
            file_absences: journal.map_or(0, |journal| journal.absences.load(Relaxed)),
            redactions: self.scrubber.redactor.redactions(),
            distinct_tools: lock(self.tools.get()).len() as u64,
            ..Counts::default()
        }
    }

    fn write_alert(&self, alert: &Alert) {
        let Some(journal) = &self.journal else { return };
        let ts = timestamp(SystemTime::now());
        let row = AlertRow {
            ts: Some(ts.as_str().into()),
            kind: Some(alert.kind.as_str().into()),
            message: Some(alert.message.as_str().into()),
            spans: alert.spans,
            run_id: alert.run_id.as_deref().map(Into::into),
            service: Some(self.service.as_str().into()),
            writer: Some(self.writer().into()),
        };
        journal.write(Urgency::Now, Instant::now(), |lines| {
            row.write_line(ALERTS, lines.alert_row())
        });
    }
}

fn new_writer_id() -> String {
    crate::ids::span_id().to_string()
}
