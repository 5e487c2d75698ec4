//! What a reply means for the call that it answers. Its text never decides that.

use std::borrow::Cow;

use super::json::Json;
use crate::{Outcome, ToolCall};

/// The key in a JSON-RPC error's `data` by which a server says that it did nothing.
pub(super) const REFUSED: &str = "refusedBeforeEffect";
/// What Python's client takes for `true`.
const TRUE: [&str; 7] = ["true", "1", "1.0", "yes", "y", "on", "t"];

/// A tool's result, in the form that one side has it in.
pub(super) trait ToolOutput {
    /// Records its `content`, and the size of its `structuredContent`.
    fn record(&self, call: &ToolCall);
}

#[derive(Clone)]
pub(super) enum Reply<'a> {
    Final(Outcome, Option<&'a dyn ToolOutput>),
    /// The client may send the request again, with this `requestState`.
    InputRequired(Option<Cow<'a, str>>),
    /// The outcome will come as the state of this task.
    Task(Cow<'a, str>),
}

impl<'a> Reply<'a> {
    pub(super) fn result(is_error: bool, output: &'a dyn ToolOutput) -> Self {
        let outcome = if is_error {
            Outcome::Error
        } else {
            Outcome::Ok
        };
        Self::Final(outcome, Some(output))
    }

    /// The outcome of the one request, even if its call goes on.
    pub(super) fn outcome(&self) -> Outcome {
        match self {
            Self::Final(outcome, _) => *outcome,
            Self::InputRequired(_) | Self::Task(_) => Outcome::Ok,
        }
    }

    /// Reads a response, or a finished task. None if the official clients could not read it either.
    pub(super) fn read(response: &'a Json<'a>) -> Option<Self> {
        let error = read_error(&response["error"]).map(|outcome| Self::Final(outcome, None));
        error.or_else(|| Self::read_result(&response["result"]))
    }

    fn read_result(result: &'a Json<'a>) -> Option<Self> {
        // Revision 2025-11-25 has no `resultType`, and nests the handle of a task.
        let task_id = match result["resultType"].string().as_deref() {
            Some("input_required") => {
                return Some(Self::InputRequired(result["requestState"].string()));
            }
            Some("task") => result["taskId"].string(),
            Some(_) => None,
            None => result["task"]["taskId"].string(),
        };
        let flag = result["isError"].scalar();
        let is_error = TRUE.iter().any(|word| flag.eq_ignore_ascii_case(word));
        let finished = || result.is_object().then(|| Self::result(is_error, result));
        task_id.map(Self::Task).or_else(finished)
    }

    /// Reads the state of a task, if it tells how the task's call ended.
    pub(super) fn read_task(state: &'a Json<'a>) -> Option<Self> {
        let outcome = match &*state["status"].string()? {
            // Under 2025-11-25 the result is not here, but follows by `tasks/result`.
            "completed" => return Self::read_result(&state["result"]),
            // Under 2025-11-25 there is no `error`, and `isError` results fail a task too.
            "failed" => read_error(&state["error"]).unwrap_or(Outcome::Error),
            "cancelled" => Outcome::Cancelled,
            _ => return None,
        };
        Some(Self::Final(outcome, None))
    }
}

pub(super) fn error_outcome(code: i64, refused: bool) -> Outcome {
    if refused {
        Outcome::Refused
    } else {
        Outcome::Protocol(code)
    }
}

/// None for an `error` that has no code.
pub(super) fn read_error(error: &Json<'_>) -> Option<Outcome> {
    let code: f64 = error["code"].scalar().parse().ok()?;
    let refused = error["data"][REFUSED].text() == b"true";
    Some(error_outcome(code as i64, refused))
}

impl ToolOutput for Json<'_> {
    fn record(&self, call: &ToolCall) {
        let bytes = |value: &Json<'_>| value.measure().map(|(bytes, _)| bytes);
        let (content, structured) = (&self["content"], &self["structuredContent"]);
        if content.is_present() {
            call.measured_result(content, |_| bytes(content));
        }
        if structured.is_given() {
            call.structured_bytes(bytes(structured));
        }
    }
}
