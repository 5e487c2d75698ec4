//! What the skimmer does with each key. The keys and their types are the library's.

use std::sync::LazyLock;

use foldhash::HashMap;
use turnscope::events::{RunRow, SpanRow, ToolRow, ValueType};

use crate::read::brief::{Key, RowType};

/// The row types that are common enough to skim, with their keys.
pub(super) const SKIMMED: [(RowType, &[(&str, ValueType)]); 3] = [
    (RowType::Tool, ToolRow::KEYS),
    (RowType::Run, RunRow::KEYS),
    (RowType::Span, SpanRow::KEYS),
];

/// The position in [`SKIMMED`] of a schema's row type.
pub(super) fn position_of(schema: &str) -> Option<usize> {
    match schema {
        "events.v1" | "served.v1" => Some(0),
        "runs.v1" => Some(1),
        "spans.v1" => Some(2),
        _ => None,
    }
}

#[derive(Clone, Copy)]
pub(super) enum KeyAction {
    /// The row type doesn't have the key.
    Skip,
    /// The value goes to this field, if commands count it. If not, the wrong type is still damage.
    Read(ValueType, Option<Key>),
    /// Only the library's parser knows what the key means here.
    GiveUp,
}

pub(super) struct KnownKey {
    /// One of its own, to notice a key that comes twice.
    pub(super) bit: u128,
    /// For each of [`SKIMMED`].
    pub(super) actions: [KeyAction; 3],
    /// Whether rows that differ in it differ in much else, and so deserve templates of their own.
    pub(super) sorts_rows: bool,
}

pub(super) const SCHEMA_BIT: u128 = 1;

pub(super) fn known_key(name: &str) -> Option<&'static KnownKey> {
    static KEYS: LazyLock<HashMap<&str, KnownKey>> = LazyLock::new(|| {
        let mut keys = HashMap::default();
        let new = |bit, action, name| KnownKey {
            bit,
            actions: [action; 3],
            sorts_rows: ["schema", "kind", "event"].contains(&name),
        };
        keys.insert("schema", new(SCHEMA_BIT, KeyAction::Skip, "schema"));
        keys.insert(
            "mcp_method",
            new(SCHEMA_BIT << 1, KeyAction::GiveUp, "mcp_method"),
        );
        for (position, (row_type, listed)) in SKIMMED.into_iter().enumerate() {
            for &(name, value_type) in listed {
                let bit = 1_u128
                    .checked_shl(keys.len() as u32)
                    .expect("there are under 128 keys");
                let key = keys
                    .entry(name)
                    .or_insert_with(|| new(bit, KeyAction::Skip, name));
                key.actions[position] = KeyAction::Read(value_type, Key::named(row_type, name));
            }
        }
        keys
    });
    KEYS.get(name)
}
