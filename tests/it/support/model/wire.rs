//! What the formats of all APIs have in common.

use serde_json::Value;

/// An answer in one API's format, both ways.
pub(super) struct Wire {
    pub plain: Value,
    /// The stream's events before the finish reason.
    pub opening: Vec<Value>,
    pub closing: Vec<Value>,
}

/// `text` in the pieces that a stream brings.
pub(super) fn pieces(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    characters.chunks(5).map(String::from_iter).collect()
}
