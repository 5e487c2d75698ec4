//! What a framework's span is to us: a call, another view of a call, or a total of tokens.

use std::fmt;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use opentelemetry::trace::{SpanContext, SpanId, Status, TraceContextExt, TraceState};
use opentelemetry::{Context as OtelContext, KeyValue};
use tracing::field::{Field, Visit};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::inferred_turn;
use super::live::{Exporter, LiveSpan, Start, State, Tracker};
use super::usage_totals::Tokens;
use crate::adopt::{GenAi, Rig, conventional_usage_key};
use crate::keys;
use crate::record::{Annotations, Detail, Outcome, Usage, adopts_same_call};

/// A span that declares a `gen_ai.*` field.
pub(super) struct Foreign {
    pub(super) facts: GenAi,
    pub(super) rig: Rig,
    role: Role,
    parent: Option<Arc<LiveSpan>>,
    parent_context: OtelContext,
    inferred_turn: Option<Arc<LiveSpan>>,
    pub(super) start: (SystemTime, Instant),
    /// How many threads are inside the span.
    pub(super) entered: u32,
    pub(super) last_exit: Option<Instant>,
    pub(super) logged_error: bool,
    pub(super) panicked: bool,
}

enum Role {
    /// Its fields have not said that it is a call, or it has no ids yet.
    Unknown,
    Call(Arc<LiveSpan>),
    /// Another view of the call that this live span records.
    PartOf(Arc<LiveSpan>),
}

