//! A span or log record from another process, as far as we understand it.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use opentelemetry::trace::{SpanId, SpanKind, TraceId};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};

use super::agents_sdk::SdkSpan;
use super::asked::AskedCall;
use super::genai::GenAi;
use crate::events::Side;
use crate::names::Name;
use crate::record::{
    Annotations, Detail, ModelCallRecord, Outcome, STREAM_CUT, ToolCallRecord, WaitRecord, bounded,
};

const MAX_WORD_BYTES: usize = 128;
/// What `OPENINFERENCE_HIDE_INPUTS` and its like leave in place of content.
const HIDDEN: &str = "__REDACTED__";
/// Stands for the name of an agent that has none.
pub(crate) const UNNAMED: &str = "agent";

/// Stands for `value` in 64 bits, and is the same in every process.
pub(crate) fn key(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value).max(1)
}

/// The [`key`] of a trace, and that of a span in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SpanKey {
    pub(crate) trace: u64,
    pub(crate) span: u64,
}

impl SpanKey {
    pub(crate) fn new(trace: TraceId, span: SpanId) -> Self {
        Self {
            trace: key(trace),
            span: key((trace, span)),
        }
    }
}

/// Some libraries put a sentence where a kind or a label belongs, and that may quote content.
pub(crate) fn is_word(text: &str) -> bool {
    (1..=MAX_WORD_BYTES).contains(&text.len())
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "_-.:$".contains(c))
}

/// A span's name as an agent's. Programs format their users' text into longer ones.
pub(crate) fn agent_name(span_name: &str) -> Name {
    match span_name.strip_prefix("invoke_agent ") {
        Some(name) => bounded(name),
        None if is_word(span_name) && !span_name.contains(':') => span_name.into(),
        None => UNNAMED.into(),
    }
}

/// As the messages of OpenAI's and Anthropic's clients, and of pydantic-ai, give it.
pub(crate) fn http_status_in(message: &str) -> Option<u32> {
    let after = |mark| Some(message.split_once(mark)?.1);
    let rest = after("Error code: ").or_else(|| after("status_code: "))?;
    http_error(rest.get(..3)?)
}

pub(crate) fn http_error(status: &str) -> Option<u32> {
    (status.parse().ok()).filter(|status| (400..600).contains(status))
}

#[derive(Debug)]
pub(crate) struct Received {
    pub(crate) trace_id: TraceId,
    pub(crate) span_id: SpanId,
    /// Of those two ids.
    key: SpanKey,
    pub(crate) parent_id: Option<SpanId>,
    /// Nanoseconds since 1970.
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) role: Role,
    pub(crate) outcome: Outcome,
    pub(crate) error_type: Option<Name>,
    pub(crate) conversation: Option<Name>,
    /// The [`key`] of the instrumentation's name.
    pub(crate) library: u64,
    /// What a [`Role::Note`] and its call share.
    pub(crate) alias: Option<u64>,
    /// The alias of the model call that asked for this tool call, and may end after it.
    pub(crate) asked_by: Option<u64>,
    /// For a tool call, whether the reply that asked for it may still be streaming.
    pub(crate) may_precede_reply: bool,
    /// Whose call this is, for a sub-agent that has no span of its own. Its callers come before it.
    pub(crate) sub_agents: Vec<SubAgent>,
    /// For a step, its name, since it may turn out to be an agent. For a model call, its agent's.
    pub(crate) agent_name: Option<Name>,
    /// For a graph inside another graph and for its nodes, a key that outlasts a pause.
    pub(crate) subgraph: Option<u64>,
    /// None unless it is from the Agents SDK.
    pub(crate) sdk: Option<SdkSpan>,
    /// For a tool call, whether it has no result, as one that waits for approval has none. For an
    /// agent, whether it stopped at such a call.
    pub(crate) may_be_paused: bool,
    /// For a tool call, whether it is how the model gives its answer.
    pub(crate) is_answer: bool,
    /// For a model call, whether its agent has failed unless another follows.
    pub(crate) is_dead_end: bool,
    /// Whether its framework reports its parent without fail, unless the agent dies.
    pub(crate) is_inner: bool,
    /// For an agent whose run turnscope once recorded.
    pub(crate) recorded_run: Option<Box<RecordedRun>>,
    /// For a model call, the tool calls in its reply, where its span has that. For a wait, the call
    /// that waits.
    pub(crate) asked: Vec<AskedCall>,
    pub(crate) unreported_tool: UnreportedTool,
    /// What is exported besides the typed fields. None where nothing is exported.
    pub(crate) annotations: Option<Box<Annotations>>,
}

