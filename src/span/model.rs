//! Calls to a model.

use std::fmt::Debug;

use super::builder::SpanBuilder;
use super::completion::Completion;
use super::handle::handle;
use crate::record::{Detail, ModelCallRecord, Outcome, Usage, bounded, millis};

handle! {
    /// One request to a model: the `agent.model_call` span.
    pub ModelCall
}

/// One request to `model` at `provider`, such as `openai` or `anthropic`.
///
/// Hand it the [`request`](ModelCall::request) and the [`response`](ModelCall::response), or use
/// [`trace_stream`](SpanBuilder::trace_stream). For an API that it cannot read, record the facts:
///
/// ```
/// # struct Reply { input: u64, output: u64 }
/// # async fn chat() -> std::io::Result<Reply> { Ok(Reply { input: 9, output: 2 }) }
/// # async fn example() -> std::io::Result<Reply> {
/// turnscope::model_call("cohere", "command-a").purpose("plan").trace(async |call| {
///     let reply = chat().await?;
///     call.usage(turnscope::Usage::new(reply.input, reply.output));
///     call.finish_reason("stop");
///     Ok(reply)
/// }).await
/// # }
/// ```
pub fn model_call(provider: impl AsRef<str>, model: impl AsRef<str>) -> SpanBuilder<ModelCall> {
    SpanBuilder::new(|| {
        let (provider, model) = (
            Some(bounded(provider.as_ref())),
            Some(bounded(model.as_ref())),
        );
        Detail::ModelCall(Box::new(ModelCallRecord {
            provider,
            model,
            ..ModelCallRecord::default()
        }))
    })
}

impl SpanBuilder<ModelCall> {
    /// Why the model is called, in a word such as `plan` or `summarise`.
    pub fn purpose(self, purpose: impl AsRef<str>) -> Self {
        self.with(|draft| {
            if let Detail::ModelCall(model) = &mut draft.detail {
                model.purpose = Some(bounded(purpose.as_ref()));
            }
        })
    }
}

impl ModelCall {
    /// The tokens that the call was billed for. A later value replaces an earlier one.
    pub fn usage(&self, usage: Usage) {
        self.with_model(|model| model.usage = usage);
    }

    /// Why the model stopped, such as `stop`, `length` or `tool_calls`.
    pub fn finish_reason(&self, reason: impl AsRef<str>) {
        self.with_model(|model| model.finish_reason = Some(bounded(reason.as_ref())));
    }

    /// The model that answered, where the provider names a more exact one than was requested.
    pub fn response_model(&self, model: impl AsRef<str>) {
        self.with_model(|call| call.response_model = Some(bounded(model.as_ref())));
    }

    /// Marks the arrival of a chunk of a streamed reply. Only the first one counts.
    pub fn chunk(&self) {
        if let Some(live) = &self.0.0 {
            self.with_model(|model| {
                model
                    .first_chunk_ms
                    .get_or_insert_with(|| millis(live.started.elapsed()));
            });
        }
    }

    pub(super) fn with_model(&self, change: impl FnOnce(&mut ModelCallRecord)) {
        self.0.update(|state| {
            if let Detail::ModelCall(model) = &mut state.detail {
                change(model);
            }
        });
    }
}

impl<T, E: Debug> Completion<ModelCall> for Result<T, E> {
    fn conclude(&self, span: &ModelCall) -> Outcome {
        span.0.note_error(self);
        span.outcome_of(self)
    }
}

impl ModelCall {
    /// An error's type names the failure, unless the status or the reply does so better.
    pub(super) fn outcome_of<T, E>(&self, result: &Result<T, E>) -> Outcome {
        let mut is_told = false;
        if result.is_err() {
            self.with_model(|call| is_told = call.judge(Outcome::Error).1.is_some());
        }
        match is_told {
            true => Outcome::Error,
            false => self.0.conclude(result),
        }
    }
}
