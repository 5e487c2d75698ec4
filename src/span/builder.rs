//! A span that has not started yet.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use opentelemetry::trace::{Link, SpanContext, TraceContextExt};
use opentelemetry::{Context, Key, KeyValue, Value};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::completion::Completion;
use super::handle::Handle;
use super::open::Open;
use super::parent::{HeldSpan, Origin, Parent, in_registry};
use crate::health::{Alert, AlertKind};
use crate::layer::{Exporter, LiveSpan, Tracker, discovery, tracer};
use crate::propagation::Caller;
use crate::record::{Annotations, Detail, Position, RunContext, is_same_call};
use crate::sync::lock;

const MAX_LABEL_BYTES: usize = 200;

/// A span that has not started yet, from [`run`](crate::run), [`turn`](crate::turn),
/// [`model_call`](crate::model_call) or [`tool`](crate::tool).
///
/// Its parent is the span that was current when the builder was made. So the builder, or the future
/// from [`trace`](Self::trace), can go to `tokio::spawn` or through a channel to a worker.
#[must_use = "nothing is recorded until `trace`, `trace_blocking` or `start`"]
pub struct SpanBuilder<K> {
    /// None where no layer could record it.
    draft: Option<Box<Draft>>,
    kind: PhantomData<K>,
}

pub(super) struct Draft {
    pub(super) detail: Detail,
    pub(super) attributes: Vec<KeyValue>,
    /// What a run has been given so far.
    pub(super) run: Option<Box<RunContext>>,
    pub(super) parent: Parent,
    /// Set for a proxy's span. Nothing runs inside that, so it needs no `tracing` span.
    pub(super) tracker: Option<Arc<Tracker>>,
}

impl<K: Handle> SpanBuilder<K> {
    pub(super) fn new(detail: impl FnOnce() -> Detail) -> Self {
        let draft = || Draft {
            detail: detail(),
            attributes: Vec::new(),
            run: None,
            parent: Parent::current(),
            tracker: None,
        };
        Self {
            draft: discovery::any_layer().then(|| Box::new(draft())),
            kind: PhantomData,
        }
    }

    /// Skips `change` when nothing will be recorded.
    pub(super) fn with(mut self, change: impl FnOnce(&mut Draft)) -> Self {
        if let Some(draft) = &mut self.draft {
            change(draft);
        }
        self
    }

    /// On the receiving side: the parent is the caller, if it sent its context, and the ambient
    /// span is only linked.
    pub(crate) fn caller(self, caller: Option<Caller>) -> Self {
        self.with(|draft| {
            let origin = caller.map(|caller| Origin::Caller(Box::new(caller)));
            draft.parent.origin = origin.unwrap_or(Origin::UnknownCaller);
            draft.parent.live = None;
        })
    }

    /// Adds an attribute. A run's attributes reach all its spans, and its rows. Text is redacted.
    pub fn attribute(self, key: impl Into<Key>, value: impl Into<Value>) -> Self {
        self.with(|draft| draft.attributes.push(KeyValue::new(key, value)))
    }

    /// Runs async work in the span, and hands its result back untouched.
    ///
    /// The span starts at the first poll. It ends as ok or failed with the work's result, as a
    /// crash if the work panics, and as cancelled if this future is dropped.
    pub async fn trace<F>(self, work: impl FnOnce(K) -> F) -> F::Output
    where
        F: Future<Output: Completion<K>>,
    {
        let open = self.start();
        let handle = K::clone(&open);
        let output = open.wrap(async move { work(handle).await }).await;
        open.complete(&output);
        output
    }

    /// Like [`trace`](Self::trace), for blocking work.
    pub fn trace_blocking<T: Completion<K>>(self, work: impl FnOnce(K) -> T) -> T {
        let open = self.start();
        let output = open.in_scope(|| work(K::clone(&open)));
        open.complete(&output);
        output
    }

    /// Starts the span, for work that does not fit in one closure.
    pub fn start(self) -> Open<K> {
        let Some(mut draft) = self.draft else {
            return Open::unrecorded();
        };
        match draft.join_outer_call() {
            Some(outer) => Open::new(draft.parent.span, outer, true),
            None => draft.start().unwrap_or_else(Open::unrecorded),
        }
    }
}

