//! Gemini's `generateContent`. Each chunk of a stream looks like a whole reply.

use std::sync::LazyLock;

use super::facts::{Reply, sum, update};
use super::sieve::Sieve;
use crate::model::skim::Json;

/// The keys of a candidate that tell more than text.
static FACTS: LazyLock<Sieve<2>> =
    LazyLock::new(|| Sieve::new(["finishReason\"", "functionCall\""]));

/// The last value of each count.
#[derive(Clone, Debug, Default)]
pub(super) struct Gemini {
    prompt: Option<u64>,
    tool_prompt: Option<u64>,
    candidates: Option<u64>,
}

impl Gemini {
    pub(super) fn read(&mut self, event: Json<'_>, reply: &mut Reply) {
        #[rustfmt::skip]
        let [id, model, candidates, usage, feedback, error] = event.pick([
            "responseId", "modelVersion", "candidates", "usageMetadata", "promptFeedback", "error",
        ]);
        reply.identify(id, model);
        reply.fail(error);
        reply.finish(feedback.get("blockReason"));
        let candidates = FACTS.catches(candidates).then(|| candidates.items());
        for candidate in candidates.into_iter().flatten() {
            let [content, reason] = candidate.pick(["content", "finishReason"]);
            reply.finish(reason);
            let parts = content.get("parts").items();
            let calls = parts.filter(|part| part.get("functionCall").get("name").exists());
            reply.add_tool_calls(calls.count());
        }

        let tokens = &mut reply.tokens;
        let counts = [
            &mut self.prompt,
            &mut self.tool_prompt,
            &mut self.candidates,
            &mut tokens.cached,
            &mut tokens.reasoning,
        ];
        let keys = [
            "promptTokenCount",
            "toolUsePromptTokenCount",
            "candidatesTokenCount",
            "cachedContentTokenCount",
            "thoughtsTokenCount",
        ];
        update(counts, usage.pick(keys));
        if self.prompt.is_some() {
            tokens.input = Some(sum([self.prompt, self.tool_prompt]));
            // Zeros are left out, and the count is not final before the finish reason.
            let output = sum([self.candidates, tokens.reasoning]);
            tokens.output = reply.finish_reason.is_some().then_some(output);
        }
    }
}
