//! Feeds the board from the file, and has it look at its runs from time to time.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use turnscope::events::{Block, Reader};

use super::board::Board;
use super::follow::Follower;
use crate::money::Prices;
use crate::output::now_us;

/// How far back the runs that are active already are looked for: about 10,000 rows.
const BACKLOG_BYTES: u64 = 8 << 20;
const REVIEW_EVERY: Duration = Duration::from_millis(250);
const REVIEW_QUIET_RUNS_EVERY: Duration = Duration::from_secs(5);
/// After a review, this many times as long goes to other work, however many runs there are.
const REST_AFTER_A_REVIEW: u32 = 4;

pub(super) struct Session<'a> {
    pub(super) board: Board<'a>,
    path: &'a Path,
    follower: Follower,
    from_start: bool,
    /// Whether the runs that were going at the start have yet to be told of.
    is_fresh: bool,
    review_due: Instant,
    quiet_review_due: Instant,
}

impl<'a> Session<'a> {
    pub(super) fn open(path: &'a Path, prices: &'a Prices, from_start: bool) -> Result<Self> {
        let backlog_bytes = if from_start { u64::MAX } else { BACKLOG_BYTES };
        Ok(Self {
            board: Board::new(prices),
            path,
            follower: Follower::open(path, backlog_bytes).with_context(|| cannot_read(path))?,
            from_start,
            is_fresh: true,
            review_due: Instant::now(),
            quiet_review_due: Instant::now(),
        })
    }

    /// Does a bounded amount of work. Returns whether more is waiting.
    pub(super) fn step(&mut self) -> Result<bool> {
        let step = match self.board.is_backlog {
            true => self.read_backlog().map(|()| true),
            false => self.read_news(),
        };
        step.with_context(|| cannot_read(self.path))
    }

    fn read_backlog(&mut self) -> io::Result<()> {
        let mut lines = Vec::new();
        if self.follower.read_backlog(&mut lines)? {
            return self.add(&lines);
        }
        self.check_writers();
        self.board.is_backlog = false;
        if !self.from_start {
            self.board.reset_totals();
        }
        Ok(())
    }

    fn read_news(&mut self) -> io::Result<bool> {
        if std::mem::take(&mut self.is_fresh) {
            self.board.tell_of_running(now_us());
            if !self.follower.has_file() {
                let message = format!("waiting for {} to appear", self.path.display());
                self.board.notice(&message, now_us());
            }
        }
        let mut lines = Vec::new();
        let has_more = self.follower.read(&mut lines)?;
        if let Some(warning) = self.follower.take_warning() {
            self.board.notice(warning, now_us());
        }
        self.add(&lines)?;

        let now = Instant::now();
        if now >= self.review_due && !self.board.runs.is_empty() {
            if !has_more {
                self.check_writers();
            }
            let also_quiet = now >= self.quiet_review_due;
            if also_quiet {
                self.quiet_review_due = now + REVIEW_QUIET_RUNS_EVERY;
            }
            self.board.review(also_quiet, now_us());
            self.review_due =
                Instant::now() + REVIEW_EVERY.max(now.elapsed() * REST_AFTER_A_REVIEW);
        }
        Ok(has_more)
    }

    fn add(&mut self, lines: &[u8]) -> io::Result<()> {
        let (mut reader, mut block) = (Reader::new("", lines), Block::default());
        while !lines.is_empty() && reader.read_block(&mut block)? {
            let now_us = now_us();
            block.lines().for_each(|line| self.board.add(line, now_us));
        }
        Ok(())
    }

    fn check_writers(&mut self) {
        let is_alive = |writer: &str| self.follower.is_alive(writer);
        self.board.check_writers(is_alive, now_us());
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
