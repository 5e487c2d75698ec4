//! The spool: a folder with one file for each batch that could not be sent.
//!
//! A process touches only its own files and those of processes that have ended. It takes one of
//! those over by renaming it, which only one process can succeed at. So no count is ever a guess.

mod entry;
mod owner;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::PathBuf;

use opentelemetry::Value;
use opentelemetry_sdk::Resource;
use serde::{Deserialize, Serialize};

use self::entry::Address;
pub(crate) use self::entry::{Entry, FileState};
use super::batch::Batch;
use crate::fork::random;
use crate::setup::settings::{ExportSettings, Route, SpoolSettings};

const FORMAT: &str = "spool.v1";
/// An owner that has no lock file, and so never counts as running.
const NOBODY: u64 = 0;
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// A file's first line. The request's body follows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    format: String,
    /// The URL without credentials, for people to read.
    pub(crate) endpoint: String,
    pub(crate) service: String,
    spans: u64,
    crc32: u32,
}

/// The spool's files, oldest first.
#[derive(Default)]
pub(crate) struct Scan {
    /// Files of processes that have ended.
    pub(crate) orphans: Vec<Entry>,
    /// Files of other processes that still run.
    pub(crate) in_use: Vec<Entry>,
}

pub(crate) struct Spool {
    pub(crate) settings: SpoolSettings,
    address: Address,
    header: Header,
    owner: u64,
    lock: Option<File>,
    /// The size at the last scan, adjusted by what we did since.
    size: u64,
    /// What we wrote since the last scan; `None` before the first.
    written_since_scan: Option<u64>,
}

impl Spool {
    /// Makes no file or folder until the first write.
    fn new(settings: SpoolSettings, route: &Route, service: &str) -> Self {
        Self {
            settings,
            address: Address::new(route, service),
            header: Header {
                format: FORMAT.to_owned(),
                endpoint: route.endpoint.to_string(),
                service: service.to_owned(),
                ..Header::default()
            },
            owner: random(),
            lock: None,
            size: 0,
            written_since_scan: None,
        }
    }

    pub(crate) fn path(&self, entry: &Entry) -> PathBuf {
        self.settings.dir.join(entry.file_name())
    }

    /// Whether this process may send `entry` without being told to.
    pub(crate) fn may_send(&self, entry: &Entry) -> bool {
        entry.may_go_to(self.address)
    }

