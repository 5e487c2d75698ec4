//! Hands spans to `tracing-opentelemetry`, unless the application has a layer of its own for that.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Metadata, Span, Subscriber};
use tracing_core::callsite::DefaultCallsite;
use tracing_core::metadata::Kind;
use tracing_opentelemetry::{OpenTelemetryLayer, OpenTelemetrySpanExt, SetParentError};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::discovery::{self, Registration};
use super::live::Tracker;
use super::tracer::{self, ThinTracer};
use super::{foreign, inferred_turn, usage_totals, watchdog};
use crate::keys;
use crate::record::Outcome;
use crate::redact::is_content_callsite;

pub(super) struct Bridge<S> {
    tracker: Arc<Tracker>,
    otel: OpenTelemetryLayer<S, ThinTracer>,
    /// Spares a program that has only our spans some look-ups at each close.
    saw_other_spans: AtomicBool,
    _registration: Registration,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Bridge<S> {
    pub(super) fn new(tracker: Arc<Tracker>) -> Self {
        let otel = OpenTelemetryLayer::new(ThinTracer(Arc::clone(&tracker)))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            // It would put an error's text into the status.
            .with_error_events_to_status(false);
        Self {
            _registration: Registration::new(&tracker),
            tracker,
            otel,
            saw_other_spans: AtomicBool::new(false),
        }
    }

    /// Two OpenTelemetry layers in one subscriber would export twice, and panic.
    fn otel(&self) -> Option<&OpenTelemetryLayer<S, ThinTracer>> {
        (!self.tracker.yields.load(Relaxed)).then_some(&self.otel)
    }
}

static PROBE_SITE: DefaultCallsite = DefaultCallsite::new(&PROBE);
static PROBE: Metadata<'static> = tracing_core::metadata! {
    name: "probe",
    target: "turnscope::probe",
    level: Level::TRACE,
    fields: &[],
    callsite: &PROBE_SITE,
    kind: Kind::SPAN,
};

/// Detects another OpenTelemetry layer: `set_parent` fails with `LayerNotFound` if there is none.
/// The span for that is put straight into the registry and never closed, so that no layer sees it.
fn has_otel_layer(dispatch: &Dispatch) -> bool {
    let Some(registry) = dispatch.downcast_ref::<Registry>() else {
        return false;
    };
    tracing::dispatcher::with_default(dispatch, || {
        let probe = registry.new_span(&Attributes::new_root(
            &PROBE,
            &tracing::valueset!(PROBE.fields(),),
        ));
        registry.enter(&probe);
        let answer = Span::current().set_parent(opentelemetry::Context::new());
        registry.exit(&probe);
        !matches!(answer, Err(SetParentError::LayerNotFound))
    })
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Bridge<S> {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        let first = self.tracker.dispatch.set(dispatch.downgrade()).is_ok();
        if first && !self.tracker.yields.swap(true, Relaxed) {
            self.tracker.yields.store(has_otel_layer(dispatch), Relaxed);
        }
    }

    fn on_new_span(&self, attrs: &Attributes<'_>, id: &Id, ctx: Context<'_, S>) {
        watchdog::start_once(&self.tracker);
        let metadata = attrs.metadata();
        if metadata.target() == keys::TARGET {
            // The fields are for other layers. The record has all that they say.
            let no_values = metadata.fields().value_set(&[]);
            if let Some(otel) = self.otel() {
                otel.on_new_span(&Attributes::new(metadata, &no_values), id, ctx);
            }
            return discovery::answer(&self.tracker);
        }
        if !self.saw_other_spans.load(Relaxed) {
            self.saw_other_spans.store(true, Relaxed);
        }
        let turn = inferred_turn::around(metadata, id, &ctx);
        let parent = turn.as_ref().and_then(inferred_turn::attach);
        // rig names the run as the parent, which would outrank the current context.
        let contextual = (parent.as_ref()).map(|_| Attributes::new(metadata, attrs.values()));
        // Below a parent that our filter hides, the span would start a new trace.
        let moved = contextual.or_else(|| {
            attrs.parent().filter(|parent| ctx.span(parent).is_none())?;
            let ancestor = ctx.span(id)?.parent()?.id();
            Some(Attributes::child_of(ancestor, metadata, attrs.values()))
        });
        let attrs = moved.as_ref().unwrap_or(attrs);
        if let Some(otel) = self.otel() {
            otel.on_new_span(attrs, id, ctx.clone());
        }
        foreign::on_new_span(&self.tracker, attrs, id, &ctx, turn);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, ctx: Context<'_, S>) {
        foreign::on_record(&self.tracker, id, values, &ctx);
        if let Some(otel) = self.otel() {
            otel.on_record(id, values, ctx);
        }
    }

    fn on_follows_from(&self, id: &Id, follows: &Id, ctx: Context<'_, S>) {
        if let Some(otel) = self.otel() {
            otel.on_follows_from(id, follows, ctx);
        }
    }

    fn on_event(&self, event: &Event<'_>, ctx: Context<'_, S>) {
        foreign::on_event(&self.tracker, event, &ctx);
        if let Some(otel) = self.otel()
            && (self.tracker.recorder.scrubber.capture_content
                || !is_content_callsite(event.metadata()))
        {
            otel.on_event(event, ctx);
        }
    }

    fn on_enter(&self, id: &Id, ctx: Context<'_, S>) {
        if let Some(otel) = self.otel() {
            otel.on_enter(id, ctx.clone());
        }
        foreign::on_enter(&self.tracker, id, &ctx);
    }

    fn on_exit(&self, id: &Id, ctx: Context<'_, S>) {
        foreign::on_exit(id, &ctx);
        if let Some(otel) = self.otel() {
            otel.on_exit(id, ctx);
        }
    }

    fn on_close(&self, id: Id, ctx: Context<'_, S>) {
        let close = || (self.otel().iter()).for_each(|otel| otel.on_close(id.clone(), ctx.clone()));
        if !self.saw_other_spans.load(Relaxed) {
            return close();
        }
        let (exported, end) = tracer::hold_end(close).unzip();
        if let Some(span) = ctx.span(&id) {
            let counted = foreign::on_close(&self.tracker, &span, exported.as_ref());
            usage_totals::pass_up(&span, counted);
        }
        if let Some((exported, end)) = exported.zip(end) {
            exported.finish(Outcome::Ok, end);
        }
    }

    #[allow(unsafe_code)]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: the pointer comes from a field, which lives as long as `self` and stays in place.
        self.otel()
            .and_then(|otel| unsafe { otel.downcast_raw(id) })
    }
}
