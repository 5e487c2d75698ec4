//! Anthropic's Messages API.

use super::facts::{Reply, sum, update};
use crate::model::skim::Json;

#[derive(Clone, Debug, Default)]
pub(super) struct Messages {
    /// Anthropic's `input_tokens`, which leaves the cache out.
    uncached: Option<u64>,
}

impl Messages {
    pub(super) fn read(&mut self, event: Json<'_>, reply: &mut Reply) {
        match event.get("type").word() {
            b"content_block_delta" => {}
            b"message" | b"" => self.read_message(event, reply),
            b"message_start" => {
                self.read_message(event.get("message"), reply);
                // So far it is a placeholder.
                reply.tokens.output = None;
            }
            b"content_block_start" => {
                reply.add_tool_calls(usize::from(is_tool_call(event.get("content_block"))));
            }
            b"message_delta" => {
                reply.finish(event.get("delta").get("stop_reason"));
                let usage = event.get("usage");
                self.read_usage(usage, reply);
                if usage.get("output_tokens").exists() {
                    reply.is_counting = reply.finish_reason.is_none();
                }
            }
            b"message_stop" => reply.has_ended = true,
            _ => reply.fail_if_error(event),
        }
    }

    fn read_message(&mut self, message: Json<'_>, reply: &mut Reply) {
        let [id, model, content, reason, usage, error] =
            message.pick(["id", "model", "content", "stop_reason", "usage", "error"]);
        reply.identify(id, model);
        reply.finish(reason);
        reply.fail(error);
        reply.add_tool_calls(content.items().filter(|&block| is_tool_call(block)).count());
        self.read_usage(usage, reply);
    }

    /// A stream's usage is cumulative, and leaves out what has not changed.
    fn read_usage(&mut self, usage: Json<'_>, reply: &mut Reply) {
        let tokens = &mut reply.tokens;
        let counts = [
            &mut self.uncached,
            &mut tokens.output,
            &mut tokens.cached,
            &mut tokens.cache_write,
            &mut tokens.cache_write_1h,
            &mut tokens.reasoning,
        ];
        let found = [
            usage.get("input_tokens"),
            usage.get("output_tokens"),
            usage.get("cache_read_input_tokens"),
            usage.get("cache_creation_input_tokens"),
            usage.get("cache_creation").get("ephemeral_1h_input_tokens"),
            usage.get("output_tokens_details").get("thinking_tokens"),
        ];
        update(counts, found);
        let with_cache = sum([self.uncached, tokens.cached, tokens.cache_write]);
        tokens.input = self.uncached.and(Some(with_cache));
    }
}

fn is_tool_call(block: Json<'_>) -> bool {
    block.get("type").word() == b"tool_use"
}
