//! The words of a span's line in a waterfall. They hold users' text, unescaped.

use std::fmt;

use super::node::{Kind, Node, State};
use crate::events::row::{EvalRow, Row, RunRow, Side, SpanRow, ToolRow};
use crate::events::show::{Clock, Millis};

impl Node {
    /// Which span it is, such as `agent.turn 2` or `tool.Read → files`.
    pub fn title(&self) -> String {
        let which = match (&self.row, self.kind) {
            (Row::Run(row), _) => row.agent.as_deref().map(str::to_owned),
            (row, Kind::Turn) => row.turn().map(|turn| turn.to_string()),
            (Row::Span(row), Kind::ModelCall) => row.model.as_deref().map(str::to_owned),
            (Row::Span(row), Kind::Wait) => row.reason.as_deref().map(str::to_owned),
            (row, Kind::Served) if row.side() == Some(Side::Proxy) => Some("(proxy)".into()),
            (_, Kind::Served) => Some("(server)".into()),
            _ => None,
        };
        let server = self.row.server().filter(|_| self.kind != Kind::Served);
        let server = server.map(|server| format!("→ {server}"));
        join([Some(self.name()), which, server], " ")
    }

    /// What else is known of it: the goal, attributes and evaluations, the model that answered
    /// and its tokens, or a label and attempt.
    pub fn details(&self) -> String {
        match (&self.row, self.kind) {
            (Row::Run(row), _) => run_details(row, &self.evaluations),
            (Row::Span(row), Kind::ModelCall) => model_details(row),
            (row, Kind::ToolCall) => {
                let verified = matches!(row, Row::Tool(row) if row.verified == Some(true));
                let parts = [
                    row.label().map(str::to_owned),
                    retry(row.attempt()),
                    verified.then(|| "verified".into()),
                ];
                join(parts, ", ")
            }
            _ => String::new(),
        }
    }

    /// What went wrong with it, or that it has not ended; empty if it ended well.
    pub fn trouble(&self) -> String {
        let end = match (self.state, self.kind) {
            (State::Running, Kind::Run) => Some(match self.latency_ms {
                Some(ms) => format!("running for {}", Clock(ms)),
                None => "running".into(),
            }),
            (State::Running, Kind::Wait) => Some("waiting".into()),
            (State::Running, _) => Some("running".into()),
            (State::Open, Kind::Run) => Some("never ended".into()),
            (State::Open, _) => Some("in flight".into()),
            (State::StandIn, _) => Some("in flight, known only from its server".into()),
            (State::Ended, _) => self.failure().map(|how| match self.row.error_type() {
                // These types say no more than the channel and the flags below.
                Some(kind) if ![how, "tool_error", "refused"].contains(&kind) => {
                    format!("✗ {how} ({kind})")
                }
                _ => format!("✗ {how}"),
            }),
        };
        let flag = |words: &str, is_set: fn(&ToolRow<'_>) -> bool| {
            let set = matches!(&self.row, Row::Tool(row) if is_set(row));
            set.then(|| words.to_owned())
        };
        let parts = [
            end,
            flag("refused", |row| row.refused == Some(true)),
            flag("retries exhausted", |row| {
                row.retries_exhausted == Some(true)
            }),
            flag("verification failed", |row| row.verified == Some(false)),
        ];
        let failed = self.evaluations.iter().filter(|row| row.failed());
        let failed = failed.map(|row| Some(format!("✗ {row}")));
        join(parts.into_iter().chain(failed), ", ")
    }
}

/// Shows it as `evaluation NAME SCORE VERDICT`, with the parts that it has.
impl fmt::Display for EvalRow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.name.as_deref().map(str::to_owned),
            self.score.map(|score| score.to_string()),
            self.verdict.as_deref().map(str::to_owned),
        ];
        write!(f, "evaluation {}", join(parts, " "))
    }
}

fn run_details(row: &RunRow<'_>, evaluations: &[EvalRow<'_>]) -> String {
    let goal = row.goal.as_deref().map(|goal| format!("\"{goal}\""));
    let attributes = row.attributes.iter().flat_map(|all| all.iter());
    let attributes = attributes.map(|(key, value)| format!("{key}={value}"));
    let passed = evaluations.iter().filter(|row| !row.failed());
    let parts = goal.into_iter().chain(attributes);
    join(parts.chain(passed.map(EvalRow::to_string)).map(Some), ", ")
}

fn model_details(row: &SpanRow<'_>) -> String {
    let answered_by = row.response_model.as_deref();
    let answered_by = answered_by.filter(|&model| Some(model) != row.model.as_deref());
    let cached = row.cached_tokens.filter(|&tokens| tokens > 0);
    let is_limit = |reason: &&str| {
        ["length", "max_tokens", "max_output_tokens", "MAX_TOKENS"].contains(reason)
    };
    let limit = row.finish_reason.as_deref().filter(is_limit);
    let parts = [
        row.purpose.as_deref().map(str::to_owned),
        retry(row.attempt),
        answered_by.map(|model| format!("answered by {model}")),
        row.input_tokens.map(|tokens| format!("{tokens} tokens in")),
        cached.map(|tokens| format!("{tokens} of them cached")),
        row.output_tokens.map(|tokens| format!("{tokens} out")),
        row.first_chunk_ms
            .map(|ms| format!("first chunk {}", Millis(ms))),
        limit.map(|_| "cut off at its token limit".to_owned()),
    ];
    join(parts, ", ")
}

fn retry(attempt: Option<u32>) -> Option<String> {
    let attempt = attempt.filter(|&attempt| attempt > 1)?;
    Some(format!("attempt {attempt}"))
}

/// Joins the parts that are there and not empty.
pub(super) fn join(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> String {
    let parts = parts.into_iter().flatten().filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join(separator)
}
