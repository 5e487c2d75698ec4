//! One pass over the inputs: threads parse blocks side by side, and hand them on in order.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, slice, thread};

use anyhow::{Context, Result, bail};
use turnscope::events::{Block, Damage, Line, Reader, Row};

use super::brief::{Brief, What};
use super::input::{Bytes, Input, Inputs};
use super::skim::Skimmer;
use crate::output::{count, warn};

/// Beyond this, threads only wait for their turn to hand rows on.
const MAX_THREADS: usize = 8;
const BYTES_WORTH_A_THREAD: u64 = 1 << 20;
const DAMAGED_LINES_SHOWN: usize = 10;

/// The lines of a pass that were not rows.
#[derive(Default)]
pub(crate) struct Damaged {
    pub(crate) lines: u64,
    first: Vec<Damage>,
    any_row: bool,
}

impl Damaged {
    pub(crate) fn add(&mut self, damage: Damage) {
        self.lines += 1;
        if self.first.len() < DAMAGED_LINES_SHOWN {
            self.first.push(damage);
        }
    }

    /// Where the first few are, and how many more there are.
    pub(crate) fn describe(&self) -> impl Iterator<Item = String> {
        let more = self.lines - self.first.len() as u64;
        let first = self.first.iter().map(|at| format!("damaged line at {at}"));
        first.chain((more > 0).then(|| count(more, "more damaged line")))
    }

    /// For commands that go on past damage, unless there is nothing else.
    pub(crate) fn warn(&self) -> Result<()> {
        match self.first.first() {
            Some(damage) if !self.any_row => bail!("no line is a row of an events file: {damage}"),
            _ => self.describe().for_each(|at| warn(format!("skipped {at}"))),
        }
        Ok(())
    }
}

impl Inputs {
    /// Hands `each` the gist and the line of every row about a span, in the order of the files.
    pub(crate) fn scan(
        &self,
        each: impl FnMut(&Brief<'_>, Line<'_>) -> Result<()> + Send,
    ) -> Result<Damaged> {
        let size = self.size();
        let source = Mutex::new(Source {
            waiting: self.0.iter(),
            current: None,
            last_block_done: mpsc::channel().1,
        });
        let sink = Mutex::new(Sink {
            each,
            damaged: Damaged::default(),
            error: None,
            progress: Progress::new(size),
        });
        let worthwhile = size.map_or(u64::MAX, |size| size / BYTES_WORTH_A_THREAD + 1);
        let cores = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            for _ in 1..worthwhile.min(cores.min(MAX_THREADS) as u64) {
                scope.spawn(|| work(&source, &sink));
            }
            work(&source, &sink);
        });
        let sink = sink.into_inner().unwrap_or_else(PoisonError::into_inner);
        sink.error.map_or(Ok(sink.damaged), Err)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[allow(clippy::large_enum_variant, reason = "nearly every line is skimmed")]
enum Parsed<'a> {
    Skimmed(Brief<'a>),
    Row(Box<Result<Option<Row<'a>>, Damage>>),
}

fn work<F>(source: &Mutex<Source<'_>>, sink: &Mutex<Sink<F>>)
where
    F: FnMut(&Brief<'_>, Line<'_>) -> Result<()>,
{
    let mut block = Block::default();
    let mut lines_before = 0;
    loop {
        // Dropping `_done`, in a panic too, gives the next block its turn.
        let (_done, done) = mpsc::channel::<()>();
        let (read, previous_done) = {
            let mut source = lock(source);
            let read = source.read_block(&mut block);
            (read, mem::replace(&mut source.last_block_done, done))
        };
        let mut lines = Vec::with_capacity(lines_before);
        match read {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return lock(sink).error = Some(error),
        }
        let mut skimmer = Skimmer::default();
        for line in block.lines() {
            match line.bytes().and_then(|bytes| skimmer.skim(bytes)) {
                Some(brief) => lines.push((line, Parsed::Skimmed(brief.clone()))),
                None => lines.push((line, Parsed::Row(Box::new(line.row())))),
            }
        }
        lines_before = lines.len() + 16;

        let _ = previous_done.recv();
        let mut sink = lock(sink);
        sink.progress.advance(block.size());
        if sink.error.is_none() {
            let take = |(line, parsed): &_| sink.take(*line, parsed);
            sink.error = lines.iter().try_for_each(take).err();
        }
        if sink.error.is_some() {
            return;
        }
    }
}

struct Source<'a> {
    waiting: slice::Iter<'a, Input>,
    current: Option<(&'a Input, Reader<Bytes>)>,
    last_block_done: Receiver<()>,
}

impl Source<'_> {
    fn read_block(&mut self, block: &mut Block) -> Result<bool> {
        loop {
            if let Some((input, mut reader)) = self.current.take()
                && reader.read_block(block).with_context(|| input.failure())?
            {
                self.current = Some((input, reader));
                return Ok(true);
            }
            let Some(input) = self.waiting.next() else {
                return Ok(false);
            };
            let bytes = input.open().with_context(|| input.failure())?;
            self.current = Some((input, Reader::new(&input.name(), bytes)));
        }
    }
}

struct Sink<F> {
    each: F,
    damaged: Damaged,
    error: Option<anyhow::Error>,
    progress: Progress,
}

impl<F: FnMut(&Brief<'_>, Line<'_>) -> Result<()>> Sink<F> {
    fn take(&mut self, line: Line<'_>, parsed: &Parsed<'_>) -> Result<()> {
        let brief = match parsed {
            Parsed::Skimmed(brief) => brief,
            Parsed::Row(row) => match &**row {
                Ok(Some(row)) => &Brief::of(row),
                Ok(None) => return Ok(()),
                Err(damage) => {
                    self.damaged.add(damage.clone());
                    return Ok(());
                }
            },
        };
        self.damaged.any_row = true;
        match brief.what {
            What::Other => Ok(()),
            _ => (self.each)(brief, line),
        }
    }
}

/// A line on the terminal that says how far a long read has come.
struct Progress {
    total: Option<u64>,
    read: u64,
    /// When to draw next; none if standard error is not a terminal.
    due: Option<Instant>,
    drawn: bool,
}

impl Progress {
    const QUIET_AT_FIRST: Duration = Duration::from_millis(500);
    const INTERVAL: Duration = Duration::from_millis(100);

    fn new(total: Option<u64>) -> Self {
        let due = Instant::now() + Self::QUIET_AT_FIRST;
        Self {
            total,
            read: 0,
            due: io::stderr().is_terminal().then_some(due),
            drawn: false,
        }
    }

    fn advance(&mut self, bytes: usize) {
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
