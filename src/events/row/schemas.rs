//! The row type of each schema. A schema's keys are listed once, for reading and writing.

use serde::Deserialize;

use super::field::{FieldValue, read_field};
use super::text::{Text, TextMap};
use super::value::{JsonValue, Plain};

/// Declares a row type, and how it is written after its schema tag. A key `as Plain` never holds
/// a user's text.
macro_rules! row {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $ty:ty $(as $form:ident)?,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        #[non_exhaustive]
        pub struct $name<'a> {
            $(
                $(#[$field_doc])*
                #[serde(deserialize_with = "read_field")]
                pub $field: Option<$ty>,
            )*
        }

        impl<'a> $name<'a> {
            /// Each key with the type of its value.
            #[cfg(feature = "cli")]
            #[doc(hidden)]
            pub const KEYS: &'static [(&'static str, super::field::ValueType)] =
                &[$((stringify!($field), <$ty as FieldValue<'a>>::TYPE),)*];

            /// The same row, no longer borrowed from its line.
            pub fn into_owned(self) -> $name<'static> {
                $name { $($field: self.$field.map(FieldValue::into_owned),)* }
            }

            // Most keys of a kind of span are null, which inlining settles at compile time.
            #[inline(always)]
            pub(crate) fn write_line(self, schema: &str, out: &mut Vec<u8>) {
                let Self { $($field,)* } = self;
                out.extend_from_slice(b"{\"schema\":\"");
                out.extend_from_slice(schema.as_bytes());
                out.push(b'"');
                $(
                    if let Some(value) = $field {
                        let value = &value;
                        out.extend_from_slice(concat!(",\"", stringify!($field), "\":").as_bytes());
                        $(let value = $form(value);)?
                        value.write_json(out);
                    } else {
                        out.extend_from_slice(concat!(",\"", stringify!($field), "\":null").as_bytes());
                    }
                )*
                out.extend_from_slice(b"}\n");
            }
        }
    };
}

