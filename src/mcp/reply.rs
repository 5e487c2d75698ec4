//! What a reply means for the call that it answers. Client, server and proxy all ask here.

use std::borrow::Cow;

use super::json::{Json, pick};
use crate::Outcome;

/// The key in a JSON-RPC error's `data` by which a server says that it did nothing.
pub(super) const REFUSED: &str = "refusedBeforeEffect";

/// The parts of a reply that decide its meaning. Its text never does.
pub(super) enum Reply<'a> {
    Result {
        result_type: Option<Cow<'a, str>>,
        is_error: bool,
        request_state: Option<Cow<'a, str>>,
        task_id: Option<Cow<'a, str>>,
    },
    Error {
        code: i64,
        refused: bool,
    },
}

#[derive(Clone)]
pub(super) enum Verdict<'a> {
    Ended(Outcome),
    /// The client may send the request again, with this `requestState`.
    NextRound(Option<Cow<'a, str>>),
    /// The outcome will come as the state of this task.
    Task(Cow<'a, str>),
}

/// A verdict, and the `content` of the result if there was one.
pub(super) type Judged<'a> = (Verdict<'a>, Option<Json<'a>>);

pub(super) fn classify(reply: Reply<'_>) -> Verdict<'_> {
    match reply {
        Reply::Error { refused: true, .. } => Verdict::Ended(Outcome::Refused),
        Reply::Error { code, .. } => Verdict::Ended(Outcome::Protocol(code)),
        Reply::Result {
            result_type,
            is_error,
            request_state,
            task_id,
        } => match (result_type.as_deref(), task_id) {
            (Some("input_required"), _) => Verdict::NextRound(request_state),
            (Some("task"), Some(task_id)) => Verdict::Task(task_id),
            _ if is_error => Verdict::Ended(Outcome::Error),
            _ => Verdict::Ended(Outcome::Ok),
        },
    }
}

/// Classifies the `result` of a response.
pub(super) fn judge_result(result: Json<'_>) -> Judged<'_> {
    #[rustfmt::skip]
    let [result_type, is_error, request_state, task_id, task, content] =
        pick(Some(result), ["resultType", "isError", "requestState", "taskId", "task", "content"]);
    // Revision 2025-11-25 has no `resultType`, and nests the handle of a task.
    let (result_type, task_id) = match task.and_then(|task| task.get("taskId")) {
        Some(nested) if result_type.is_none() => (Some("task".into()), Some(nested)),
        _ => (result_type.and_then(Json::string), task_id),
    };
    let reply = Reply::Result {
        result_type,
        is_error: is_error.is_some_and(|flag| flag.is("true")),
        request_state: request_state.and_then(Json::string),
        task_id: task_id.and_then(Json::string),
    };
    (classify(reply), content)
}

/// Classifies the `error` of a response. Without a code it is no JSON-RPC error.
pub(super) fn judge_error(error: Json<'_>) -> Option<Judged<'_>> {
    let [code, data] = error.pick(["code", "data"])?;
    let [refused] = pick(data, [REFUSED]);
    let reply = Reply::Error {
        code: code?.parse()?,
        refused: refused.is_some_and(|flag| flag.is("true")),
    };
    Some((classify(reply), None))
}

/// Classifies the state of a task, if it tells how the task's call ended.
pub(super) fn judge_task(state: Json<'_>) -> Option<Judged<'_>> {
    let [status, result, error] = state.pick(["status", "result", "error"])?;
    let ended = |outcome| Some((Verdict::Ended(outcome), None));
    match &*status?.string()? {
        // Under 2025-11-25 the result is not here, but follows by `tasks/result`.
        "completed" => result.map(judge_result),
        // Under 2025-11-25 there is no `error`, and `isError` results fail a task too.
        "failed" => error.and_then(judge_error).or(ended(Outcome::Error)),
        "cancelled" => ended(Outcome::Cancelled),
        _ => None,
    }
}
