//! The application's own open spans, which must end at shutdown or leave their children orphans.

use std::sync::Mutex;

use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use slab::Slab;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use crate::keys;
use crate::outcome::Outcome;
use crate::sync::lock;

#[derive(Default)]
pub(super) struct AppSpans(Mutex<Slab<Context>>);

struct Slot(usize);

impl AppSpans {
    /// A span has no ids and no context until it is entered or named as a parent.
    pub(super) fn started<'a>(
        &self,
        span: &SpanRef<'a, impl LookupSpan<'a>>,
        context: impl FnOnce() -> Option<Context>,
    ) {
        // A future enters its span at every poll.
        if span.extensions().get::<Slot>().is_some() {
            return;
        }
        // Before the lock, since finding the context may read the span's extensions.
        let Some(context) = context() else { return };
        let mut extensions = span.extensions_mut();
        if extensions.get_mut::<Slot>().is_none() {
            extensions.insert(Slot(lock(&self.0).insert(context)));
        }
    }

    pub(super) fn closed<'a>(&self, span: &SpanRef<'a, impl LookupSpan<'a>>) {
        let slot = span.extensions_mut().remove::<Slot>();
        let context = slot.and_then(|Slot(slot)| lock(&self.0).try_remove(slot));
        drop(context);
    }

    pub(super) fn cancel(&self) {
        let open: Vec<_> = lock(&self.0).iter().map(|(_, open)| open.clone()).collect();
        let cancelled = Outcome::Cancelled.word();
        for context in open {
            let span = context.span();
            span.set_attribute(KeyValue::new(keys::ERROR_TYPE, cancelled));
            span.set_status(Status::error(cancelled));
            span.end();
        }
    }
}
