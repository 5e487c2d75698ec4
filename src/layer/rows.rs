//! Turns spans into rows of the events file.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use opentelemetry::trace::SpanId;

use super::node::Ending;
use super::{Detail, ModelDetail, Node, RunDetail, Side, ToolDetail};
use crate::events::row::timestamp;
use crate::events::row::{EVENTS, RUNS, SERVED, SPANS};
use crate::events::write::journal::Lines;
use crate::events::{RunRow, SpanRow, Text, ToolRow};
use crate::hex::Hex;
use crate::{keys, measure};

/// Makes sure that the file has a record of `node` and its ancestors.
pub(crate) fn note(node: &Node, lines: &mut Lines) {
    if node.noted.swap(true, Relaxed) {
        return;
    }
    note_ancestors(node, lines);
    node.update(|live| write(node, &live.detail, None, lines));
}

pub(crate) fn end(node: &Node, detail: &Detail, ending: &Ending, lines: &mut Lines) {
    node.noted.store(true, Relaxed);
    match (detail, &node.place.run) {
        (Detail::Request(_), _) => return,
        (Detail::Tool(tool), Some(run)) if !tool.unfinished => {
            _ = run.tool_calls.fetch_add(1, Relaxed)
        }
        (Detail::Model(_), Some(run)) => _ = run.model_calls.fetch_add(1, Relaxed),
        _ => {}
    }
    note_ancestors(node, lines);
    write(node, detail, Some(ending), lines);
}

fn note_ancestors(node: &Node, lines: &mut Lines) {
    if let Some(parent) = &node.place.parent {
        note(parent, lines);
    }
}

fn write(node: &Node, detail: &Detail, ending: Option<&Ending>, lines: &mut Lines) {
    let span = Spelled::new(node, ending);
    match (detail, ending) {
        (Detail::Run(run), _) => span.run(run, lines),
        (Detail::Turn, _) => span.span_row("turn").write_line(SPANS, lines.span_row()),
        (Detail::Model(model), _) => span.model(model, lines),
        (Detail::Tool(tool), Some(ending)) if !tool.unfinished => span.tool(tool, ending, lines),
        (Detail::Tool(tool), _) => span.open_tool(tool, lines),
        (Detail::Request(_), _) => {}
    }
}

/// A node's ids and start as text, for a row to borrow.
struct Spelled<'a> {
    node: &'a Node,
    ending: Option<&'a Ending>,
    ts: String,
    trace_id: Hex<32>,
    span_id: Hex<16>,
    parent_id: Option<Hex<16>>,
    ancestor_id: Option<Hex<16>>,
}

/// A row with the keys that every kind of span has.
macro_rules! placed {
    ($span:expr, $row:ident { $($own:tt)* }) => {{
        let (span, node) = ($span, $span.node);
        let run = node.place.run.as_deref();
        $row {
            ts: Some(span.ts.as_str().into()),
            start_us: node.place.start.duration_since(UNIX_EPOCH).ok().map(|since| since.as_micros() as u64),
            latency_ms: span.ending.map(|ending| millis(ending.took)),
            error_type: span.ending.and_then(|ending| text(&ending.error_type)),
            run_id: run.and_then(|run| text(&run.id)),
            tenant: run.and_then(|run| text(&run.heritage.tenant)),
            trace_id: Some((*span.trace_id).into()),
            span_id: Some((*span.span_id).into()),
            parent_span_id: text(&span.parent_id),
            ancestor_span_id: text(&span.ancestor_id),
            sampled: Some(node.ids.is_sampled()),
            service: Some(node.recorder.service.as_str().into()),
            writer: Some(node.recorder.writer.as_str().into()),
            $($own)*
        }
    }};
}

impl<'a> Spelled<'a> {
    fn new(node: &'a Node, ending: Option<&'a Ending>) -> Self {
        Self {
            node,
            ending,
            ts: timestamp(node.place.start),
            trace_id: Hex::new(&node.ids.trace_id().to_bytes()),
            span_id: span_hex(node.ids.span_id()),
            parent_id: node.place.parent_id.map(span_hex),
            ancestor_id: node.place.ancestor_id.map(span_hex),
        }
    }