#[derive(Debug)]
pub(crate) struct SubAgent {
    pub(crate) key: u64,
    pub(crate) name: Name,
    /// Whether it was cut short if its last turn called tools or got no reply.
    pub(crate) ends_with_reply: bool,
}

impl SubAgent {
    pub(super) fn new(key: u64, name: &str) -> Self {
        Self {
            key,
            name: name.into(),
            ends_with_reply: false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct RecordedRun {
    pub(crate) id: String,
    pub(crate) goal: Option<String>,
    /// Only `case`, since a run's other attributes can't be told from a span's.
    pub(crate) attributes: Vec<opentelemetry::KeyValue>,
}

/// What it means when a model call asks for a tool, and its library reports no such call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnreportedTool {
    /// The library may trace model calls alone.
    Unknown,
    /// The framework traces every tool, but also has the model fill in forms that way.
    Harmless,
    /// The agent found the call invalid, and told the model so.
    Failed,
}

#[derive(Debug)]
pub(crate) enum Role {
    /// What gets a row of its own: a model call, a tool call, a wait or an evaluation.
    Call(Detail),
    /// More about the call with the same alias.
    Note(Detail),
    /// An agent's invocation, with its name.
    Agent(Name),
    /// The end of a proxy whose server, named here, failed.
    FailedServer(Name),
    /// From a turnscope library, which has written the row itself. A tool call has its details.
    Recorded(SpanKind, Option<Box<ToolCallRecord>>),
    /// Exported, with no row.
    Other(SpanKind),
    Ignored,
}

impl Received {
    /// One that takes no time, and means nothing yet.
    pub(crate) fn new(trace_id: TraceId, span_id: SpanId, end: u64) -> Self {
        Self {
            trace_id,
            span_id,
            key: SpanKey::new(trace_id, span_id),
            parent_id: None,
            start: end,
            end,
            role: Role::Ignored,
            outcome: Outcome::Ok,
            error_type: None,
            conversation: None,
            library: 0,
            alias: None,
            asked_by: None,
            may_precede_reply: false,
            sub_agents: Vec::new(),
            agent_name: None,
            subgraph: None,
            sdk: None,
            may_be_paused: false,
            is_answer: false,
            is_dead_end: false,
            is_inner: false,
            recorded_run: None,
            asked: Vec::new(),
            unreported_tool: UnreportedTool::Unknown,
            annotations: None,
        }
    }

    /// Leaves one that means nothing in its place.
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.trace_id, self.span_id, self.end))
    }

    /// A copy of where it is and how it ended.
    pub(crate) fn outline(&self, role: Role) -> Self {
        Self {
            role,
            parent_id: self.parent_id,
            start: self.start,
            outcome: self.outcome,
            error_type: self.error_type.clone(),
            conversation: self.conversation.clone(),
            sdk: self.sdk,
            subgraph: self.subgraph,
            ..Self::new(self.trace_id, self.span_id, self.end)
        }
    }

    /// A call with a purpose, such as an embedding or a title, is no step of the agent's loop.
    pub(crate) fn begins_turn(&self) -> bool {
        self.model_call().is_some_and(|call| call.purpose.is_none())
    }

    /// The tool calls that should follow this model call.
    pub(crate) fn take_asked(&mut self) -> Vec<AskedCall> {
        let asks_for_tools = self.model_call().is_some_and(|call| {
            let reason = call.finish_reason.as_deref().unwrap_or_default();
            reason.starts_with("tool") || reason == "function_call"
        });
        if asks_for_tools && self.asked.is_empty() {
            return vec![AskedCall::default()];
        }
        std::mem::take(&mut self.asked)
    }

    pub(crate) fn key(&self) -> SpanKey {
        self.key
    }

    pub(crate) fn move_to_trace(&mut self, trace_id: TraceId) {
        (self.trace_id, self.key) = (trace_id, SpanKey::new(trace_id, self.span_id));
    }

    pub(crate) fn parent_key(&self) -> Option<SpanKey> {
        let span = key((self.trace_id, self.parent_id?));
        Some(SpanKey { span, ..self.key })
    }

    /// Tells apart the agents that work at the same time in one run.
    pub(crate) fn lane(&self) -> u64 {
        match &self.conversation {
            Some(conversation) => key(conversation),
            None if self.parent_id.is_none() && matches!(self.role, Role::Call(_)) => 0,
            None => self.key.trace,
        }
    }

    /// Tells apart the agents of a coding agent's session.
    pub(crate) fn agent_key(&self) -> u64 {
        (self.sub_agents.last()).map_or_else(|| key(&self.conversation), |agent| agent.key)
    }

    pub(crate) fn tool_call(&self) -> Option<&ToolCallRecord> {
        match &self.role {
            Role::Call(Detail::ToolCall(call)) => Some(call),
            _ => None,
        }
    }

    pub(crate) fn model_call(&self) -> Option<&ModelCallRecord> {
        match &self.role {
            Role::Call(Detail::ModelCall(call)) => Some(call),
            _ => None,
        }
    }

    /// Whether it is a proxy's or a server's view of a tool call.
    pub(crate) fn is_served(&self) -> bool {
        (self.tool_call()).is_some_and(|call| call.side > Some(Side::Client))
    }

    /// A server's view and a library's span are placed without waiting for their parents.
    pub(crate) fn needs_parent(&self) -> bool {
        !self.is_served() && !matches!(self.role, Role::Recorded(..))
    }

    pub(crate) fn fail(&mut self, error_type: Option<&str>) {
        self.error_type = error_type.filter(|text| is_word(text)).map(Name::from);
        let is_cancelled =
            self.was_stopped() || matches!(error_type, Some("cancelled" | "AbortError"));
        self.outcome = match is_cancelled {
            true => Outcome::Cancelled,
            false => Outcome::Error,
        };
    }

    pub(crate) fn time_out(&mut self) {
        (self.outcome, self.error_type) = (Outcome::Timeout, None);
    }

    /// Python raises these in an agent whose caller stops reading its stream, or stops waiting.
    pub(crate) fn was_stopped(&self) -> bool {
        let kind = self.error_type.as_deref().unwrap_or_default();
        kind == "GeneratorExit" || kind.ends_with("CancelledError")
    }

    /// How an agent with no span ends if this model call is its last.
    pub(crate) fn ending(&self) -> (Outcome, Option<Name>) {
        match self.model_call().filter(|_| self.is_dead_end) {
            Some(call) => (Outcome::Error, call.finish_reason.clone()),
            None => (self.outcome, self.error_type.clone()),
        }
    }

    /// Whether it is a model call that failed after its reply had begun.
    pub(crate) fn has_broken_off(&self) -> bool {
        let is_unfinished = |call: &ModelCallRecord| {
            call.finish_reason.is_none()
                && (call.first_chunk_ms.is_some() || call.response_id.is_some())
        };
        self.outcome == Outcome::Error && self.model_call().is_some_and(is_unfinished)
    }

    /// Makes it a wait for approval.
    pub(crate) fn pause(&mut self) {
        let reason = "approval".into();
        self.asked = Vec::from_iter(self.tool_call().map(AskedCall::of));
        self.role = Role::Call(Detail::Wait(WaitRecord { reason }));
    }

    /// For a log record, which is written when its work ends.
    pub(crate) fn took_ms(&mut self, ms: Option<u64>) {
        self.start = (self.end).saturating_sub(ms.unwrap_or(0).saturating_mul(1_000_000));
    }

    /// Takes what this call does not know yet from another view of it, whose failure counts.
    pub(crate) fn fill_from(&mut self, other: &Self) {
        let (Role::Call(own) | Role::Note(own), Role::Call(theirs) | Role::Note(theirs)) =
            (&mut self.role, &other.role)
        else {
            return;
        };
        match (own, theirs) {
            (Detail::ToolCall(own), Detail::ToolCall(theirs)) => own.fill_from(theirs.clone()),
            (Detail::ModelCall(own), Detail::ModelCall(theirs)) => {
                if own.usage.totals() == (0, 0) {
                    own.usage = theirs.usage;
                }
                own.usage.cache_write_1h = theirs.usage.cache_write_1h.or(own.usage.cache_write_1h);
                own.fill_from((**theirs).clone());
            }
            _ => {}
        }
        self.asked_by = self.asked_by.or(other.asked_by);
        if self.outcome == Outcome::Ok || other.outcome == Outcome::Refused {
            (self.outcome, self.error_type) = (other.outcome, other.error_type.clone());
        } else if self.was_stopped() && other.has_broken_off() {
            // To a framework, a stream that ends early looks like one that was cancelled.
            self.fail(Some(STREAM_CUT));
        }
    }
}

