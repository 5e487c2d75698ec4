//! Moves batches into and out of the spool, and keeps the backlog in step with the files.

use std::io::ErrorKind;

use super::backlog::{Key, Location};
use super::state::Shared;
use crate::export::batch::Batch;
use crate::export::spool::{Entry, FileState, Spool};
use crate::export::transport::FailureKind;
use crate::sync::lock;

/// How many files one scan takes over, so that it never holds the spool for long.
const MAX_TAKEN_OVER: usize = 2048;

/// Writes a batch that is in memory to the spool. False if the spool cannot take it.
pub(super) fn spill(shared: &Shared, key: Key) -> bool {
    let mut spool = lock(&shared.spool);
    let Some(spool) = spool.as_mut() else {
        return false;
    };
    let state = shared.state();
    let Some(Location::Memory(batch)) = state.backlog.get(key) else {
        return true;
    };
    let file_state = match state.failure.as_ref().map(|failure| failure.kind) {
        Some(FailureKind::Misconfigured) => FileState::Misconfigured,
        _ => FileState::Waiting,
    };
    drop(state);
    if !make_room(shared, spool, &batch) {
        shared.alerts.spool_has_no_room(batch.spans);
        return false;
    }
    match spool.write(&batch, file_state) {
        Ok(entry) => {
            let mut state = shared.state();
            state.backlog.take(key);
            state.backlog.put(key, Location::Disk(entry));
            drop(state);
            shared.alerts.spool_written();
            true
        }
        Err(error) => {
            shared.alerts.spool_not_writable(batch.spans, &error);
            false
        }
    }
}

fn make_room(shared: &Shared, spool: &mut Spool, batch: &Batch) -> bool {
    if !spool.could_hold(batch) {
        return false;
    }
    if spool.needs_scan(batch) {
        let orphans = spool.scan().unwrap_or_default().orphans;
        if !spool.has_room(batch, 0) {
            // Freeing more than is needed saves a scan at each of the next writes.
            let spare = spool.settings.max_bytes / 32;
            evict(shared, spool, &orphans, "size", |spool, _| {
                !spool.has_room(batch, spare)
            });
        }
    }
    spool.has_room(batch, 0)
}

/// Evicts our own files and `orphans`, oldest first, for as long as `must_go` says.
fn evict(
    shared: &Shared,
    spool: &mut Spool,
    orphans: &[Entry],
    cap: &str,
    must_go: impl Fn(&Spool, &Entry) -> bool,
) {
    let mut files: Vec<_> = orphans.iter().map(|entry| (None, *entry)).collect();
    files.extend(
        own_files(shared)
            .into_iter()
            .map(|(key, entry)| (Some(key), entry)),
    );
    files.sort_by_key(|(_, entry)| entry.created_us);
    let mut evicted = 0;
    for (key, entry) in files {
        if !must_go(spool, &entry) {
            break;
        }
        if let Some(key) = key {
            let mut state = shared.state();
            if !state.sending.contains_key(&key) {
                evicted += state.backlog.discard(key);
                drop(state);
                spool.remove(&entry);
            }
        } else if spool.remove(&entry) && entry.state != FileState::Damaged {
            let counts = &mut shared.state().backlog.counts;
            counts.recovered += entry.spans;
            counts.dropped += entry.spans;
            evicted += entry.spans;
        }
    }
    if evicted > 0 {
        shared.alerts.evicted(evicted, cap);
    }
}

fn own_files(shared: &Shared) -> Vec<(Key, Entry)> {
    let state = shared.state();
    state
        .backlog
        .on_disk()
        .iter()
        .map(|(key, entry)| (*key, *entry))
        .collect()
}

/// What a scan left for later.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Remaining {
    #[default]
    Nothing,
    /// Batches for our collector whose process still runs, and may yet end without sending them.
    InUse,
    /// There are more files than one scan takes over.
    More,
}

