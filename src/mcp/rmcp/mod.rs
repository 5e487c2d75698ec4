//! Wrappers for rmcp's clients and servers. This file has what both need.

mod asked;
mod client;
mod connection;
mod server;

use ::rmcp::model::{
    CallToolResponse, CallToolResult, ContentBlock, GetTaskResult, JsonObject, RequestMetaObject,
    ResultType, ServerResult,
};
use ::rmcp::{ErrorData, ServiceError};
use serde::{Serialize, Serializer};

pub use self::asked::{ClientService, ask_client, client_handler};
pub use self::client::{Client, client};
pub use self::connection::Connection;
pub use self::server::{Server, server};
use super::call::Call;
use super::json::Json;
use super::reply::{REFUSED, Reply, Verdict, classify};
use super::unfinished::Unfinished;
use crate::Outcome;
use crate::retry::{Failure, Refusal};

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
        ended(judge(result).0)
    }
}

impl Failure<CallToolResult> for ErrorData {
    fn outcome(result: &Result<CallToolResult, Self>) -> Outcome {
        ended(judge(result).0)
    }
}

/// A way for a request to end without a result.
trait Fault {
    fn verdict(&self) -> Verdict<'static>;
}

impl Fault for ErrorData {
    fn verdict(&self) -> Verdict<'static> {
        classify(Reply::Error {
            code: self.code.0.into(),
            refused: self.data.as_ref().is_some_and(|data| data[REFUSED] == true),
        })
    }
}

impl Fault for ServiceError {
    fn verdict(&self) -> Verdict<'static> {
        Verdict::Ended(match self {
            Self::McpError(error) => return error.verdict(),
            Self::Timeout { .. } => Outcome::Timeout,
            // rmcp gives up on a task or a round that the method it was asked for cannot follow.
            Self::Cancelled { .. }
            | Self::InputRequiredRoundsExceeded { .. }
            | Self::UnexpectedResponse => Outcome::Cancelled,
            _ => Outcome::Disconnected,
        })
    }
}

type Content<'a> = Option<&'a [ContentBlock]>;

/// A result, as the classifier wants to see it. Only tools have results that can mean failure.
trait Answer {
    fn judge(&self) -> (Verdict<'_>, Content<'_>);
}

impl Answer for CallToolResult {
    fn judge(&self) -> (Verdict<'_>, Content<'_>) {
        let reply = Reply::Result {
            result_type: None,
            is_error: self.is_error == Some(true),
            request_state: None,
            task_id: None,
        };
        (classify(reply), Some(&self.content))
    }
}

impl Answer for CallToolResponse {
    fn judge(&self) -> (Verdict<'_>, Content<'_>) {
        match self {
            Self::Complete(result) => result.judge(),
            Self::InputRequired(round) => {
                interim(&round.result_type, round.request_state.as_deref(), None)
            }
            Self::Task(handle) => interim(&handle.result_type, None, Some(&handle.task.task_id)),
            _ => (Verdict::Ended(Outcome::Ok), None),
        }
    }
}

impl Answer for ServerResult {
    fn judge(&self) -> (Verdict<'_>, Content<'_>) {
        match self {
            Self::CallToolResult(result) => result.judge(),
            Self::InputRequiredResult(round) => {
                interim(&round.result_type, round.request_state.as_deref(), None)
            }
            Self::CreateTaskResult(handle) => {
                interim(&handle.result_type, None, Some(&handle.task.task_id))
            }
            _ => (Verdict::Ended(Outcome::Ok), None),
        }
    }
}

fn interim<'a>(
    result_type: &'a ResultType,
    request_state: Option<&'a str>,
    task_id: Option<&'a str>,
) -> (Verdict<'a>, Content<'a>) {
    let reply = Reply::Result {
        result_type: Some(result_type.as_str().into()),
        is_error: false,
        request_state: request_state.map(Into::into),
        task_id: task_id.map(Into::into),
    };
    (classify(reply), None)
}

fn judge<'a>(reply: &'a Result<impl Answer, impl Fault>) -> (Verdict<'a>, Content<'a>) {
    match reply {
        Ok(answer) => answer.judge(),
        Err(fault) => (fault.verdict(), None),
    }
}

/// The outcome of a request other than a tool call.
fn outcome_of<T>(reply: &Result<T, impl Fault>) -> Outcome {
    reply
        .as_ref()
        .err()
        .map_or(Outcome::Ok, |fault| ended(fault.verdict()))
}

fn ended(verdict: Verdict<'_>) -> Outcome {
    match verdict {
        Verdict::Ended(outcome) => outcome,
        Verdict::NextRound(_) | Verdict::Task(_) => Outcome::Ok,
    }
}

fn report_task(unfinished: &Unfinished, polled: &GetTaskResult) {
    if polled.task.status().is_terminal()
        && let Ok(state) = serde_json::to_string(&polled.task)
    {
        unfinished.task_reported(&polled.task.task.task_id, Json::new(&state));
    }
}

fn write_caller(call: &Call, meta: &mut RequestMetaObject) {
    if let Some(carrier) = call.carrier() {
        super::context::write(carrier, meta);
    }
}

/// Absent arguments count as `{}`.
struct Arguments<'a>(Option<&'a JsonObject>);

impl Serialize for Arguments<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.unwrap_or(&JsonObject::new()).serialize(serializer)
    }
}
