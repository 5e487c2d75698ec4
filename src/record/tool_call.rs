//! One attempt at a tool call.

use std::sync::Arc;

use opentelemetry::trace::SpanId;

use super::attributes::Attributes;
use super::outcome::Outcome;
use super::position::{RowBase, hex, row, text};
use crate::events::row::{EVENTS, SERVED, SPANS};
use crate::events::{Side, SpanRow, Text, ToolRow};
use crate::ids::Hex;
use crate::names::Name;
use crate::{keys, measure};

#[derive(Clone, Debug, Default)]
pub(crate) struct ToolCallRecord {
    pub(crate) name: Name,
    pub(crate) server: Option<Name>,
    /// None for an in-process tool, and for a call that the harness sends by its own means.
    pub(crate) side: Option<Side>,
    pub(crate) attempt: Option<u32>,
    /// The outermost side's span, if that is not this one.
    pub(crate) call_id: Option<SpanId>,
    /// The id that the model gave the call.
    pub(crate) tool_call_id: Option<Name>,
    /// Fingerprints of the events files in which the client, or a proxy before us, has this call.
    pub(crate) callers_files: Vec<String>,
    pub(crate) bytes_in: Option<u64>,
    pub(crate) args_hash: Option<u64>,
    pub(crate) bytes_out: Option<u64>,
    pub(crate) structured_bytes: Option<u64>,
    /// A result came, though it may not have a size.
    pub(crate) has_result: bool,
    pub(crate) tools_sha: Option<Arc<str>>,
    /// Redacted when the call starts.
    pub(crate) label: Option<String>,
    /// The JSON of the arguments and of the result, until the content file has them.
    pub(crate) kept_arguments: Option<Box<str>>,
    pub(crate) kept_result: Option<Box<str>>,
    pub(crate) refused: bool,
    pub(crate) retries_exhausted: bool,
    pub(crate) verified: Option<bool>,
    /// The span is one request of a call that goes on, such as an `input_required` round.
    pub(crate) unfinished: bool,
    /// An inner wrapper of the same call has joined this span.
    pub(crate) joined: bool,
}

impl ToolCallRecord {
    pub(super) fn span_name(&self) -> String {
        let is_served = self.side == Some(Side::Server);
        [if is_served { "tools/call " } else { "tool." }, &self.name].concat()
    }

    pub(super) fn is_remote(&self) -> bool {
        self.side.is_some() || self.server.is_some()
    }

    /// Makes an inner wrapper of the same call part of this span.
    pub(crate) fn join(&mut self, inner: Self) {
        self.joined = true;
        // What went over the wire counts; without a wire, whichever wrapper was given the arguments.
        if inner.side.is_some() || (self.side.is_none() && inner.bytes_in > self.bytes_in) {
            (self.bytes_in, self.args_hash) = (inner.bytes_in, inner.args_hash);
        }
        self.fill_from(inner);
    }

    /// Takes what this does not know yet from another view of the same call.
    pub(crate) fn fill_from(&mut self, other: Self) {
        self.side = self.side.or(other.side);
        self.server = self.server.take().or(other.server);
        self.attempt = self.attempt.or(other.attempt);
        self.tool_call_id = self.tool_call_id.take().or(other.tool_call_id);
        self.bytes_in = self.bytes_in.or(other.bytes_in);
        self.args_hash = self.args_hash.or(other.args_hash);
        self.bytes_out = self.bytes_out.or(other.bytes_out);
        self.tools_sha = self.tools_sha.take().or(other.tools_sha);
        self.kept_arguments = self.kept_arguments.take().or(other.kept_arguments);
        self.label = self.label.take().or(other.label);
    }

    /// The outcome that counts, when the work ended with `outcome`.
    pub(crate) fn conclude(&mut self, outcome: Outcome, sizes_results: bool) -> Outcome {
        let is_refused = self.refused && outcome.is_error().is_some();
        let outcome = if is_refused {
            Outcome::Refused
        } else {
            outcome
        };
        self.refused |= outcome == Outcome::Refused;
        if outcome.is_error().is_none() {
            self.bytes_out = Some(0);
        } else if sizes_results && !self.has_result {
            self.bytes_out.get_or_insert(0);
        }
        outcome
    }

    pub(super) fn add_attributes(mut self, outcome: Outcome, out: &mut Attributes) {
        let no_failure = if self.unfinished { "unfinished" } else { "ok" };
        out.set(keys::OPERATION, keys::EXECUTE_TOOL);
        out.name(keys::TOOL_NAME, std::mem::take(&mut self.name));
        out.set(keys::OUTCOME, outcome.channel().unwrap_or(no_failure));
        self.add_own_attributes(out);
    }

