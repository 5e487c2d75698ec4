//! The tracer that `tracing-opentelemetry` drives. Its spans are views of live spans.
//!
//! A span cannot be downcast out of a `Context`, so it crosses that layer in a thread-local.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use opentelemetry::trace::{
    Event, Link, Span, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, Tracer,
};
use opentelemetry::{Context, KeyValue};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::live::{Exporter, LiveSpan, Start, Tracker};
use crate::record::{Annotations, Detail, Outcome};

thread_local! {
    /// One of our spans, on its way to the tracer.
    static STARTING: Cell<Option<Arc<LiveSpan>>> = const { Cell::new(None) };
    static CLOSING: Cell<Closing> = const { Cell::new(Closing::No) };
}

#[derive(Default)]
enum Closing {
    #[default]
    No,
    Awaited,
    /// A span of the application's, on its way back to the layer.
    Handed(Arc<LiveSpan>, Instant),
}

pub(super) struct ThinTracer(pub(super) Arc<Tracker>);

pub(super) struct OtelSpan(pub(super) Arc<LiveSpan>);

/// Makes `live` the OpenTelemetry span of `span`, which has just been created.
pub(crate) fn bind(span: &tracing::Span, live: &Arc<LiveSpan>) {
    let _ = STARTING.try_with(|starting| {
        starting.set(Some(Arc::clone(live)));
        drop(span.context());
        // Behind a `reload` layer, only entering the span starts it.
        if let Some(live) = starting.take() {
            starting.set(Some(live));
            span.in_scope(|| starting.take());
        }
    });
}

/// The application's span that `close` would have ended, still open, and its time of ending.
pub(super) fn hold_end(close: impl FnOnce()) -> Option<(Arc<LiveSpan>, Instant)> {
    let outer = CLOSING.try_with(|closing| closing.replace(Closing::Awaited));
    close();
    match CLOSING.try_with(|closing| closing.replace(outer.unwrap_or_default())) {
        Ok(Closing::Handed(live, end)) => Some((live, end)),
        _ => None,
    }
}

impl Tracer for ThinTracer {
    type Span = OtelSpan;

    fn build_with_context(&self, builder: SpanBuilder, parent: &Context) -> OtelSpan {
        if let Ok(Some(ours)) = STARTING.try_with(Cell::take) {
            return OtelSpan(ours);
        }
        let (tracker, limits) = (&self.0, self.0.limits());
        let mut start = Start::below(None, tracker.new_ids(parent), parent.span().span_context());
        // The span was created earlier, and starts only now that it is entered or named as a parent.
        if let Some(created) = builder.start_time {
            let since = start.position.start.duration_since(created);
            let started = start.started.checked_sub(since.unwrap_or_default());
            (start.position.start, start.started) = (created, started.unwrap_or(start.started));
        }
        let mut annotations = Annotations {
            name: Some(builder.name),
            ..Annotations::default()
        };
        let attributes = builder.attributes.unwrap_or_default();
        annotations.attributes.reserve_exact(attributes.len());
        for attribute in attributes {
            tracker.recorder.scrubber.admit(attribute, &mut annotations);
        }
        for event in builder.events.unwrap_or_default() {
            tracker
                .recorder
                .scrubber
                .admit_event(event, &mut annotations);
        }
        for link in builder.links.unwrap_or_default() {
            annotations.add_link(link, limits);
        }
        let detail = Detail::Application(builder.span_kind.unwrap_or(SpanKind::Internal));
        let tracker = Arc::clone(tracker);
        OtelSpan(LiveSpan::open(
            tracker,
            start,
            detail,
            annotations,
            Exporter::Ours,
        ))
    }
}

impl OtelSpan {
    fn annotate(&self, change: impl FnOnce(&mut Annotations)) {
        self.0.update(|state| change(&mut state.annotations));
    }
}

impl Span for OtelSpan {
    fn span_context(&self) -> &SpanContext {
        &self.0.position.ids
    }

    fn is_recording(&self) -> bool {
        self.0.position.ids.is_sampled() && self.0.update(|_| ()).is_some()
    }

    fn set_attribute(&mut self, attribute: KeyValue) {
        self.annotate(|all| self.0.tracker.recorder.scrubber.admit(attribute, all));
    }

    fn add_event_with_timestamp<T>(&mut self, name: T, time: SystemTime, fields: Vec<KeyValue>)
    where
        T: Into<Cow<'static, str>>,
    {
        let event = Event::new(name, time, fields, 0);
        self.annotate(|all| self.0.tracker.recorder.scrubber.admit_event(event, all));
    }

    fn add_link(&mut self, ids: SpanContext, attributes: Vec<KeyValue>) {
        let link = Link::new(ids, attributes, 0);
        self.annotate(|all| all.add_link(link, self.0.tracker.limits()));
    }

    fn set_status(&mut self, status: Status) {
        if status != Status::Unset {
            self.annotate(|all| {
                if status > all.status {
                    all.status = status;
                }
            });
        }
    }

    fn update_name<T: Into<Cow<'static, str>>>(&mut self, name: T) {
        self.annotate(|all| all.name = Some(name.into()));
    }

    /// Our own spans end when their work does, so this ends only the application's.
    fn end_with_timestamp(&mut self, time: SystemTime) {
        let live = &self.0;
        if !live.is_applications {
            return;
        }
        let took = time.duration_since(live.position.start).unwrap_or_default();
        let end = live.started.checked_add(took).unwrap_or(live.started);
        match CLOSING.try_with(Cell::take) {
            Ok(Closing::Awaited) => CLOSING.set(Closing::Handed(Arc::clone(live), end)),
            _ => live.finish(Outcome::Ok, end),
        }
    }
}
