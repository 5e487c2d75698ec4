//! Finds the spans that tell of one call, so that it counts once.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;
use opentelemetry::trace::{SpanId, SpanKind};

use super::waiting::Ready;
use crate::adopt::received::{Received, Role, key};
use crate::events::Side;
use crate::names::Name;
use crate::record::{Detail, Outcome, ToolCallRecord, adopts_same_call};

/// A log record's start is worked out from whole milliseconds, some time after its end.
const SLACK_NANOS: u64 = 50_000_000;
const TOOL_CALLS_KEPT: usize = 1024;
const MODEL_CALLS_KEPT: usize = 16;

/// Merges each call into the one around it, if that is the same call. Says for each span whether it
/// was inside a call among them.
pub(super) fn merge_nested(Ready { spans, parents, .. }: &mut Ready<'_>) -> Vec<bool> {
    let mut outer_calls: Vec<Option<usize>> = Vec::with_capacity(spans.len());
    for parent in parents.iter() {
        outer_calls.push(parent.and_then(|parent| match spans[parent].role {
            Role::Call(_) => Some(parent),
            Role::Agent(_) => None,
            _ => outer_calls[parent],
        }));
    }
    if outer_calls.iter().all(Option::is_none) {
        return vec![false; spans.len()];
    }
    // The calls directly inside each span that may be the same call, the latest first.
    let mut inside: HashMap<usize, Vec<usize>> = HashMap::default();
    for at in (0..spans.len()).rev() {
        let mut inner = inside.remove(&at).unwrap_or_default();
        if is_sum_of(spans[at], spans, &inner) {
            spans[at].role = Role::Other(SpanKind::Internal);
        } else {
            inner.retain(|&inner| is_same_reply(spans[at], spans[inner]));
            let (before, after) = spans.split_at_mut(at + 1);
            // Of several attempts the last decides.
            inner
                .first()
                .inspect(|&last| before[at].fill_from(after[last - at - 1]));
            inner
                .iter()
                .for_each(|&inner| spans[inner].role = Role::Other(SpanKind::Client));
            inner.clear();
            inner.extend(outer_calls[at].map(|_| at));
        }
        if let Some(outer) = outer_calls[at] {
            inner.retain(|&inner| is_same(spans[outer], spans[inner]));
            inside.entry(outer).or_default().extend(inner);
        }
    }
    outer_calls.iter().map(Option::is_some).collect()
}

fn tokens(span: &Received) -> Option<(u64, u64)> {
    span.model_call().map(|call| call.usage.totals())
}

/// A model span around several is a loop or a retry if it has no usage, or has their sum.
fn is_sum_of(outer: &Received, spans: &[&mut Received], inner: &[usize]) -> bool {
    let add = |sum: (u64, u64), more: (u64, u64)| {
        (sum.0.saturating_add(more.0), sum.1.saturating_add(more.1))
    };
    let sum = inner
        .iter()
        .filter_map(|&at| tokens(spans[at]))
        .fold((0, 0), add);
    inner.len() > 1
        && tokens(outer).is_some_and(|own| own == (0, 0) || own.0 == sum.0 || own.1 == sum.1)
}

/// Libraries disagree on whether input includes the cache, so only the output is compared.
fn is_same_reply(outer: &Received, inner: &Received) -> bool {
    let Some((outer, inner)) = outer.model_call().zip(inner.model_call()) else {
        return true;
    };
    let outputs = [outer, inner].map(|call| call.usage.totals().1);
    match outer.response_id.as_ref().zip(inner.response_id.as_ref()) {
        Some((outer, inner)) => outer == inner,
        None => outputs.contains(&0) || outputs[0] == outputs[1],
    }
}

fn is_same(outer_span: &Received, inner_span: &Received) -> bool {
    match (&outer_span.role, &inner_span.role) {
        // A server's view gets a row of its own.
        _ if inner_span.is_served() => false,
        (Role::Call(Detail::ToolCall(outer)), Role::Call(Detail::ToolCall(inner))) => {
            let is_on_the_wire = inner.side.is_some()
                && !outer_span.is_served()
                && is_named(&outer.name, &inner.name);
            // A tool that calls itself has other arguments.
            let hashes = outer.args_hash.zip(inner.args_hash);
            let is_wrapped =
                outer.name == inner.name && hashes.is_none_or(|(outer, inner)| outer == inner);
            have_same_id(outer, inner).unwrap_or(is_on_the_wire || is_wrapped)
        }
        (Role::Call(outer), Role::Call(inner)) => adopts_same_call(outer, inner),
        _ => false,
    }
}

/// An agent may put the server's name before the tool's.
fn is_named(agents: &str, servers: &str) -> bool {
    let prefix = agents.strip_suffix(servers);
    prefix.is_some_and(|prefix| !prefix.ends_with(char::is_alphanumeric))
}

fn have_same_id(a: &ToolCallRecord, b: &ToolCallRecord) -> Option<bool> {
    Some(a.tool_call_id.as_ref()? == b.tool_call_id.as_ref()?)
}

/// What is kept of a call that has its row, to know a span inside it that comes late.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fingerprint {
    name: u64,
    /// The hash of a tool's arguments, or a model's output tokens.
    arguments: Option<u64>,
    is_ok: bool,
}