/// Evicts what is too old, and takes over what ended processes left for our collector.
pub(super) fn scan(shared: &Shared, collector_exists: impl FnOnce() -> bool) -> Remaining {
    let mut spool = lock(&shared.spool);
    let Some((Ok(scan), spool)) = spool.as_mut().map(|spool| (spool.scan(), spool)) else {
        return Remaining::Nothing;
    };
    let is_too_old = |spool: &Spool, entry: &Entry| entry.age() > spool.settings.max_age;
    evict(shared, spool, &scan.orphans, "age", is_too_old);

    let is_ours = |entry: &&Entry| spool.may_send(entry) && !is_too_old(spool, entry);
    let ours: Vec<_> = scan.orphans.iter().filter(is_ours).collect();
    let left = match scan.in_use.iter().find(is_ours) {
        _ if ours.len() > MAX_TAKEN_OVER => Remaining::More,
        Some(_) => Remaining::InUse,
        None => Remaining::Nothing,
    };
    if ours.is_empty() {
        return left;
    }
    if !collector_exists() {
        return Remaining::InUse;
    }
    for entry in ours.into_iter().take(MAX_TAKEN_OVER) {
        match spool.claim(entry, entry.state) {
            Ok(entry) => shared.state().backlog.recover(entry),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                shared.alerts.spool_not_writable(entry.spans, &error);
                return Remaining::Nothing;
            }
        }
    }
    left
}

/// The batch, from wherever it is. One whose file is damaged or gone is counted as dropped.
pub(super) fn fetch(shared: &Shared, key: Key) -> std::io::Result<Option<Batch>> {
    let locate = || shared.state().backlog.get(key);
    if let Some(Location::Memory(batch)) = locate() {
        return Ok(Some(batch));
    }
    // Another thread may rename the file, unless we hold the spool's lock.
    let mut spool = lock(&shared.spool);
    let (Some(spool), Some(Location::Disk(entry))) = (spool.as_mut(), locate()) else {
        return Ok(None);
    };
    match spool.read(&entry) {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            let aside = spool.claim(&entry, FileState::Damaged).unwrap_or(entry);
            let spans = shared.state().backlog.discard(key);
            shared.alerts.spool_damaged(spans, &spool.path(&aside));
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let spans = shared.state().backlog.discard(key);
            shared.alerts.dropped(spans, "their spool file was deleted");
        }
        read => return read.map(Some),
    }
    Ok(None)
}

/// Marks our files as refused, so that a process with a corrected key or path may send them.
pub(super) fn mark_misconfigured(shared: &Shared, spool: &mut Spool) {
    for (key, entry) in own_files(shared) {
        if entry.state != FileState::Misconfigured
            && let Ok(marked) = spool.claim(&entry, FileState::Misconfigured)
        {
            let backlog = &mut shared.state().backlog;
            backlog.take(key);
            backlog.put(key, Location::Disk(marked));
        }
    }
}

/// Leaves a batch in the spool for `spool send`, or counts it as rejected if that fails.
/// Returns how many spans were held, and how many rejected.
pub(super) fn hold(shared: &Shared, key: Key) -> (u64, u64) {
    spill(shared, key);
    let spool = lock(&shared.spool);
    let state = shared.state();
    let location = state.backlog.get(key).filter(|_| state.phase.is_sending());
    drop(state);
    let (held, rejected) = match (&location, spool.as_ref()) {
        (Some(Location::Disk(entry)), Some(spool)) if spool.hold(entry).is_ok() => (entry.spans, 0),
        (Some(location), _) => (0, location.spans()),
        (None, _) => return (0, 0),
    };
    let backlog = &mut shared.state().backlog;
    if backlog.take(key).is_none() {
        return (0, 0);
    }
    backlog.counts.spooled += held;
    backlog.counts.rejected += rejected;
    (held, rejected)
}

/// Leaves the spool to other processes. Batches that we took over and sent without an answer go to
/// the back of the line, or each short process would spend its time on the same ones.
pub(super) fn close(shared: &Shared) {
    let Some(mut spool) = lock(&shared.spool).take() else {
        return;
    };
    for (key, entry) in own_files(shared) {
        let is_unanswered = shared.state().sending.contains_key(&key);
        if is_unanswered && matches!(key, Key::Recovered(_)) && entry.state == FileState::Waiting {
            let _ = spool.claim(&entry, FileState::Unconfirmed);
        }
    }
}
