//! Hands spans to `tracing-opentelemetry`, unless the application has a layer of its own for that.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use opentelemetry::trace::{SpanBuilder, Tracer};
use opentelemetry_sdk::trace::SdkTracer;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Metadata, Span, Subscriber};
use tracing_core::callsite::DefaultCallsite;
use tracing_core::metadata::Kind;
use tracing_opentelemetry::{OpenTelemetryLayer, OpenTelemetrySpanExt, SetParentError};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::filter::is_traced;
use super::inferred_turn::InferredTurn;
use super::{Recorder, foreign, presence};
use crate::keys;

pub(super) struct Bridge<S> {
    recorder: Arc<Recorder>,
    otel: OpenTelemetryLayer<S, Roomy>,
    tracer: SdkTracer,
    /// Two OpenTelemetry layers in one subscriber would export twice, and panic.
    yields: AtomicBool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Bridge<S> {
    pub(super) fn new(recorder: Arc<Recorder>, tracer: SdkTracer, yields: bool) -> Self {
        let otel = OpenTelemetryLayer::new(Roomy(tracer.clone()))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            // It would put an error's text into the status.
            .with_error_events_to_status(false);
        Self {
            recorder,
            otel,
            tracer,
            yields: AtomicBool::new(yields),
        }
    }

    fn otel(&self) -> Option<&OpenTelemetryLayer<S, Roomy>> {
        (!self.yields.load(Relaxed)).then_some(&self.otel)
    }
}

/// The span, if the application opened it and it is meant for export.
fn app_span<'a, S>(id: &Id, ctx: &'a Context<'_, S>) -> Option<SpanRef<'a, S>>
where
    S: Subscriber + for<'s> LookupSpan<'s>,
{
    ctx.span(id)
        .filter(|span| span.metadata().target() != keys::TARGET && is_traced(span.metadata()))
}

/// Our attributes are set at a span's end, one by one, which would grow their list three times.
struct Roomy(SdkTracer);

impl Tracer for Roomy {
    type Span = opentelemetry_sdk::trace::Span;

    fn build_with_context(
        &self,
        mut builder: SpanBuilder,
        parent: &opentelemetry::Context,
    ) -> Self::Span {
        if let Some(attributes) = builder
            .attributes
            .as_mut()
            .filter(|attributes| attributes.is_empty())
        {
            *attributes = Vec::with_capacity(if builder.name == keys::TURN_SPAN {
                4
            } else {
                12
            });
        }
        self.0.build_with_context(builder, parent)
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

/// Only `set_parent` tells, and it needs a span. This one is put straight into the registry and
/// never closed, so that no layer sees it.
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
        let first = self.recorder.dispatch.set(dispatch.downgrade()).is_ok();
        if first && !self.yields.swap(true, Relaxed) {
            self.yields.store(has_otel_layer(dispatch), Relaxed);
        }
    }

    fn on_new_span(&self, attrs: &Attributes<'_>, id: &Id, ctx: Context<'_, S>) {
        let ours = attrs.metadata().target() == keys::TARGET;
        let tracer = self.otel().map(|_| &self.tracer);
        let turn = (!ours)
            .then(|| InferredTurn::around(attrs, id, &ctx, tracer))
            .flatten();
        let parent = turn.as_ref().and_then(|turn| turn.attach());
        // rig names the run as the parent, which would outrank the current context.
        let contextual =
            (parent.as_ref()).map(|_| Attributes::new(attrs.metadata(), attrs.values()));
        // Below a parent that our filter hides, the span would start a new trace.
        let moved = contextual.or_else(|| {
            attrs.parent().filter(|parent| ctx.span(parent).is_none())?;
            let ancestor = ctx.span(id)?.parent()?.id();
            Some(Attributes::child_of(
                ancestor,
                attrs.metadata(),
                attrs.values(),
            ))
        });
        let attrs = moved.as_ref().unwrap_or(attrs);
        if let Some(otel) = self.otel() {
            otel.on_new_span(attrs, id, ctx.clone());
            if let Some(parent) = attrs.parent().and_then(|parent| app_span(parent, &ctx)) {
                let context = || foreign::otel_context(&self.recorder, &parent.id());
                self.recorder.app_spans.started(&parent, context);
            }
        }
        if ours {
            presence::answer(&self.recorder);
        } else {
            foreign::on_new_span(&self.recorder, attrs, id, &ctx, turn);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, ctx: Context<'_, S>) {
        foreign::on_record(&self.recorder, id, values, &ctx);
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
        foreign::on_event(event, &ctx);
        if let Some(otel) = self.otel()
            && (self.recorder.capture_content
                || !crate::redact::is_content_callsite(event.metadata()))
        {
            otel.on_event(event, ctx);
        }
    }

    fn on_enter(&self, id: &Id, ctx: Context<'_, S>) {
        if let Some(otel) = self.otel() {
            otel.on_enter(id, ctx.clone());
            if let Some(span) = app_span(id, &ctx) {
                let context = || Some(opentelemetry::Context::current());
                self.recorder.app_spans.started(&span, context);
            }
        }
        foreign::on_enter(&self.recorder, id, &ctx);
    }

    fn on_exit(&self, id: &Id, ctx: Context<'_, S>) {
        foreign::on_exit(id, &ctx);
        if let Some(otel) = self.otel() {
            otel.on_exit(id, ctx);
        }
    }

    fn on_close(&self, id: Id, ctx: Context<'_, S>) {
        foreign::on_close(&self.recorder, &id, &ctx);
        if let Some(otel) = self.otel() {
            if let Some(span) = app_span(&id, &ctx) {
                self.recorder.app_spans.closed(&span);
            }
            otel.on_close(id, ctx);
        }
    }

    #[allow(unsafe_code)]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: the pointer comes from a field, which lives as long as `self` and stays in place.
        self.otel()
            .and_then(|otel| unsafe { otel.downcast_raw(id) })
    }
}
