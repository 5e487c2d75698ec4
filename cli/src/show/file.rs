//! Reads the content file.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use turnscope::{CONTENT_SCHEMA, content_files};

use crate::output;

/// A line of the content file.
#[derive(Deserialize, Serialize)]
pub(super) struct Message {
    #[serde(skip_serializing)]
    schema: String,
    #[serde(skip_serializing)]
    run_id: Option<String>,
    /// Its position among the messages that were read, of all runs.
    #[serde(skip)]
    pub(super) place: usize,
    ts: Option<String>,
    span_id: Option<String>,
    pub(super) turn: Option<u32>,
    #[serde(default)]
    pub(super) role: String,
    #[serde(default)]
    pub(super) parts: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) span: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error_type: Option<String>,
}

/// The messages of some runs, by their ids.
pub(super) struct Conversations {
    runs: HashMap<Option<String>, Vec<Message>>,
    count: usize,
}

impl Conversations {
    pub(super) fn read<'a>(
        events_files: &[PathBuf],
        run_ids: impl Iterator<Item = Option<&'a str>>,
    ) -> Result<Self> {
        let mut paths: Vec<_> = events_files
            .iter()
            .flat_map(|path| content_files(path))
            .collect();
        let expected = paths.last().cloned().unwrap_or_default();
        let mut seen = BTreeSet::new();
        paths.retain(|path| path.canonicalize().is_ok_and(|path| seen.insert(path)));
        ensure!(
            !paths.is_empty(),
            "there is no {}: content is kept only if the agent runs with TURNSCOPE_KEEP_CONTENT=true",
            expected.display()
        );
        let runs = run_ids
            .map(|id| (id.map(String::from), Vec::new()))
            .collect();
        let mut runs = Self { runs, count: 0 };
        for path in paths {
            (runs.add_file(&path)).with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(runs)
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.strip_bom(true).build(File::open(path)?);
        let (mut damaged, mut reason) = (Vec::new(), None);
        for (index, line) in BufReader::new(text).split(b'\n').enumerate() {
            let line = line?;
            match serde_json::from_slice::<Message>(&line) {
                Ok(message) if message.schema == CONTENT_SCHEMA => {
                    if let Some(messages) = self.runs.get_mut(&message.run_id) {
                        self.count += 1;
                        let place = self.count;
                        messages.push(Message { place, ..message });
                    }
                }
                Err(error) if !line.trim_ascii().is_empty() => {
                    damaged.push(index + 1);
                    reason.get_or_insert(error);
                }
                _ => {}
            }
        }
        if let Some(reason) = reason {
            output::warn(format_args!(
                "skipped {} of {}: {}. In the first: {}",
                output::count(damaged.len(), "damaged line"),
                path.display(),
                output::some_of(&damaged, damaged.len()),
                turnscope::events::Printable(&reason.to_string())
            ));
        }
        Ok(())
    }

    pub(super) fn of(&self, run_id: Option<&str>) -> &[Message] {
        let messages = self.runs.get(&run_id.map(String::from));
        messages.map_or(&[], Vec::as_slice)
    }
}
