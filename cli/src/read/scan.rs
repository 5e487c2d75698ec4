//! One pass over the inputs: threads parse blocks side by side, and hand them on in order.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, thread};

use anyhow::{Context, Result};
use turnscope::events::{Block, Damage, Line, Reader, Row};

use super::brief::{Brief, Offset, What};
use super::damage::Damaged;
use super::input::{Bytes, InputFile, Inputs};
use super::once::key;
use super::progress::Progress;
use super::skim::{Skimmed, Skimmer};

/// Beyond this, threads only wait for their turn to hand rows on.
const MAX_THREADS: usize = 8;
const BYTES_WORTH_A_THREAD: u64 = 1 << 20;

impl Inputs {
    /// Hands `each` the gist and the line of every row that counts, in the order of the files.
    pub(crate) fn scan(
        &self,
        each: impl FnMut(&Brief<'_>, Line<'_>) -> Result<()> + Send,
    ) -> Result<Damaged> {
        self.scan_within(vec![(Offset::default(), Offset::END)], each)
    }

    /// The same, but may leave out any line that is in none of `stretches`, each a first and a last.
    pub(crate) fn scan_within(
        &self,
        mut stretches: Vec<(Offset, Offset)>,
        each: impl FnMut(&Brief<'_>, Line<'_>) -> Result<()> + Send,
    ) -> Result<Damaged> {
        stretches.sort_unstable();
        let size = self.size();
        let source = Mutex::new(BlockSource {
            files: &self.files,
            stretches: &stretches,
            position: 0,
            reader: None,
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

enum Parsed<'a> {
    Skimmed(Skimmed),
    Row(Box<Result<Option<Row<'a>>, Damage>>),
}

fn work<F>(source: &Mutex<BlockSource<'_>>, sink: &Mutex<Sink<F>>)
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
            if read.is_err() {
                source.files = &[];
            }
            (read, mem::replace(&mut source.last_block_done, done))
        };
        let mut lines = Vec::with_capacity(lines_before);
        let (position, input) = match read {
            Ok(Some(file)) => file,
            Ok(None) => return,
            Err(error) => return lock(sink).error = Some(error),
        };
        let mut skimmer = Skimmer::default();
        for line in block.lines() {
            match line.bytes().and_then(|bytes| skimmer.skim(bytes)) {
                Some(skimmed) => lines.push((line, Parsed::Skimmed(skimmed))),
                None => lines.push((line, Parsed::Row(Box::new(line.row())))),
            }
        }
        lines_before = lines.len() + 16;
        let mut briefs = skimmer.into_briefs();

        let _ = previous_done.recv();
        let mut sink = lock(sink);
        sink.progress.advance(block.size());
        if sink.error.is_none() {
            let taken = lines.iter().try_for_each(|(line, parsed)| {
                let at = RowOrigin {
                    input,
                    offset: Offset::new(position, line.number()),
                    line: *line,
                };
                match parsed {
                    Parsed::Row(row) => sink.take_parsed(&at, row),
                    Parsed::Skimmed(skimmed) => match briefs.next(*skimmed) {
                        Some(brief) => sink.take(&at, brief),
                        None => sink.take_parsed(&at, &line.row()),
                    },
                }
            });
            sink.error = taken.err();
        }
        if sink.error.is_some() {
            return;
        }
    }
}

struct BlockSource<'a> {
    files: &'a [InputFile],
    /// Those that are not behind the reader yet, in order of their first lines.
    stretches: &'a [(Offset, Offset)],
    /// Which of `files` is being read.
    position: usize,
    reader: Option<Reader<Bytes>>,
    last_block_done: Receiver<()>,
}

impl<'a> BlockSource<'a> {
    /// Fills `block`, and returns the file that it is from; none after the last.
    fn read_block(&mut self, block: &mut Block) -> Result<Option<(usize, &'a InputFile)>> {
        while let Some(input) = self
            .files
            .get(self.position)
            .filter(|_| !self.stretches.is_empty())
        {
            let mut reader = match self.reader.take() {
                Some(reader) => reader,
                None => Reader::new(
                    &input.name(),
                    input.open().with_context(|| input.failure())?,
                ),
            };
            if reader.read_block(block).with_context(|| input.failure())? {
                self.reader = Some(reader);
                let [first, last] = block
                    .line_numbers()
                    .map(|line| Offset::new(self.position, line));
                let behind = self
                    .stretches
                    .iter()
                    .take_while(|&&(_, end)| end < first)
                    .count();
                self.stretches = &self.stretches[behind..];
                if self
                    .stretches
                    .first()
                    .is_some_and(|&(start, _)| start <= last)
                {
                    return Ok(Some((self.position, input)));
                }
            } else {
                self.position += 1;
            }
        }
        Ok(None)
    }
}

/// Where a row is from.
struct RowOrigin<'a> {
    input: &'a InputFile,
    offset: Offset,
    line: Line<'a>,
}

struct Sink<F> {
    each: F,
    damaged: Damaged,
    error: Option<anyhow::Error>,
    progress: Progress,
}

impl<F: FnMut(&Brief<'_>, Line<'_>) -> Result<()>> Sink<F> {
    fn take_parsed(
        &mut self,
        at: &RowOrigin<'_>,
        row: &Result<Option<Row<'_>>, Damage>,
    ) -> Result<()> {
        match row {
            Ok(Some(row)) => return self.take(at, &mut Brief::of(row)),
            Ok(None) => {}
            // In a rotated file, damage before the runs that reach into it is not theirs.
            Err(_) if at.input.only_runs.is_some() && !self.damaged.any_row => {}
            Err(damage) => self.damaged.add(damage, at.line, at.offset),
        }
        Ok(())
    }

    fn take(&mut self, at: &RowOrigin<'_>, row: &mut Brief<'_>) -> Result<()> {
        let only_runs = at.input.only_runs.as_ref();
        if only_runs.is_some_and(|runs| !runs.contains(&key(row.run_id))) {
            return Ok(());
        }
        self.damaged.any_row = true;
        row.offset = at.offset;
        match row.what {
            What::Other => Ok(()),
            _ => (self.each)(row, at.line),
        }
    }
}