/// Declares a row about a span: its own keys, then those that place it in its run and trace.
macro_rules! span_row {
    ($(#[$doc:meta])* $name:ident { $($own:tt)* }) => {
        row! {
            $(#[$doc])*
            $name {
                $($own)*
                /// The run that the span belongs to.
                run_id: Text<'a>,
                /// The start in microseconds since 1970.
                start_us: u64,
                /// The trace id, in hex.
                trace_id: Text<'a> as Plain,
                /// The span id, in hex.
                span_id: Text<'a> as Plain,
                /// The parent's span id, in hex.
                parent_span_id: Text<'a> as Plain,
                /// The span id of the nearest ancestor that has a row.
                ancestor_span_id: Text<'a> as Plain,
                /// Whether the span was meant for export.
                sampled: bool,
                /// The service that wrote the row.
                service: Text<'a>,
                /// A random id of the process that wrote the row.
                writer: Text<'a> as Plain,
                /// The run's tenant.
                tenant: Text<'a>,
                /// As the `error.type` attribute.
                error_type: Text<'a>,
            }
        }
    };
}

pub(crate) const EVENTS: &str = "events.v1";
pub(crate) const SERVED: &str = "served.v1";
pub(crate) const RUNS: &str = "runs.v1";
pub(crate) const SPANS: &str = "spans.v1";
pub(crate) const EVALS: &str = "evals.v1";
pub(crate) const ALERTS: &str = "alerts.v1";

span_row! {
    /// A tool call that ended: `events.v1` or `served.v1`.
    ToolRow {
        /// `tools/call`.
        mcp_method: Text<'a> as Plain,
        /// The start, as RFC 3339.
        ts: Text<'a> as Plain,
        /// The tool's name.
        tool: Text<'a>,
        /// How long the call took.
        latency_ms: f64,
        /// Whether the call gave a result without `isError`.
        ok: bool,
        /// The result's `isError`; none where no result came.
        is_error: bool,
        /// `tool_result`, `protocol`, `crash`, `transport` or `cancelled`.
        error_channel: Text<'a>,
        /// Compact JSON length of the arguments.
        bytes_in: u64,
        /// Compact JSON length of the result's content.
        bytes_out: u64,
        /// SHA-256 of the prompt.
        prompt_sha: Text<'a>,
        /// SHA-256 of the tool list.
        tools_sha: Text<'a>,
        /// The run's conversation.
        conversation_id: Text<'a>,
        /// The turn, from 0.
        turn: u32,
        /// The attempt, from 1.
        attempt: u32,
        /// The MCP server; none for an in-process tool.
        server: Text<'a>,
        /// `client`, `proxy` or `server`.
        side: Text<'a> as Plain,
        /// Shared by all sides of the call: the outermost side's span id.
        call_id: Text<'a> as Plain,
        /// Equal for equal arguments within a run.
        args_hash: Text<'a> as Plain,
        /// A short text from the harness, such as a path.
        label: Text<'a>,
        /// Whether policy refused the call before its effect.
        refused: bool,
        /// Whether this was the last attempt allowed, and failed.
        retries_exhausted: bool,
        /// The outcome of a verification step.
        verified: bool,
        /// Compact JSON length of the result's `structuredContent`.
        structured_bytes: u64,
        /// The id that the model gave the call.
        tool_call_id: Text<'a>,
    }
}

span_row! {
    /// A run's start, or its completion marker: `runs.v1`.
    RunRow {
        /// `start` or `end`.
        event: Text<'a> as Plain,
        /// The run's start, as RFC 3339.
        ts: Text<'a> as Plain,
        /// The agent's name.
        agent: Text<'a>,
        /// The redacted goal.
        goal: Text<'a>,
        /// The run's conversation.
        conversation_id: Text<'a>,
        /// The user that the run serves.
        user_id: Text<'a>,
        /// For a sub-agent, the run that it works for.
        parent_run_id: Text<'a>,
        /// For a proxy's run, the server behind it.
        server: Text<'a>,
        /// SHA-256 of the prompt.
        prompt_sha: Text<'a>,
        /// SHA-256 of the tool list.
        tools_sha: Text<'a>,
        /// How long the run took.
        latency_ms: f64,
        /// `ok`, `error`, `crash` or `cancelled`.
        outcome: Text<'a> as Plain,
        /// How many turns this writer started.
        turns: u32,
        /// How many tool rows this writer wrote for the run before the marker.
        tool_calls: u64,
        /// How many model calls this writer recorded for the run before the marker.
        model_calls: u64,
        /// What the last evaluation judged.
        eval_name: Text<'a>,
        /// Its score.
        eval_score: f64,
        /// Its verdict.
        eval_verdict: Text<'a>,
        /// The run's own attributes, redacted. `case` names a test case.
        attributes: TextMap<'a>,
        /// Each tool's name, with a short SHA-256 of its definition.
        tool_shas: TextMap<'a>,
    }
}

span_row! {
    /// A turn, model call or wait that ended, or notice of a span that is still open: `spans.v1`.
    SpanRow {
        /// `open` or `end`.
        event: Text<'a> as Plain,
        /// `turn`, `model_call`, `wait` or `tool`.
        kind: Text<'a> as Plain,
        /// The start, as RFC 3339.
        ts: Text<'a> as Plain,
        /// The turn, from 0.
        turn: u32,
        /// How long the span took.
        latency_ms: f64,
        /// `ok`, `error`, `crash` or `cancelled`.
        outcome: Text<'a> as Plain,
        /// The tool's name.
        tool: Text<'a>,
        /// The tool's MCP server.
        server: Text<'a>,
        /// `client`, `proxy` or `server`.
        side: Text<'a> as Plain,
        /// Shared by all sides of a tool call.
        call_id: Text<'a> as Plain,
        /// The attempt of a tool call or model call, from 1.
        attempt: u32,
        /// The tool call's label.
        label: Text<'a>,
        /// Why the model was called.
        purpose: Text<'a>,
        /// The model's provider.
        provider: Text<'a>,
        /// The model that was requested.
        model: Text<'a>,
        /// Why the model stopped, in the provider's word.
        finish_reason: Text<'a>,
        /// All input tokens, cached ones included.
        input_tokens: u64,
        /// All output tokens, reasoning ones included.
        output_tokens: u64,
        /// Input tokens read from the provider's cache.
        cached_tokens: u64,
        /// Input tokens written to the provider's cache.
        cache_write_tokens: u64,
        /// Output tokens spent on reasoning.
        reasoning_tokens: u64,
        /// Time to the first chunk of a streamed reply.
        first_chunk_ms: f64,
        /// The model that answered.
        response_model: Text<'a>,
        /// The provider's id of the reply.
        response_id: Text<'a>,
        /// The reply's HTTP status.
        http_status: u32,
        /// How many tool calls the reply asked for.
        tool_calls_asked: u32,
        /// Those of `cache_write_tokens` that are kept for an hour.
        cache_write_1h_tokens: u64,
        /// The size of the system prompt.
        system_bytes: u64,
        /// A keyed hash of the system prompt. The hashes are comparable within a run.
        system_hash: Text<'a>,
        /// The size of the tool definitions.
        tools_bytes: u64,
        /// A keyed hash of the tool definitions.
        tools_hash: Text<'a>,
        /// How many messages were sent.
        messages: u32,
        /// The size of the messages.
        messages_bytes: u64,
        /// A keyed hash of all the messages.
        messages_hash: Text<'a>,
        /// A keyed hash of as many of the first messages as the run's previous call sent.
        prefix_hash: Text<'a>,
        /// What a wait was for, such as `approval` or `rate_limit`.
        reason: Text<'a>,
    }
}

span_row! {
    /// An evaluation of a run: `evals.v1`. Its `parent_span_id` is the run's span.
    EvalRow {
        /// When it was recorded, as RFC 3339.
        ts: Text<'a> as Plain,
        /// What it judged.
        name: Text<'a>,
        /// Its score.
        score: f64,
        /// Its verdict. `fail`, in any case of letters, fails the run.
        verdict: Text<'a>,
    }
}

impl ToolRow<'_> {
    /// The values of `error_channel`.
    pub const ERROR_CHANNELS: [&'static str; 5] =
        ["tool_result", "protocol", "crash", "transport", "cancelled"];
}

impl EvalRow<'_> {
    /// Whether this evaluation fails its run.
    pub fn failed(&self) -> bool {
        let verdict = self.verdict.as_deref();
        verdict.is_some_and(|verdict| verdict.eq_ignore_ascii_case("fail"))
    }
}

impl<'a> RunRow<'a> {
    /// The evaluation in the `eval_*` keys. It counts only for a run with no `evals.v1` row.
    pub fn last_evaluation(&self) -> Option<EvalRow<'a>> {
        let is_given =
            self.eval_name.is_some() || self.eval_score.is_some() || self.eval_verdict.is_some();
        is_given.then(|| EvalRow {
            name: self.eval_name.clone(),
            score: self.eval_score,
            verdict: self.eval_verdict.clone(),
            run_id: self.run_id.clone(),
            trace_id: self.trace_id.clone(),
            parent_span_id: self.span_id.clone(),
            ..EvalRow::default()
        })
    }
}

row! {
    /// An alert: `alerts.v1`.
    AlertRow {
        /// When it was raised, as RFC 3339.
        ts: Text<'a> as Plain,
        /// What happened, such as `export_failing`.
        kind: Text<'a> as Plain,
        /// The cause, in words.
        message: Text<'a>,
        /// How many spans it concerns.
        spans: u64,
        /// For `telemetry_gap`, the run whose evidence is incomplete.
        run_id: Text<'a>,
        /// The service that wrote the row.
        service: Text<'a>,
        /// A random id of the process that wrote the row.
        writer: Text<'a> as Plain,
    }
}
