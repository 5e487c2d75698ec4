//! A model's streamed reply.

use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use pin_project_lite::pin_project;
use serde::Serialize;

use super::builder::SpanBuilder;
use super::model::ModelCall;
use super::open::Open;
use crate::record::{Outcome, STREAM_CUT, Wire};

impl SpanBuilder<ModelCall> {
    /// Runs the work that opens a streamed reply, and gives the stream back with each item read by
    /// [`response_chunk`](ModelCall::response_chunk).
    ///
    /// The span ends with the stream. It fails if `work` does, at the stream's first `Err`, or if
    /// the stream ends before a finish reason. If it is dropped before one, it is cancelled.
    ///
    /// ```
    /// # use futures_util::{Stream, StreamExt, stream};
    /// # use serde_json::Value;
    /// # async fn send(_: &Value) -> std::io::Result<impl Stream<Item = std::io::Result<Value>> + use<>> {
    /// #     Ok(stream::empty())
    /// # }
    /// # async fn example(request: Value) -> std::io::Result<()> {
    /// let mut events = turnscope::model_call("openai", "gpt-5").trace_stream(async |call| {
    ///     call.request(&request);
    ///     send(&request).await
    /// }).await?;
    /// # let mut events = std::pin::pin!(events);
    /// while let Some(event) = events.next().await { /* … */ }
    /// # Ok(()) }
    /// ```
    pub async fn trace_stream<F, S, T, E, X>(
        self,
        work: impl FnOnce(ModelCall) -> F,
    ) -> Result<ModelStream<S, fn(&ModelCall, &T)>, E>
    where
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, X>>,
        T: Serialize,
        E: Debug,
    {
        let open = self.start();
        let call = ModelCall::clone(&open);
        let opened = open.wrap(async move { work(call).await }).await;
        match opened {
            Ok(chunks) => Ok(open.stream(chunks, ModelCall::response_chunk as _)),
            Err(error) => {
                let failed = Err(error);
                open.complete(&failed);
                failed
            }
        }
    }
}

impl Open<ModelCall> {
    /// Hands the span to a stream of chunks in a format of your own, which ends it. For a format
    /// that turnscope reads, use [`trace_stream`](SpanBuilder::trace_stream).
    ///
    /// `on_chunk` sees each chunk, to record usage and the finish reason. The span fails at the
    /// first `Err`, and as `stream_cut` if the stream ends with neither recorded. If the stream is
    /// dropped before its end or a finish reason, it is cancelled.
    ///
    /// ```
    /// # use futures_util::{StreamExt, stream};
    /// # async fn send() -> impl futures_util::Stream<Item = std::io::Result<&'static str>> + Unpin {
    /// #     stream::iter([Ok("Hi")])
    /// # }
    /// # async fn example() {
    /// let call = turnscope::model_call("cohere", "command-a").start();
    /// let chunks = call.wrap(send()).await;
    /// let mut chunks = call.stream(chunks, |call, chunk| {
    ///     if chunk.is_empty() {
    ///         call.finish_reason("stop");
    ///     }
    /// });
    /// while let Some(chunk) = chunks.next().await { /* … */ }
    /// # }
    /// ```
    pub fn stream<S, F, T, E>(mut self, chunks: S, on_chunk: F) -> ModelStream<S, F>
    where
        S: Stream<Item = Result<T, E>>,
        F: FnMut(&ModelCall, &T),
    {
        self.hold_for_stream();
        ModelStream {
            chunks: Some(chunks),
            on_chunk,
            open: Some(self),
        }
    }
}

pin_project! {
    /// A stream of chunks inside its model call's span, from [`Open::stream`].
    #[must_use = "dropping it ends the span as cancelled"]
    pub struct ModelStream<S, F> {
        #[pin]
        chunks: Option<S>,
        on_chunk: F,
        open: Option<Open<ModelCall>>,
    }
}

impl<S, F, T, E> Stream for ModelStream<S, F>
where
    S: Stream<Item = Result<T, E>>,
    F: FnMut(&ModelCall, &T),
{
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let mut this = self.project();
        let mut poll = || {
            let chunks = this.chunks.as_mut().as_pin_mut();
            let item = chunks.map_or(Poll::Ready(None), |chunks| chunks.poll_next(cx));
            // A framework's span in the stream gives its tokens as it closes, so it goes first.
            if matches!(item, Poll::Ready(None)) {
                this.chunks.set(None);
            }
            item
        };
        let Some(open) = this.open else {
            return poll();
        };
        let item = ready!(open.poll_inside(poll));
        if let Some(Ok(chunk)) = &item {
            open.chunk();
            (this.on_chunk)(open, chunk);
            let mut complete = false;
            open.with_model(|model| complete = model.finish_reason.is_some());
            if complete {
                open.presume(Outcome::Ok);
            }
        } else {
            let outcome = match &item {
                Some(failed) => open.outcome_of(failed),
                None => outcome_at_end(open),
            };
            open.presume(outcome);
            *this.open = None;
        }
        Poll::Ready(item)
    }
}

/// Where the reply was read, the record judges it. Otherwise all we have is what was recorded.
fn outcome_at_end(call: &ModelCall) -> Outcome {
    let mut is_cut = false;
    call.with_model(|model| {
        is_cut = !model.has_reply() && model.wire == Wire::Unseen && model.http_status < Some(400);
    });
    if !is_cut {
        return Outcome::Ok;
    }
    call.error_type(STREAM_CUT);
    Outcome::Error
}
