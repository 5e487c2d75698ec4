//! Reads the lines that are appended to one open file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::time::{Duration, Instant, SystemTime};

use same_file::Handle;
use serde::de::IgnoredAny;
use turnscope::events::MAX_LINE_BYTES;

/// One read takes no more, so that a flood of rows leaves time for the screen and the keyboard.
const BYTES_AT_A_TIME: u64 = 256 << 10;
/// Enough to hold a span id, whichever keys a row ends with.
const CHECKED_BYTES: usize = 1024;
/// Writers append whole lines, so one that has no end for this long may never get it.
const LINE_IS_STUCK_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Tail {
    handle: Handle,
    pub(super) length_at_first: u64,
    offset: u64,
    /// The bytes before `offset`. If the file no longer has them, it was truncated.
    last_read: Vec<u8>,
    /// The start of a line whose end has not been written yet.
    unfinished: Vec<u8>,
    /// When `unfinished` last grew, until that has been told.
    unfinished_at: Option<Instant>,
    /// Whether `offset` lies in a line whose start was skipped.
    is_mid_line: bool,
}

impl Tail {
    pub(super) fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            length_at_first: file.metadata()?.len(),
            handle: Handle::from_file(file)?,
            offset: 0,
            last_read: Vec::new(),
            unfinished: Vec::new(),
            unfinished_at: None,
            is_mid_line: false,
        })
    }

    pub(super) fn file(&self) -> &File {
        self.handle.as_file()
    }

    pub(super) fn is_same_file(&self, other: &Self) -> bool {
        self.handle == other.handle
    }

    pub(super) fn modified(&self) -> Option<SystemTime> {
        self.file().metadata().ok()?.modified().ok()
    }

    /// Whether the file has ended in the middle of a line for some time. It says so once.
    pub(super) fn take_stuck_line(&mut self) -> bool {
        let is_overdue = |at: &mut Instant| at.elapsed() > LINE_IS_STUCK_AFTER;
        self.unfinished_at.take_if(is_overdue).is_some() && !self.unfinished.trim_ascii().is_empty()
    }

    /// Leaves only the lines in the last `bytes` to be read, and returns how many bytes that is.
    pub(super) fn skip_to_last(&mut self, bytes: u64) -> u64 {
        let length = self.length_at_first;
        if length > bytes {
            // Starting a byte early keeps a line that starts exactly at the limit.
            (self.offset, self.is_mid_line) = (length - bytes - 1, true);
        }
        length.min(bytes)
    }

    /// Appends the next whole lines before the offset `end`. Returns false if nothing is new.
    pub(super) fn read(&mut self, lines: &mut Vec<u8>, end: u64) -> io::Result<bool> {
        let checked = self.last_read.len();
        let (mut file, mut bytes) = (self.handle.as_file(), Vec::new());
        file.seek(SeekFrom::Start(self.offset - checked as u64))?;
        file.take(checked as u64 + BYTES_AT_A_TIME.min(end.saturating_sub(self.offset)))
            .read_to_end(&mut bytes)?;
        let Some(mut new) = bytes.strip_prefix(&*self.last_read) else {
            (self.offset, self.is_mid_line) = (0, false);
            (self.last_read, self.unfinished) = Default::default();
            return Ok(true);
        };
        if new.is_empty() {
            return Ok(false);
        }
        self.offset += new.len() as u64;
        self.last_read = bytes[bytes.len().saturating_sub(CHECKED_BYTES)..].to_vec();

        if self.is_mid_line {
            let newline = memchr::memchr(b'\n', new);
            new = &new[newline.map_or(new.len(), |at| at + 1)..];
            self.is_mid_line = newline.is_none();
        }
        if let Some(newline) = memchr::memrchr(b'\n', new) {
            lines.extend(std::mem::take(&mut self.unfinished));
            lines.extend_from_slice(&new[..=newline]);
            new = &new[newline + 1..];
        }
        self.unfinished.extend_from_slice(new);
        // An editor may have saved the last row without its line feed.
        if new.ends_with(b"}") && serde_json::from_slice::<IgnoredAny>(&self.unfinished).is_ok() {
            lines.append(&mut self.unfinished);
            lines.push(b'\n');
        }
        // An endless line keeps just enough of itself to be known as too long.
        self.unfinished.truncate(MAX_LINE_BYTES + 1);
        self.unfinished_at = Some(Instant::now());
        Ok(true)
    }
}
