//! Tells a live writer from a dead one.
//!
//! A writer locks one byte of the events file that it has open, at an offset made from its id and
//! far past any row. The kernel drops the lock when the process ends, however it ends. Unlike a
//! process id, a lock is never reused, and is seen from other containers on the same host.

use std::fs::File;

/// Writers' bytes lie between here and the largest offset.
const FIRST_OFFSET: i64 = 1 << 62;

/// Marks `writer` as alive until `file` is closed. It never blocks; where the system has no such
/// locks, it does nothing.
pub fn hold(file: &File, writer: &str) {
    if let Some(offset) = offset(writer) {
        os::lock_byte(file, offset);
    }
}

/// Whether `writer` is alive and has `file` open.
pub fn is_held(file: &File, writer: &str) -> bool {
    offset(writer).is_some_and(|offset| os::is_locked(file, offset, 1))
}

/// Whether any live writer has `file` open.
pub fn has_writers(file: &File) -> bool {
    os::is_locked(file, FIRST_OFFSET, FIRST_OFFSET / 2)
}

fn offset(writer: &str) -> Option<i64> {
    let id = u64::from_str_radix(writer, 16).ok()?;
    Some(FIRST_OFFSET + (id >> 3) as i64)
}

/// Open file description locks. A classic `fcntl` lock would go as soon as the application closed
/// any other descriptor of the file.
#[cfg(all(
    any(target_os = "linux", target_os = "macos"),
    target_pointer_width = "64"
))]
mod os {
    use std::fs::File;
    use std::os::fd::AsRawFd;

    use libc::{c_int, c_short};

    pub(super) fn lock_byte(file: &File, offset: i64) {
        fcntl(file, libc::F_OFD_SETLK, libc::F_RDLCK as _, offset, 1);
    }

    pub(super) fn is_locked(file: &File, offset: i64, length: i64) -> bool {
        let blocker = fcntl(file, libc::F_OFD_GETLK, libc::F_WRLCK as _, offset, length);
        // Another program's lock on the whole file starts at 0, and is no writer's.
        blocker.is_some_and(|lock| {
            lock.l_type != libc::F_UNLCK as c_short && lock.l_start >= super::FIRST_OFFSET
        })
    }

    #[allow(unsafe_code)]
    fn fcntl(
        file: &File,
        command: c_int,
        kind: c_short,
        offset: i64,
        length: i64,
    ) -> Option<libc::flock> {
        // SAFETY: all zeros is a valid `flock`.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_whence) = (kind, libc::SEEK_SET as _);
        (lock.l_start, lock.l_len) = (offset, length);
        // SAFETY: the descriptor is open, and both commands take a pointer to a `flock`.
        (unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == 0).then_some(lock)
    }
}

#[cfg(not(all(
    any(target_os = "linux", target_os = "macos"),
    target_pointer_width = "64"
)))]
mod os {
    use std::fs::File;

    pub(super) fn lock_byte(_: &File, _: i64) {}

    pub(super) fn is_locked(_: &File, _: i64, _: i64) -> bool {
        false
    }
}
