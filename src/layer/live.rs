//! The spans that are open, each from its start to its single end.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant, SystemTime};

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceContextExt, TraceFlags};
use opentelemetry_sdk::trace::{Sampler, SamplingDecision, ShouldSample};
use slab::Slab;
use tracing::dispatcher::WeakDispatch;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::recorder::{Recorder, SpanSink};
use crate::events::Side;
use crate::events::write::journal::{Lines, Urgency};
use crate::fork::{self, PerProcess};
use crate::ids;
use crate::propagation::Caller;
use crate::record::{Annotations, Detail, Ending, Outcome, Position, Record, RunContext};
use crate::sync::lock;

const RECENT_CALLS: usize = 256;

/// A model call's run id, and its input and output tokens.
type RunsTokens = (Option<Arc<str>>, (u64, u64));

/// The state behind one layer.
pub(crate) struct Tracker {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) spans: Option<SpanSink>,
    sampler: Sampler,
    /// From `TRACEPARENT`: the parent of runs that have no other.
    pub(crate) process_caller: Option<Caller>,
    /// The subscriber that the layer is part of.
    pub(crate) dispatch: OnceLock<WeakDispatch>,
    /// The application has an OpenTelemetry layer of its own, which makes the ids and exports.
    pub(crate) yields: AtomicBool,
    pub(super) stall_after: Option<Duration>,
    /// A span started or ended since the watchdog last looked.
    pub(super) is_active: AtomicBool,
    pub(super) is_closed: AtomicBool,
    pub(super) process: PerProcess<Process>,
}

/// What a forked child does not share: its exit must not end its parent's spans.
#[derive(Default)]
pub(super) struct Process {
    open: Mutex<Slab<Arc<LiveSpan>>>,
    /// The last model calls, newest first, which a log event may repeat.
    pub(super) recent_usage: Mutex<VecDeque<RunsTokens>>,
    /// None if the thread could not be started.
    pub(super) watchdog: OnceLock<Option<Thread>>,
}

/// Who exports a span.
#[derive(Clone)]
pub(crate) enum Exporter {
    /// We do, if it is sampled.
    Ours,
    /// The application's own OpenTelemetry layer, whose span we fill in and end.
    Application(Context),
    /// Whoever opened it, such as a framework. We add what only we know.
    Owner(Context),
}

pub(crate) struct Start {
    pub(crate) position: Position,
    pub(crate) started: Instant,
    /// The nearest live span around it.
    pub(crate) parent: Option<Arc<LiveSpan>>,
    /// As [`Caller::vendors`].
    pub(crate) vendors: Option<Arc<str>>,
}

pub(crate) struct LiveSpan {
    pub(crate) tracker: Arc<Tracker>,
    pub(crate) position: Position,
    pub(crate) started: Instant,
    pub(crate) vendors: Option<Arc<str>>,
    /// The nearest ancestor in this process that has a row.
    parent: Option<Arc<LiveSpan>>,
    pub(crate) is_run: bool,
    pub(crate) is_call: bool,
    pub(super) is_applications: bool,
    /// The application's own OpenTelemetry layer did not see it, so no context holds its ids.
    pub(crate) is_hidden: bool,
    has_row: bool,
    /// Whether the end row is written at once or buffered.
    urgency: Urgency,
    /// The run that waits for this span.
    awaited_by: Option<Arc<RunContext>>,
    /// The file has a row of the span, or it needs none.
    pub(super) is_noted: AtomicBool,
    /// Of a model call that has ended, the input and output tokens that it exports itself.
    pub(super) billed: OnceLock<(u64, u64)>,
    /// None once the span has ended.
    state: Mutex<Option<State>>,
}

/// What may change while the span is open.
pub(crate) struct State {
    pub(crate) detail: Detail,
    pub(crate) annotations: Annotations,
    pub(crate) error_type: Option<Cow<'static, str>>,
    /// A failure seen from inside, which a wrapper further out may mistake for success.
    failure: Option<Outcome>,
    /// Of a run whose framework has no span for a turn, the turn that is under way.
    pub(super) inferred_turn: Option<Arc<LiveSpan>>,
    /// Of such a turn, how and when it ends if no more calls follow.
    pub(super) presumed_end: Option<(Outcome, Instant)>,
    exporter: Exporter,
    /// Its place among the open spans, and the fork generation of the process that has it there.
    slot: (usize, u32),
}

