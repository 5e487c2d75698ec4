//! How a span finds the layer that will record it.
//!
//! A layer behind `reload` cannot be reached by downcasting, so it answers from `on_new_span`.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use opentelemetry::trace::SpanContext;
use tracing::Dispatch;
use tracing_subscriber::Registry;

use super::Recorder;
use crate::health::{Alert, AlertKind};
use crate::sync::lock;

static RECORDERS: Mutex<Vec<Weak<Recorder>>> = Mutex::new(Vec::new());
static RECORDER_COUNT: AtomicUsize = AtomicUsize::new(0);
static CONTENT_WINDOW: AtomicUsize = AtomicUsize::new(0);
static ANY_INHERITS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static ANSWER: Cell<Option<Arc<Recorder>>> = const { Cell::new(None) };
}

pub(super) fn arrive(recorder: &Arc<Recorder>) {
    let mut recorders = lock(&RECORDERS);
    recorders.retain(|recorder| recorder.strong_count() > 0);
    recorders.push(Arc::downgrade(recorder));
    RECORDER_COUNT.fetch_add(1, Relaxed);
    ANY_INHERITS.fetch_or(recorder.inherited_parent.is_some(), Relaxed);
    if recorder.capture_content {
        CONTENT_WINDOW.fetch_max(recorder.redactor.window(), Relaxed);
    }
}

pub(super) fn leave() {
    RECORDER_COUNT.fetch_sub(1, Relaxed);
}

/// False when the process has no layer, so that spans can cost nothing.
#[inline]
pub(crate) fn anyone_listens() -> bool {
    RECORDER_COUNT.load(Relaxed) > 0
}

/// How many bytes of content any layer may want, before a span knows its own layer.
pub(crate) fn content_window() -> usize {
    CONTENT_WINDOW.load(Relaxed)
}

pub(super) fn answer(recorder: &Arc<Recorder>) {
    let _ = ANSWER.try_with(|answer| answer.set(Some(Arc::clone(recorder))));
}

/// The layer that saw the span which this thread has just created. If a filter hid the span,
/// that layer raises an alert instead.
pub(crate) fn take_answer() -> Option<Arc<Recorder>> {
    let answer = ANSWER.try_with(Cell::take).ok().flatten();
    if answer.is_none() {
        report_hidden_span();
    }
    answer
}

/// The parent that `TRACEPARENT` gave the current subscriber's layer.
pub(crate) fn inherited_parent() -> Option<SpanContext> {
    ANY_INHERITS
        .load(Relaxed)
        .then(of_current_subscriber)??
        .inherited_parent
        .clone()
}

fn report_hidden_span() {
    if let Some(recorder) = of_current_subscriber() {
        recorder.alerts.raise(Alert::new(
            AlertKind::SpansFiltered,
            "a filter hides turnscope's spans, so runs are neither exported nor written. Add `turnscope=info` to the filter, or move the filter onto your log layer with `.with_filter(..)`",
        ));
    }
}

/// The slow way to the layer, for when it has not seen a span.
fn of_current_subscriber() -> Option<Arc<Recorder>> {
    let registry =
        |dispatch: &Dispatch| dispatch.downcast_ref::<Registry>().map(std::ptr::from_ref);
    let current = tracing::dispatcher::get_default(registry)?;
    let recorders: Vec<_> = lock(&RECORDERS).iter().filter_map(Weak::upgrade).collect();
    recorders.into_iter().find(|recorder| {
        let dispatch = recorder
            .dispatch
            .get()
            .and_then(|dispatch| dispatch.upgrade());
        dispatch.is_some_and(|dispatch| registry(&dispatch) == Some(current))
    })
}
