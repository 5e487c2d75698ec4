//! One span that the layer follows, from its start to its single end.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use opentelemetry::trace::{SpanContext, SpanId, SpanRef, TraceContextExt, TraceFlags, TraceState};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use tracing_subscriber::registry::{self, LookupSpan};

use super::{Detail, Recorder, RunState, Shas, attributes, rows};
use crate::events::write::journal::Urgency;
use crate::outcome::Outcome;
use crate::sync::lock;

/// Well above the SDK's default limit, which counts what it drops.
const MAX_OWN_ATTRIBUTES: usize = 1024;

/// Where a span stands in its run and trace, and when it began.
pub(crate) struct Place {
    /// The nearest ancestor in this process that has a row.
    pub(crate) parent: Option<Arc<Node>>,
    /// The nearest ancestor that has a row, in any process.
    pub(crate) ancestor_id: Option<SpanId>,
    pub(crate) parent_id: Option<SpanId>,
    pub(crate) run: Option<Arc<RunState>>,
    pub(crate) turn: Option<u32>,
    pub(crate) start: SystemTime,
    pub(crate) started: Instant,
}

impl Place {
    /// A span that starts now, somewhere below `parent`.
    pub(crate) fn below(parent: Option<Arc<Node>>) -> Self {
        Self {
            ancestor_id: parent.as_ref().map(|node| node.ids.span_id()),
            parent_id: None,
            run: parent.as_ref().and_then(|node| node.place.run.clone()),
            turn: parent.as_ref().and_then(|node| node.place.turn),
            parent,
            start: SystemTime::now(),
            started: Instant::now(),
        }
    }
}

/// What may change while the span is open.
pub(crate) struct Live {
    pub(crate) detail: Detail,
    pub(crate) error_type: Option<Cow<'static, str>>,
    /// A failure seen from inside, which a wrapper further out may mistake for success.
    pub(crate) failure: Option<Outcome>,
    /// The harness's own. They are set last, so that they cannot use up the room for ours.
    attributes: Vec<KeyValue>,
    context: Context,
    slot: usize,
}

impl Live {
    pub(crate) fn span(&self) -> SpanRef<'_> {
        self.context.span()
    }

    pub(crate) fn set_attribute(&mut self, attribute: KeyValue) {
        self.attributes.retain(|old| old.key != attribute.key);
        if self.attributes.len() < MAX_OWN_ATTRIBUTES {
            self.attributes.push(attribute);
        }
    }
}

/// How a span ended.
pub(crate) struct Ending {
    pub(crate) outcome: Outcome,
    pub(crate) error_type: Option<Cow<'static, str>>,
    pub(crate) took: Duration,
}

pub(crate) struct Node {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) place: Place,
    pub(crate) ids: SpanContext,
    /// No OpenTelemetry layer saw the span, so its ids are ours.
    pub(crate) unexported: bool,
    /// The application or a framework opened the span, and ends it.
    pub(crate) foreign: bool,
    pub(crate) is_run: bool,
    /// The file has a record of the span, or it needs none.
    pub(crate) noted: AtomicBool,
    /// How far the span's own end may wait.
    urgency: Urgency,
    /// The run that waits for this span.
    awaited_by: Option<Arc<RunState>>,
    live: Mutex<Option<Live>>,
}

/// The span's OpenTelemetry context, or ids of our own where it has none.
pub(crate) struct Identity {
    pub(crate) ids: SpanContext,
    context: Option<Context>,
}

impl Identity {
    pub(crate) fn new(context: Option<Context>, parent: &SpanContext) -> Self {
        let ids = match &context {
            Some(context) => context.span().span_context().clone(),
            None => {
                let random = RandomIdGenerator::default();
                let trace_id = if parent.is_valid() {
                    parent.trace_id()
                } else {
                    random.new_trace_id()
                };
                SpanContext::new(
                    trace_id,
                    random.new_span_id(),
                    TraceFlags::default(),
                    false,
                    TraceState::NONE,
                )
            }
        };
        Self { ids, context }
    }

    /// Whether `context` holds a span of its own below `parent`.
    pub(crate) fn is_own(context: &Context, parent: &SpanContext) -> bool {
        let span = context.span();
        span.span_context().is_valid() && span.span_context().span_id() != parent.span_id()
    }
}

