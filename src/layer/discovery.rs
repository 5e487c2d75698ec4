//! How a span finds the layer that will record it.
//!
//! A layer behind `reload` cannot be reached by downcasting, so it answers from `on_new_span`.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use tracing::Dispatch;
use tracing_subscriber::Registry;

use super::live::Tracker;
use crate::health::{Alert, AlertKind};
use crate::propagation::Caller;
use crate::sync::lock;

static TRACKERS: Mutex<Vec<Weak<Tracker>>> = Mutex::new(Vec::new());
static LAYERS: AtomicUsize = AtomicUsize::new(0);
static ANY_CAPTURES: AtomicBool = AtomicBool::new(false);
static ANY_HAS_CALLER: AtomicBool = AtomicBool::new(false);

thread_local! {
    static ANSWER: Cell<Option<Arc<Tracker>>> = const { Cell::new(None) };
}

/// Counts a layer for as long as it lives.
pub(super) struct Registration;

impl Registration {
    pub(super) fn new(tracker: &Arc<Tracker>) -> Self {
        let mut trackers = lock(&TRACKERS);
        trackers.retain(|tracker| tracker.strong_count() > 0);
        trackers.push(Arc::downgrade(tracker));
        LAYERS.fetch_add(1, Relaxed);
        ANY_HAS_CALLER.fetch_or(tracker.process_caller.is_some(), Relaxed);
        ANY_CAPTURES.fetch_or(tracker.recorder.wants_content(), Relaxed);
        Self
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        LAYERS.fetch_sub(1, Relaxed);
    }
}

/// False when the process has no layer, so that spans can cost nothing.
#[inline]
pub(crate) fn any_layer() -> bool {
    LAYERS.load(Relaxed) > 0
}

/// Whether content may be wanted, for a span that does not know its own layer yet.
pub(crate) fn any_captures_content() -> bool {
    ANY_CAPTURES.load(Relaxed)
}

pub(super) fn answer(tracker: &Arc<Tracker>) {
    let _ = ANSWER.try_with(|answer| answer.set(Some(Arc::clone(tracker))));
}

/// The layer that saw the span which this thread has just created. If a filter hid the span,
/// that layer raises an alert instead.
pub(crate) fn take_answer() -> Option<Arc<Tracker>> {
    let answer = ANSWER.try_with(Cell::take).ok().flatten();
    if answer.is_none()
        && let Some(tracker) = of_current_subscriber()
    {
        tracker.recorder.alerts.raise(Alert::new(
            AlertKind::SpansFiltered,
            "a filter hides turnscope's spans, so runs are neither exported nor written. Add `turnscope=info` to the filter, or move the filter onto your log layer with `.with_filter(..)`",
        ));
    }
    answer
}

/// The caller that `TRACEPARENT` gave the current subscriber's layer.
pub(crate) fn process_caller() -> Option<Caller> {
    let tracker = ANY_HAS_CALLER.load(Relaxed).then(of_current_subscriber)??;
    tracker.process_caller.clone()
}

/// The slow way to the layer, for when it has not seen a span.
fn of_current_subscriber() -> Option<Arc<Tracker>> {
    let registry =
        |dispatch: &Dispatch| dispatch.downcast_ref::<Registry>().map(std::ptr::from_ref);
    let current = tracing::dispatcher::get_default(registry)?;
    let trackers: Vec<_> = lock(&TRACKERS).iter().filter_map(Weak::upgrade).collect();
    trackers.into_iter().find(|tracker| {
        let dispatch = tracker.dispatch.get().and_then(|weak| weak.upgrade());
        dispatch.is_some_and(|dispatch| registry(&dispatch) == Some(current))
    })
}