impl Start {
    /// A span that starts now, in the run and turn of `parent`.
    pub(crate) fn below(
        parent: Option<Arc<LiveSpan>>,
        ids: SpanContext,
        parent_ids: &SpanContext,
    ) -> Self {
        let mut position = Position::new(ids, parent_ids, SystemTime::now());
        if let Some(parent) = &parent {
            (position.run, position.turn) = (parent.position.run.clone(), parent.position.turn);
            position.ancestor_id = match parent.has_row {
                true => Some(parent.position.ids.span_id()),
                false => parent.position.ancestor_id,
            };
        }
        Self {
            position,
            started: Instant::now(),
            vendors: parent.as_ref().and_then(|parent| parent.vendors.clone()),
            parent,
        }
    }
}

impl LiveSpan {
    /// Records a call that is known only once it has succeeded.
    pub(super) fn record_finished(
        tracker: &Arc<Tracker>,
        start: Start,
        detail: Detail,
        end: Instant,
    ) {
        let (tracker, annotations) = (Arc::clone(tracker), Annotations::default());
        Self::open(tracker, start, detail, annotations, Exporter::Ours).finish(Outcome::Ok, end);
    }

    pub(crate) fn open(
        tracker: Arc<Tracker>,
        start: Start,
        detail: Detail,
        annotations: Annotations,
        exporter: Exporter,
    ) -> Arc<Self> {
        let is_run = matches!(detail, Detail::Run(_));
        let awaited_by = match &start.parent {
            Some(parent) if is_run => parent.position.run.clone(),
            _ => start.position.run.clone().filter(|_| detail.is_call()),
        };
        if let Some(run) = &awaited_by {
            run.open_calls.fetch_add(1, Relaxed);
        }
        let is_yielding = tracker.yields.load(Relaxed);
        let live = Arc::new(Self {
            tracker,
            position: start.position,
            started: start.started,
            vendors: start.vendors,
            parent: start.parent.and_then(|parent| match parent.has_row {
                true => Some(parent),
                false => parent.parent.clone(),
            }),
            is_run,
            is_call: detail.is_call(),
            is_applications: matches!(detail, Detail::Application(_)),
            is_hidden: match &exporter {
                Exporter::Ours => is_yielding,
                Exporter::Application(context) | Exporter::Owner(context) => {
                    !context.has_active_span()
                }
            },
            has_row: detail.has_row(),
            urgency: match detail {
                Detail::Run(_) | Detail::ToolCall(_) | Detail::Evaluation(_) => Urgency::Now,
                _ => Urgency::Soon,
            },
            awaited_by,
            is_noted: AtomicBool::new(!detail.has_row() || matches!(detail, Detail::Evaluation(_))),
            billed: OnceLock::new(),
            state: Mutex::new(None),
        });
        // The lock is held until the slot is known: other threads can reach the span once it has one.
        let mut state = lock(&live.state);
        *state = Some(State {
            detail,
            annotations,
            error_type: None,
            failure: None,
            inferred_turn: None,
            presumed_end: None,
            exporter,
            slot: (
                live.tracker.open().insert(Arc::clone(&live)),
                fork::generation(),
            ),
        });
        drop(state);
        live.note_activity();
        if is_run && let Some(journal) = &live.tracker.recorder.journal {
            journal.write(Urgency::NowChecked, live.started, |lines| live.note(lines));
        }
        live
    }