impl Node {
    pub(crate) fn open(
        recorder: Arc<Recorder>,
        place: Place,
        identity: Identity,
        detail: Detail,
        foreign: bool,
    ) -> Arc<Self> {
        let is_run = matches!(detail, Detail::Run(_));
        let awaited_by = match &place.parent {
            Some(parent) if is_run => parent.place.run.clone(),
            _ => place.run.clone().filter(|_| detail.is_call()),
        };
        if let Some(run) = &awaited_by {
            run.open_calls.fetch_add(1, Relaxed);
        }
        let node = Arc::new(Self {
            recorder,
            place,
            ids: identity.ids,
            unexported: identity.context.is_none(),
            foreign,
            is_run,
            noted: AtomicBool::new(matches!(detail, Detail::Request(_))),
            urgency: if is_run || matches!(detail, Detail::Tool(_)) {
                Urgency::Now
            } else {
                Urgency::Soon
            },
            awaited_by,
            live: Mutex::new(None),
        });
        {
            // Held until the slot is known: other threads can reach the node once it has one.
            let mut live = lock(&node.live);
            let (context, slot) = (
                identity.context.unwrap_or_default(),
                node.recorder.admit(&node),
            );
            *live = Some(Live {
                detail,
                error_type: None,
                failure: None,
                attributes: Vec::new(),
                context,
                slot,
            });
        }
        node.stir();
        if is_run && let Some(journal) = &node.recorder.journal {
            journal.write(Urgency::NowChecked, node.place.started, |lines| {
                rows::note(&node, lines)
            });
        }
        node
    }

    /// The node of `span` or of its nearest ancestor that has one.
    pub(crate) fn nearest<'a, R: LookupSpan<'a>>(
        span: &registry::SpanRef<'a, R>,
    ) -> Option<Arc<Self>> {
        span.scope()
            .find_map(|span| span.extensions().get::<Arc<Self>>().cloned())
    }

    /// Does nothing once the span has ended.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Live) -> T) -> Option<T> {
        lock(&self.live).as_mut().map(change)
    }

    /// Writes the row and ends the OpenTelemetry span. Only the first call counts.
    pub(crate) fn finish(&self, outcome: Outcome, now: Instant) {
        if let Some(run) = self.place.run.as_ref().filter(|_| self.is_run) {
            run.inferred_turn.end();
        }
        let end = || {
            let mut live = lock(&self.live).take()?;
            let ending = self.conclude(&mut live, outcome, now);
            Some((live, ending))
        };
        let ended = match &self.recorder.journal {
            // Under the journal's lock, so that no child's row slips in between.
            Some(journal) => {
                let urgency = if self.recorder.is_closed() {
                    Urgency::Now
                } else {
                    self.urgency
                };
                journal.write(urgency, now, |lines| {
                    end().inspect(|(live, ending)| rows::end(self, &live.detail, ending, lines))
                })
            }
            None => end(),
        };
        let Some((live, ending)) = ended else { return };
        if let Some(run) = &self.awaited_by {
            run.open_calls.fetch_sub(1, Relaxed);
        }
        self.recorder.count(&live.detail, &ending);
        let (span, end_time) = (live.context.span(), self.place.start + ending.took);
        if self.foreign {
            attributes::complete_foreign(self, &span, live.detail, ending);
        } else {
            attributes::complete(self, &span, live.detail, ending);
        }
        if !live.attributes.is_empty() {
            span.set_attributes(live.attributes);
        }
        if !self.foreign {
            span.end_with_timestamp(end_time);
        }
        self.recorder.release(live.slot);
        self.stir();
    }

    /// Ends the span at shutdown, when its owner will no longer be heard.
    pub(super) fn cancel(&self) {
        let context = self.update(|live| live.context.clone());
        self.finish(Outcome::Cancelled, Instant::now());
        if let Some(context) = context.filter(|_| self.foreign) {
            context.span().end();
        }
    }

    fn conclude(&self, live: &mut Live, outcome: Outcome, now: Instant) -> Ending {
        let mut outcome = live
            .failure
            .filter(|_| outcome != Outcome::Crash)
            .unwrap_or(outcome);
        if let Detail::Tool(tool) = &mut live.detail {
            if tool.refused && outcome.is_error().is_some() {
                outcome = Outcome::Refused;
            }
            tool.refused |= outcome == Outcome::Refused;
            if outcome.is_error().is_none() {
                tool.bytes_out = Some(0);
            } else if !self.foreign && !tool.has_result {
                tool.bytes_out.get_or_insert(0);
            }
        }
        let general = outcome.error_type(matches!(live.detail, Detail::Tool(_)));
        Ending {
            outcome,
            error_type: general.map(|general| live.error_type.take().unwrap_or(general)),
            took: now.saturating_duration_since(self.place.started),
        }
    }

    fn stir(&self) {
        if let Some(run) = &self.place.run {
            run.stirred.store(true, Relaxed);
        }
        self.recorder.watch.stir();
    }

    pub(crate) fn shas(&self) -> Shas {
        let own = self.place.run.as_ref().map(|run| lock(&run.shas).clone());
        own.unwrap_or_default().or(&self.recorder.default_shas)
    }
}
