//! A span that has ended, and what is exported of it.

use opentelemetry::trace::{SpanId, Status};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::SpanData;

use super::annotations::Annotations;
use super::attributes::Attributes;
use super::detail::Detail;
use super::evaluation::EvaluationRecord;
use super::outcome::{Ending, Outcome};
use super::position::Position;
use super::turn;
use crate::events::Side;
use crate::keys;

/// What waits for export.
#[derive(Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would cost each span an allocation"
)]
pub(crate) enum Ended {
    Record(Record),
    /// From a tracer provider of the application's own.
    Span(Box<SpanData>),
}

impl Ended {
    pub(crate) fn is_run(&self) -> bool {
        let says_so = |pair: &KeyValue| {
            pair.key.as_str() == keys::OPERATION && pair.value.as_str() == keys::INVOKE_AGENT
        };
        match self {
            Self::Record(record) => {
                matches!(record.detail, Detail::Run(_))
                    || record.annotations.attributes.iter().any(says_so)
            }
            Self::Span(span) => span.attributes.iter().any(says_so),
        }
    }

    /// About how much memory it holds.
    pub(crate) fn bytes(&self) -> usize {
        // A record's names, or a span's own fields.
        const FIXED: usize = size_of::<Ended>() + 384;
        FIXED
            + match self {
                Self::Record(Record { annotations: a, .. }) => {
                    Annotations::bytes(&a.attributes, &a.events, &a.links)
                }
                Self::Span(span) => Annotations::bytes(&span.attributes, &span.events, &span.links),
            }
    }
}

/// A span that has ended.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) position: Position,
    pub(crate) detail: Detail,
    pub(crate) ending: Ending,
    pub(crate) annotations: Annotations,
}

impl Record {
    /// The span as it is exported. Its free text must have been through a `Scrubber`.
    pub(crate) fn into_span(self, scope: InstrumentationScope) -> SpanData {
        let Self {
            position,
            detail,
            ending,
            mut annotations,
        } = self;
        let (span_kind, end_time) = (detail.kind(), position.start + ending.took);
        let name = annotations.name.take().unwrap_or_else(|| detail.name());
        let (attributes, status) = match detail {
            Detail::Application(_) => (annotations.attributes, annotations.status),
            detail => {
                let is_served = detail.side() == Some(Side::Server);
                let mut typed = Attributes::of_run(position.run.as_deref());
                match detail {
                    Detail::Run(run) => {
                        let events = run.evaluations.iter().map(EvaluationRecord::event);
                        annotations.events.events.extend(events);
                        run.add_attributes(&position, ending.outcome, &mut typed);
                    }
                    Detail::Turn => turn::add_attributes(&position, &mut typed),
                    Detail::ModelCall(call) => call.add_attributes(&mut typed),
                    Detail::ToolCall(call) => call.add_attributes(ending.outcome, &mut typed),
                    Detail::Request(request) => request.add_attributes(&mut typed),
                    Detail::Wait(wait) => wait.add_attributes(&mut typed),
                    Detail::Evaluation(evaluation) => {
                        annotations.events.events.push(evaluation.event());
                        evaluation.add_attributes(&mut typed);
                    }
                    Detail::Application(_) => {}
                }
                let status = match (typed.end(ending, is_served), annotations.error_text) {
                    (Status::Error { .. }, Some(text)) => Status::error(text),
                    (status, _) => status,
                };
                (typed.followed_by(annotations.attributes), status)
            }
        };
        SpanData {
            span_context: position.ids,
            parent_span_id: position.parent_id.unwrap_or(SpanId::INVALID),
            parent_span_is_remote: position.parent_is_remote,
            span_kind,
            name,
            start_time: position.start,
            end_time,
            attributes,
            dropped_attributes_count: annotations.dropped_attributes,
            events: annotations.events,
            links: annotations.links,
            status,
            instrumentation_scope: scope,
        }
    }

    /// What we add to a framework's own span of this call: only what its owner cannot know.
    pub(crate) fn into_additions(self) -> (Vec<KeyValue>, Status) {
        let mut added = Attributes::of_run(self.position.run.as_deref());
        match self.detail {
            Detail::ToolCall(call) => call.add_own_attributes(&mut added),
            Detail::ModelCall(call) if call.joined => call.add_own_attributes(&mut added),
            _ => {}
        }
        let status = match self.ending.outcome {
            Outcome::Ok => Status::Unset,
            _ => added.end(self.ending, false),
        };
        (added.followed_by(self.annotations.attributes), status)
    }
}

/// The scope of the spans that we export.
pub(crate) fn scope() -> InstrumentationScope {
    InstrumentationScope::builder("turnscope")
        .with_version(env!("CARGO_PKG_VERSION"))
        .build()
}