    /// The live span of `span`, or of its nearest ancestor that has one.
    pub(crate) fn nearest<'a, R: LookupSpan<'a>>(span: &SpanRef<'a, R>) -> Option<Arc<Self>> {
        /// Left on a span whose answer was far away, so that deep nesting stays linear.
        struct Shortcut(Option<Arc<LiveSpan>>);
        const FAR: usize = 8;

        let answer = |span: &SpanRef<'a, R>| {
            let extensions = span.extensions();
            let own = extensions.get::<Arc<Self>>().cloned().map(Some);
            own.or_else(|| extensions.get().map(|Shortcut(live)| live.clone()))
        };
        answer(span).unwrap_or_else(|| {
            let (parent, mut steps) = (span.parent()?, 0);
            let mut ancestors = parent.scope().inspect(|_| steps += 1);
            let found = ancestors.find_map(|span| answer(&span)).flatten();
            if steps > FAR {
                parent.extensions_mut().replace(Shortcut(found.clone()));
            }
            found
        })
    }

    /// Does nothing once the span has ended.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        lock(&self.state).as_mut().map(change)
    }

    /// Writes the row and hands the span to its exporter. Only the first call counts.
    pub(crate) fn finish(&self, outcome: Outcome, now: Instant) {
        if self.is_run {
            self.end_inferred_turn(None);
        }
        let (tracker, recorder) = (&self.tracker, &self.tracker.recorder);
        let ended = match recorder.journal.as_ref().filter(|_| self.has_row) {
            Some(journal) => {
                // After shutdown, no thread appends the rows that wait.
                let is_closed = tracker.is_closed.load(Relaxed);
                let urgency = if is_closed {
                    Urgency::Now
                } else {
                    self.urgency
                };
                // Under the journal's lock, so that no child's row slips in before this one.
                journal.write(urgency, now, |lines| {
                    let (state, ending) = self.end(outcome, now)?;
                    self.is_noted.store(true, Relaxed);
                    self.parent.iter().for_each(|parent| parent.note(lines));
                    recorder.write_row(&self.position, &state.detail, Some(&ending), lines);
                    Some((state, ending))
                })
            }
            None => self.end(outcome, now),
        };
        let Some((state, ending)) = ended else { return };
        if let Some(run) = &self.awaited_by {
            run.open_calls.fetch_sub(1, Relaxed);
        }
        let mut record = Record {
            position: self.position.clone(),
            detail: state.detail,
            ending,
            annotations: state.annotations,
        };
        if let Detail::ModelCall(call) = &mut record.detail
            && record.ending.outcome != Outcome::Ok
        {
            recorder.failed_requests.add(call);
        }
        recorder.take_content(&mut record);
        recorder.measure(&record.detail, &record.ending);
        match state.exporter {
            Exporter::Ours => recorder.export(record, tracker.spans.as_ref()),
            Exporter::Application(context) => recorder.fill_in(record, &context),
            Exporter::Owner(context) => recorder.add_to(record, &context),
        }
        let (slot, generation) = state.slot;
        let released = (generation == fork::generation()).then(|| tracker.open().try_remove(slot));
        drop(released);
        self.note_activity();
    }

    fn end(&self, outcome: Outcome, now: Instant) -> Option<(State, Ending)> {
        let mut state = lock(&self.state).take()?;
        let seen_inside = state.failure.filter(|_| outcome != Outcome::Crash);
        let mut outcome = seen_inside.unwrap_or(outcome);
        match &mut state.detail {
            Detail::ToolCall(call) => {
                outcome = call.conclude(outcome, !matches!(state.exporter, Exporter::Owner(_)));
            }
            Detail::ModelCall(call) => {
                outcome = call.conclude(outcome, &mut state.error_type);
                _ = self.billed.set(call.own_usage().totals());
                let mut recent = lock(&self.tracker.process.get().recent_usage);
                recent.truncate(RECENT_CALLS - 1);
                recent.push_front((
                    self.position.run.as_ref().and_then(|run| run.id.clone()),
                    call.usage.totals(),
                ));
            }
            _ => {}
        }
        let general = outcome.error_type(matches!(state.detail, Detail::ToolCall(_)));
        let ending = Ending {
            outcome,
            error_type: general.map(|general| state.error_type.take().unwrap_or(general)),
            took: now.saturating_duration_since(self.started),
        };
        Some((state, ending))
    }

    /// Makes sure that the file has a row of this span and of its ancestors.
    pub(super) fn note(&self, lines: &mut Lines) {
        if self.is_noted.load(Relaxed) || self.is_noted.swap(true, Relaxed) {
            return;
        }
        self.parent.iter().for_each(|parent| parent.note(lines));
        let recorder = &self.tracker.recorder;
        self.update(|state| recorder.write_row(&self.position, &state.detail, None, lines));
    }

    /// Ends a run's inferred turn, if it has one, and goes on with `next`.
    pub(super) fn end_inferred_turn(&self, next: Option<Arc<Self>>) {
        let last = self.update(|state| std::mem::replace(&mut state.inferred_turn, next));
        if let Some(turn) = last.flatten() {
            let presumed = turn.update(|state| state.presumed_end).flatten();
            let (outcome, end) = presumed.unwrap_or_else(|| (Outcome::Cancelled, Instant::now()));
            turn.finish(outcome, end);
        }
    }

    /// Ends the span at shutdown, when its owner will no longer be heard.
    fn cancel(&self) {
        let exporter = self.update(|state| {
            if self.is_applications {
                let (cancelled, limits) = (Outcome::Cancelled.word(), self.tracker.limits());
                let error_type = opentelemetry::KeyValue::new(crate::keys::ERROR_TYPE, cancelled);
                state.annotations.set(error_type, limits);
                state.annotations.status = Status::error(cancelled);
            }
            state.exporter.clone()
        });
        self.finish(Outcome::Cancelled, Instant::now());
        if let Some(Exporter::Owner(context)) = exporter {
            context.span().end();
        }
    }

    fn note_activity(&self) {
        if let Some(run) = &self.position.run {
            run.is_active.store(true, Relaxed);
        }
        let is_active = &self.tracker.is_active;
        if self.has_row && !is_active.load(SeqCst) && !is_active.swap(true, SeqCst) {
            self.tracker.wake_watchdog();
        }
    }
}

