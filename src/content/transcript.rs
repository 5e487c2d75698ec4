//! What a run has said so far, so that each message is stored once.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::part::{Kind, Part};

/// Past this many different parts all are forgotten, and a history is stored once more.
const MAX_PARTS: usize = 100_000;

#[derive(Debug, Default)]
pub(crate) struct Transcript {
    /// How often each part has been stored. A user may well say "go on" twice.
    stored: HashMap<u64, Counts>,
    /// The run's input and output unless it is given others, redacted.
    pub(crate) first_question: Option<String>,
    pub(crate) last_answer: Option<String>,
}

#[derive(Debug, Default)]
struct Counts {
    stored: u32,
    /// Of a tool call, how often it was run.
    run: u32,
}

impl Transcript {
    /// Leaves of `history` what it holds more often than has been stored, and counts that.
    pub(crate) fn retain_new(&mut self, history: &mut Vec<Part>) {
        let mut occurrences = HashMap::<u64, u32>::new();
        history.retain(|part| {
            let key = key(part);
            let occurrence = occurrences.entry(key).or_default();
            *occurrence += 1;
            self.counts(key).reach(*occurrence)
        });
    }

    /// Counts parts that have just come about, which are new even if the like was said before.
    pub(crate) fn add(&mut self, parts: &[Part]) {
        for part in parts {
            let counts = self.counts(key(part));
            counts.stored = counts.stored.saturating_add(1);
        }
    }

    /// Counts a tool call that was run. It is new unless a model's answer has asked for it.
    pub(crate) fn is_new_call(&mut self, call: &Part) -> bool {
        let counts = self.counts(key(call));
        counts.run = counts.run.saturating_add(1);
        counts.reach(counts.run)
    }

    fn counts(&mut self, key: u64) -> &mut Counts {
        if self.stored.len() > MAX_PARTS {
            self.stored.clear();
        }
        self.stored.entry(key).or_default()
    }
}

impl Counts {
    fn reach(&mut self, occurrence: u32) -> bool {
        let is_new = occurrence > self.stored;
        self.stored = self.stored.max(occurrence);
        is_new
    }
}

/// Ids are left out, since a tool's span may not know its own.
fn key(part: &Part) -> u64 {
    let mut hasher = DefaultHasher::new();
    let tool = part.name.as_ref().filter(|_| part.kind == Kind::ToolCall);
    (&part.role, &part.kind, tool, &part.payload).hash(&mut hasher);
    hasher.finish()
}