    /// All but the operation, name and outcome, which a framework's span has its own way to say.
    pub(super) fn add_own_attributes(self, out: &mut Attributes) {
        let method = self.is_remote().then_some(keys::TOOLS_CALL);
        out.maybe(keys::MCP_METHOD, method);
        out.name(keys::SERVER, self.server);
        out.name(keys::TOOL_CALL_ID, self.tool_call_id);
        out.set("turnscope.attempt", i64::from(self.attempt.unwrap_or(1)));
        out.count("turnscope.bytes_in", self.bytes_in);
        out.count("turnscope.bytes_out", self.bytes_out);
        out.count("turnscope.structured_bytes", self.structured_bytes);
        out.maybe("turnscope.label", self.label);
        out.maybe("turnscope.refused", self.refused.then_some(true));
        let exhausted = self.retries_exhausted.then_some(true);
        out.maybe("turnscope.retries_exhausted", exhausted);
        out.maybe("turnscope.verified", self.verified);
    }

    /// A call that ended gets a tool row. One that is open or goes on gets a `spans.v1` row.
    pub(crate) fn write_row(&self, base: &RowBase<'_>, out: &mut Vec<u8>) {
        let (position, mut outer_id, mut hash_digits) = (base.position, Hex::new(), Hex::new());
        let tool = Some(self.name.as_str().into());
        let side = Some(self.side.unwrap_or(Side::Client).as_str().into());
        let call_id = self.call_id.map(|id| hex(id, &mut outer_id));
        let call_id = Some(call_id.unwrap_or(base.span_id).into());
        let (server, label) = (text(&self.server), text(&self.label));
        let attempt = self.attempt.or(Some(1));
        let Some(ending) = base.ending.filter(|_| !self.unfinished) else {
            let row = SpanRow {
                tool,
                server,
                side,
                call_id,
                attempt,
                label,
                ..base.span_row("tool")
            };
            return row.write_line(SPANS, out);
        };

        let shas = position.shas().or(base.writer.default_shas);
        let within_run = |hash| measure::hash_within(position.run_id().unwrap_or_default(), hash);
        let args_hash =
            (self.args_hash).map(|hash| hash_digits.format(&within_run(hash).to_be_bytes()));
        let run = position.run.as_deref();
        let row = row!(
            base,
            ToolRow {
                tool,
                server,
                side,
                call_id,
                attempt,
                label,
                mcp_method: Some(keys::TOOLS_CALL.into()),
                latency_ms: base.latency_ms(),
                ok: Some(ending.outcome.channel().is_none()),
                is_error: ending.outcome.is_error(),
                error_channel: ending.outcome.channel().map(Text::from),
                bytes_in: self.bytes_in,
                bytes_out: self.bytes_out,
                structured_bytes: self.structured_bytes,
                prompt_sha: text(&shas.prompt),
                tools_sha: text(&self.tools_sha).or(text(&shas.tools)),
                conversation_id: run.and_then(|run| text(&run.inherited.conversation)),
                turn: position.turn,
                tool_call_id: text(&self.tool_call_id),
                args_hash: text(&args_hash),
                refused: Some(self.refused),
                retries_exhausted: Some(self.retries_exhausted),
                verified: self.verified,
            }
        );
        let is_own_file = |file: &String| Some(file.as_str()) == base.writer.file_fingerprint;
        let counted_by_caller = self.callers_files.iter().any(is_own_file);
        row.write_line(if counted_by_caller { SERVED } else { EVENTS }, out);
    }

    #[cfg(feature = "cli")]
    pub(crate) fn from_row(row: &crate::events::Row<'_>) -> Self {
        let shared = Self {
            name: row.tool().unwrap_or("unknown").into(),
            server: row.server().map(Into::into),
            // A row says `client` of an in-process tool too.
            side: row.side().filter(|&side| side != Side::Client),
            attempt: row.attempt(),
            label: row.label().map(str::to_owned),
            unfinished: true,
            ..Self::default()
        };
        let crate::events::Row::Tool(row) = row else {
            return shared;
        };
        Self {
            tool_call_id: super::position::owned(&row.tool_call_id),
            bytes_in: row.bytes_in,
            bytes_out: row.bytes_out,
            structured_bytes: row.structured_bytes,
            refused: row.refused == Some(true),
            retries_exhausted: row.retries_exhausted == Some(true),
            verified: row.verified,
            unfinished: false,
            ..shared
        }
    }
}