impl State {
    /// Notes the failure of an inner wrapper of this call. On a server, the reply decides instead.
    pub(crate) fn fail_from_inside(&mut self, outcome: Outcome) {
        self.failure = (self.detail.side() != Some(Side::Server)).then_some(outcome);
    }

    pub(super) fn has_failed_inside(&self) -> bool {
        self.failure.is_some()
    }
}

impl Tracker {
    pub(crate) fn new(
        recorder: Arc<Recorder>,
        spans: Option<SpanSink>,
        sampler: Sampler,
        process_caller: Option<Caller>,
        stall_after: Option<Duration>,
    ) -> Self {
        Self {
            recorder,
            spans,
            sampler,
            process_caller,
            dispatch: OnceLock::new(),
            yields: AtomicBool::new(false),
            stall_after,
            is_active: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            process: PerProcess::default(),
        }
    }

    /// The ids of a new span below `parent`, sampled as the SDK would.
    pub(crate) fn new_ids(&self, parent: &Context) -> SpanContext {
        let parent_span = parent.span();
        let (trace_id, flags) = match parent_span.span_context() {
            ids if ids.is_valid() => (ids.trace_id(), ids.trace_flags()),
            _ => (ids::trace_id(), TraceFlags::default()),
        };
        // None of the samplers that the settings can name looks at a span's name or attributes.
        let sample =
            (self.sampler).should_sample(Some(parent), trace_id, "", &SpanKind::Internal, &[], &[]);
        let is_sampled = sample.decision == SamplingDecision::RecordAndSample;
        let flags = flags.with_sampled(is_sampled && !parent.is_telemetry_suppressed());
        SpanContext::new(trace_id, ids::span_id(), flags, false, sample.trace_state)
    }

    /// The ids of a span that no OpenTelemetry layer will export.
    pub(crate) fn unexported_ids(&self, parent: &Context) -> SpanContext {
        self.new_ids(&parent.with_telemetry_suppressed())
    }

    /// The ids of a span that we make up, which the application's own layer would never export.
    pub(super) fn own_ids(&self, parent: &Context) -> SpanContext {
        match self.yields.load(Relaxed) {
            true => self.unexported_ids(parent),
            false => self.new_ids(parent),
        }
    }

    pub(crate) fn limits(&self) -> &opentelemetry_sdk::trace::SpanLimits {
        &self.recorder.scrubber.limits
    }

    pub(crate) fn active_runs(&self) -> u64 {
        self.open_spans(|live| live.is_run).len() as u64
    }

    /// Ends the open spans as cancelled, so that each row comes before its parent's.
    pub(crate) fn close(&self) {
        let mut ours = self.open_spans(|live| !live.is_applications);
        ours.sort_by_key(|live| Reverse(live.started));
        ours.iter().for_each(|live| live.cancel());
        // The application's spans end last: ending a framework's call sets attributes on its span.
        let mut others = self.open_spans(|_| true);
        others.sort_by_key(|live| live.started);
        others.iter().for_each(|live| live.cancel());
        self.is_closed.store(true, Relaxed);
        self.wake_watchdog();
        self.recorder.flush_rows();
    }

    pub(super) fn open_spans(&self, wanted: impl Fn(&LiveSpan) -> bool) -> Vec<Arc<LiveSpan>> {
        let open = self.open();
        let all = open.iter().map(|(_, live)| live);
        all.filter(|live| wanted(live)).cloned().collect()
    }

    fn wake_watchdog(&self) {
        let watchdog = self.process.get().watchdog.get();
        watchdog.into_iter().flatten().for_each(Thread::unpark);
    }

    fn open(&self) -> MutexGuard<'_, Slab<Arc<LiveSpan>>> {
        lock(&self.process.get().open)
    }
}
