//! Following a run back into the files that its beginning was rotated to.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::brief::{Brief, What};
use super::input::Inputs;
use super::once::key;

/// `FILE.1`, `FILE.2.gz` and so on for each of `paths`, newest first. Numbers may be missing.
pub(super) fn generations(paths: &[PathBuf]) -> Vec<PathBuf> {
    let named: HashSet<&PathBuf> = paths.iter().collect();
    let folders: HashSet<&Path> = paths.iter().filter_map(|path| path.parent()).collect();
    let generation = |path: PathBuf| {
        let is_compressed = path.extension()? == "gz";
        let plain = if is_compressed {
            path.with_extension("")
        } else {
            path.clone()
        };
        let number: u32 = plain.extension()?.to_str()?.parse().ok()?;
        let current = *named.get(&plain.with_extension(""))?;
        path.is_file().then_some((number, current, path))
    };
    let mut found = Vec::new();
    for folder in folders {
        let entries = fs::read_dir(folder.join("."))
            .into_iter()
            .flatten()
            .flatten();
        found.extend(entries.filter_map(|entry| generation(folder.join(entry.file_name()))));
    }
    found.sort();
    // While a file is being compressed, it is there twice.
    found.dedup_by_key(|&mut (number, current, _)| (number, current));
    found.into_iter().map(|(.., path)| path).collect()
}

/// Adds to `inputs` the rows that their runs have in `older`, which is newest first.
pub(super) fn follow(inputs: &mut Inputs, older: &[PathBuf]) -> Result<()> {
    if older.is_empty() {
        return Ok(());
    }
    inputs.keep()?;
    let mut survey = Survey::default();
    let mut wanted = survey.read(inputs)?;
    let mut surveyed = Vec::new();
    for path in older {
        if survey.has_every_start(&wanted) {
            break;
        }
        let file = Inputs::open(std::slice::from_ref(path))?;
        surveyed.push((survey.read(&file)?, file));
        survey.add_relatives(&mut wanted);
    }
    let wanted = Arc::new(wanted);
    for (runs, file) in surveyed {
        if !runs.is_disjoint(&wanted) {
            inputs.prepend(file, &wanted);
        }
    }
    Ok(())
}

/// What the files read so far show of each run, by [`key`].
#[derive(Default)]
struct Survey {
    /// Each run and writer that should have a start, and whether it has. A writer of none stands
    /// for any writer.
    starts: HashMap<(u64, Option<u64>), bool>,
    /// Each run's parent and sub-agents.
    relatives: HashMap<u64, Vec<u64>>,
}

impl Survey {
    /// Returns the runs that `inputs` have or name as a parent.
    fn read(&mut self, inputs: &Inputs) -> Result<HashSet<u64>> {
        let mut runs = HashSet::default();
        inputs.scan(|row, _| {
            if row.run_id.is_some() {
                runs.insert(key(row.run_id));
                runs.extend(row.parent_run_id.map(|parent| key(Some(parent))));
                self.add(row);
            }
            Ok(())
        })?;
        Ok(runs)
    }

    fn add(&mut self, row: &Brief<'_>) {
        let (run, is_start) = (key(row.run_id), row.what == What::RunStart);
        *self.starts.entry((run, None)).or_default() |= is_start;
        // A server or a later evaluation adds to a run without having started it.
        if is_start || row.what == What::RunEnd || row.is_outermost() {
            *self.starts.entry((run, Some(key(row.writer)))).or_default() |= is_start;
        }
        if row.parent_run_id.is_some() {
            let parent = key(row.parent_run_id);
            self.starts.entry((parent, None)).or_default();
            self.relatives.entry(run).or_default().push(parent);
            self.relatives.entry(parent).or_default().push(run);
        }
    }

    fn has_every_start(&self, runs: &HashSet<u64>) -> bool {
        let mut starts = self.starts.iter();
        starts.all(|((run, _), &is_there)| is_there || !runs.contains(run))
    }

    fn add_relatives(&self, runs: &mut HashSet<u64>) {
        let mut unvisited: Vec<u64> = runs.iter().copied().collect();
        while let Some(run) = unvisited.pop() {
            let relatives = self.relatives.get(&run).into_iter().flatten();
            unvisited.extend(relatives.filter(|&&relative| runs.insert(relative)));
        }
    }
}
