//! The line that `turnscope run` ends with.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use turnscope::events::Kind;
use turnscope::receive::Totals;

use crate::findings::findings;
use crate::money::Prices;
use crate::output::count;
use crate::read::{FileArgs, Inputs};
use crate::runs::{Ids, Picked, SelectArgs, each_tree};

/// A run's tree is built to find its findings, and past this that would hold up the exit.
const MAX_BYTES_READ: u64 = 16 << 20;

/// The rows that are appended to the events file from some moment on, by any process.
pub(super) struct Rows {
    path: PathBuf,
    offset: u64,
}

impl Rows {
    pub(super) fn from_here(path: &Path) -> Self {
        let offset = fs::metadata(path).map_or(0, |metadata| metadata.len());
        Self {
            path: path.to_owned(),
            offset,
        }
    }

    pub(super) fn has_calls(&self, run_id: &str) -> bool {
        let has_calls = |_: &Inputs, picked: &Picked| {
            Ok(picked
                .infos()
                .any(|run| run.counts.calls + run.counts.models.calls > 0))
        };
        self.with_run(run_id, None, has_calls).unwrap_or(false)
    }

    fn with_run<T>(
        &self,
        run_id: &str,
        prices: Option<&Prices>,
        read: impl FnOnce(&Inputs, &Picked) -> Result<T>,
    ) -> Result<T> {
        let metadata = fs::metadata(&self.path)?;
        let bytes = metadata
            .len()
            .checked_sub(self.offset)
            .context("the file was rotated")?;
        ensure!(
            metadata.is_file() && bytes <= MAX_BYTES_READ,
            "the rows cannot be read back"
        );
        let (mut file, mut copy) = (File::open(&self.path)?, tempfile::NamedTempFile::new()?);
        file.seek(SeekFrom::Start(self.offset))?;
        io::copy(&mut file.take(bytes), &mut copy)?;
        let mut inputs = FileArgs::one(copy.path(), false).open()?;
        let mut select = SelectArgs::default();
        select.runs.push(run_id.to_owned());
        let picked = select.pick_with(&mut inputs, Ids::Exact, prices, |_, _, _| {})?;
        read(&inputs, &picked)
    }
}

/// From the rows where they can be read back, since a library under the command writes its own.
pub(super) fn line(run_id: &str, rows: Option<&Rows>, totals: &Totals, prices: &Prices) -> String {
    let read_back = |inputs: &Inputs, picked: &Picked| describe(inputs, picked, prices);
    let from_rows = rows.and_then(|rows| rows.with_run(run_id, Some(prices), read_back).ok());
    from_rows.unwrap_or_else(|| {
        let Totals {
            turns,
            model_calls,
            tool_calls,
            tokens,
            ..
        } = *totals;
        let counts = [
            (turns, "turn"),
            (model_calls, "model call"),
            (tool_calls, "tool call"),
            (tokens, "token"),
        ];
        counts.map(|(number, noun)| count(number, noun)).join(", ")
    })
}

fn describe(inputs: &Inputs, picked: &Picked, prices: &Prices) -> Result<String> {
    let run = picked.infos().next().context("the run has no rows")?;
    let (mut turns, mut kinds) = (0, Vec::new());
    each_tree(inputs, picked, &picked.runs, |_, tree| {
        turns += tree.nodes().filter(|node| node.kind == Kind::Turn).count();
        let problems = findings(&tree, None)
            .into_iter()
            .filter(|finding| finding.kind.is_problem());
        kinds.extend(problems.map(|finding| finding.kind.to_string()));
        Ok(())
    })?;
    let counts = &run.counts;
    let failed = match counts.errors {
        0 => String::new(),
        errors => format!(" ({errors} failed)"),
    };
    let tokens = match counts.tokens() {
        Some(tokens @ 1..) => count(tokens, "token"),
        _ => "unknown tokens".into(),
    };
    let found = count(kinds.len(), "finding");
    kinds.dedup();
    let kinds = if kinds.is_empty() {
        String::new()
    } else {
        format!(" ({})", kinds.join(", "))
    };
    Ok(format!(
        "{}, {}, {}{failed}, {tokens}, cost {}, {found}{kinds}",
        count(turns, "turn"),
        count(counts.models.calls, "model call"),
        count(counts.calls, "tool call"),
        prices.show(run.cost()),
    ))
}
