//! From log records to what they mean, for the agents that report their calls there.

use foldhash::HashMap;
use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry_proto::tonic::logs::v1::LogRecord;

use super::read::{span_id, trace_id};
use crate::adopt::codex::Codex;
use crate::adopt::gemini_cli::GeminiCli;
use crate::adopt::received::{Attributes, Received, Role, key, text};
use crate::adopt::{claude_code, evaluation};
use crate::keys;
use crate::record::Detail;

pub(super) const MAX_UNFINISHED: usize = 50_000;

#[derive(Default)]
pub(super) struct Logs {
    pub(super) codex: Codex,
    gemini_cli: GeminiCli,
    /// How often each record has come in this batch: parallel calls can be alike in every way.
    repeats: HashMap<u64, u32>,
    /// Claude Code's tool calls that have begun, and have no result yet.
    begun: HashMap<u64, Received>,
}

impl Logs {
    pub(super) fn begin_batch(&mut self) {
        self.repeats.clear();
    }

    /// The record, not yet read, with an id that is the same if its batch comes again.
    pub(super) fn identify(&mut self, log: &LogRecord) -> Received {
        let pairs = log.attributes.iter();
        let content = pairs.fold(0, |sum, pair| {
            key((sum, &pair.key, pair.value.as_ref().and_then(text)))
        });
        let content = key((content, log.time_unix_nano, log.observed_time_unix_nano));
        let repeats = self.repeats.entry(content).or_default();
        *repeats += 1;
        let time = Some(log.time_unix_nano).filter(|&time| time > 0);
        let id = SpanId::from(key((content, *repeats)));
        Received::new(
            TraceId::INVALID,
            id,
            time.unwrap_or(log.observed_time_unix_nano),
        )
    }

    /// None for the start of a tool call, which is kept in case its result never comes.
    pub(super) fn read(
        &mut self,
        log: &LogRecord,
        library: &str,
        mut received: Received,
    ) -> Option<Received> {
        self.read_dialect(log, library, &mut received);
        if let Role::Call(Detail::ToolCall(call)) | Role::Note(Detail::ToolCall(call)) =
            &received.role
        {
            let id = key((&received.conversation, &call.tool_call_id));
            if call.unfinished {
                self.begun.insert(id, received);
                return None;
            }
            self.begun.remove(&id);
        }
        Some(received)
    }

    pub(super) fn is_crowded(&self) -> bool {
        let of_gemini_cli = self.gemini_cli.requests.unanswered();
        self.begun.len() + self.codex.waiting() + of_gemini_cli > MAX_UNFINISHED
    }

    /// The calls with no end. Of an agent that has not died, only those that its log never ends.
    pub(super) fn take_unfinished_calls(
        &mut self,
        has_died: bool,
    ) -> impl Iterator<Item = Received> {
        let of_claude_code = self.begun.drain().filter(move |_| has_died);
        (of_claude_code.map(|(_, call)| call))
            .chain(self.codex.take_unfinished(has_died))
            .chain(self.gemini_cli.requests.take_unanswered())
    }

    fn read_dialect(&mut self, log: &LogRecord, library: &str, received: &mut Received) {
        let attributes = Attributes::new(&log.attributes);
        let event = (attributes.text("event.name")).unwrap_or(log.event_name.as_str().into());
        if event == keys::EVALUATION_EVENT {
            received.move_to_trace(trace_id(&log.trace_id));
            received.parent_id = span_id(&log.span_id);
            received.role = evaluation::read(attributes, received.end);
        } else if let Some(event) = event.strip_prefix("codex.") {
            self.codex.read_log(event, attributes, received);
        } else if let Some(event) = event.strip_prefix("gemini_cli.") {
            self.gemini_cli.read_log(event, attributes, received);
        } else if library.starts_with(claude_code::LIBRARY) {
            let is_traced = span_id(&log.span_id).is_some();
            claude_code::read_log(
                event.trim_start_matches("claude_code."),
                attributes,
                is_traced,
                received,
            );
        }
    }
}
