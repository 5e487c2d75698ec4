//! The ids under which the rows of a run go to a backend.

use std::collections::HashSet;

use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::trace::SpanData;
use sha2::{Digest, Sha256};

use crate::events::{Node, Row, Run, RunRow};
use crate::record::{Record, RunContext, scope};

/// A span that an events file knows of.
#[derive(Clone, Debug)]
pub struct RecordedSpan<'a> {
    pub(super) node: &'a Node,
    /// The nearest run around it, or itself.
    run: Option<&'a RunRow<'static>>,
    trace_id: TraceId,
    span_id: SpanId,
    parent_id: Option<SpanId>,
    is_root: bool,
}

impl<'a> RecordedSpan<'a> {
    /// What the file says of it.
    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// The trace id, in hex.
    pub fn trace_id(&self) -> String {
        self.trace_id.to_string()
    }

    /// The span id, in hex.
    pub fn span_id(&self) -> String {
        self.span_id.to_string()
    }

    /// Whether its parent, if it has one, is beyond what the run's rows know.
    pub fn is_root(&self) -> bool {
        self.is_root
    }

    /// The span as its run's, to evaluate that run by. None if it is outside any run.
    pub fn run_ref(&self) -> Option<crate::RunRef> {
        let flags = TraceFlags::default().with_sampled(self.node.row.sampled() != Some(false));
        let ids = SpanContext::new(self.trace_id, self.span_id, flags, true, TraceState::NONE);
        let run = RunContext {
            id: Some(self.node.row.run_id()?.into()),
            ..RunContext::default()
        };
        Some(crate::RunRef::new(&ids, &run))
    }

    /// The span as `replay` sends it. None if its row has no time that OTLP can carry.
    pub fn to_span(&self) -> Option<SpanData> {
        let ids = sampled(self.trace_id, self.span_id);
        Some(Record::from_node(self.node, self.run, ids, self.parent_id)?.into_span(scope()))
    }
}

pub(super) fn sampled(trace_id: TraceId, span_id: SpanId) -> SpanContext {
    SpanContext::new(
        trace_id,
        span_id,
        TraceFlags::SAMPLED,
        false,
        TraceState::NONE,
    )
}

/// The spans of `run`, each before its children.
///
/// They keep their rows' ids. A row without ids gets some from its content, the same each time.
/// The application's own spans have no rows, so a span below one hangs from its nearest ancestor
/// that has.
pub fn recorded_spans(run: &Run) -> Vec<RecordedSpan<'_>> {
    let mut spans: Vec<RecordedSpan<'_>> = Vec::new();
    let mut taken = HashSet::new();
    let mut waiting: Vec<_> = run
        .roots
        .iter()
        .rev()
        .map(|root| (root, None::<usize>))
        .collect();
    while let Some((node, parent)) = waiting.pop() {
        let (row, parent) = (&node.row, parent.map(|position| &spans[position]));
        let made_up = |purpose: &str| digest(&format!("{purpose} {}", fingerprint(node)));
        let trace_id = (row.trace_id().and_then(trace_id))
            .or(parent.map(|parent| parent.trace_id))
            .unwrap_or_else(|| {
                run.id
                    .as_deref()
                    .map_or_else(|| made_up("trace"), digest)
                    .into()
            });
        // Equal rows are different calls, and another writer may give many calls one span id.
        let mut span_id = row
            .span_id()
            .and_then(self::span_id)
            .unwrap_or_else(|| (made_up("span") as u64).into());
        if taken.contains(&(trace_id, span_id)) {
            span_id = (made_up(&spans.len().to_string()) as u64).into();
        }
        taken.insert((trace_id, span_id));
        let in_trace = parent
            .filter(|parent| parent.trace_id == trace_id)
            .map(|parent| parent.span_id);
        let span = RecordedSpan {
            node,
            run: match row {
                Row::Run(run) => Some(run),
                _ => parent.and_then(|parent| parent.run),
            },
            trace_id,
            span_id,
            parent_id: in_trace.or_else(|| row.parent_span_id().and_then(self::span_id)),
            is_root: in_trace.is_none(),
        };
        waiting.extend(
            node.children
                .iter()
                .rev()
                .map(|child| (child, Some(spans.len()))),
        );
        spans.push(span);
    }
    spans
}

fn trace_id(hex: &str) -> Option<TraceId> {
    TraceId::from_hex(hex)
        .ok()
        .filter(|&id| id != TraceId::INVALID)
}

fn span_id(hex: &str) -> Option<SpanId> {
    SpanId::from_hex(hex)
        .ok()
        .filter(|&id| id != SpanId::INVALID)
}

fn fingerprint(node: &Node) -> String {
    let (start, latency) = (
        node.start_us.unwrap_or(0),
        node.row.latency_ms().unwrap_or(0.0),
    );
    format!(
        "{} {} {start} {latency}",
        node.row.service().unwrap_or_default(),
        node.name()
    )
}

fn digest(text: &str) -> u128 {
    Sha256::digest(text)
        .first_chunk()
        .copied()
        .map_or(1, u128::from_be_bytes)
}
