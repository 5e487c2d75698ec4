//! Looking into the spool, and sending what is not sent automatically.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::resolved::Admin;
use super::sender::Sender;
use crate::export::spool::{Entry, FileState};
use crate::export::transport::{FailureKind, SendError};

/// What will become of a spooled batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SpoolState {
    /// The next process with these settings sends it.
    Waiting,
    /// Only `spool send` sends it: it was meant for another account, or may not be retried.
    Held,
    /// A running process owns it.
    InUse,
    /// It cannot be read.
    Damaged,
}

/// One file of the spool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SpooledBatch {
    /// The service whose spans it holds.
    pub service: String,
    /// The URL that it was meant for, without credentials.
    pub endpoint: String,
    /// How many spans it holds.
    pub spans: u64,
    /// The size of its file.
    pub bytes: u64,
    /// How long ago it was spooled.
    pub age: Duration,
    /// What will become of it.
    pub state: SpoolState,
    entry: Entry,
}

impl Admin {
    /// The spool's batches. There are none if the spool or export is off.
    pub fn spooled(&self) -> io::Result<Vec<SpooledBatch>> {
        let Some(mut spool) = self
            .export
            .as_ref()
            .and_then(|export| export.spool_for(&self.resource))
        else {
            return Ok(Vec::new());
        };
        let scan = spool.scan()?;
        let mut batches = Vec::new();
        for (entries, is_in_use) in [(scan.orphans, false), (scan.in_use, true)] {
            for entry in entries {
                let header = match spool.open(&entry) {
                    Ok((header, _)) => Some(header),
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    Err(error) if error.kind() == ErrorKind::InvalidData => None,
                    Err(error) => return Err(error),
                };
                let state = match header {
                    _ if is_in_use => SpoolState::InUse,
                    None => SpoolState::Damaged,
                    _ if entry.state == FileState::Damaged => SpoolState::Damaged,
                    _ if spool.may_send(&entry) => SpoolState::Waiting,
                    _ => SpoolState::Held,
                };
                let header = header.unwrap_or_default();
                batches.push(SpooledBatch {
                    service: header.service,
                    endpoint: header.endpoint,
                    spans: entry.spans,
                    bytes: entry.bytes,
                    age: entry.age(),
                    state,
                    entry,
                });
            }
        }
        Ok(batches)
    }
}

impl Sender {
    /// Sends a batch to this sender's endpoint, wherever it was meant to go, and deletes its file.
    ///
    /// A batch that is in use, or that another process has taken meanwhile, is passed over. If the
    /// collector rejects all of it, the file stays, since it may be the wrong collector.
    pub fn send_spooled(&mut self, batch: &SpooledBatch) -> Result<(), SendError> {
        let Some(spool) = self
            .spool
            .as_mut()
            .filter(|_| batch.state != SpoolState::InUse)
        else {
            return Ok(());
        };
        let unusable = |error| {
            SendError::new(
                FailureKind::Unavailable,
                format!("cannot use the spool: {error}"),
            )
        };
        let entry = match spool.claim(&batch.entry, batch.entry.state) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            claimed => claimed.map_err(unusable)?,
        };
        let contents = match spool.read(&entry) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return spool
                    .claim(&entry, FileState::Damaged)
                    .map(drop)
                    .map_err(unusable);
            }
            read => read.map_err(unusable)?,
        };
        let delivered_before = self.sent().delivered;
        self.send(contents)?;
        if self.sent().delivered > delivered_before
            && let Some(spool) = &mut self.spool
        {
            spool.remove(&entry);
        }
        Ok(())
    }
}
