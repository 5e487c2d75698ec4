//! Waiting for a person or a rate limit.

use super::builder::SpanBuilder;
use super::completion::Completion;
use super::handle::handle;
use crate::record::{Detail, Outcome, WaitRecord, bounded};

handle! {
    /// A wait: the `agent.wait` span.
    pub Wait
}

/// Time in which the agent waits on purpose, for a `reason` such as `approval` or `rate_limit`.
///
/// It is a share of its own in a run's time, and a run that waits does not count as stalled.
///
/// ```
/// # async fn ask_the_user() -> std::io::Result<bool> { Ok(true) }
/// # async fn example() -> std::io::Result<bool> {
/// turnscope::wait("approval").trace(async |_| ask_the_user().await).await
/// # }
/// let approved = turnscope::wait("approval").trace_blocking(|_| true);
/// ```
pub fn wait(reason: impl AsRef<str>) -> SpanBuilder<Wait> {
    SpanBuilder::new(|| {
        let reason = bounded(reason.as_ref());
        Detail::Wait(WaitRecord { reason })
    })
}

/// An answer that cannot fail, such as that of a yes-or-no question. "No" is no failure either.
macro_rules! answers {
    ($($(<$generic:ident>)? for $answer:ty),*) => {$(
        impl$(<$generic>)? Completion<Wait> for $answer {
            fn conclude(&self, _: &Wait) -> Outcome {
                Outcome::Ok
            }
        }
    )*};
}

answers!(for bool, for String, <T> for Option<T>);

impl<T, E> Completion<Wait> for Result<T, E> {
    fn conclude(&self, span: &Wait) -> Outcome {
        span.0.conclude(self)
    }
}
