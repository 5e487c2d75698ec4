//! Ollama's `/api/chat`. Each line of a stream looks like a whole reply.

use std::sync::LazyLock;

use super::facts::Reply;
use super::sieve::Sieve;
use crate::model::skim::Json;

/// The keys that tell more than text.
static FACTS: LazyLock<Sieve<3>> =
    LazyLock::new(|| Sieve::new(["done\"", "tool_calls\"", "error\""]));

pub(super) fn read(event: Json<'_>, reply: &mut Reply) {
    if reply.model.is_some() && !FACTS.catches(event) {
        return;
    }
    let [model, message, done, error] = event.pick(["model", "message", "done", "error"]);
    reply.identify(Json::default(), model);
    reply.fail(error);
    reply.add_tool_calls(message.get("tool_calls").items().count());
    if done.is_true() {
        let [reason, input, output] =
            event.pick(["done_reason", "prompt_eval_count", "eval_count"]);
        reply.finish_reason = Some("stop".into());
        reply.finish(reason);
        reply.has_ended = true;
        // Zeros are left out, but a line with neither count is no bill.
        if input.exists() || output.exists() {
            reply.tokens.input = input.count().or(Some(0));
            reply.tokens.output = output.count().or(Some(0));
        }
    }
}
