//! Progress of a long read.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// A line on the terminal that says how far a long read has come.
pub(super) struct Progress {
    total: Option<u64>,
    read: u64,
    /// When to draw next; none if standard error is not a terminal.
    due: Option<Instant>,
    drawn: bool,
}

impl Progress {
    const QUIET_AT_FIRST: Duration = Duration::from_millis(500);
    const INTERVAL: Duration = Duration::from_millis(100);

    pub(super) fn new(total: Option<u64>) -> Self {
        let due = Instant::now() + Self::QUIET_AT_FIRST;
        Self {
            total,
            read: 0,
            due: io::stderr().is_terminal().then_some(due),
            drawn: false,
        }
    }

    pub(super) fn advance(&mut self, bytes: usize) {
        self.read += bytes as u64;
        if self.due.is_some_and(|due| Instant::now() >= due) {
            let total = self.total.map(|total| format!(" of {}", total / 1_000_000));
            let read = self.read / 1_000_000;
            // The cursor goes back to the line's start, so that any output overwrites it.
            let _ = write!(
                io::stderr(),
                "read {read}{} MB\r",
                total.unwrap_or_default()
            );
            self.due = Some(Instant::now() + Self::INTERVAL);
            self.drawn = true;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn {
            let _ = write!(io::stderr(), "{:32}\r", "");
        }
    }
}