    pub(crate) fn scan(&mut self) -> io::Result<Scan> {
        let (mut scan, mut alive) = (Scan::default(), HashMap::from([(self.owner, true)]));
        (self.size, self.written_since_scan) = (0, Some(0));
        let dir = &self.settings.dir;
        let mut is_alive = |owner| {
            *alive
                .entry(owner)
                .or_insert_with(|| owner::is_alive(dir, owner))
        };
        let files = match fs::read_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(scan),
            files => files?,
        };
        for file in files {
            let name = file?.file_name();
            let name = name.to_string_lossy();
            if let Some(entry) = Entry::parse(&name) {
                self.size += entry.size_on_disk();
                if entry.state == FileState::Damaged || !is_alive(entry.owner) {
                    scan.orphans.push(entry);
                } else if entry.owner != self.owner {
                    scan.in_use.push(entry);
                }
            } else if let Some(owner) = owner::of_lock_file(&name) {
                is_alive(owner);
            }
        }
        scan.orphans.sort_unstable_by_key(|entry| entry.created_us);
        Ok(scan)
    }

    /// Whether to scan before writing `batch`: it may not fit, or others may have written much.
    pub(crate) fn needs_scan(&self, batch: &Batch) -> bool {
        let stale = |written| written > self.settings.max_bytes / 64;
        self.written_since_scan.is_none_or(stale) || !self.has_room(batch, 0)
    }

    /// Whether `batch` fits with `spare` bytes left over.
    pub(crate) fn has_room(&self, batch: &Batch, spare: u64) -> bool {
        self.size + self.entry_for(batch).size_on_disk() + spare <= self.settings.max_bytes
    }

    /// Whether `batch` would fit if the spool were empty.
    pub(crate) fn could_hold(&self, batch: &Batch) -> bool {
        self.entry_for(batch).size_on_disk() <= self.settings.max_bytes
    }

    fn header_line(&self, spans: u64, crc32: u32) -> Vec<u8> {
        let header = Header {
            spans,
            crc32,
            ..self.header.clone()
        };
        let mut line = serde_json::to_vec(&header).unwrap_or_default();
        line.push(b'\n');
        line
    }

    fn entry_for(&self, batch: &Batch) -> Entry {
        Entry {
            created_us: entry::now_us(),
            id: random(),
            spans: batch.spans,
            bytes: (self.header_line(batch.spans, u32::MAX).len() + batch.body.len()) as u64,
            address: self.address,
            owner: self.owner,
            state: FileState::Waiting,
        }
    }

    /// Makes sure that the folder is there and writable, and that others see us as alive.
    pub(crate) fn register(&mut self) -> io::Result<()> {
        if self.lock.is_none() || !owner::lock_path(&self.settings.dir, self.owner).exists() {
            self.lock = Some(owner::register(&self.settings.dir, self.owner)?);
        }
        Ok(())
    }

    /// Writes a draft and renames it, so that the file appears whole or not at all.
    pub(crate) fn write(&mut self, batch: &Batch, state: FileState) -> io::Result<Entry> {
        self.register()?;
        let entry = Entry {
            state,
            ..self.entry_for(batch)
        };
        let draft = owner::draft_path(&self.settings.dir, self.owner);
        let write = || {
            let mut file = crate::private::file()
                .write(true)
                .create(true)
                .truncate(true)
                .open(&draft)?;
            file.write_all(&self.header_line(batch.spans, crc32(&batch.body)))?;
            file.write_all(&batch.body)?;
            fs::rename(&draft, self.path(&entry))
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        self.size += entry.size_on_disk();
        self.written_since_scan = self
            .written_since_scan
            .map(|bytes| bytes + entry.size_on_disk());
        Ok(entry)
    }

    /// Makes `entry` ours, in `state`. It fails if another process was quicker.
    pub(crate) fn claim(&mut self, entry: &Entry, state: FileState) -> io::Result<Entry> {
        self.register()?;
        let ours = Entry {
            owner: self.owner,
            state,
            ..*entry
        };
        fs::rename(self.path(entry), self.path(&ours))?;
        Ok(ours)
    }

    /// Gives up one of our files, so that `spool send` can take it while this process runs.
    pub(crate) fn hold(&self, entry: &Entry) -> io::Result<()> {
        let held = Entry {
            owner: NOBODY,
            state: FileState::Held,
            ..*entry
        };
        fs::rename(self.path(entry), self.path(&held))
    }

    /// Fails with `InvalidData` if the file is damaged.
    pub(crate) fn read(&self, entry: &Entry) -> io::Result<Batch> {
        let (header, mut rest) = self.open(entry)?;
        let mut body = Vec::new();
        rest.read_to_end(&mut body)?;
        if header.format != FORMAT || header.spans != entry.spans || header.crc32 != crc32(&body) {
            return Err(ErrorKind::InvalidData.into());
        }
        Ok(Batch {
            body: body.into(),
            spans: entry.spans,
        })
    }

    pub(crate) fn open(&self, entry: &Entry) -> io::Result<(Header, impl Read + use<>)> {
        let mut file = BufReader::new(File::open(self.path(entry))?);
        let mut line = Vec::new();
        file.by_ref()
            .take(MAX_HEADER_BYTES)
            .read_until(b'\n', &mut line)?;
        let header = serde_json::from_slice(&line).map_err(|_| ErrorKind::InvalidData)?;
        Ok((header, file))
    }

    /// False if the file could not be removed, as when another process was quicker.
    pub(crate) fn remove(&mut self, entry: &Entry) -> bool {
        self.size = self.size.saturating_sub(entry.size_on_disk());
        fs::remove_file(self.path(entry)).is_ok()
    }
}

impl Drop for Spool {
    /// Leaves our files to the next process.
    fn drop(&mut self) {
        if self.lock.is_some() {
            owner::retire(&self.settings.dir, self.owner);
        }
    }
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

impl ExportSettings {
    pub(crate) fn spool_for(&self, resource: &Resource) -> Option<Spool> {
        let service = resource.get(&"service.name".into());
        let service = service.as_ref().map(Value::as_str).unwrap_or_default();
        Some(Spool::new(self.spool.clone()?, &self.traces, &service))
    }
}
