//! Chooses the batches of the next request.

use std::mem::discriminant;

use super::backlog::Key;
use super::state::State;

/// The size of a joined request, which stays below nginx's default limit of 1 MiB.
const MAX_JOINED_BYTES: u64 = 1_000_000;
/// The files in a joined request. A process that is ending has little time to delete them.
const MAX_JOINED_FILES: usize = 256;

/// The oldest batch after `key` that no request has yet.
pub(super) fn first_free_after(state: &State, key: Option<Key>) -> Option<Key> {
    let mut keys = state.backlog.keys_after(key);
    keys.find(|key| !state.sending.contains_key(key))
}

/// `first`, and the spooled batches of its kind that follow it and fit into one request. A short
/// process may live for only one answer.
pub(super) fn joined(state: &State, first: Key, max_spans: usize) -> Vec<Key> {
    let on_disk = state.backlog.on_disk();
    if !on_disk.contains_key(&first) {
        return vec![first];
    }
    let (mut keys, mut bytes, mut spans) = (Vec::new(), 0, 0);
    for (&key, entry) in on_disk.range(first..).take(MAX_JOINED_FILES) {
        (bytes, spans) = (bytes + entry.bytes, spans + entry.spans);
        let fits = bytes <= MAX_JOINED_BYTES && spans <= max_spans as u64;
        let is_alike = discriminant(&key) == discriminant(&first);
        if key != first && !(fits && is_alike && !state.sending.contains_key(&key)) {
            break;
        }
        keys.push(key);
    }
    keys
}
