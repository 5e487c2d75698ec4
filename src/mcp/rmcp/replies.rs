//! What rmcp's results and errors mean for a call.

use rmcp::model::{
    CallToolResponse, CallToolResult, GetTaskResult, JsonObject, ServerResult, TaskPayload,
};
use rmcp::{ErrorData, ServiceError};
use serde::Deserialize;
use serde_json::Value;

use crate::mcp::reply::{REFUSED, Reply, ToolOutput};
use crate::mcp::unfinished::Unfinished;
use crate::retry::{Failure, Refusal};
use crate::{Outcome, ToolCall, measure};

/// A handler that returns this is recorded as having refused the call, on every side.
impl From<Refusal> for ErrorData {
    fn from(refusal: Refusal) -> Self {
        let data = serde_json::json!({ REFUSED: true });
        Self::invalid_params(refusal.to_string(), Some(data))
    }
}

impl From<Refusal> for ServiceError {
    fn from(refusal: Refusal) -> Self {
        Self::McpError(refusal.into())
    }
}

impl Failure<CallToolResult> for ServiceError {
    fn outcome(result: &Result<CallToolResult, Self>) -> Outcome {
        classify(result).outcome()
    }
}

impl Failure<CallToolResult> for ErrorData {
    fn outcome(result: &Result<CallToolResult, Self>) -> Outcome {
        classify(result).outcome()
    }
}

/// A way for a request to end without a result.
pub(super) trait RequestError {
    fn outcome(&self) -> Outcome;
}

impl RequestError for ErrorData {
    fn outcome(&self) -> Outcome {
        let refused = self.data.as_ref().is_some_and(|data| data[REFUSED] == true);
        Reply::error(self.code.0.into(), refused).outcome()
    }
}

impl RequestError for ServiceError {
    fn outcome(&self) -> Outcome {
        match self {
            Self::McpError(error) => RequestError::outcome(error),
            Self::Timeout { .. } => Outcome::Timeout,
            // rmcp gives up on a task or a round that the method it was asked for cannot follow.
            Self::Cancelled { .. }
            | Self::InputRequiredRoundsExceeded { .. }
            | Self::UnexpectedResponse => Outcome::Cancelled,
            _ => Outcome::Disconnected,
        }
    }
}

impl ToolOutput for CallToolResult {
    fn record(&self, call: &ToolCall) {
        call.result(&self.content);
        if let Some(structured) = &self.structured_content {
            call.structured_bytes(measure::size(structured));
        }
    }
}

/// One of rmcp's types for the result of a tool call.
pub(super) trait ToolReply {
    fn classify(&self) -> Reply<'_>;
}

impl ToolReply for CallToolResult {
    fn classify(&self) -> Reply<'_> {
        Reply::result(self.is_error == Some(true), self)
    }
}

impl ToolReply for CallToolResponse {
    fn classify(&self) -> Reply<'_> {
        match self {
            Self::Complete(result) => result.classify(),
            Self::InputRequired(round) => next_round(round.request_state.as_deref()),
            Self::Task(handle) => Reply::Task(handle.task.task_id.as_str().into()),
            _ => Reply::Final(Outcome::Ok, None),
        }
    }
}

impl ToolReply for ServerResult {
    fn classify(&self) -> Reply<'_> {
        match self {
            Self::CallToolResult(result) => result.classify(),
            Self::InputRequiredResult(round) => next_round(round.request_state.as_deref()),
            Self::CreateTaskResult(handle) => Reply::Task(handle.task.task_id.as_str().into()),
            _ => Reply::Final(Outcome::Ok, None),
        }
    }
}

fn next_round(request_state: Option<&str>) -> Reply<'_> {
    Reply::InputRequired(request_state.map(Into::into))
}

pub(super) fn classify(reply: &Result<impl ToolReply, impl RequestError>) -> Reply<'_> {
    match reply {
        Ok(result) => result.classify(),
        Err(error) => Reply::Final(error.outcome(), None),
    }
}

/// The outcome of a request other than a tool call.
pub(super) fn outcome_of<T>(reply: &Result<T, impl RequestError>) -> Outcome {
    reply
        .as_ref()
        .err()
        .map_or(Outcome::Ok, RequestError::outcome)
}

/// Ends the tool call that began a task, if the reply to `tasks/get` tells its outcome.
pub(super) fn report_task(
    unfinished: &Unfinished,
    task_id: &str,
    polled: Result<&GetTaskResult, &impl RequestError>,
) {
    let reply = match polled.map(|polled| &polled.task.payload) {
        Err(error) => return unfinished.poll_failed(task_id, error.outcome()),
        Ok(TaskPayload::Completed { result }) => {
            Reply::result(result.get("isError") == Some(&Value::Bool(true)), result)
        }
        Ok(TaskPayload::Failed { error }) => {
            let error = ErrorData::deserialize(error);
            Reply::Final(error.map_or(Outcome::Error, |error| error.outcome()), None)
        }
        Ok(TaskPayload::Cancelled) => Reply::Final(Outcome::Cancelled, None),
        Ok(_) => return,
    };
    unfinished.task_ended(task_id, reply);
}

/// A task's result, which rmcp leaves untyped.
impl ToolOutput for JsonObject {
    fn record(&self, call: &ToolCall) {
        self.get("content").inspect(|content| call.result(content));
        call.structured_bytes(self.get("structuredContent").and_then(measure::size));
    }
}
