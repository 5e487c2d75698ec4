//! A model's streamed reply.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use pin_project_lite::pin_project;

use super::model::ModelCall;
use super::open::Open;
use crate::record::Outcome;

impl Open<ModelCall> {
    /// Hands the span to a stream of chunks, which ends it.
    ///
    /// `on_chunk` sees each chunk, to record usage and the finish reason. The span fails at the
    /// first `Err`. If the stream is dropped before its end or a finish reason, it is cancelled.
    ///
    /// ```
    /// # use futures_util::{StreamExt, stream};
    /// # async fn send() -> impl futures_util::Stream<Item = std::io::Result<&'static str>> + Unpin {
    /// #     stream::iter([Ok("Hi")])
    /// # }
    /// # async fn example() {
    /// let call = turnscope::model_call("openai", "gpt-5").start();
    /// let chunks = call.wrap(send()).await;
    /// let mut chunks = call.stream(chunks, |call, chunk| {
    ///     if chunk.is_empty() {
    ///         call.finish_reason("stop");
    ///     }
    /// });
    /// while let Some(chunk) = chunks.next().await { /* … */ }
    /// # }
    /// ```
    pub fn stream<S, F, T, E>(self, chunks: S, on_chunk: F) -> ModelStream<S, F>
    where
        S: Stream<Item = Result<T, E>>,
        F: FnMut(&ModelCall, &T),
    {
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
            open.presume(
                item.as_ref()
                    .map_or(Outcome::Ok, |failed| open.0.conclude(failed)),
            );
            *this.open = None;
        }
        Poll::Ready(item)
    }
}
