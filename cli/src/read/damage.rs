//! The lines that were not rows, and what can be told about whose they were.

use anyhow::{Result, bail};
use memchr::memmem;
use serde::Deserialize;
use turnscope::events::{Damage, Line};

use super::brief::Offset;
use super::once::key;
use crate::output::{count, warn};

const LINES_SHOWN: usize = 10;
/// Lines beyond these are only counted, and may belong to any run.
const LINES_KEPT: usize = 100_000;

/// The damaged lines of one pass.
#[derive(Default)]
pub(crate) struct Damaged {
    pub(crate) lines: u64,
    kept: Vec<DamagedLine>,
    pub(super) any_row: bool,
}

pub(crate) struct DamagedLine {
    damage: Damage,
    pub(crate) offset: Offset,
    /// The [`key`] of its `run_id`, if the line is whole JSON. A torn line may have another
    /// writer's row stuck to its end, so an id in it proves nothing.
    pub(crate) run: Option<u64>,
    /// An evaluation can be written long after its run.
    pub(crate) may_be_evaluation: bool,
}

impl Damaged {
    pub(super) fn add(&mut self, damage: &Damage, line: Line<'_>, offset: Offset) {
        #[derive(Deserialize)]
        struct Owner {
            run_id: String,
        }

        self.lines += 1;
        if self.kept.len() < LINES_KEPT {
            let bytes = line.bytes().unwrap_or_default();
            let has = |text: &str| memmem::find(bytes, text.as_bytes()).is_some();
            let others = ["events.v1", "served.v1", "runs.v1", "spans.v1", "alerts.v1"];
            let owner = serde_json::from_slice(bytes)
                .ok()
                .filter(|_| bytes.starts_with(b"{"));
            self.kept.push(DamagedLine {
                damage: damage.clone(),
                offset,
                run: owner.map(|Owner { run_id }| key(Some(&*run_id))),
                may_be_evaluation: has("evals.v1") || !others.into_iter().any(has),
            });
        }
    }

    /// Where the first few are, and how many more there are.
    pub(crate) fn describe(&self) -> Vec<String> {
        self.describe_only(|_| true)
    }

    /// The same, of the lines that `matters` picks.
    pub(crate) fn describe_only(&self, matters: impl Fn(&DamagedLine) -> bool) -> Vec<String> {
        let mut lines = self.kept.iter().filter(|line| matters(line));
        let first = lines.by_ref().take(LINES_SHOWN);
        let mut texts: Vec<String> = first
            .map(|line| format!("damaged line at {}", line.damage))
            .collect();
        let more = lines.count() as u64 + self.lines - self.kept.len() as u64;
        texts.extend((more > 0).then(|| count(more, "more damaged line")));
        texts
    }

    /// For commands that go on past damage, unless there is nothing else.
    pub(crate) fn warn(&self) -> Result<()> {
        match self.kept.first() {
            Some(first) if !self.any_row => {
                bail!("no line is a row of an events file: {}", first.damage)
            }
            _ => self
                .describe()
                .iter()
                .for_each(|at| warn(format!("skipped {at}"))),
        }
        Ok(())
    }
}
