//! What a child of `fork` must not share with its parent.
//!
//! A child has the parent's memory but none of its other threads, so a lock that one of them held
//! stays locked. State with a lock, a thread or a buffer is therefore [`PerProcess`], and our
//! threads [`postpone`] a fork while they use anything that a child keeps.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::{Duration, SystemTime};

use once_cell::race::OnceBox;

const POLL: Duration = Duration::from_micros(200);

static GENERATION: AtomicU32 = AtomicU32::new(0);
static BUSY_THREADS: AtomicUsize = AtomicUsize::new(0);
static WAITING_FORKS: AtomicUsize = AtomicUsize::new(0);

/// How many forks lie between this process and the one that first made a [`PerProcess`].
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// A number that differs between a parent and each of its children, which inherit its generators.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now()))
}

/// A value of which each forked child makes its own. The parent's is never used or dropped there.
pub(crate) struct PerProcess<T> {
    generation: u32,
    value: Arc<T>,
    child: OnceBox<Self>,
}

impl<T> PerProcess<T> {
    pub(crate) fn new(value: T) -> Self {
        #[cfg(unix)]
        handlers::install();
        Self {
            generation: generation(),
            value: Arc::new(value),
            child: OnceBox::new(),
        }
    }

    /// This process's value. Threads of a child that race for it may each call `make`; one wins.
    #[inline]
    pub(crate) fn get_or(&self, make: impl Fn() -> T) -> &T {
        let mut link = self;
        while link.generation != generation() {
            link = link.child.get_or_init(|| Box::new(Self::new(make())));
        }
        &link.value
    }

    pub(crate) fn get(&self) -> &T
    where
        T: Default,
    {
        self.get_or(T::default)
    }

    /// This process's value, if it has made one.
    pub(crate) fn existing(&self) -> Option<&T> {
        match self.generation == generation() {
            true => Some(&self.value),
            false => self.child.get()?.existing(),
        }
    }
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.generation != generation() {
            std::mem::forget(Arc::clone(&self.value));
        }
    }
}

/// While it lives, a `fork` on another thread waits, for at most a second.
pub(crate) struct Postponed(());

impl Postponed {
    /// Unlike [`postpone`], it does not let a waiting fork go first, so it may nest in one.
    pub(crate) fn now() -> Self {
        BUSY_THREADS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Postponed {
    fn drop(&mut self) {
        BUSY_THREADS.fetch_sub(1, SeqCst);
    }
}

/// Keeps forks out of a short piece of work. Calls must not nest, or span a wait on the network.
pub(crate) fn postpone() -> Postponed {
    loop {
        let postponed = Postponed::now();
        if WAITING_FORKS.load(SeqCst) == 0 {
            return postponed;
        }
        drop(postponed);
        std::thread::sleep(POLL);
    }
}

#[cfg(unix)]
mod handlers {
    use std::sync::Once;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::{Duration, Instant};

    use super::{BUSY_THREADS, GENERATION, POLL, WAITING_FORKS};

    const LONGEST_WAIT: Duration = Duration::from_secs(1);

    #[allow(unsafe_code)]
    pub(super) fn install() {
        static INSTALLED: Once = Once::new();
        // SAFETY: the handlers use only atomics, the clock and sleep, and cannot unwind.
        INSTALLED.call_once(|| unsafe {
            libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        });
    }

    extern "C" fn before() {
        WAITING_FORKS.fetch_add(1, SeqCst);
        let start = Instant::now();
        while BUSY_THREADS.load(SeqCst) > 0 && start.elapsed() < LONGEST_WAIT {
            std::thread::sleep(POLL);
        }
    }

    extern "C" fn in_parent() {
        WAITING_FORKS.fetch_sub(1, SeqCst);
    }

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, SeqCst);
        BUSY_THREADS.store(0, SeqCst);
        WAITING_FORKS.store(0, SeqCst);
    }
}
