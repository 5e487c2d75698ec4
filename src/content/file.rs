//! The content file, whose format is in docs/content.md.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use serde::Serialize;
use serde_json::Value;

use super::fit::list;
use super::part::{Part, messages};
use crate::events::row::timestamp;
use crate::events::write::file::{EventsFile, Rotation};
use crate::events::write::journal::{Journal, Lines, Urgency};
use crate::health::Alerts;
use crate::redact::Redactor;

/// The `schema` of each line.
#[allow(unreachable_pub, reason = "it is public for the command")]
pub const CONTENT_SCHEMA: &str = "content.v1";

const ROTATION: Rotation = Rotation {
    max_bytes: 64 << 20,
    keep: 1,
};
/// A file has room for longer texts than a span has.
const MAX_TEXT_BYTES: usize = 64 << 10;

/// Not `events.jsonl.*` or `*.jsonl`, so that a pattern that uploads events files leaves it out.
fn path_beside(events_file: &Path) -> PathBuf {
    match events_file.extension() {
        Some(extension) if extension == "content" => events_file.with_extension("content.content"),
        _ => events_file.with_extension("content"),
    }
}

/// The content files that may be beside `events_file`, oldest first.
#[cfg(feature = "cli")]
pub fn content_files(events_file: &Path) -> [PathBuf; 2] {
    let path = path_beside(events_file);
    [path.with_extension("content.1"), path]
}

/// The span that a line comes from.
#[derive(Serialize)]
pub(crate) struct Origin<'a> {
    pub(crate) run_id: Option<&'a str>,
    pub(crate) span_id: String,
    pub(crate) turn: Option<u32>,
    /// For an error, the span's name and the kind of failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) span: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error_type: Option<&'a str>,
}

#[derive(Serialize)]
struct Line<'a> {
    schema: &'static str,
    ts: &'a str,
    #[serde(flatten)]
    origin: &'a Origin<'a>,
    role: &'a str,
    parts: Value,
}

pub(crate) struct ContentFile(Journal);

impl ContentFile {
    pub(crate) fn beside(events_file: &Path, alerts: Arc<Alerts>) -> Self {
        let path = path_beside(events_file);
        // A new file is private anyway; one that was copied or restored may not be.
        #[cfg(unix)]
        if path.is_file() {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
            let _ = std::fs::set_permissions(&path, private);
        }
        Self(Journal::new(
            Some(EventsFile::new(path, Some(ROTATION))),
            alerts,
        ))
    }

    pub(crate) fn max_text_bytes(redactor: &Redactor) -> usize {
        // A limit of zero is how a bad redaction pattern stops all free text.
        match redactor.max_bytes() {
            0 => 0,
            max_bytes => max_bytes.max(MAX_TEXT_BYTES),
        }
    }

    /// Redacts `parts`, and appends a line for each message.
    pub(crate) fn append(&self, origin: &Origin<'_>, parts: &[Part], redactor: &Redactor) {
        let max_bytes = Self::max_text_bytes(redactor);
        let parts: Vec<_> = parts
            .iter()
            .map(|part| part.redacted(redactor, max_bytes))
            .collect();
        let (ts, mut lines) = (timestamp(SystemTime::now()), Vec::new());
        for message in messages(&parts) {
            let line = Line {
                schema: CONTENT_SCHEMA,
                ts: &ts,
                origin,
                role: &message[0].role,
                parts: list(message),
            };
            if serde_json::to_writer(&mut lines, &line).is_ok() {
                lines.push(b'\n');
            }
        }
        let add = |waiting: &mut Lines| waiting.alert_row().extend(lines);
        self.0.write(Urgency::Now, Instant::now(), add);
    }
}
