//! The spool: a folder with one file for each batch that could not be sent.
//!
//! A process touches only its own files and those of processes that have ended. It takes one of
//! those over by renaming it, which only one process can succeed at. So no count is ever a guess.

mod entry;
mod owner;

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::PathBuf;

use opentelemetry::Value;
use opentelemetry_sdk::Resource;
use serde::{Deserialize, Serialize};

use self::entry::Address;
pub(crate) use self::entry::{Condition, Entry};
use super::batch::Batch;
use crate::setup::settings::{ExportSettings, Route, SpoolSettings};

const FORMAT: &str = "spool.v1";
const MAX_LABEL_BYTES: u64 = 1 << 20;

/// A file's first line. The request's body follows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Label {
    format: String,
    /// Without credentials, for people to read.
    pub(crate) endpoint: String,
    pub(crate) service: String,
    spans: u64,
    crc32: u32,
}

/// The spool's files, oldest first.
#[derive(Default)]
pub(crate) struct Survey {
    /// Those of processes that have ended.
    pub(crate) orphans: Vec<Entry>,
    /// Those of other processes that still run.
    pub(crate) in_use: Vec<Entry>,
}

pub(crate) struct Spool {
    pub(crate) settings: SpoolSettings,
    address: Address,
    label: Label,
    owner: u64,
    lock: Option<File>,
    /// The size at the last survey, adjusted by what we did since.
    size: u64,
    /// What we wrote since the last survey; `None` before the first.
    written_since_survey: Option<u64>,
}

impl Spool {
    /// Touches no file.
    fn new(settings: SpoolSettings, route: &Route, service: &str) -> Self {
        Self {
            settings,
            address: Address::new(route, service),
            label: Label {
                format: FORMAT.to_owned(),
                endpoint: route.endpoint.to_string(),
                service: service.to_owned(),
                ..Label::default()
            },
            owner: random(),
            lock: None,
            size: 0,
            written_since_survey: None,
        }
    }

    pub(crate) fn path(&self, entry: &Entry) -> PathBuf {
        self.settings.dir.join(entry.file_name())
    }

    /// Whether this process may send `entry` without being told to.
    pub(crate) fn may_send(&self, entry: &Entry) -> bool {
        entry.may_go_to(self.address)
    }

