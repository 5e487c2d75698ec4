//! When to try again.

use std::time::{Duration, Instant};

use crate::export::transport::FailureKind;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// The longest delay while someone waits for a flush or for the exit.
const LONGEST_FLUSH_DELAY: Duration = Duration::from_secs(1);
/// The delay after a wrong key or path, which seldom mends itself.
const MISCONFIGURED_DELAY: Duration = Duration::from_secs(30);
const LONGEST_THROTTLE: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub(crate) struct Backoff {
    delay: Duration,
    /// When we mean to try again.
    planned: Option<Instant>,
    /// The earliest time that the collector allows. No flush overrides it.
    allowed: Option<Instant>,
}

impl Backoff {
    pub(crate) fn failed(&mut self, kind: FailureKind, in_flush: bool) {
        let longest = if in_flush {
            LONGEST_FLUSH_DELAY
        } else {
            LONGEST_DELAY
        };
        self.delay = (self.delay * 2).clamp(FIRST_DELAY, longest);
        let now = Instant::now();
        let delay = match kind {
            FailureKind::Misconfigured if in_flush => LONGEST_DELAY,
            FailureKind::Misconfigured => MISCONFIGURED_DELAY,
            _ => self.delay.mul_f64(0.5 + fastrand::f64() / 2.0),
        };
        self.planned = Some(now + delay);
        self.allowed = match kind {
            FailureKind::Throttled(delay) => Some(now + delay.min(LONGEST_THROTTLE)),
            _ => None,
        };
    }

    pub(crate) fn retry_now(&mut self) {
        self.planned = None;
    }

    /// The time of the next attempt, if it is still to come.
    pub(crate) fn until(&self) -> Option<Instant> {
        self.planned
            .max(self.allowed)
            .filter(|&until| until > Instant::now())
    }

    pub(crate) fn is_throttled(&self) -> bool {
        self.allowed.is_some_and(|allowed| allowed > Instant::now())
    }
}
