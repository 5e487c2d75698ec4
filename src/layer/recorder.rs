//! The state behind one layer: its open spans, its file, and what it has counted.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant, SystemTime};

use opentelemetry::trace::SpanContext;
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use slab::Slab;
use tracing::dispatcher::WeakDispatch;

use super::app_spans::AppSpans;
use super::node::Ending;
use super::watch::Watch;
use super::{Detail, Instruments, Node, Shas, presence};
use crate::events::AlertRow;
use crate::events::row::ALERTS;
use crate::events::row::timestamp;
use crate::events::write::file::EventsFile;
use crate::events::write::journal::{Journal, Urgency};
use crate::health::{Alert, Alerts, Counts};
use crate::redact::Redactor;
use crate::sync::lock;

/// A model can invent any number of tool names.
const MAX_DISTINCT_TOOLS: usize = 1000;

pub(crate) enum RowsGo {
    Nowhere,
    ToFile(EventsFile),
    ToMemory,
}

pub(crate) struct RecorderSettings {
    pub(crate) service: String,
    pub(crate) rows: RowsGo,
    pub(crate) redactor: Redactor,
    pub(crate) capture_content: bool,
    pub(crate) default_shas: Shas,
    pub(crate) inherited_parent: Option<SpanContext>,
    pub(crate) stall_after: Option<Duration>,
}

pub(crate) struct Recorder {
    pub(crate) service: String,
    pub(crate) writer: String,
    pub(crate) journal: Option<Journal>,
    pub(crate) alerts: Arc<Alerts>,
    pub(crate) redactor: Redactor,
    pub(crate) capture_content: bool,
    pub(crate) default_shas: Shas,
    /// From `TRACEPARENT`: the parent of runs that have no other.
    pub(crate) inherited_parent: Option<SpanContext>,
    /// The subscriber that the layer is part of.
    pub(crate) dispatch: OnceLock<WeakDispatch>,
    /// The test kit's subscriber is not global, so its spans take it along to other threads.
    pub(crate) carries_dispatch: bool,
    pub(crate) instruments: OnceLock<Instruments>,
    pub(super) watch: Watch,
    pub(super) app_spans: AppSpans,
    open: Mutex<Slab<Arc<Node>>>,
    tools: Mutex<HashSet<String>>,
    closed: AtomicBool,
}

impl Recorder {
    pub(crate) fn start(settings: RecorderSettings, alerts: Arc<Alerts>) -> Arc<Self> {
        let carries_dispatch = matches!(settings.rows, RowsGo::ToMemory);
        let journal = match settings.rows {
            RowsGo::Nowhere => None,
            RowsGo::ToFile(file) => Some(Journal::new(Some(file), Arc::clone(&alerts))),
            RowsGo::ToMemory => Some(Journal::new(None, Arc::clone(&alerts))),
        };
        let recorder = Arc::new(Self {
            service: settings.service,
            writer: RandomIdGenerator::default().new_span_id().to_string(),
            journal,
            alerts,
            redactor: settings.redactor,
            capture_content: settings.capture_content,
            default_shas: settings.default_shas,
            inherited_parent: settings.inherited_parent,
            dispatch: OnceLock::new(),
            carries_dispatch,
            instruments: OnceLock::new(),
            watch: Watch::new(settings.stall_after),
            app_spans: AppSpans::default(),
            open: Mutex::default(),
            tools: Mutex::default(),
            closed: AtomicBool::new(false),
        });
        let weak = Arc::downgrade(&recorder);
        recorder
            .alerts
            .record_with(Arc::new(move |alert| write_alert(&weak, alert)));
        presence::arrive(&recorder);
        Watch::start(&recorder);
        recorder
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
            redactions: self.redactor.redactions(),
            distinct_tools: lock(&self.tools).len() as u64,
            ..Counts::default()
        }
    }

    pub(crate) fn active_runs(&self) -> u64 {
        self.open_nodes(|node| node.is_run).len() as u64
    }

    /// Ends the open spans as cancelled, children before their parents.
    pub(crate) fn close(&self) {
        let mut open = self.open_nodes(|_| true);
        open.sort_by_key(|node| Reverse(node.place.started));
        for node in open {
            node.cancel();
        }
        self.app_spans.cancel();
        self.closed.store(true, Relaxed);
        self.watch.wake();
        self.flush_rows();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub(super) fn open_nodes(&self, wanted: impl Fn(&Node) -> bool) -> Vec<Arc<Node>> {
        lock(&self.open)
            .iter()
            .filter(|(_, node)| wanted(node))
            .map(|(_, node)| Arc::clone(node))
            .collect()
    }

    pub(super) fn admit(&self, node: &Arc<Node>) -> usize {
        lock(&self.open).insert(Arc::clone(node))
    }

    pub(super) fn release(&self, slot: usize) {
        let node = lock(&self.open).try_remove(slot);
        drop(node);
    }

    pub(super) fn count(&self, detail: &Detail, ending: &Ending) {
        if matches!(detail, Detail::Tool(tool) if tool.unfinished) {
            return;
        }
        if let Some(instruments) = self.instruments.get() {
            instruments.record(detail, ending);
        }
        if let Detail::Tool(tool) = detail {
            let mut tools = lock(&self.tools);
            if tools.len() < MAX_DISTINCT_TOOLS && !tools.contains(&tool.name) {
                tools.insert(tool.name.clone());
            }
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        presence::leave();
    }
}

fn write_alert(recorder: &Weak<Recorder>, alert: &Alert) {
    let Some(recorder) = recorder.upgrade() else {
        return;
    };
    let Some(journal) = &recorder.journal else {
        return;
    };
    let ts = timestamp(SystemTime::now());
    let row = AlertRow {
        run_id: alert.run_id.as_deref().map(Into::into),
        ts: Some(ts.as_str().into()),
        kind: Some(alert.kind.as_str().into()),
        message: Some(alert.message.as_str().into()),
        spans: alert.spans,
        service: Some(recorder.service.as_str().into()),
        writer: Some(recorder.writer.as_str().into()),
    };
    journal.write(Urgency::Now, Instant::now(), |lines| {
        row.write_line(ALERTS, lines.alert_row())
    });
}
