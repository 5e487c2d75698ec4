//! The way back from a row of any kind to a record.

use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanContext, SpanId};

use super::annotations::Annotations;
use super::detail::Detail;
use super::ended::Record;
use super::evaluation::EvaluationRecord;
use super::model_call::ModelCallRecord;
use super::outcome::{Ending, Outcome};
use super::position::{Position, owned};
use super::run::RunRecord;
use super::run_context::{Inherited, RunContext, Shas};
use super::tool_call::ToolCallRecord;
use super::wait::WaitRecord;
use crate::events::{Kind, Node, Row, RunRow, State};
use crate::keys;

const UNFINISHED: &str = "unfinished";

impl Record {
    /// `run` is the row of the nearest run around `node`. None if it has no time that OTLP can carry.
    pub(crate) fn from_node(
        node: &Node,
        run: Option<&RunRow<'_>>,
        ids: SpanContext,
        parent_id: Option<SpanId>,
    ) -> Option<Self> {
        let since_1970 = |us: u64| us.checked_mul(1000).map(Duration::from_nanos);
        let (start, end) = (since_1970(node.start_us?)?, since_1970(node.end_us()?)?);
        let mut annotations = Annotations::default();
        let by_key = &mut annotations.attributes;
        by_key.push(KeyValue::new("turnscope.replayed", true));
        let (outcome, error_type) = if node.state == State::Ended {
            let (failure, error_type) = (node.failure(), node.row.error_type());
            // Another tool's row gives only the channel, which does not say why.
            let kind = failure.map(|failure| error_type.unwrap_or(failure).to_owned().into());
            (Outcome::from_row(failure, error_type), kind)
        } else {
            by_key.push(KeyValue::new(keys::OUTCOME, UNFINISHED));
            (Outcome::Cancelled, Some(UNFINISHED.into()))
        };
        Some(Self {
            position: Position {
                ids,
                parent_id,
                parent_is_remote: node.kind == Kind::Served,
                ancestor_id: None,
                run: Some(Arc::new(run_context(&node.row, run))),
                turn: node.row.turn(),
                start: UNIX_EPOCH + start,
            },
            detail: match (&node.row, node.kind) {
                (Row::Run(row), _) => {
                    let each = |row| EvaluationRecord::from_row(row, UNIX_EPOCH + end);
                    let evaluations = node.evaluations.iter().filter_map(each).collect();
                    Detail::Run(Box::new(RunRecord::from_row(row, evaluations)))
                }
                (Row::Span(row), Kind::Wait) => Detail::Wait(WaitRecord::from_row(row)),
                (_, Kind::Turn) => Detail::Turn,
                (Row::Span(row), Kind::ModelCall) => {
                    Detail::ModelCall(Box::new(ModelCallRecord::from_row(row)))
                }
                (row, _) => Detail::ToolCall(ToolCallRecord::from_row(row)),
            },
            ending: Ending {
                outcome,
                error_type,
                took: end - start,
            },
            annotations,
        })
    }
}

fn run_context(row: &Row<'_>, run: Option<&RunRow<'_>>) -> RunContext {
    // A server is not told who the user is.
    let none = RunRow::default();
    let run = run.filter(|run| run.writer.as_deref() == row.writer());
    let run = run.unwrap_or(&none);
    RunContext {
        id: row.run_id().map(Arc::from),
        inherited: Inherited {
            tenant: row.tenant().map(Arc::from),
            conversation: owned(match row {
                Row::Tool(call) => &call.conversation_id,
                _ => &run.conversation_id,
            }),
            user: owned(&run.user_id),
            attributes: (run.attributes.iter().flat_map(|all| all.iter()))
                .map(|(key, value)| KeyValue::new(key.to_owned(), value.to_owned()))
                .collect(),
        },
        shas: Mutex::new(Shas {
            prompt: owned(&run.prompt_sha),
            tools: owned(&run.tools_sha),
        }),
        ..RunContext::default()
    }
}
