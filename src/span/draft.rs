//! Starts a span: finds its parent, creates it, and gives it a node.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::Caller;
use super::join::{is_same_call, join};
use crate::keys::{self, TARGET};
use crate::layer::{
    Detail, Heritage, Identity, Node, Place, Recorder, RunState, Shas, Side, ToolDetail,
    clean_value, presence,
};

const MAX_LABEL_BYTES: usize = 200;

pub(super) struct Draft {
    pub(super) detail: Detail,
    pub(super) attributes: Vec<KeyValue>,
    /// The start of the arguments' JSON, in case the layer captures content.
    pub(super) arguments: Option<String>,
    pub(super) run: RunDraft,
    /// Set on the receiving side of a request, where the ambient span is not the parent.
    pub(super) caller: Option<Option<Caller>>,
    pub(super) parent: Option<Arc<Node>>,
    ambient_span: Span,
    ambient_context: Context,
}

#[derive(Default)]
pub(super) struct RunDraft {
    pub(super) id: Option<Arc<str>>,
    pub(super) heritage: Heritage,
    pub(super) shas: Shas,
}

pub(super) struct Started {
    pub(super) span: Span,
    pub(super) node: Arc<Node>,
    /// The node is that of an outer wrapper of the same call, which will end it.
    pub(super) joined: bool,
}

