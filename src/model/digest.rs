//! Hashes a part of a request as a provider's cache sees it.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::quality::RandomState;

use super::skim::Cursor;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// What is nested deeper is hashed as it is spelled.
const MAX_DEPTH: u32 = 64;

/// The hash of a list whose hash so far is `earlier`, once `next` is added.
pub(super) fn chain(earlier: u64, next: u64) -> u64 {
    HASHER.hash_one((earlier, next))
}

/// Passes one value and hashes it. Only `measure::hash_within` may reveal the result.
///
/// Clients move Anthropic's `cache_control` mark along from turn to turn, and spell a text as a list
/// of one text block in order to mark it. Neither breaks the cache, so neither changes the hash.
/// The order of keys does: a model sees it in schemas and arguments.
pub(super) fn digest(cursor: &mut Cursor<'_>) -> u64 {
    digest_within(cursor, &HASHER, MAX_DEPTH)
}

fn digest_within(cursor: &mut Cursor<'_>, hasher: &RandomState, depth: u32) -> u64 {
    if depth > 0 && cursor.eat(b'{') {
        let (mut hash, mut text, mut is_text_block) = (0, None, true);
        while let Some(key) = cursor.next_key() {
            if key == b"cache_control" {
                cursor.skip();
                continue;
            }
            let start = cursor.rest();
            let value = digest_within(cursor, hasher, depth - 1);
            match key {
                b"text" => text = Some(value),
                b"type" => is_text_block &= cursor.since(start).word() == b"text",
                _ => is_text_block = false,
            }
            hash = hasher.hash_one((hash, key, value));
        }
        text.filter(|_| is_text_block).unwrap_or(hash)
    } else if depth > 0 && cursor.eat(b'[') {
        let mut hash = None;
        while cursor.has_item() {
            let item = digest_within(cursor, hasher, depth - 1);
            hash = Some(hash.map_or(item, |earlier| chain(earlier, item)));
        }
        hash.unwrap_or(1)
    } else {
        hasher.hash_one(cursor.skip().0)
    }
}
