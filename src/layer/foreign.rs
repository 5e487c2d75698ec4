//! Follows the spans that the application or a framework opened, to give their calls rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use opentelemetry::Context as OtelContext;
use opentelemetry::trace::TraceContextExt;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::foreign_span::{Foreign, Formatted, is_genai_key};
use super::live::{LiveSpan, State, Tracker};
use super::logged_usage;
use super::tracer::OtelSpan;
use super::usage_totals::Tokens;
use crate::adopt::{GenAi, conventional_usage_key};

/// Spares programs that have no such span a look-up in every callback.
static ANY_SEEN: AtomicBool = AtomicBool::new(false);

fn otel_context(tracker: &Tracker, id: &Id) -> Option<OtelContext> {
    tracing_opentelemetry::get_otel_context(id, &tracker.dispatch.get()?.upgrade()?)
}

fn with_foreign<S: Subscriber + for<'a> LookupSpan<'a>, T>(
    id: &Id,
    ctx: &Context<'_, S>,
    change: impl FnOnce(&mut Foreign) -> T,
) -> Option<T> {
    let span = ANY_SEEN.load(Relaxed).then(|| ctx.span(id))??;
    span.extensions_mut().get_mut().map(change)
}

pub(super) fn on_new_span<S: Subscriber + for<'a> LookupSpan<'a>>(
    tracker: &Tracker,
    attrs: &Attributes<'_>,
    id: &Id,
    ctx: &Context<'_, S>,
    inferred_turn: Option<Arc<LiveSpan>>,
) {
    let is_genai = |field: Field| is_genai_key(field.name());
    let Some(span) = attrs
        .fields()
        .iter()
        .any(is_genai)
        .then(|| ctx.span(id))
        .flatten()
    else {
        return;
    };
    let parent_context = match attrs.parent() {
        _ if attrs.is_contextual() => Some(OtelContext::current()),
        parent => parent.and_then(|parent| otel_context(tracker, parent)),
    };
    let mut foreign = Foreign::new(&span, parent_context.unwrap_or_default(), inferred_turn);
    let mut fields = Formatted::default();
    attrs.record(&mut fields);
    foreign.read(fields);
    ANY_SEEN.store(true, Relaxed);
    span.extensions_mut().replace(foreign);
}

pub(super) fn on_record<S: Subscriber + for<'a> LookupSpan<'a>>(
    tracker: &Arc<Tracker>,
    id: &Id,
    values: &Record<'_>,
    ctx: &Context<'_, S>,
) {
    let mut fields = Formatted::default();
    if ANY_SEEN.load(Relaxed) {
        values.record(&mut fields);
    }
    let is_entered = with_foreign(id, ctx, |foreign| {
        foreign.read(fields);
        foreign.entered > 0
    });
    // rig names the tool from inside its span, and the tool may start before the span is left.
    if is_entered == Some(true) {
        adopt_entered(tracker, id, ctx);
    }
}

pub(super) fn on_event<S: Subscriber + for<'a> LookupSpan<'a>>(
    tracker: &Arc<Tracker>,
    event: &Event<'_>,
    ctx: &Context<'_, S>,
) {
    if event.fields().any(|field| is_genai_key(field.name())) {
        let (mut facts, span) = (GenAi::default(), ctx.event_span(event));
        let mut fields = Formatted::default();
        event.record(&mut fields);
        fields.read_into(&mut facts);
        if facts.has_usage {
            let counted =
                logged_usage::count(tracker, span.as_ref().and_then(LiveSpan::nearest), &facts);
            span.inspect(|span| counted.add_below(span));
        }
    }
    // An ERROR event, as `#[instrument(err)]` emits, marks its span failed.
    if *event.metadata().level() == Level::ERROR
        && let Some(span) = ctx.event_span(event)
    {
        with_foreign(&span.id(), ctx, |foreign| foreign.logged_error = true);
    }
}

pub(super) fn on_enter<S: Subscriber + for<'a> LookupSpan<'a>>(
    tracker: &Arc<Tracker>,
    id: &Id,
    ctx: &Context<'_, S>,
) {
    let seen = with_foreign(id, ctx, |foreign| {
        // rig makes the spans of a turn's tool calls all at once, and then runs them one by one.
        if foreign.entered == 0 && foreign.last_exit.is_none() && foreign.rig.is_tool_call {
            foreign.start = (SystemTime::now(), Instant::now());
        }
        foreign.entered += 1;
    });
    if seen.is_some() {
        adopt_entered(tracker, id, ctx);
    }
}

pub(super) fn on_exit<S: Subscriber + for<'a> LookupSpan<'a>>(id: &Id, ctx: &Context<'_, S>) {
    with_foreign(id, ctx, |foreign| {
        foreign.entered = foreign.entered.saturating_sub(1);
        foreign.last_exit = Some(Instant::now());
        foreign.panicked |= std::thread::panicking();
    });
}

fn adopt_entered<S: Subscriber + for<'a> LookupSpan<'a>>(
    tracker: &Arc<Tracker>,
    id: &Id,
    ctx: &Context<'_, S>,
) {
    let call = |foreign: &mut Foreign| foreign.new_call();
    let Some((call, span)) = with_foreign(id, ctx, call).flatten().zip(ctx.span(id)) else {
        return;
    };
    // Behind `reload` the context cannot be asked for, but it is the current one.
    let context = otel_context(tracker, id).unwrap_or_else(OtelContext::current);
    let mut extensions = span.extensions_mut();
    if let Some(foreign) = extensions.get_mut::<Foreign>()
        && let Some(live) = foreign.adopt(tracker, call, context)
    {
        extensions.replace(live);
    }
}

/// Ends the span's call, and gives the tokens that it counted with no live span of its own.
/// `exported` is the span as our tracer has it, unless the application's own layer exports.
pub(super) fn on_close<'a>(
    tracker: &Arc<Tracker>,
    span: &SpanRef<'a, impl LookupSpan<'a>>,
    exported: Option<&Arc<LiveSpan>>,
) -> Tokens {
    let declared = ANY_SEEN
        .load(Relaxed)
        .then(|| span.extensions_mut().remove());
    // `set_attribute` reaches the tracer alone, and is how frameworks record arrays and numbers.
    let set_by_key = |state: &mut State| {
        let all = state.annotations.attributes.iter();
        let conventional = all.filter(|pair| is_genai_key(pair.key.as_str()));
        conventional.cloned().collect::<Vec<_>>()
    };
    let attributes = exported.and_then(|live| live.update(set_by_key));
    let attributes = attributes.unwrap_or_default();
    let mut foreign = match (declared.flatten(), exported) {
        (Some(foreign), _) => foreign,
        (None, Some(live)) if !attributes.is_empty() => Foreign::of_exported(span, live),
        (None, _) => return Tokens::default(),
    };
    for pair in attributes {
        let key = pair.key.as_str();
        (foreign.facts).read(conventional_usage_key(key).unwrap_or(key), &pair.value);
    }
    let context = match exported {
        Some(live) => OtelContext::new().with_span(OtelSpan(Arc::clone(live))),
        None => otel_context(tracker, &span.id()).unwrap_or_default(),
    };
    foreign.close(tracker, context, Tokens::below(span), |live| {
        span.extensions_mut().replace(live);
    })
}
