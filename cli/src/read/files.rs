//! Which files a command reads.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use same_file::Handle;

use super::input::{Inputs, is_stdin};
use super::rotated::{follow, generations};

#[derive(clap::Args)]
pub(crate) struct FileArgs {
    /// Events files, plain or .gz, in any order; - is standard input [default: EVENTS_FILE, else events.jsonl]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Also read the earlier runs, in what each file was rotated to: FILE.1, FILE.2 and so on
    #[arg(long)]
    rotated: bool,
}

impl FileArgs {
    pub(crate) fn one(file: &Path, rotated: bool) -> Self {
        let files = vec![file.to_owned()];
        Self { files, rotated }
    }

    /// These files, or the default one if there are none.
    pub(crate) fn new(files: Vec<PathBuf>) -> Self {
        let rotated = false;
        Self { files, rotated }
    }

    /// Other files, to be read in the same way.
    pub(crate) fn others(&self, files: &[PathBuf]) -> Self {
        let files = files.to_vec();
        Self { files, ..*self }
    }

    pub(crate) fn default_path() -> PathBuf {
        let path = turnscope::admin::events_file_variable().ok().flatten();
        path.unwrap_or_else(|| "events.jsonl".into())
    }

    /// The files that are read whole.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        let mut paths = self.files.clone();
        if paths.is_empty() {
            paths.push(Self::default_path());
        }
        if self.rotated {
            paths = paths.iter().flat_map(|path| with_rotated(path)).collect();
        }
        paths
    }

    /// Opens the files. A run that began before a rotation comes whole.
    pub(crate) fn open(&self) -> Result<Inputs> {
        let paths = self.paths();
        let is_off = self.files.is_empty() && paths == [Path::new("off")];
        ensure!(!is_off, "EVENTS_FILE is off: name a file to read");
        let mut inputs = Inputs::open(&paths)?;
        let mut older = generations(&paths);
        older.retain(|path| !inputs.has(path));
        follow(&mut inputs, &older)?;
        Ok(inputs)
    }
}

/// Refuses an output that is one of `inputs` or their rotated files, under any name or as
/// standard input.
pub(crate) fn protect(inputs: &[PathBuf], output: &Path) -> Result<()> {
    // Only a regular file can be overwritten, and opening a pipe may block.
    let file = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok())?;
    let Some(target) = file(output).filter(|_| output != Path::new("-")) else {
        return Ok(());
    };
    let older = generations(inputs);
    let mut inputs = inputs
        .iter()
        .chain(&older)
        .filter_map(|path| match is_stdin(path) {
            true => Handle::stdin().ok(),
            false => file(path),
        });
    ensure!(
        inputs.all(|input| input != target),
        "{} is an input, and would be overwritten",
        output.display()
    );
    Ok(())
}

/// The files that `path` was rotated to, oldest first, and then itself.
fn with_rotated(path: &Path) -> Vec<PathBuf> {
    let mut paths = generations(&[path.to_owned()]);
    paths.reverse();
    // Straight after a rotation there is no current file.
    if paths.is_empty() || path.exists() {
        paths.push(path.to_owned());
    }
    paths
}
