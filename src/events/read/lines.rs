//! Splitting an events file into lines, in blocks that threads can parse side by side.

use std::io::{self, Read};
use std::sync::Arc;
use std::{fmt, mem};

use crate::events::row::Row;
use crate::events::show::Printable;

/// A longer line is reported as damaged, and is not held in memory.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// Small enough to stay in a core's cache between being read and being parsed.
const BLOCK_BYTES: u64 = 512 << 10;

/// A line that is not a row.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The name that the [`Reader`] was given.
    pub file: String,
    /// The line's number, from 1.
    pub line: u64,
    /// What is wrong with it.
    pub reason: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, reason) = (Printable(&self.file), Printable(&self.reason));
        write!(f, "{file}:{}: {reason}", self.line)
    }
}

impl std::error::Error for Damage {}

/// Reads an events file. Blank lines, CRLF and byte-order marks change nothing.
#[derive(Debug)]
pub struct Reader<R> {
    file: Arc<str>,
    source: R,
    /// The start of a line whose end has not been read yet.
    unfinished: Vec<u8>,
    lines_read: u64,
}

impl<R: Read> Reader<R> {
    /// Reads from `source`, which needs no buffering. `file` names it in a [`Damage`].
    pub fn new(file: &str, source: R) -> Self {
        Self {
            file: file.into(),
            source,
            unfinished: Vec::new(),
            lines_read: 0,
        }
    }

    /// Hands over each row or damaged line, in order. Rows of unknown schemas are skipped.
    pub fn for_each(mut self, mut each: impl FnMut(Result<Row<'_>, Damage>)) -> io::Result<()> {
        let mut block = Block::default();
        while self.read_block(&mut block)? {
            block
                .lines()
                .filter_map(|line| line.row().transpose())
                .for_each(&mut each);
        }
        Ok(())
    }

    /// Fills `block` with the next whole lines. Returns false at the end of the file.
    #[doc(hidden)]
    pub fn read_block(&mut self, block: &mut Block) -> io::Result<bool> {
        let bytes = &mut block.bytes;
        bytes.clear();
        bytes.append(&mut self.unfinished);
        loop {
            // An endless line keeps just enough of itself to be known as too long.
            bytes.truncate(MAX_LINE_BYTES + 1);
            let searched = bytes.len();
            bytes.reserve(BLOCK_BYTES as usize);
            if (&mut self.source).take(BLOCK_BYTES).read_to_end(bytes)? == 0 {
                break;
            }
            if let Some(newline) = memchr::memrchr(b'\n', &bytes[searched..]) {
                let end = searched + newline + 1;
                self.unfinished.extend_from_slice(&bytes[end..]);
                bytes.truncate(end);
                break;
            }
        }
        block.file.clone_from(&self.file);
        block.lines_before = self.lines_read;
        self.lines_read += memchr::memchr_iter(b'\n', bytes).count() as u64;
        block.last_line = self.lines_read + 1;
        Ok(!bytes.is_empty())
    }
}

/// Consecutive whole lines of one file, filled by [`Reader::read_block`].
#[derive(Debug, Default)]
pub struct Block {
    file: Arc<str>,
    lines_before: u64,
    last_line: u64,
    bytes: Vec<u8>,
}

impl Block {
    /// How many bytes it holds.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// No line in it has a number outside these two.
    pub fn line_numbers(&self) -> [u64; 2] {
        [self.lines_before + 1, self.last_line]
    }

    /// Its lines, without the blank ones.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.bytes)
            .chain([self.bytes.len()])
            .zip(self.lines_before + 1..)
            .map(move |(end, number)| {
                let whole = &self.bytes[mem::replace(&mut start, end + 1)..end];
                // Joining files with `cat` leaves byte-order marks on later lines too.
                let text = whole.strip_prefix("\u{feff}".as_bytes()).unwrap_or(whole);
                Line {
                    file: &self.file,
                    number,
                    bytes: (whole.len() <= MAX_LINE_BYTES).then(|| text.trim_ascii()),
                }
            })
            .filter(|line| line.bytes != Some(b""))
    }
}

/// A line that is not blank.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    file: &'a str,
    number: u64,
    bytes: Option<&'a [u8]>,
}

impl<'a> Line<'a> {
    /// Its number, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The line without white space around it; none if it is over [`MAX_LINE_BYTES`].
    pub fn bytes(&self) -> Option<&'a [u8]> {
        self.bytes
    }

    /// The line's row; none if its schema or MCP method is not one that we know.
    pub fn row(&self) -> Result<Option<Row<'a>>, Damage> {
        self.bytes
            .ok_or_else(|| format!("the line is longer than {} MiB", MAX_LINE_BYTES >> 20))
            .and_then(Row::parse)
            .map_err(|reason| Damage {
                file: self.file.to_owned(),
                line: self.number,
                reason,
            })
    }
}
