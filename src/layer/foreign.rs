//! Gives rows to tool and model spans that the application or a framework opened.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use opentelemetry::trace::{SpanContext, TraceContextExt};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::genai_fields::GenAiFields;
use super::inferred_turn::InferredTurn;
use super::{Detail, Identity, Node, Place, Recorder};
use crate::keys;

/// Spares programs that have no such span a look-up in every callback.
static ANY_SEEN: AtomicBool = AtomicBool::new(false);

struct Foreign {
    fields: GenAiFields,
    /// Taken when the node is made, which waits for the span's ids and its name.
    pending: Option<(Place, SpanContext)>,
    turn: Option<Arc<InferredTurn>>,
    /// How many threads are inside the span.
    entered: u32,
    last_exit: Option<Instant>,
}

pub(super) fn otel_context(recorder: &Recorder, id: &Id) -> Option<opentelemetry::Context> {
    tracing_opentelemetry::get_otel_context(id, &recorder.dispatch.get()?.upgrade()?)
}

fn with_foreign<S, T>(
    id: &Id,
    ctx: &Context<'_, S>,
    change: impl FnOnce(&mut Foreign) -> T,
) -> Option<T>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let span = ANY_SEEN.load(Relaxed).then(|| ctx.span(id))??;
    span.extensions_mut().get_mut().map(change)
}

pub(super) fn on_new_span<S>(
    recorder: &Recorder,
    attrs: &Attributes<'_>,
    id: &Id,
    ctx: &Context<'_, S>,
    turn: Option<Arc<InferredTurn>>,
) where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let declares = |key: &str| attrs.fields().field(key).is_some();
    if !declares(keys::TOOL_NAME) && !declares(keys::OPERATION) {
        return;
    }
    let Some(span) = ctx.span(id) else { return };
    let mut fields = GenAiFields::new(attrs.fields());
    attrs.record(&mut fields);
    let parent = match attrs.parent() {
        _ if attrs.is_contextual() => Some(opentelemetry::Context::current()),
        parent => parent.and_then(|parent| otel_context(recorder, parent)),
    };
    let parent = parent.unwrap_or_default().span().span_context().clone();
    let above = turn.as_ref().map(|turn| Arc::clone(&turn.node));
    let pending = Some((Place::below(above.or_else(|| Node::nearest(&span))), parent));
    ANY_SEEN.store(true, Relaxed);
    span.extensions_mut().replace(Foreign {
        fields,
        pending,
        turn,
        entered: 0,
        last_exit: None,
    });
}

pub(super) fn on_record<S: Subscriber + for<'a> LookupSpan<'a>>(
    recorder: &Arc<Recorder>,
    id: &Id,
    values: &Record<'_>,
    ctx: &Context<'_, S>,
) {
    let awaits_node = with_foreign(id, ctx, |foreign| {
        values.record(&mut foreign.fields);
        foreign.pending.is_some() && foreign.entered > 0
    });
    // rig names the tool from inside its span, and the tool may start before the span is left.
    if awaits_node == Some(true) {
        open_entered_node(recorder, id, ctx);
    }
}

/// An ERROR event, as `#[instrument(err)]` emits, marks its span failed.
pub(super) fn on_event<S: Subscriber + for<'a> LookupSpan<'a>>(
    event: &Event<'_>,
    ctx: &Context<'_, S>,
) {
    if *event.metadata().level() == Level::ERROR
        && let Some(span) = ctx.event_span(event)
    {
        with_foreign(&span.id(), ctx, |foreign| {
            foreign.fields.logged_error = true
        });
    }
}

pub(super) fn on_enter<S: Subscriber + for<'a> LookupSpan<'a>>(
    recorder: &Arc<Recorder>,
    id: &Id,
    ctx: &Context<'_, S>,
) {
    let awaits_node = with_foreign(id, ctx, |foreign| {
        let is_first = foreign.entered == 0 && foreign.last_exit.is_none();
        foreign.entered += 1;
        let (place, _) = foreign.pending.as_mut()?;
        // rig makes the spans of a turn's tool calls all at once, and then runs them one by one.
        if is_first && foreign.fields.is_rig_tool {
            (place.start, place.started) = (SystemTime::now(), Instant::now());
        }
        Some(())
    });
    if awaits_node.flatten().is_some() {
        open_entered_node(recorder, id, ctx);
    }
}