impl Foreign {
    pub(super) fn new<'a>(
        span: &SpanRef<'a, impl LookupSpan<'a>>,
        parent_context: OtelContext,
        inferred_turn: Option<Arc<LiveSpan>>,
    ) -> Self {
        Self {
            facts: GenAi::default(),
            rig: Rig::new(span.metadata()),
            role: Role::Unknown,
            parent: inferred_turn.clone().or_else(|| LiveSpan::nearest(span)),
            parent_context,
            inferred_turn,
            start: (SystemTime::now(), Instant::now()),
            entered: 0,
            last_exit: None,
            logged_error: false,
            panicked: false,
        }
    }

    /// For a span that declared no field of the conventions, and set some by key.
    pub(super) fn of_exported<'a>(
        span: &SpanRef<'a, impl LookupSpan<'a>>,
        live: &LiveSpan,
    ) -> Self {
        let (ids, parent_id) = (&live.position.ids, live.position.parent_id);
        let parent_id = parent_id.unwrap_or(SpanId::INVALID);
        let (trace_id, flags) = (ids.trace_id(), ids.trace_flags());
        let parent = SpanContext::new(trace_id, parent_id, flags, false, TraceState::NONE);
        let failed = |state: &mut State| matches!(state.annotations.status, Status::Error { .. });
        Self {
            start: (live.position.start, live.started),
            logged_error: live.update(failed) == Some(true),
            ..Self::new(
                span,
                OtelContext::new().with_remote_span_context(parent),
                None,
            )
        }
    }

    /// The call that the span is, if its fields have said so and it has not been adopted yet.
    pub(super) fn new_call(&self) -> Option<Detail> {
        matches!(self.role, Role::Unknown).then(|| self.facts.call())?
    }

    /// Decides the span's role, and gives its live span if it is a call of its own.
    pub(super) fn adopt(
        &mut self,
        tracker: &Arc<Tracker>,
        mut call: Detail,
        context: OtelContext,
    ) -> Option<Arc<LiveSpan>> {
        if !matches!(self.role, Role::Unknown) {
            return None;
        }
        let is_same = |state: &mut State| adopts_same_call(&state.detail, &call);
        if let Some(outer) =
            (self.parent.as_ref()).filter(|outer| outer.update(is_same) == Some(true))
        {
            self.role = Role::PartOf(Arc::clone(outer));
            return None;
        }
        // Sizes and usage are read at the close. Before that they would keep a wrapper from joining.
        match &mut call {
            Detail::ToolCall(call) => {
                (call.bytes_in, call.args_hash, call.bytes_out) = (None, None, None)
            }
            Detail::ModelCall(call) => (call.usage, call.finish_reason) = (Usage::default(), None),
            _ => {}
        }
        let parent = self.parent_context.span();
        let (ids, exporter) = match context.span().span_context() {
            ids if ids.is_valid() && ids.span_id() != parent.span_context().span_id() => {
                (ids.clone(), Exporter::Owner(context.clone()))
            }
            _ => {
                let ids = tracker.unexported_ids(&self.parent_context);
                (ids, Exporter::Owner(OtelContext::new()))
            }
        };
        let mut start = Start::below(self.parent.clone(), ids, parent.span_context());
        (start.position.start, start.started) = self.start;
        let (tracker, annotations) = (Arc::clone(tracker), Annotations::default());
        let live = LiveSpan::open(tracker, start, call, annotations, exporter);
        self.role = Role::Call(Arc::clone(&live));
        Some(live)
    }

    pub(super) fn close(
        mut self,
        tracker: &Arc<Tracker>,
        context: OtelContext,
        below: Tokens,
        adopted: impl FnOnce(Arc<LiveSpan>),
    ) -> Tokens {
        // A span that says only now that it is a model call could not be joined by those below it.
        let is_late = matches!(self.role, Role::Unknown) && below != Tokens::default();
        let call =
            (self.facts.call()).filter(|call| !(is_late && matches!(call, Detail::ModelCall(_))));
        // Usage counts whatever its span is called, unless it is the total of what was below.
        let has_usage = self.facts.has_usage && !matches!(call, Some(Detail::ModelCall(_)));
        let is_total = has_usage && (below != Tokens::default() || call.is_some());
        let unnamed = has_usage && !is_total;
        let call = call.or_else(|| {
            unnamed.then(|| Detail::ModelCall(self.facts.clone().into_model_call().into()))
        });
        if let Some(live) =
            (call.clone()).and_then(|call| self.adopt(tracker, call, context.clone()))
        {
            adopted(live);
        }
        // As `tracing-opentelemetry` does, end at the last exit: a child may have held it open.
        let (outcome, end) = (self.outcome(), self.last_exit.unwrap_or_else(Instant::now));
        let mut counted = Tokens::default();
        if is_total {
            counted = self.count_remainder(tracker, &context, below, end);
        }
        match (&self.role, call) {
            (Role::Call(live), call) => {
                let repeats_children = live.update(|state| {
                    self.complete(call, state);
                    matches!(&state.detail, Detail::ModelCall(call) if call.child_usage.is_some())
                });
                // If it has ended, its first attempt failed, and its usage is that of a later one below.
                if repeats_children.unwrap_or(below != Tokens::default()) {
                    (context.span()).set_attribute(KeyValue::new(keys::USAGE_IS_TOTAL, true));
                }
                live.finish(outcome, end);
                if let Some(turn) = &self.inferred_turn {
                    inferred_turn::call_ended(turn, self.rig.is_tool_call, outcome, end);
                }
            }
            (Role::PartOf(outer), Some(call)) => {
                if let Detail::ModelCall(call) = &call {
                    (counted.0, counted.1) = call.usage.totals();
                }
                outer.update(|state| self.merge(call, outcome, state));
            }
            _ => {}
        }
        counted
    }

    /// Takes the totals off the span. What its children do not account for is a model call below it.
    fn count_remainder(
        &self,
        tracker: &Arc<Tracker>,
        context: &OtelContext,
        below: Tokens,
        end: Instant,
    ) -> Tokens {
        let span = context.span();
        span.set_attribute(KeyValue::new(keys::USAGE_IS_TOTAL, true));
        let mut call = Box::new(self.facts.clone().into_model_call());
        let (input, output) = call.usage.totals();
        let rest = Tokens(
            input.saturating_sub(below.0),
            output.saturating_sub(below.1),
        );
        if below != Tokens::default() {
            if rest == Tokens::default() {
                return rest;
            }
            call.usage = Usage::new(rest.0, rest.1);
        }
        let ids = tracker.own_ids(context);
        let mut start = Start::below(self.parent.clone(), ids, span.span_context());
        (start.position.start, start.started) = self.start;
        LiveSpan::record_finished(tracker, start, Detail::ModelCall(call), end);
        rest
    }

    fn outcome(&self) -> Outcome {
        match self.facts.outcome {
            Some(Outcome::Ok) | None if self.facts.error_type.is_some() => Outcome::Error,
            // What the span says of itself outranks an ERROR event.
            Some(stated) => stated,
            None if self.panicked => Outcome::Crash,
            None if self.logged_error || self.rig.lacks_reply(&self.facts) => Outcome::Error,
            // rig records how each tool call ended, so no outcome means that the call was dropped.
            None if self.rig.is_tool_call => Outcome::Cancelled,
            None => Outcome::Ok,
        }
    }

    /// Adds what was recorded while the span was open. An MCP wrapper inside it knows better.
    fn complete(&self, call: Option<Detail>, state: &mut State) {
        if !state.has_failed_inside() {
            let no_reply = self
                .rig
                .lacks_reply(&self.facts)
                .then_some("no_reply".into());
            state.error_type = self.facts.error_type.clone().map(Into::into).or(no_reply);
        }
        match (&mut state.detail, call) {
            (Detail::ToolCall(own), Some(Detail::ToolCall(latest))) => own.fill_from(latest),
            (Detail::ModelCall(own), Some(Detail::ModelCall(latest))) => own.update_from(*latest),
            _ => {}
        }
    }

    /// Tells the span that records this call what only this view of it saw.
    fn merge(&self, call: Detail, outcome: Outcome, outer: &mut State) {
        match (&mut outer.detail, call) {
            (Detail::ToolCall(own), Detail::ToolCall(inner)) => {
                own.fill_from(inner);
                if outcome != Outcome::Ok && !outer.has_failed_inside() {
                    outer.fail_from_inside(outcome);
                    let theirs = self.facts.error_type.clone().map(Into::into);
                    outer.error_type = outer.error_type.take().or(theirs);
                }
            }
            (Detail::ModelCall(own), Detail::ModelCall(inner)) => {
                if inner.usage != Usage::default() {
                    own.add_usage_of_child(inner.usage);
                }
                own.fill_from(*inner);
            }
            _ => {}
        }
    }

    pub(super) fn read(&mut self, fields: Formatted) {
        fields.read_into(&mut self.facts);
        for (field, text) in &fields.0 {
            self.rig.read(field.name(), text, &mut self.facts);
        }
    }
}

/// The fields that a [`Foreign`] reads, as text. A value's `Debug` may log, so it must run while
/// the span's extensions are not locked.
#[derive(Default)]
pub(super) struct Formatted(Vec<(Field, String)>);

impl Formatted {
    pub(super) fn read_into(&self, facts: &mut GenAi) {
        for (field, text) in &self.0 {
            facts.read_text(
                conventional_usage_key(field.name()).unwrap_or(field.name()),
                text,
            );
        }
    }
}

impl Visit for Formatted {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if GenAi::reads(field.name()) || is_genai_key(field.name()) {
            self.0.push((field.clone(), format!("{value:?}")));
        }
    }
}

pub(super) fn is_genai_key(key: &str) -> bool {
    key.starts_with("gen_ai.") || conventional_usage_key(key).is_some()
}
