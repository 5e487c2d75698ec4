//! A span that has not started yet.

use std::fmt;
use std::marker::PhantomData;

use opentelemetry::{Key, KeyValue, Value};

use super::draft::Draft;
use super::{Completion, Handle, Open};
use crate::layer::{Detail, presence};

/// A span that has not started yet, from [`run`](crate::run), [`turn`](crate::turn),
/// [`model_call`](crate::model_call) or [`tool`](crate::tool).
///
/// Its parent is the span that was current when the builder was made. So the builder, or the future
/// from [`trace`](Self::trace), can go to `tokio::spawn` or through a channel to a worker.
#[must_use = "nothing is recorded until `trace`, `trace_blocking` or `start`"]
pub struct SpanBuilder<K> {
    pub(super) draft: Option<Box<Draft>>,
    kind: PhantomData<K>,
}

impl<K: Handle> SpanBuilder<K> {
    pub(super) fn new(detail: impl FnOnce() -> Detail) -> Self {
        Self {
            draft: presence::anyone_listens().then(|| Draft::new(detail())),
            kind: PhantomData,
        }
    }

    /// Skips `change` when nothing will be recorded.
    pub(super) fn with(mut self, change: impl FnOnce(&mut Draft)) -> Self {
        if let Some(draft) = &mut self.draft {
            change(draft);
        }
        self
    }

    /// Adds an attribute. A run's attributes reach all its spans. Text is redacted.
    pub fn attribute(self, key: impl Into<Key>, value: impl Into<Value>) -> Self {
        self.with(|draft| draft.attributes.push(KeyValue::new(key, value)))
    }

    /// Runs async work in the span, and hands its result back untouched.
    ///
    /// The span starts at the first poll. It ends as ok or failed with the work's result, as a
    /// crash if the work panics, and as cancelled if this future is dropped.
    pub async fn trace<F>(self, work: impl FnOnce(K) -> F) -> F::Output
    where
        F: Future<Output: Completion<K>>,
    {
        let open = self.start();
        let handle = K::clone(&open);
        let output = open.wrap(async move { work(handle).await }).await;
        open.complete(&output);
        output
    }

    /// Like [`trace`](Self::trace), for blocking work.
    pub fn trace_blocking<T: Completion<K>>(self, work: impl FnOnce(K) -> T) -> T {
        let open = self.start();
        let output = open.in_scope(|| work(K::clone(&open)));
        open.complete(&output);
        output
    }

    /// Starts the span, for work that does not fit in one closure.
    pub fn start(self) -> Open<K> {
        Open::new(self.draft.and_then(|draft| draft.start()))
    }
}

impl<K> fmt::Debug for SpanBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpanBuilder").finish_non_exhaustive()
    }
}