/// The attributes of a span, a log record or a resource. The last value of a key counts.
#[derive(Clone, Copy)]
pub(crate) struct Attributes<'a> {
    pub(super) pairs: &'a [KeyValue],
    /// The [`bit_of`] each key. Most keys that are asked for are another dialect's, and absent.
    bits: u64,
}

fn bit_of(key: &str) -> u64 {
    1 << ((key.len() + usize::from(key.bytes().next().unwrap_or(0))) % 64)
}

impl<'a> Attributes<'a> {
    pub(crate) fn new(pairs: &'a [KeyValue]) -> Self {
        let bits = pairs.iter().fold(0, |bits, pair| bits | bit_of(&pair.key));
        Self { pairs, bits }
    }

    #[inline]
    fn find(self, key: &str) -> Option<&'a KeyValue> {
        (self.bits & bit_of(key) != 0).then(|| self.pairs.iter().rfind(|pair| pair.key == key))?
    }

    /// The value as text, which is JSON for a list or a map. An empty one counts as none.
    #[inline]
    pub(crate) fn text(self, key: &str) -> Option<Cow<'a, str>> {
        text(self.find(key)?.value.as_ref()?)
    }

    /// Gives `facts` the value of each of a dialect's keys, under the conventions' key for it.
    pub(super) fn read_renamed(self, renamed: &[(&str, &str)], facts: &mut GenAi) {
        for (theirs, ours) in renamed {
            if let Some(text) = self.text(theirs).filter(|text| text != HIDDEN) {
                facts.read_text(ours, &text);
            }
        }
    }

    pub(crate) fn has(self, key: &str) -> bool {
        self.find(key).is_some()
    }

    #[inline]
    pub(crate) fn name(self, key: &str) -> Option<Name> {
        self.text(key).map(|text| bounded(&text))
    }

    #[inline]
    pub(crate) fn count(self, key: &str) -> Option<u64> {
        self.text(key)?.parse().ok()
    }

    pub(crate) fn is(self, key: &str, value: &str) -> bool {
        self.text(key).is_some_and(|text| text == value)
    }
}

pub(crate) fn text(value: &AnyValue) -> Option<Cow<'_, str>> {
    match value.value.as_ref()? {
        Value::StringValue(text) => (!text.is_empty()).then_some(text.into()),
        Value::IntValue(number) => Some(number.to_string().into()),
        Value::DoubleValue(number) => Some(number.to_string().into()),
        _ => Some(json(value).to_string().into()),
    }
}

fn json(value: &AnyValue) -> serde_json::Value {
    let entry = |pair: &KeyValue| (pair.key.clone(), pair.value.as_ref().map(json));
    match &value.value {
        Some(Value::StringValue(text)) => text.as_str().into(),
        Some(Value::BoolValue(flag)) => (*flag).into(),
        Some(Value::IntValue(number)) => (*number).into(),
        Some(Value::DoubleValue(number)) => (*number).into(),
        Some(Value::BytesValue(bytes)) => String::from_utf8_lossy(bytes).into(),
        Some(Value::ArrayValue(list)) => list.values.iter().map(json).collect(),
        Some(Value::KvlistValue(map)) => map.values.iter().map(entry).collect(),
        _ => serde_json::Value::Null,
    }
}
