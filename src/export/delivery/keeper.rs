//! Moves batches into and out of the spool, and keeps the ledger in step with the files.

use std::io::ErrorKind;

use super::ledger::{Key, Place};
use super::state::{Shared, State};
use crate::export::batch::Batch;
use crate::export::spool::{Condition, Entry, Spool};
use crate::export::transport::Verdict;
use crate::sync::lock;

/// How many files one survey takes over, so that it never holds the spool for long.
const MAX_TAKEN_OVER: usize = 2048;

/// Writes a batch that is in memory to the spool. False if the spool cannot take it.
pub(super) fn spill(shared: &Shared, key: Key) -> bool {
    let mut spool = lock(&shared.spool);
    let Some(spool) = spool.as_mut() else {
        return false;
    };
    let state = shared.state();
    let Some(Place::Memory(batch)) = state.ledger.get(key) else {
        return true;
    };
    let condition = condition(&state);
    drop(state);
    if !make_room(shared, spool, &batch) {
        shared.notices.spool_has_no_room(batch.spans);
        return false;
    }
    match spool.write(&batch, condition) {
        Ok(entry) => {
            let mut state = shared.state();
            state.ledger.take(key);
            state.ledger.put(key, Place::Disk(entry));
            drop(state);
            shared.notices.spool_written();
            true
        }
        Err(error) => {
            shared.notices.spool_not_writable(batch.spans, &error);
            false
        }
    }
}

fn condition(state: &State) -> Condition {
    match state.failure.as_ref().map(|failure| failure.verdict) {
        Some(Verdict::Misdirected) => Condition::Misdirected,
        _ => Condition::Waiting,
    }
}

fn make_room(shared: &Shared, spool: &mut Spool, batch: &Batch) -> bool {
    if !spool.could_hold(batch) {
        return false;
    }
    if spool.needs_survey(batch) {
        let orphans = spool.survey().unwrap_or_default().orphans;
        if !spool.has_room(batch, 0) {
            // Freeing more than is needed saves a survey at each of the next writes.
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
            if state.sending.is_none_or(|(in_hand, _)| in_hand != key) {
                evicted += state.ledger.discard(key);
                drop(state);
                spool.remove(&entry);
            }
        } else if spool.remove(&entry) && entry.condition != Condition::Damaged {
            let counts = &mut shared.state().ledger.counts;
            counts.recovered += entry.spans;
            counts.dropped += entry.spans;
            evicted += entry.spans;
        }
    }
    if evicted > 0 {
        shared.notices.evicted(evicted, cap);
    }
}

fn own_files(shared: &Shared) -> Vec<(Key, Entry)> {
    let state = shared.state();
    state
        .ledger
        .on_disk()
        .iter()
        .map(|(key, entry)| (*key, *entry))
        .collect()
}

/// What a survey left for later.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Left {
    #[default]
    Nothing,
    /// Batches for our collector whose process still runs, and may yet end without sending them.
    InUse,
    /// More than one survey takes over.
    More,
}

/// Evicts what is too old, and takes over what ended processes left for our collector.
pub(super) fn survey(shared: &Shared, collector_exists: impl FnOnce() -> bool) -> Left {
    let mut spool = lock(&shared.spool);
    let Some((Ok(survey), spool)) = spool.as_mut().map(|spool| (spool.survey(), spool)) else {
        return Left::Nothing;
    };
    let is_too_old = |spool: &Spool, entry: &Entry| entry.age() > spool.settings.max_age;
    evict(shared, spool, &survey.orphans, "age", is_too_old);

    let is_ours = |entry: &&Entry| spool.may_send(entry) && !is_too_old(spool, entry);
    let ours: Vec<_> = survey.orphans.iter().filter(is_ours).collect();
    let left = match survey.in_use.iter().find(is_ours) {
        _ if ours.len() > MAX_TAKEN_OVER => Left::More,
        Some(_) => Left::InUse,
        None => Left::Nothing,
    };
    if ours.is_empty() {
        return left;
    }
    if !collector_exists() {
        return Left::InUse;
    }
    for entry in ours.into_iter().take(MAX_TAKEN_OVER) {
        match spool.claim(entry, entry.condition) {
            Ok(entry) => shared.state().ledger.recover(entry),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                shared.notices.spool_not_writable(entry.spans, &error);
                return Left::Nothing;
            }
        }
    }
    left
}

/// The batch, from wherever it is. One whose file is damaged or gone is counted as dropped.
pub(super) fn fetch(shared: &Shared, key: Key) -> std::io::Result<Option<Batch>> {
    let place = shared.state().ledger.get(key);
    let entry = match place {
        Some(Place::Memory(batch)) => return Ok(Some(batch)),
        Some(Place::Disk(entry)) => entry,
        None => return Ok(None),
    };
    let mut spool = lock(&shared.spool);
    let Some(spool) = spool.as_mut() else {
        return Ok(None);
    };
    match spool.read(&entry) {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            let aside = spool.claim(&entry, Condition::Damaged).unwrap_or(entry);
            let spans = shared.state().ledger.discard(key);
            shared.notices.spool_damaged(spans, &spool.path(&aside));
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let spans = shared.state().ledger.discard(key);
            shared
                .notices
                .dropped(spans, "their spool file was deleted");
        }
        read => return read.map(Some),
    }
    Ok(None)
}

/// Marks our files as refused, so that a process with a corrected key or path may send them.
pub(super) fn mark_misdirected(shared: &Shared, spool: &mut Spool) {
    for (key, entry) in own_files(shared) {
        if entry.condition == Condition::Waiting
            && let Ok(marked) = spool.claim(&entry, Condition::Misdirected)
        {
            let ledger = &mut shared.state().ledger;
            ledger.take(key);
            ledger.put(key, Place::Disk(marked));
        }
    }
}
