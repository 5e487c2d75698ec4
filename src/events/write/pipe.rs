//! Appends lines to a pipe or a device, whose reader may be absent or stuck.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::{Duration, Instant};

/// A reader that takes nothing for this long is not waited for again until it does.
const STUCK_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Pipe {
    file: File,
    /// Since when the pipe has had no room.
    full_since: Option<Instant>,
    is_mid_line: bool,
}

impl Pipe {
    /// Opens for writing only, or we would be the reader that never leaves.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(
            &mut options,
            libc::O_NONBLOCK | libc::O_NOCTTY,
        );
        Ok(Self {
            file: options.write(true).open(path)?,
            full_since: None,
            is_mid_line: false,
        })
    }

    /// Writes line by line, because only a short write is never mixed with another process's.
    pub(super) fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if self.is_mid_line {
            self.write_line(b"\n")?;
        }
        let mut lines = lines.split_inclusive(|&byte| byte == b'\n');
        lines.try_for_each(|line| self.write_line(line))
    }

    fn write_line(&mut self, mut rest: &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match self.file.write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    rest = &rest[written..];
                    (self.full_since, self.is_mid_line) = (None, !rest.is_empty());
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if self.full_since.get_or_insert_with(Instant::now).elapsed() > STUCK_AFTER {
                        return Err(io::Error::other("its reader has stopped reading"));
                    }
                    std::thread::sleep(Duration::from_micros(200));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
