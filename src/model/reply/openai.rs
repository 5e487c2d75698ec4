//! OpenAI's Chat Completions and Responses, and the many servers that copy them.

use std::sync::LazyLock;

use super::facts::{Reply, Tokens, sum};
use super::sieve::Sieve;
use crate::model::skim::Json;
use crate::names::Name;

/// The keys of a Chat Completions chunk that tell more than text.
static FACTS: LazyLock<Sieve<5>> = LazyLock::new(|| {
    Sieve::new([
        "finish_reason\"",
        "usage\"",
        "tool_calls\"",
        "function_call\"",
        "error\"",
    ])
});

#[derive(Clone, Debug, Default)]
pub(super) struct Chat {
    /// The index and id of the tool call being streamed. Some servers repeat its name.
    last_call: Option<(u64, Vec<u8>)>,
}

impl Chat {
    pub(super) fn read(&mut self, event: Json<'_>, reply: &mut Reply) {
        if reply.id.is_some() && reply.model.is_some() && !FACTS.catches(event) {
            return;
        }
        let [id, model, choices, usage, error] =
            event.pick(["id", "model", "choices", "usage", "error"]);
        reply.identify(id, model);
        reply.fail(error);
        for choice in choices.items() {
            let [delta, message, reason] = choice.pick(["delta", "message", "finish_reason"]);
            reply.finish(reason);
            let [calls, old_call] = message.pick(["tool_calls", "function_call"]);
            reply.add_tool_calls(calls.items().count() + usize::from(old_call.exists()));
            let [calls, old_call] = delta.pick(["tool_calls", "function_call"]);
            let started = calls.items().filter(|&call| self.starts_call(call)).count();
            reply.add_tool_calls(started + usize::from(old_call.get("name").exists()));
        }
        if usage.exists() {
            #[rustfmt::skip]
            let keys = ["prompt_tokens", "completion_tokens", "prompt_tokens_details", "completion_tokens_details"];
            reply.tokens = tokens(usage, keys);
            // A server that counts in every chunk sends the bill after the finish reason, alone.
            let choice = choices.items().next();
            reply.is_counting = match reply.finish_reason {
                Some(_) => reply.is_counting && choice.is_some(),
                None => choice.is_none_or(|choice| !choice.get("message").exists()),
            };
        }
    }

    fn starts_call(&mut self, delta: Json<'_>) -> bool {
        let [index, id, function, custom] = delta.pick(["index", "id", "function", "custom"]);
        if function.get("name").word().is_empty() && !custom.get("name").exists() {
            return false;
        }
        let call = index.count().map(|index| (index, id.word().to_vec()));
        let goes_on = matches!((&call, &self.last_call), (Some(call), Some(last))
            if call.0 == last.0 && (call.1.is_empty() || call.1 == last.1));
        if !goes_on {
            self.last_call = call;
        }
        !goes_on
    }
}

pub(super) fn read_responses(event: Json<'_>, reply: &mut Reply) {
    match event.get("type").word() {
        b"" => read_response(event, reply),
        b"error" => reply.fail_if_error(event),
        b"response.created" => read_response(event.get("response"), reply),
        b"response.output_item.done" => {
            reply.add_tool_calls(usize::from(is_tool_call(event.get("item"))));
        }
        b"response.completed" | b"response.incomplete" | b"response.failed" => {
            read_response(event.get("response"), reply);
            reply
                .finish_reason
                .get_or_insert_with(|| stop(reply.tool_calls));
            reply.finish_reason.take_if(|_| reply.failure.is_some());
            reply.has_ended = true;
        }
        _ => {}
    }
}

fn read_response(response: Json<'_>, reply: &mut Reply) {
    #[rustfmt::skip]
    let [id, model, status, incomplete, output, usage, error] =
        response.pick(["id", "model", "status", "incomplete_details", "output", "usage", "error"]);
    reply.identify(id, model);
    reply.fail(error);
    // A stream has counted them already, and its last event need not list them again.
    if reply.tool_calls == Some(0) {
        reply.add_tool_calls(output.items().filter(|&item| is_tool_call(item)).count());
    }
    match status.word() {
        b"completed" => reply.finish_reason = Some(stop(reply.tool_calls)),
        b"incomplete" | b"cancelled" => {
            reply.finish(status);
            reply.finish(incomplete.get("reason"));
        }
        _ => {}
    }
    if usage.exists() {
        #[rustfmt::skip]
        let keys = ["input_tokens", "output_tokens", "input_tokens_details", "output_tokens_details"];
        reply.tokens = tokens(usage, keys);
    }
}

/// The Responses API has no finish reason, so it gets Chat's.
fn stop(tool_calls: Option<u32>) -> Name {
    match tool_calls {
        Some(1..) => "tool_calls".into(),
        _ => "stop".into(),
    }
}

/// Only the calls that the client has to answer have a `call_id`.
fn is_tool_call(item: Json<'_>) -> bool {
    let [kind, call_id] = item.pick(["type", "call_id"]);
    kind.word().ends_with(b"_call") && call_id.exists()
}

fn tokens(usage: Json<'_>, keys: [&str; 4]) -> Tokens {
    let [input, output, input_details, output_details] = usage.pick(keys);
    let [cached, cache_write] = input_details.pick(["cached_tokens", "cache_write_tokens"]);
    let (input, mut output) = (input.count(), output.count());
    let reasoning = output_details.get("reasoning_tokens").count();
    // Some servers count reasoning beside the output, which their total gives away.
    if usage.get("total_tokens").count() == Some(sum([input, output, reasoning])) {
        output = output.map(|_| sum([output, reasoning]));
    }
    Tokens {
        input,
        output,
        cached: cached.count(),
        cache_write: cache_write.count(),
        cache_write_1h: None,
        reasoning,
    }
}