fn open_entered_node<S: Subscriber + for<'a> LookupSpan<'a>>(
    recorder: &Arc<Recorder>,
    id: &Id,
    ctx: &Context<'_, S>,
) {
    // Behind `reload` the context cannot be asked for, but it is the current one.
    open_node(recorder, id, ctx, || {
        otel_context(recorder, id).or_else(|| Some(opentelemetry::Context::current()))
    });
}

pub(super) fn on_exit<S: Subscriber + for<'a> LookupSpan<'a>>(id: &Id, ctx: &Context<'_, S>) {
    with_foreign(id, ctx, |foreign| {
        foreign.entered = foreign.entered.saturating_sub(1);
        foreign.last_exit = Some(Instant::now());
        foreign.fields.panicked |= std::thread::panicking();
    });
}

pub(super) fn on_close<S: Subscriber + for<'a> LookupSpan<'a>>(
    recorder: &Arc<Recorder>,
    id: &Id,
    ctx: &Context<'_, S>,
) {
    open_node(recorder, id, ctx, || otel_context(recorder, id));
    let Some(span) = ANY_SEEN.load(Relaxed).then(|| ctx.span(id)).flatten() else {
        return;
    };
    let Some(Foreign {
        fields,
        turn,
        last_exit,
        ..
    }) = span.extensions_mut().remove()
    else {
        return;
    };
    let own = span.extensions().get::<Arc<Node>>().cloned();
    match own {
        Some(node) => {
            let (outcome, is_tool) = (fields.outcome(), fields.is_rig_tool);
            node.update(|live| fields.complete(live));
            // As `tracing-opentelemetry` does, end at the last exit: a child may have held it open.
            let end = last_exit.unwrap_or_else(Instant::now);
            node.finish(outcome, end);
            if let Some(turn) = turn {
                turn.call_ended(is_tool, outcome, end);
            }
        }
        None => lend_to_outer_span(&span, fields),
    }
}

fn open_node<S: Subscriber + for<'a> LookupSpan<'a>>(
    recorder: &Arc<Recorder>,
    id: &Id,
    ctx: &Context<'_, S>,
    context: impl FnOnce() -> Option<opentelemetry::Context>,
) {
    let ready = |foreign: &mut Foreign| {
        foreign.pending.as_ref()?;
        Some((foreign.fields.detail()?, foreign.pending.take()?))
    };
    let Some((detail, (mut place, parent))) = with_foreign(id, ctx, ready).flatten() else {
        return;
    };
    let wrapped = |outer: &Arc<Node>| outer.update(|live| is_same_call(&live.detail, &detail));
    if place.parent.as_ref().and_then(wrapped) == Some(true) {
        return;
    }
    let identity = Identity::new(
        context().filter(|context| Identity::is_own(context, &parent)),
        &parent,
    );
    place.parent_id = (parent.trace_id() == identity.ids.trace_id()).then(|| parent.span_id());
    let node = Node::open(Arc::clone(recorder), place, identity, detail, true);
    if let Some(span) = ctx.span(id) {
        span.extensions_mut().replace(node);
    }
}

fn is_same_call(outer: &Detail, inner: &Detail) -> bool {
    match (outer, inner) {
        (Detail::Tool(outer), Detail::Tool(inner)) => outer.name == inner.name,
        (Detail::Model(_), Detail::Model(_)) => true,
        _ => false,
    }
}

/// A model span inside another has no row, but may be the only one that knows the tokens.
/// Several add up, as they do in a backend.
fn lend_to_outer_span<'a, S: LookupSpan<'a>>(span: &SpanRef<'a, S>, fields: GenAiFields) {
    if let Some(usage) = fields.usage()
        && let Some(outer) = Node::nearest(span)
    {
        outer.update(|live| {
            if let Detail::Model(model) = &mut live.detail {
                let earlier = model.usage_on_child.then_some(model.usage);
                model.usage = usage.plus(earlier.unwrap_or_default());
                model.usage_on_child = true;
            }
        });
    }
}