    fn outcome(&self) -> Option<Text<'static>> {
        self.ending.map(|ending| ending.outcome.word().into())
    }

    fn run(&self, detail: &RunDetail, lines: &mut Lines) {
        let Some(run) = &self.node.place.run else {
            return;
        };
        let (shas, ended, evaluation) = (
            self.node.shas(),
            self.ending.is_some(),
            detail.evaluation.as_ref(),
        );
        let row = placed!(
            self,
            RunRow {
                event: Some(if ended { "end" } else { "start" }.into()),
                agent: Some(detail.agent.as_str().into()),
                goal: text(&detail.goal),
                conversation_id: text(&run.heritage.conversation),
                user_id: text(&run.heritage.user),
                parent_run_id: text(&run.parent_id),
                server: text(&detail.server),
                prompt_sha: text(&shas.prompt),
                tools_sha: text(&shas.tools),
                outcome: self.outcome(),
                turns: ended.then(|| run.turns.load(Relaxed)),
                tool_calls: ended.then(|| run.tool_calls.load(Relaxed)),
                model_calls: ended.then(|| run.model_calls.load(Relaxed)),
                eval_name: evaluation.map(|evaluation| evaluation.name.as_str().into()),
                eval_score: evaluation.map(|evaluation| evaluation.score),
                eval_verdict: evaluation.map(|evaluation| evaluation.verdict.as_str().into()),
                ..RunRow::default()
            }
        );
        row.write_line(RUNS, lines.span_row());
    }

    fn span_row(&self, kind: &'static str) -> SpanRow<'_> {
        placed!(
            self,
            SpanRow {
                event: Some(if self.ending.is_some() { "end" } else { "open" }.into()),
                kind: Some(kind.into()),
                turn: self.node.place.turn,
                outcome: self.outcome(),
                ..SpanRow::default()
            }
        )
    }

    fn model(&self, model: &ModelDetail, lines: &mut Lines) {
        let row = SpanRow {
            purpose: text(&model.purpose),
            provider: text(&model.provider),
            model: text(&model.model),
            finish_reason: text(&model.finish_reason),
            input_tokens: model.usage.input,
            output_tokens: model.usage.output,
            cached_tokens: model.usage.cached,
            cache_write_tokens: model.usage.cache_write,
            reasoning_tokens: model.usage.reasoning,
            first_chunk_ms: model.first_chunk_ms,
            ..self.span_row("model_call")
        };
        row.write_line(SPANS, lines.span_row());
    }

    fn open_tool(&self, tool: &ToolDetail, lines: &mut Lines) {
        let call_id = tool.call_id.map(span_hex);
        let row = SpanRow {
            tool: Some(tool.name.as_str().into()),
            server: text(&tool.server),
            side: Some(tool.side.unwrap_or(Side::Client).as_str().into()),
            call_id: Some(call_id.as_deref().unwrap_or(&self.span_id).into()),
            attempt: tool.attempt.or(Some(1)),
            label: text(&tool.label),
            ..self.span_row("tool")
        };
        row.write_line(SPANS, lines.span_row());
    }

    fn tool(&self, tool: &ToolDetail, ending: &Ending, lines: &mut Lines) {
        let (run, shas) = (self.node.place.run.as_deref(), self.node.shas());
        let call_id = tool.call_id.map(span_hex);
        let run_id = run.and_then(|run| run.id.as_deref()).unwrap_or_default();
        let args_hash = tool
            .args_hash
            .map(|hash| Hex::<16>::new(&measure::hash_within(run_id, hash).to_be_bytes()));
        let row = placed!(
            self,
            ToolRow {
                mcp_method: Some(keys::TOOLS_CALL.into()),
                tool: Some(tool.name.as_str().into()),
                ok: Some(ending.outcome.channel().is_none()),
                is_error: ending.outcome.is_error(),
                error_channel: ending.outcome.channel().map(Text::from),
                bytes_in: tool.bytes_in,
                bytes_out: tool.bytes_out,
                structured_bytes: tool.structured_bytes,
                prompt_sha: text(&shas.prompt),
                tools_sha: text(&tool.tools_sha).or(text(&shas.tools)),
                conversation_id: run.and_then(|run| text(&run.heritage.conversation)),
                turn: self.node.place.turn,
                attempt: tool.attempt.or(Some(1)),
                server: text(&tool.server),
                side: Some(tool.side.unwrap_or(Side::Client).as_str().into()),
                call_id: Some(call_id.as_deref().unwrap_or(&self.span_id).into()),
                args_hash: text(&args_hash),
                label: text(&tool.label),
                refused: Some(tool.refused),
                retries_exhausted: Some(tool.retries_exhausted),
                verified: tool.verified,
                ..ToolRow::default()
            }
        );
        let own_file = self.node.recorder.file_fingerprint();
        let counted_by_caller = tool
            .callers_files
            .iter()
            .any(|file| Some(file.as_str()) == own_file);
        row.write_line(
            if counted_by_caller { SERVED } else { EVENTS },
            lines.span_row(),
        );
    }
}

fn text(value: &Option<impl std::ops::Deref<Target = str>>) -> Option<Text<'_>> {
    value.as_deref().map(Text::from)
}

fn span_hex(id: SpanId) -> Hex<16> {
    Hex::new(&id.to_bytes())
}

/// Milliseconds, to the microsecond.
pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
