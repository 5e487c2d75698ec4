//! Follows an events file as it grows, and as it is rotated, replaced or truncated.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use turnscope::events::liveness;

use super::tail::Tail;

/// A writer notices a rotation within 100 ms, and until then appends to the renamed file.
const READ_ROTATED_FOR: Duration = Duration::from_secs(2);

pub(super) struct Follower {
    path: PathBuf,
    /// Oldest first. The last is the file that the path named when it last named one.
    tails: Vec<Tail>,
    replaced_at: Instant,
    /// Whether a file may have been rotated away for good before it could be opened.
    missed_a_file: bool,
}

impl Follower {
    /// Starts at most `backlog_bytes` before the end, in the rotated files if need be. The file
    /// need not exist yet.
    pub(super) fn open(path: &Path, backlog_bytes: u64) -> io::Result<Self> {
        let (mut tails, mut wanted) = (Vec::<Tail>::new(), backlog_bytes);
        for (_, tail) in generations(path) {
            let mut tail = tail?;
            let is_needed = wanted > 0 || liveness::has_writers(tail.file());
            if is_needed && !tails.iter().any(|known| known.is_same_file(&tail)) {
                wanted -= tail.skip_to_last(wanted);
                tails.insert(0, tail);
            }
        }
        Ok(Self {
            path: path.to_owned(),
            tails,
            replaced_at: Instant::now(),
            missed_a_file: false,
        })
    }

    pub(super) fn has_file(&self) -> bool {
        !self.tails.is_empty()
    }

    /// Whether `writer` is alive. An idle one may still have a rotated file open.
    pub(super) fn is_alive(&self, writer: &str) -> bool {
        let is_held = |tail: &Tail| liveness::is_held(tail.file(), writer);
        // The writer may have moved on to a new file since the last read.
        let mut now = generations(&self.path).flat_map(|(_, tail)| tail);
        self.tails.iter().any(is_held) || now.any(|tail| is_held(&tail))
    }

    /// Why events may be missing, said once for each time that it happens.
    pub(super) fn take_warning(&mut self) -> Option<&'static str> {
        if std::mem::take(&mut self.missed_a_file) {
            return Some("the file rotates faster than it is read, so events may be missing");
        }
        let is_stuck = self.tails.last_mut()?.take_stuck_line();
        is_stuck.then_some("the last line has no line feed, and is not read until it gets one")
    }

    /// As [`Self::read`], but only of what was written before the files were opened.
    pub(super) fn read_backlog(&mut self, lines: &mut Vec<u8>) -> io::Result<bool> {
        for tail in &mut self.tails {
            if tail.read(lines, tail.length_at_first)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Appends the next whole lines to `lines`. Returns false if nothing is new.
    pub(super) fn read(&mut self, lines: &mut Vec<u8>) -> io::Result<bool> {
        self.open_newer_files()?;
        for tail in &mut self.tails {
            if tail.read(lines, u64::MAX)? {
                return Ok(true);
            }
        }
        if self.replaced_at.elapsed() > READ_ROTATED_FOR {
            let current = self.tails.pop();
            self.tails.retain(|old| liveness::has_writers(old.file()));
            self.tails.extend(current);
        }
        Ok(false)
    }

    /// Opens what has stood at the path since the last look, which may be several files.
    fn open_newer_files(&mut self) -> io::Result<()> {
        let last = self.tails.last();
        let (mut newer, mut reached_last) = (Vec::<(u32, Tail)>::new(), false);
        for (number, tail) in generations(&self.path) {
            let tail = tail?;
            reached_last = last.is_some_and(|last| last.is_same_file(&tail));
            if reached_last {
                break;
            }
            let mut known = self.tails.iter().chain(newer.iter().map(|(_, tail)| tail));
            if !known.any(|known| known.is_same_file(&tail)) {
                newer.push((number, tail));
            }
        }
        if let Some(last) = last.filter(|_| !reached_last) {
            // The last file was deleted or given another name, so FILE.1 may be an old one.
            newer.retain(|(number, tail)| *number == 0 || tail.modified() > last.modified());
            self.missed_a_file |= newer.iter().any(|&(number, _)| number > 0);
        }
        for (_, tail) in newer.into_iter().rev() {
            self.replaced_at = Instant::now();
            self.tails.push(tail);
        }
        Ok(())
    }
}

/// Opens FILE, FILE.1, FILE.2 and so on. A rotation moves files in the same direction, so one
/// that is under way can show a file twice, or leave one number free, but hides none.
fn generations(path: &Path) -> impl Iterator<Item = (u32, io::Result<Tail>)> {
    let mut missing_in_a_row = 0;
    let open = move |number: u32| {
        let mut name = path.as_os_str().to_owned();
        if number > 0 {
            name.push(format!(".{number}"));
        }
        match File::open(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                missing_in_a_row += 1;
                (missing_in_a_row < 2).then_some(None)
            }
            opened => {
                missing_in_a_row = 0;
                Some(Some((number, opened.and_then(Tail::new))))
            }
        }
    };
    (0..).map_while(open).flatten()
}