    pub(crate) fn survey(&mut self) -> io::Result<Survey> {
        let (mut survey, mut alive) = (Survey::default(), HashMap::from([(self.owner, true)]));
        (self.size, self.written_since_survey) = (0, Some(0));
        let dir = &self.settings.dir;
        let mut is_alive = |owner| {
            *alive
                .entry(owner)
                .or_insert_with(|| owner::is_alive(dir, owner))
        };
        let files = match fs::read_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(survey),
            files => files?,
        };
        for file in files {
            let name = file?.file_name();
            let name = name.to_string_lossy();
            if let Some(entry) = Entry::parse(&name) {
                self.size += entry.size_on_disk();
                if entry.condition == Condition::Damaged || !is_alive(entry.owner) {
                    survey.orphans.push(entry);
                } else if entry.owner != self.owner {
                    survey.in_use.push(entry);
                }
            } else if let Some(owner) = owner::of_lock_file(&name) {
                is_alive(owner);
            }
        }
        survey
            .orphans
            .sort_unstable_by_key(|entry| entry.created_us);
        Ok(survey)
    }

    /// Whether to survey before writing `batch`: it may not fit, or others may have written much.
    pub(crate) fn needs_survey(&self, batch: &Batch) -> bool {
        let stale = |written| written > self.settings.max_bytes / 64;
        self.written_since_survey.is_none_or(stale) || !self.has_room(batch, 0)
    }

    /// Whether `batch` fits with `spare` bytes left over.
    pub(crate) fn has_room(&self, batch: &Batch, spare: u64) -> bool {
        self.size + self.entry_for(batch).size_on_disk() + spare <= self.settings.max_bytes
    }

    /// Whether `batch` would fit if the spool were empty.
    pub(crate) fn could_hold(&self, batch: &Batch) -> bool {
        self.entry_for(batch).size_on_disk() <= self.settings.max_bytes
    }

    fn label_line(&self, spans: u64, crc32: u32) -> Vec<u8> {
        let label = Label {
            spans,
            crc32,
            ..self.label.clone()
        };
        let mut line = serde_json::to_vec(&label).unwrap_or_default();
        line.push(b'\n');
        line
    }

    fn entry_for(&self, batch: &Batch) -> Entry {
        Entry {
            created_us: entry::now_us(),
            id: random(),
            spans: batch.spans,
            bytes: (self.label_line(batch.spans, u32::MAX).len() + batch.body.len()) as u64,
            address: self.address,
            owner: self.owner,
            condition: Condition::Waiting,
        }
    }

    /// Makes sure that the folder is there and writable, and that others see us as alive.
    pub(crate) fn register(&mut self) -> io::Result<()> {
        if self.lock.is_none() || !owner::lock_path(&self.settings.dir, self.owner).exists() {
            self.lock = Some(owner::register(&self.settings.dir, self.owner)?);
        }
        Ok(())
    }

    /// The file appears whole or not at all.
    pub(crate) fn write(&mut self, batch: &Batch, condition: Condition) -> io::Result<Entry> {
        self.register()?;
        let entry = Entry {
            condition,
            ..self.entry_for(batch)
        };
        let draft = owner::draft_path(&self.settings.dir, self.owner);
        let write = || {
            let mut file = crate::private::file()
                .write(true)
                .create(true)
                .truncate(true)
                .open(&draft)?;
            file.write_all(&self.label_line(batch.spans, crc32(&batch.body)))?;
            file.write_all(&batch.body)?;
            fs::rename(&draft, self.path(&entry))
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        self.size += entry.size_on_disk();
        self.written_since_survey = self
            .written_since_survey
            .map(|bytes| bytes + entry.size_on_disk());
        Ok(entry)
    }

    /// Makes `entry` ours, in `condition`. It fails if another process was quicker.
    pub(crate) fn claim(&mut self, entry: &Entry, condition: Condition) -> io::Result<Entry> {
        self.register()?;
        let ours = Entry {
            owner: self.owner,
            condition,
            ..*entry
        };
        fs::rename(self.path(entry), self.path(&ours))?;
        Ok(ours)
    }

    /// Fails with `InvalidData` if the file is damaged.
    pub(crate) fn read(&self, entry: &Entry) -> io::Result<Batch> {
        let (label, mut rest) = self.open(entry)?;
        let mut body = Vec::new();
        rest.read_to_end(&mut body)?;
        if label.format != FORMAT || label.spans != entry.spans || label.crc32 != crc32(&body) {
            return Err(ErrorKind::InvalidData.into());
        }
        Ok(Batch {
            body: body.into(),
            spans: entry.spans,
        })
    }

    pub(crate) fn open(&self, entry: &Entry) -> io::Result<(Label, impl Read + use<>)> {
        let mut file = BufReader::new(File::open(self.path(entry))?);
        let mut line = Vec::new();
        file.by_ref()
            .take(MAX_LABEL_BYTES)
            .read_until(b'\n', &mut line)?;
        let label = serde_json::from_slice(&line).map_err(|_| ErrorKind::InvalidData)?;
        Ok((label, file))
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

/// Seeded by the operating system, so that processes started in the same instant differ.
fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

impl ExportSettings {
    pub(crate) fn spool_for(&self, resource: &Resource) -> Option<Spool> {
        let service = resource.get(&"service.name".into());
        let service = service.as_ref().map(Value::as_str).unwrap_or_default();
        Some(Spool::new(self.spool.clone()?, &self.traces, &service))
    }
}