fn with_registry_span<T>(
    span: &Span,
    read: impl FnOnce(SpanRef<'_, Registry>) -> Option<T>,
) -> Option<T> {
    span.with_subscriber(|(id, dispatch)| read(dispatch.downcast_ref::<Registry>()?.span(id)?))?
}

/// The node of the innermost of our spans around `span`.
pub(super) fn node_around(span: &Span) -> Option<Arc<Node>> {
    with_registry_span(span, |span| Node::nearest(&span))
}

/// Runs `work` with `span`'s subscriber as the default, where that is the test kit's.
pub(super) fn with_subscriber_of<T>(
    span: &Span,
    node: Option<&Node>,
    work: impl FnOnce() -> T,
) -> T {
    let carried = node.filter(|node| node.recorder.carries_dispatch);
    let _default = carried.and_then(|_| {
        span.with_subscriber(|(_, dispatch)| tracing::dispatcher::set_default(dispatch))
    });
    work()
}

impl Draft {
    pub(super) fn new(detail: Detail) -> Box<Self> {
        let ambient_span = Span::current();
        Box::new(Self {
            detail,
            attributes: Vec::new(),
            arguments: None,
            run: RunDraft::default(),
            caller: None,
            parent: node_around(&ambient_span),
            ambient_span,
            ambient_context: Context::current(),
        })
    }

    pub(super) fn start(mut self: Box<Self>) -> Option<Started> {
        if let Some(node) = self.join_outer_call() {
            self.record_attributes(&node);
            return Some(Started {
                span: self.ambient_span,
                node,
                joined: true,
            });
        }
        let mut place = Place::below(self.parent.clone());
        let parent_context = self.parent_context();
        let parent = parent_context.span().span_context().clone();
        let (span, recorder) = self.create_span(parent_context)?;
        place.parent_id = parent.is_valid().then(|| parent.span_id());
        let identity = Identity::new(context_of(&span, &parent), &parent);
        self.settle(&recorder, &mut place, &identity.ids);

        let detail = std::mem::replace(&mut self.detail, Detail::Turn);
        let has_row = !matches!(detail, Detail::Request(_));
        let node = Node::open(recorder, place, identity, detail, false);
        if has_row {
            with_registry_span(&span, |span| {
                span.extensions_mut().replace(Arc::clone(&node))
            });
        }
        self.record_attributes(&node);
        Some(Started {
            span,
            node,
            joined: false,
        })
    }

    fn parent_context(&self) -> Context {
        let below = |ids: &SpanContext| self.ambient_context.with_remote_span_context(ids.clone());
        match (&self.caller, &self.parent) {
            (Some(Some(caller)), _) => below(&caller.ids),
            (Some(None), Some(run)) => below(&run.ids),
            // Not an invalid parent, which the sampler would take for one that was not sampled.
            (Some(None), None) => Context::new(),
            (None, Some(node))
                if node.unexported || !self.ambient_context.span().span_context().is_valid() =>
            {
                below(&node.ids)
            }
            (None, None)
                if matches!(self.detail, Detail::Run(_))
                    && !self.ambient_context.has_active_span() =>
            {
                presence::inherited_parent()
                    .map_or_else(|| self.ambient_context.clone(), |ids| below(&ids))
            }
            (None, _) => self.ambient_context.clone(),
        }
    }

    /// The parent goes in as the current context: an explicit `parent:` would override a remote
    /// caller, and `set_parent` does nothing behind a `reload` layer.
    fn create_span(&self, parent: Context) -> Option<(Span, Arc<Recorder>)> {
        with_subscriber_of(&self.ambient_span, self.parent.as_deref(), || {
            let moved = tracing::dispatcher::get_default(|dispatch| {
                dispatch.current_span().id() != self.ambient_span.id().as_ref()
            });
            let _ambient = moved.then(|| self.ambient_span.enter());
            let _parent = parent.attach();
            let span = new_span(&self.detail);
            Some((span, presence::take_answer()?))
        })
    }

    /// Puts the span into its run and turn, and cleans its free text.
    fn settle(&mut self, recorder: &Recorder, place: &mut Place, ids: &SpanContext) {
        for attribute in &mut self.attributes {
            clean_value(&recorder.redactor, attribute);
        }
        if let Some(Some(caller)) = &mut self.caller {
            caller.place(place, &mut self.detail);
        }
        match &mut self.detail {
            Detail::Run(run) => {
                run.goal = run
                    .goal
                    .take()
                    .map(|goal| recorder.redactor.clean(&goal).into_owned());
                let RunDraft {
                    id,
                    mut heritage,
                    shas,
                } = std::mem::take(&mut self.run);
                heritage.attributes = std::mem::take(&mut self.attributes);
                let outer = place.run.take();
                if let Some(outer) = &outer {
                    heritage.inherit(&outer.heritage);
                }
                place.turn = None;
                place.run = Some(Arc::new(RunState {
                    id: id.or_else(|| Some(ids.span_id().to_string().into())),
                    parent_id: outer.and_then(|outer| outer.id.clone()),
                    heritage,
                    shas: Mutex::new(shas),
                    ..RunState::default()
                }));
            }
            Detail::Turn => {
                place.turn = place
                    .run
                    .as_ref()
                    .map(|run| run.turns.fetch_add(1, Relaxed))
            }
            Detail::Tool(tool) => clean_label(recorder, tool),
            Detail::Model(_) | Detail::Request(_) => {}
        }
    }

    fn record_attributes(&mut self, node: &Node) {
        if let Some(arguments) = self
            .arguments
            .take()
            .filter(|_| node.recorder.capture_content)
        {
            self.attributes.push(KeyValue::new(
                keys::TOOL_ARGUMENTS,
                node.recorder.redactor.clean(&arguments).into_owned(),
            ));
        }
        let ambient = self.ambient_context.span();
        let link = self
            .caller
            .as_ref()
            .map(|_| ambient.span_context())
            .filter(|ids| ids.is_valid());
        if link.is_some() || !self.attributes.is_empty() {
            node.update(|live| {
                for attribute in self.attributes.drain(..) {
                    live.set_attribute(attribute);
                }
                if let Some(ids) = link.filter(|ids| Some(ids.span_id()) != node.place.parent_id) {
                    live.span().add_link(ids.clone(), Vec::new());
                }
            });
        }
    }

    fn join_outer_call(&mut self) -> Option<Arc<Node>> {
        let may_join = self.caller.is_none() && self.detail.is_call();
        let node = self.parent.as_ref().filter(|_| may_join)?;
        let joined = node.update(|live| {
            if !is_same_call(&live.detail, &self.detail) {
                return false;
            }
            if let Detail::Tool(inner) = &mut self.detail {
                clean_label(&node.recorder, inner);
            }
            join(&mut live.detail, &mut self.detail);
            true
        })?;
        if !joined {
            return None;
        }
        for attribute in &mut self.attributes {
            clean_value(&node.recorder.redactor, attribute);
        }
        Some(Arc::clone(node))
    }
}

fn clean_label(recorder: &Recorder, tool: &mut ToolDetail) {
    tool.label = tool.label.take().map(|label| {
        recorder
            .redactor
            .clean_to(&label, MAX_LABEL_BYTES)
            .into_owned()
    });
}

fn new_span(detail: &Detail) -> Span {
    let kind = |side| {
        if side == Some(Side::Server) {
            "server"
        } else {
            "client"
        }
    };
    match detail {
        Detail::Run(_) => info_span!(target: TARGET, keys::RUN_SPAN),
        Detail::Turn => info_span!(target: TARGET, keys::TURN_SPAN),
        Detail::Model(_) => info_span!(target: TARGET, keys::MODEL_SPAN, otel.kind = "client"),
        Detail::Tool(tool) => {
            let prefix = if tool.side == Some(Side::Server) {
                keys::SERVED_SPAN_PREFIX
            } else {
                keys::TOOL_SPAN_PREFIX
            };
            let kind = (tool.side.is_some() || tool.server.is_some()).then(|| kind(tool.side));
            info_span!(target: TARGET, "tool", otel.name = [prefix, &tool.name].concat().as_str(), otel.kind = kind)
        }
        Detail::Request(request) => {
            let name = request.target.as_ref().map_or_else(
                || request.method.clone(),
                |target| format!("{} {target}", request.method),
            );
            info_span!(target: TARGET, "mcp.request", otel.name = name.as_str(), otel.kind = kind(request.side))
        }
    }
}

/// Starts the OpenTelemetry span. Behind a `reload` layer, only entering it does that.
fn context_of(span: &Span, parent: &SpanContext) -> Option<Context> {
    let own = |context: Context| Identity::is_own(&context, parent).then_some(context);
    own(span.context()).or_else(|| {
        let _parent = Context::new().attach();
        own(span.in_scope(Context::current))
    })
}
