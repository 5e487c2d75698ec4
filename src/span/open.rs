//! A span that has started, and ends exactly once.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Instant;

use pin_project_lite::pin_project;
use tracing::Span;

use super::completion::Completion;
use super::handle::{Handle, RawHandle};
use super::parent::HeldSpan;
use crate::layer::{LiveSpan, State};
use crate::record::{Detail, Outcome, Wire};

/// A span that has started, from [`SpanBuilder::start`](crate::SpanBuilder::start).
///
/// It is not an "entered" guard, so it is safe to hold across `.await` and to send to another task.
/// Only work inside [`wrap`](Self::wrap) or [`in_scope`](Self::in_scope) becomes its child.
/// Dropping it ends the span as cancelled, or as a crash during a panic.
#[must_use = "dropping it ends the span as cancelled"]
pub struct Open<K: Handle> {
    handle: K,
    span: HeldSpan,
    /// The live span is that of an outer wrapper of the same call, which will end it.
    joined: bool,
    /// This is the record's `inner_stream`.
    is_inner_stream: bool,
    /// The last poll was pending, so a drop during a panic is a cancellation, not a crash.
    waiting: AtomicBool,
    outcome: Option<Outcome>,
    ended_at: Option<Instant>,
}

impl<K: Handle> Open<K> {
    pub(super) fn new(span: HeldSpan, live: Arc<LiveSpan>, joined: bool) -> Self {
        Self::with(span, Some(live), joined)
    }

    pub(super) fn unrecorded() -> Self {
        Self::with(HeldSpan::new(Span::none(), None), None, false)
    }

    fn with(span: HeldSpan, live: Option<Arc<LiveSpan>>, joined: bool) -> Self {
        Self {
            handle: K::new(RawHandle(live, None)),
            span,
            joined,
            is_inner_stream: false,
            waiting: AtomicBool::new(false),
            outcome: None,
            ended_at: None,
        }
    }

    /// Runs `future` inside the span, without ending it.
    pub fn wrap<F: Future>(&self, future: F) -> impl Future<Output = F::Output> {
        Wrapped { open: self, future }
    }

    /// Runs `work` inside the span, without ending it.
    pub fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        self.waiting.store(false, Relaxed);
        let _default = self.span.use_subscriber();
        self.span.span.in_scope(work)
    }

    /// Ends the span and writes its row.
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    /// Ends an outer wrapper's span of this attempt too, or it would last for all later ones.
    pub(crate) fn finish_attempt(mut self, outcome: Outcome) {
        self.joined = false;
        self.finish(outcome);
    }

    /// Ends the outer wrapper's span when this is dropped, since that wrapper has left it open.
    #[cfg(any(feature = "reqwest-middleware", feature = "async-openai"))]
    pub(super) fn take_over_end(&mut self) {
        self.joined = false;
    }

    /// Keeps an outer wrapper's span open until this is dropped.
    pub(super) fn hold_for_stream(&mut self) {
        self.is_inner_stream = self.joined;
        if let Some(live) = self.handle.raw().0.as_ref().filter(|_| self.joined) {
            live.update(|state| {
                if let Detail::ModelCall(call) = &mut state.detail {
                    call.inner_stream = Wire::Reading;
                }
            });
        }
    }

    /// The end time to use, where the outcome is known only later.
    #[cfg(any(
        feature = "cli",
        feature = "reqwest-middleware",
        feature = "async-openai"
    ))]
    pub(crate) fn end_at(&mut self, at: Instant) {
        self.ended_at = Some(at);
    }

    /// The `tracing` span, to instrument a task with.
    pub fn span(&self) -> &Span {
        &self.span.span
    }

    pub(super) fn poll_inside<T>(&self, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
        let polled = self.in_scope(poll);
        self.waiting.store(polled.is_pending(), Relaxed);
        polled
    }

    pub(super) fn complete(self, output: &impl Completion<K>) {
        let outcome = output.conclude(&self.handle);
        self.finish(outcome);
    }

    /// The outcome to use if the span is dropped from now on.
    pub(crate) fn presume(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl<K: Handle> Drop for Open<K> {
    fn drop(&mut self) {
        let Some(live) = &self.handle.raw().0 else {
            return;
        };
        let crashed = std::thread::panicking() && !*self.waiting.get_mut();
        let outcome = self.outcome.unwrap_or(if crashed {
            Outcome::Crash
        } else {
            Outcome::Cancelled
        });
        let was_left_open = |state: &mut State| match &mut state.detail {
            Detail::ModelCall(call) => {
                std::mem::replace(&mut call.inner_stream, Wire::Done) == Wire::Outlives
            }
            _ => false,
        };
        if self.is_inner_stream && live.update(was_left_open) == Some(true) {
            self.joined = false;
        }
        // A stream or client layer inside may still be reading the reply, which the work has handed on.
        let is_outlived = |state: &mut State| match &mut state.detail {
            Detail::ModelCall(call) if call.inner_stream == Wire::Reading => {
                call.inner_stream = Wire::Outlives;
                true
            }
            Detail::ModelCall(call) if call.wire == Wire::Reading => {
                call.wire = Wire::Outlives;
                true
            }
            _ => false,
        };
        if live.is_call && !self.joined && live.update(is_outlived) == Some(true) {
            return;
        }
        // A failed model call ends the span that it joined, so that a retry gets a span of its own.
        let is_model = || live.update(|state| matches!(state.detail, Detail::ModelCall(_)));
        if !self.joined || (outcome != Outcome::Ok && is_model() == Some(true)) {
            live.finish(outcome, self.ended_at.unwrap_or_else(Instant::now));
        } else if outcome != Outcome::Ok {
            live.update(|state| state.fail_from_inside(outcome));
        }
    }
}

impl<K: Handle> Deref for Open<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.handle
    }
}

impl<K: Handle + fmt::Debug> fmt::Debug for Open<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Open").field(&self.handle).finish()
    }
}

pin_project! {
    struct Wrapped<'a, K: Handle, F> {
        open: &'a Open<K>,
        #[pin]
        future: F,
    }
}

impl<K: Handle, F: Future> Future for Wrapped<'_, K, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.open.poll_inside(|| this.future.poll(cx))
    }
}
