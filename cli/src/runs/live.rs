//! Which of the writers that left runs unended are still alive.

use std::fs::File;

use foldhash::HashSet;
use turnscope::events::{Run, liveness};

use super::names::Names;
use super::run::RunInfo;
use crate::output::now_us;
use crate::read::Inputs;

/// Asked once, so that a whole report speaks of one moment.
#[derive(Default)]
pub(super) struct LiveWriters {
    writers: HashSet<String>,
    pub(super) now_us: u64,
}

impl LiveWriters {
    /// Also marks the runs that have one. A copy of a file or a pipe has none.
    pub(super) fn find(runs: &mut [RunInfo], names: &Names, inputs: &Inputs) -> Self {
        let files = inputs.paths().filter(|path| path.is_file());
        let files: Vec<File> = files
            .flat_map(File::open)
            .filter(liveness::has_writers)
            .collect();
        let mut writers = HashSet::default();
        for run in runs {
            for &writer in &run.unended_writers {
                let writer = names.text(Some(writer)).unwrap_or_default();
                if files.iter().any(|file| liveness::is_held(file, writer)) {
                    writers.insert(writer.to_owned());
                    run.is_running = true;
                }
            }
        }
        Self {
            writers,
            now_us: now_us(),
        }
    }

    /// Gives the open spans of the live writers their state, and their time so far.
    pub(super) fn mark(&self, run: &mut Run) {
        run.mark_running(self.now_us, &|writer| self.writers.contains(writer));
    }
}
