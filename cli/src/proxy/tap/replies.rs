//! Reads a response as leniently as the official clients do.

use turnscope::mcp::proxy::{REFUSED, Reply, ToolOutput, record_result, record_structured_bytes};
use turnscope::{Outcome, ToolCall};

use super::json::Json;

/// What Python's client takes for a boolean.
const TRUE: [&str; 7] = ["true", "1", "1.0", "yes", "y", "on", "t"];
const FALSE: [&str; 7] = ["false", "0", "0.0", "no", "n", "off", "f"];

/// None if the official clients could not read it either.
pub(super) fn read_response<'a>(response: &'a Json<'a>) -> Option<Reply<'a>> {
    let error = read_error(&response["error"]).map(|outcome| Reply::Final(outcome, None));
    error.or_else(|| read_result(&response["result"]))
}

fn read_result<'a>(result: &'a Json<'a>) -> Option<Reply<'a>> {
    // Revision 2025-11-25 has no `resultType`, and nests the handle of a task.
    let task_id = match result["resultType"].string().as_deref() {
        Some("input_required") => {
            return Some(Reply::InputRequired(result["requestState"].string()));
        }
        Some("task") => result["taskId"].string(),
        Some(_) => None,
        None => result["task"]["taskId"].string(),
    };
    let is_error = is_one_of(&TRUE, &result["isError"]);
    let finished = || result.is_object().then(|| Reply::result(is_error, result));
    task_id.map(Reply::Task).or_else(finished)
}

/// False for a result at which the official clients raise an error of their own.
pub(super) fn is_tool_result(result: &Json<'_>) -> bool {
    let (content, flag) = (&result["content"], &result["isError"]);
    (!content.is_present() || content.is_array())
        && (!flag.is_present() || is_one_of(&TRUE, flag) || is_one_of(&FALSE, flag))
}

fn is_one_of(words: &[&str], flag: &Json<'_>) -> bool {
    let flag = flag.scalar();
    words.iter().any(|word| flag.eq_ignore_ascii_case(word))
}

/// Reads the state of a task, if it tells how the task's call ended.
pub(super) fn read_task<'a>(state: &'a Json<'a>) -> Option<Reply<'a>> {
    let outcome = match &*state["status"].string()? {
        // Under 2025-11-25 the result is not here, but follows by `tasks/result`.
        "completed" => return read_result(&state["result"]),
        // Under 2025-11-25 there is no `error`, and `isError` results fail a task too.
        "failed" => read_error(&state["error"]).unwrap_or(Outcome::Error),
        "cancelled" => Outcome::Cancelled,
        _ => return None,
    };
    Some(Reply::Final(outcome, None))
}

/// None for an `error` that has no code.
pub(super) fn read_error(error: &Json<'_>) -> Option<Outcome> {
    let code: f64 = error["code"].scalar().parse().ok()?;
    let refused = error["data"][REFUSED].text() == b"true";
    Some(Reply::error(code as i64, refused).outcome())
}

impl ToolOutput for Json<'_> {
    fn record(&self, call: &ToolCall) {
        let bytes = |value: &Json<'_>| value.measure().map(|(bytes, _)| bytes);
        let (content, structured) = (&self["content"], &self["structuredContent"]);
        if content.is_present() {
            record_result(call, content, bytes(content));
        }
        if structured.is_given() {
            record_structured_bytes(call, bytes(structured));
        }
    }
}
