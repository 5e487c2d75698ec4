//! Appends whole lines to a file that other processes may append to, rotate or delete.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use same_file::Handle;

use super::pipe::Pipe;
use crate::events::liveness;
use crate::measure::sha256_hex;
use crate::private;

/// How long we trust that the path still names the file that is open.
const TRUST_PATH_FOR: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rotation {
    pub(crate) max_bytes: u64,
    pub(crate) keep: u32,
}

#[derive(Debug)]
pub(crate) struct EventsFile {
    path: PathBuf,
    rotation: Option<Rotation>,
    open: Option<OpenFile>,
    /// In place of `open`, if the path names no regular file.
    pipe: Option<Pipe>,
    /// The writer that readers are to see as alive while the file is open.
    writer: Option<String>,
    absences: u64,
}

#[derive(Debug)]
struct OpenFile {
    file: File,
    /// The file's inode or index. Its creation time won't do: NTFS hands that on to a new file.
    identity: Handle,
    /// Where our last line ended.
    end: u64,
    checked: Instant,
}

impl EventsFile {
    pub(crate) fn new(path: PathBuf, rotation: Option<Rotation>) -> Self {
        Self {
            path,
            rotation,
            open: None,
            pipe: None,
            writer: None,
            absences: 0,
        }
    }

    /// The same file, for another process to open.
    pub(super) fn unopened(&self) -> Self {
        Self::new(self.path.clone(), self.rotation)
    }

    pub(super) fn set_writer(&mut self, writer: &str) {
        self.writer = Some(writer.to_owned());
        self.open
            .iter()
            .for_each(|open| liveness::hold(&open.file, writer));
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// How often the file was deleted while we had it open.
    pub(crate) fn absences(&self) -> u64 {
        self.absences
    }

    /// An id that is the same for every process that appends to this file, however it spells the
    /// path, and across rotation. It does not reveal the path.
    pub(crate) fn fingerprint(&self) -> Option<String> {
        let path = self.path.canonicalize().ok()?;
        let folder = folder_identity(&path.parent()?.metadata().ok()?);
        Some(sha256_hex(format!("{folder:?}{:?}", path.file_name()?).as_bytes())[..12].to_owned())
    }

    pub(crate) fn append(
        &mut self,
        lines: &[u8],
        now: Instant,
        check_path: bool,
    ) -> io::Result<()> {
        if let Some(open) = &mut self.open
            && (check_path || now.saturating_duration_since(open.checked) > TRUST_PATH_FOR)
        {
            open.checked = now;
            if !open.is_at(&self.path) {
                self.absences += u64::from(open.was_deleted());
                self.open = None;
            }
        }
        if self.open.is_none() && self.pipe.is_none() && is_special(&self.path) {
            self.pipe = Some(Pipe::open(&self.path)?);
        }
        if let Some(pipe) = &mut self.pipe {
            return pipe.append(lines);
        }
        // After an error the file is opened anew, which also ends a line that we left torn.
        let mut open = self.open.take().map_or_else(|| self.open_file(), Ok)?;
        open.append(lines)?;
        match self.rotation {
            // If renaming fails, rows go on into the same file and the next append tries again.
            Some(rotation) if open.end >= rotation.max_bytes => {
                let _ = self.rotate(&open, rotation);
                self.open = self.open_file().ok();
            }
            _ => self.open = Some(open),
        }
        Ok(())
    }

    fn open_file(&self) -> io::Result<OpenFile> {
        let open = OpenFile::new(&self.path)?;
        self.writer
            .iter()
            .for_each(|writer| liveness::hold(&open.file, writer));
        Ok(open)
    }

    fn rotate(&self, full: &OpenFile, rotation: Rotation) -> io::Result<()> {
        let lock = private::file()
            .write(true)
            .create(true)
            .open(self.sibling("lock"))?;
        if lock.try_lock().is_err() {
            return Ok(());
        }
        let renamed = full.is_at(&self.path).then(|| self.rename_all(rotation));
        // Closing does not release the lock while a child that another thread forked has the descriptor too.
        lock.unlock()?;
        renamed.unwrap_or(Ok(()))
    }

    fn rename_all(&self, rotation: Rotation) -> io::Result<()> {
        let first_free = (1..rotation.keep).find(|&n| !self.sibling(n).exists());
        for n in (1..first_free.unwrap_or(rotation.keep)).rev() {
            fs::rename(self.sibling(n), self.sibling(n + 1))?;
        }
        fs::rename(&self.path, self.sibling(1))
    }

    fn sibling(&self, suffix: impl std::fmt::Display) -> PathBuf {
        let mut name = OsString::from(&self.path);
        name.push(format!(".{suffix}"));
        name.into()
    }
}

impl OpenFile {
    fn new(path: &Path) -> io::Result<Self> {
        if let Some(folder) = path.parent() {
            private::create_folder(folder)?;
        }
        let file = private::file()
            .read(true)
            .append(true)
            .create(true)
            .open(path)?;
        let metadata = file.metadata()?;
        let mut open = Self {
            identity: Handle::from_file(file.try_clone()?)?,
            file,
            end: metadata.len(),
            checked: Instant::now(),
        };
        if !open.line_starts_at(open.end)? {
            // An empty write waits for an append that is under way, which only looks torn.
            let _ = open.file.write(&[])?;
            if open.file.metadata()?.len() == open.end {
                open.file.write_all(b"\n")?;
                open.end += 1;
            }
        }
        Ok(open)
    }

    /// Looking at the file's end before the write would race with other writers, so look back
    /// after it: a first line that landed on a torn one is written again.
    fn append(&mut self, mut lines: &[u8]) -> io::Result<()> {
        while !lines.is_empty() {
            self.file.write_all(lines)?;
            let Ok(end) = self.file.stream_position() else {
                break;
            };
            let start = end.saturating_sub(lines.len() as u64);
            if std::mem::replace(&mut self.end, end) == start || self.line_starts_at(start)? {
                break;
            }
            lines = lines
                .split_inclusive(|&byte| byte == b'\n')
                .next()
                .unwrap_or_default();
        }
        Ok(())
    }

    fn line_starts_at(&mut self, offset: u64) -> io::Result<bool> {
        let mut before = [b'\n'];
        if offset > 0 {
            self.file.seek(SeekFrom::Start(offset - 1))?;
            // Nothing is read if the file was truncated meanwhile.
            let _ = self.file.read(&mut before)?;
        }
        Ok(before == [b'\n'])
    }

    fn is_at(&self, path: &Path) -> bool {
        // Opening a pipe could block. With no descriptor to spare, the open file is our best guess.
        path.is_file()
            && Handle::from_path(path).map_or_else(
                |error| error.kind() != io::ErrorKind::NotFound,
                |handle| handle == self.identity,
            )
    }

    /// Whether the file was deleted, as opposed to renamed by a rotation.
    #[cfg(unix)]
    fn was_deleted(&self) -> bool {
        use std::os::unix::fs::MetadataExt;
        self.file
            .metadata()
            .is_ok_and(|metadata| metadata.nlink() == 0)
    }

    #[cfg(not(unix))]
    fn was_deleted(&self) -> bool {
        false
    }
}

/// Device, inode and birth time, as far as the system tells them.
fn folder_identity(metadata: &Metadata) -> (Option<(u64, u64)>, Option<SystemTime>) {
    #[cfg(unix)]
    let inode = {
        use std::os::unix::fs::MetadataExt;
        Some((metadata.dev(), metadata.ino()))
    };
    #[cfg(not(unix))]
    let inode = None;
    (inode, metadata.created().ok())
}

fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file())
}
