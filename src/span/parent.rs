//! Finds a new span's parent, and creates its `tracing` span there.

use std::sync::Arc;

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use tracing::dispatcher::{self, DefaultGuard};
use tracing::{Span, info_span};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use crate::keys::{self, TARGET};
use crate::layer::{LiveSpan, SpanSink, Start, discovery};
use crate::propagation::Caller;
use crate::record::{Detail, Inherited, RunContext};

/// Where the work that a span stands for was asked for.
pub(super) enum Origin {
    /// In this process: the parent is the span that was current.
    Local,
    /// In a request that carried its sender's context. The current span is only linked.
    Caller(Box<Caller>),
    /// In a request that carried none.
    UnknownCaller,
    /// In the process that started this one, and gave it `TRACEPARENT`.
    Process(Box<Caller>),
}

/// What was current when a builder was made.
pub(super) struct Parent {
    pub(super) origin: Origin,
    /// The nearest of our spans, whose run and turn the new one shares.
    pub(super) live: Option<Arc<LiveSpan>>,
    pub(super) span: HeldSpan,
    context: Context,
}

/// A `tracing` span that may be entered and dropped on any thread.
///
/// The registry asks the thread's default subscriber to close a span, and panics if that is
/// another one. The test kit's subscriber is not global, so its spans take it along.
pub(super) struct HeldSpan {
    pub(super) span: Span,
    carries_subscriber: bool,
}

impl HeldSpan {
    pub(super) fn new(span: Span, live: Option<&LiveSpan>) -> Self {
        let is_test = |live: &LiveSpan| matches!(live.tracker.spans, Some(SpanSink::Memory(_)));
        let carries_subscriber = live.is_some_and(is_test);
        Self {
            span,
            carries_subscriber,
        }
    }

    pub(super) fn use_subscriber(&self) -> Option<DefaultGuard> {
        let set = || (self.span).with_subscriber(|(_, dispatch)| dispatcher::set_default(dispatch));
        self.carries_subscriber.then(set)?
    }
}

impl Drop for HeldSpan {
    fn drop(&mut self) {
        if let Some(_default) = self.use_subscriber() {
            self.span = Span::none();
        }
    }
}

pub(super) fn in_registry<T>(
    span: &Span,
    read: impl FnOnce(SpanRef<'_, Registry>) -> Option<T>,
) -> Option<T> {
    span.with_subscriber(|(id, dispatch)| read(dispatch.downcast_ref::<Registry>()?.span(id)?))?
}

/// The innermost of our spans around `span`.
pub(super) fn live_around(span: &Span) -> Option<Arc<LiveSpan>> {
    in_registry(span, |span| LiveSpan::nearest(&span))
}

impl Parent {
    pub(super) fn current() -> Self {
        let span = Span::current();
        let live = live_around(&span);
        Self {
            origin: Origin::Local,
            span: HeldSpan::new(span, live.as_deref()),
            live,
            context: Context::current(),
        }
    }

    /// A run that is inside no other works for whoever started the process.
    pub(super) fn look_beyond_process(&mut self) {
        if let (Origin::Local, None) = (&self.origin, &self.live)
            && let Some(caller) = discovery::process_caller()
        {
            self.origin = Origin::Process(Box::new(caller));
        }
    }

    /// The context whose span is the parent in the trace.
    pub(super) fn context(&self) -> Context {
        let below = |ids: &SpanContext| self.context.with_remote_span_context(ids.clone());
        let has_span = self.context.span().span_context().is_valid();
        match (&self.origin, &self.live) {
            (Origin::Caller(caller), _) => below(&caller.ids),
            (Origin::Process(caller), _) if !has_span => below(&caller.ids),
            (Origin::UnknownCaller, Some(run)) => below(&run.position.ids),
            (Origin::UnknownCaller, None) => Context::new(),
            (Origin::Local, Some(live)) if !has_span || live.is_hidden => below(&live.position.ids),
            (Origin::Local | Origin::Process(_), _) => self.context.clone(),
        }
    }

    /// On the receiving side of a request, the span that was current.
    pub(super) fn linked(&self) -> Option<SpanContext> {
        let is_received = matches!(self.origin, Origin::Caller(_) | Origin::UnknownCaller);
        let ids = is_received.then(|| self.context.span().span_context().clone());
        ids.filter(SpanContext::is_valid)
    }

    /// Creates the `tracing` span. Its parent goes in as the current context: an explicit `parent:`
    /// would override a remote caller, and `set_parent` does nothing behind a `reload` layer.
    pub(super) fn create_span(&self, detail: &Detail, parent: &Context) -> Span {
        let current = &self.span.span;
        let moved = dispatcher::get_default(|now| now.current_span().id() != current.id().as_ref());
        let _entered = moved.then(|| current.enter());
        let is_current = |now: &Context| now.span().span_context() == parent.span().span_context();
        let _attached =
            (moved || !Context::map_current(is_current)).then(|| parent.clone().attach());
        // Another OpenTelemetry layer takes a span's name and kind only now, and only as fields.
        let kind = match detail.kind() {
            opentelemetry::trace::SpanKind::Server => Some("server"),
            opentelemetry::trace::SpanKind::Client => Some("client"),
            _ => None,
        };
        match detail {
            Detail::Run(_) => info_span!(target: TARGET, keys::RUN_SPAN),
            Detail::Turn => info_span!(target: TARGET, keys::TURN_SPAN),
            Detail::ModelCall(_) => info_span!(target: TARGET, keys::MODEL_SPAN, otel.kind = kind),
            Detail::ToolCall(_) => {
                info_span!(target: TARGET, "tool", otel.name = &*detail.name(), otel.kind = kind)
            }
            Detail::Wait(_) => info_span!(target: TARGET, keys::WAIT_SPAN),
            Detail::Evaluation(_) => {
                info_span!(target: TARGET, "evaluation", otel.name = &*detail.name())
            }
            Detail::Request(_) | Detail::Application(_) => {
                info_span!(target: TARGET, "mcp.request", otel.name = &*detail.name(), otel.kind = kind)
            }
        }
    }

    /// Puts a span into its parent's run and turn or, for a request, into its caller's run and call.
    pub(super) fn place(
        &mut self,
        ids: SpanContext,
        parent: &Context,
        detail: &mut Detail,
    ) -> Start {
        let mut start = Start::below(self.live.take(), ids, parent.span().span_context());
        let (Origin::Caller(caller) | Origin::Process(caller)) = &mut self.origin else {
            return start;
        };
        let position = &mut start.position;
        if position.run.is_none() && (caller.run_id.is_some() || caller.tenant.is_some()) {
            position.turn = caller.turn;
            position.run = Some(Arc::new(RunContext {
                id: caller.run_id.take(),
                inherited: Inherited {
                    tenant: caller.tenant.take(),
                    ..Inherited::default()
                },
                ..RunContext::default()
            }));
        }
        // A proxy's own run is in another trace, so it is no ancestor.
        position.ancestor_id = caller.call.as_ref().map(|_| caller.ids.span_id());
        if let (Some(outer), Detail::ToolCall(call)) = (caller.call.take(), detail) {
            (call.call_id, call.attempt) = (Some(outer.id), outer.attempt);
            call.callers_files = outer.files;
        }
        start.vendors = caller.vendors.take();
        start
    }
}