impl Fingerprint {
    pub(super) fn of(span: &Received) -> Option<Self> {
        let model = span
            .model_call()
            .map(|call| (key(("model", &call.purpose)), call.usage.output));
        let tool = span
            .tool_call()
            .map(|call| (key(&call.name), call.args_hash));
        model.or(tool).map(|(name, arguments)| Self {
            name,
            arguments,
            is_ok: span.outcome == Outcome::Ok,
        })
    }

    pub(super) fn covers(self, inner: Self) -> bool {
        self.name == inner.name
            && (self.arguments.zip(inner.arguments)).is_none_or(|(outer, inner)| outer == inner)
    }

    pub(super) fn misses_failure_of(self, inner: Self) -> bool {
        self.covers(inner) && self.is_ok && !inner.is_ok
    }
}

/// The last model calls. Two instrumentations may each report one, with neither span inside the other.
#[derive(Default)]
pub(super) struct RecentModelCalls(VecDeque<Billed>);

struct Billed {
    library: u64,
    tokens: (u64, u64),
    time: Range<u64>,
}

impl RecentModelCalls {
    /// Whether another library has reported these tokens for the same stretch of time.
    pub(super) fn is_repeat(&mut self, span: &Received) -> bool {
        let tokens = span.model_call().map(|call| call.usage.totals());
        let Some(tokens) = tokens.filter(|&(input, _)| input > 0) else {
            return false;
        };
        let (library, time) = (span.library, span.start..span.end);
        let earlier = self.0.iter().position(|call| {
            let overlaps = call.time.start < time.end && time.start < call.time.end;
            call.library != library && call.tokens == tokens && overlaps
        });
        if earlier.and_then(|at| self.0.remove(at)).is_some() {
            return true;
        }
        self.0.truncate(MODEL_CALLS_KEPT - 1);
        self.0.push_front(Billed {
            library,
            tokens,
            time,
        });
        false
    }
}

/// One side's view of a tool call that has its row. `T` says where that is.
pub(super) struct View<T> {
    pub(super) span_id: SpanId,
    pub(super) place: T,
    name: Name,
    /// The [`key`] of the model's id for the call.
    tool_call_id: Option<u64>,
    side: Side,
    time: (u64, u64),
    /// The sides whose views have been matched to this one.
    matched: Vec<Side>,
}

/// The last tool calls. Few agents tell an MCP server which span calls it, so views that are not
/// nested are matched by the model's id for the call or, without one, by name and time.
pub(super) struct RecentToolCalls<T> {
    of_agents: VecDeque<View<T>>,
    /// Calls that only a proxy or server has told of so far.
    of_servers: VecDeque<View<T>>,
}

impl<T> RecentToolCalls<T> {
    pub(super) fn new() -> Self {
        Self {
            of_agents: VecDeque::new(),
            of_servers: VecDeque::new(),
        }
    }

    pub(super) fn add(
        &mut self,
        span: &Received,
        call: &ToolCallRecord,
        span_id: SpanId,
        place: T,
    ) {
        let views = if span.is_served() {
            &mut self.of_servers
        } else {
            &mut self.of_agents
        };
        views.push_back(View {
            span_id,
            place,
            name: call.name.clone(),
            tool_call_id: call.tool_call_id.as_ref().map(key),
            side: call
                .side
                .filter(|_| span.is_served())
                .unwrap_or(Side::Client),
            time: (span.start, span.end),
            matched: Vec::new(),
        });
    }

    pub(super) fn trim(&mut self) {
        for views in [&mut self.of_agents, &mut self.of_servers] {
            views.drain(..views.len().saturating_sub(TOOL_CALLS_KEPT));
        }
    }

    /// Another side's view of the call in `span`. `inside` is the tool call that the span is below.
    pub(super) fn other_view(
        &mut self,
        span: &Received,
        inside: Option<SpanId>,
    ) -> Option<&View<T>> {
        let call = span
            .tool_call()
            .filter(|_| span.is_served() || !self.of_servers.is_empty())?;
        let side = call
            .side
            .filter(|_| span.is_served())
            .unwrap_or(Side::Client);
        let of_agents =
            self.of_agents
                .iter_mut()
                .rev()
                .take(if span.is_served() { usize::MAX } else { 0 });
        let views = of_agents
            .chain(self.of_servers.iter_mut().rev())
            .filter(|view| {
                let (theirs, ours) = (
                    (&*view.name, view.time),
                    (&*call.name, (span.start, span.end)),
                );
                let (outer, inner) = if view.side < side {
                    (theirs, ours)
                } else {
                    (ours, theirs)
                };
                // A call has a second view from one side only if it was sent twice.
                let slack = if view.matched.contains(&side) {
                    0
                } else {
                    SLACK_NANOS
                };
                let is_within = outer.1.0 <= inner.1.0.saturating_add(slack)
                    && inner.1.1 <= outer.1.1.saturating_add(slack);
                let ids = view.tool_call_id.zip(call.tool_call_id.as_ref().map(key));
                view.side != side
                    && (is_within || inside == Some(view.span_id))
                    && ids.map_or_else(
                        || is_named(outer.0, inner.0),
                        |(theirs, ours)| theirs == ours,
                    )
                    && (span.is_served() || !view.matched.contains(&side))
            });
        let view = views.min_by_key(|view| {
            let distance = view
                .time
                .0
                .abs_diff(span.start)
                .saturating_add(view.time.1.abs_diff(span.end));
            (
                inside != Some(view.span_id),
                view.matched.contains(&side),
                distance,
            )
        })?;
        if !view.matched.contains(&side) {
            view.matched.push(side);
        }
        Some(view)
    }
}