impl Draft {
    fn start<K: Handle>(mut self: Box<Self>) -> Option<Open<K>> {
        if matches!(self.detail, Detail::Run(_)) {
            self.parent.look_beyond_process();
        }
        let _default = self.parent.span.use_subscriber();
        let parent = self.parent.context();
        let (span, tracker) = match self.tracker.take() {
            Some(tracker) => (Span::none(), tracker),
            None => (
                self.parent.create_span(&self.detail, &parent),
                discovery::take_answer()?,
            ),
        };
        let yields = tracker.yields.load(Relaxed);
        let (ids, exporter) = match yields {
            false => (tracker.new_ids(&parent), Exporter::Ours),
            true => of_applications_tracer(&tracker, &span, &parent),
        };

        let mut start = self.parent.place(ids, &parent, &mut self.detail);
        self.redact(&tracker);
        match self.detail {
            Detail::Run(_) => self.begin_run(&tracker, &mut start.position),
            Detail::Turn => {
                start.position.turn = start.position.run.as_ref().map(|run| run.next_turn())
            }
            _ => {}
        }
        let mut annotations = Annotations::default();
        for attribute in self.attributes {
            tracker.recorder.scrubber.admit(attribute, &mut annotations);
        }
        let is_not_parent = |ids: &SpanContext| Some(ids.span_id()) != start.position.parent_id;
        let linked = self.parent.linked().filter(is_not_parent);
        annotations
            .links
            .links
            .extend(linked.map(Link::with_context));

        let live = LiveSpan::open(tracker, start, self.detail, annotations, exporter);
        in_registry(&span, |span| {
            span.extensions_mut().replace(Arc::clone(&live))
        });
        if !yields {
            tracer::bind(&span, &live);
        }
        Some(Open::new(HeldSpan::new(span, Some(&live)), live, false))
    }

    /// Becomes part of the span around it, if that is the same call.
    fn join_outer_call(&mut self) -> Option<Arc<LiveSpan>> {
        let may_join = matches!(self.parent.origin, Origin::Local) && self.detail.is_call();
        let outer = self
            .parent
            .live
            .as_ref()
            .filter(|live| may_join && live.is_call)?;
        let outer = Arc::clone(outer);
        let joined = outer.update(|state| {
            if !is_same_call(&state.detail, &self.detail) {
                return false;
            }
            self.redact(&outer.tracker);
            match (
                &mut state.detail,
                std::mem::replace(&mut self.detail, Detail::Turn),
            ) {
                (Detail::ToolCall(own), Detail::ToolCall(inner)) => own.join(inner),
                (Detail::ModelCall(own), Detail::ModelCall(inner)) => own.join(*inner),
                _ => {}
            }
            for attribute in self.attributes.drain(..) {
                (outer.tracker.recorder.scrubber).admit(attribute, &mut state.annotations);
            }
            true
        });
        joined?.then_some(outer)
    }

    /// Redacts the free text that goes into rows. What only spans hold is redacted at export.
    fn redact(&mut self, tracker: &Tracker) {
        let redactor = &tracker.recorder.scrubber.redactor;
        let (text, max_bytes) = match &mut self.detail {
            Detail::Run(run) => (&mut run.goal, None),
            Detail::Evaluation(evaluation) => (&mut evaluation.verdict, None),
            Detail::ToolCall(call) => (&mut call.label, Some(MAX_LABEL_BYTES)),
            _ => return,
        };
        let Some(text) = text else { return };
        let clean = max_bytes.map_or_else(
            || redactor.clean(text),
            |max| redactor.clean_to(text, max.min(redactor.max_bytes())),
        );
        if let std::borrow::Cow::Owned(clean) = clean {
            *text = clean;
        }
    }

    /// Takes the span out of the run around it, if any, and makes its own run a sub-agent's of that.
    fn begin_run(&mut self, tracker: &Tracker, position: &mut Position) {
        let mut run = *self.run.take().unwrap_or_default();
        let own_id = || position.ids.span_id().to_string().into();
        run.id = run.id.take().or_else(|| Some(own_id()));
        let shas = std::mem::take(&mut *lock(&run.shas));
        run.shas = Mutex::new(shas.or(&tracker.recorder.default_shas));
        tracker.recorder.scrubber.attributes(&mut self.attributes);
        let own = &mut run.inherited.attributes;
        for attribute in self.attributes.drain(..) {
            own.retain(|earlier| earlier.key != attribute.key);
            own.push(attribute);
        }
        if let Some(outer) = &position.run {
            run.work_for(outer);
        }
        (position.run, position.turn) = (Some(Arc::new(run)), None);
    }
}

/// Starts the span in the application's own OpenTelemetry layer, which then makes the ids.
fn of_applications_tracer(
    tracker: &Tracker,
    span: &Span,
    parent: &Context,
) -> (SpanContext, Exporter) {
    let parent_id = parent.span().span_context().span_id();
    let is_new = |context: &Context| {
        let span = context.span();
        span.span_context().is_valid() && span.span_context().span_id() != parent_id
    };
    // Behind a `reload` layer, only entering the span starts it.
    let entered = || {
        let _no_parent = Context::new().attach();
        Some(span.in_scope(Context::current)).filter(is_new)
    };
    if let Some(context) = Some(span.context()).filter(is_new).or_else(entered) {
        let ids = context.span().span_context().clone();
        return (ids, Exporter::Application(context));
    }
    if !parent.is_telemetry_suppressed() {
        tracker.recorder.alerts.raise(Alert::new(
            AlertKind::SpansFiltered,
            "the application's OpenTelemetry layer does not see turnscope's spans, so runs are not exported. Add `turnscope=info` to that layer's filter",
        ));
    }
    (tracker.unexported_ids(parent), Exporter::Ours)
}

impl<K> fmt::Debug for SpanBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpanBuilder").finish_non_exhaustive()
    }
}
