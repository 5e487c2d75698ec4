//! Reads the run's rows back, since a turnscope library under the command writes its own.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use same_file::Handle;

use crate::money::Prices;
use crate::read::{FileArgs, Inputs};
use crate::runs::{Ids, Picked, SelectArgs};

/// The rows that are appended to the events file from some moment on, by any process.
pub(super) struct Rows {
    path: PathBuf,
    /// The file that was at `path` then, and its length.
    start: Option<(Handle, u64)>,
}

impl Rows {
    pub(super) fn from_here(path: &Path) -> Self {
        let length = fs::metadata(path)
            .ok()
            .filter(|file| file.is_file())
            .map(|file| file.len());
        Self {
            path: path.to_owned(),
            start: length.and_then(|length| Some((Handle::from_path(path).ok()?, length))),
        }
    }

    /// Picks the run, unless that means reading over `max_bytes`.
    pub(super) fn with_run<T>(
        &self,
        run_id: &str,
        prices: Option<&Prices>,
        max_bytes: u64,
        read: impl FnOnce(&Inputs, &Picked) -> Result<T>,
    ) -> Result<T> {
        let metadata = fs::metadata(&self.path)?;
        ensure!(metadata.is_file(), "the rows cannot be read back");
        let now = Handle::from_path(&self.path)?;
        let unrotated = self.start.as_ref().filter(|(then, _)| *then == now);
        let offset = unrotated.map_or(0, |&(_, length)| length);
        ensure!(
            metadata.len().saturating_sub(offset) <= max_bytes,
            "there are too many rows"
        );
        // The file may hold years of earlier runs. After a rotation, the reader follows this one.
        let mut copy = tempfile::NamedTempFile::new()?;
        if offset > 0 {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(offset))?;
            io::copy(&mut file, &mut copy)?;
        }
        let path = if offset > 0 { copy.path() } else { &self.path };
        let mut inputs = FileArgs::one(path, false).open()?;
        let mut select = SelectArgs::default();
        select.runs.push(run_id.to_owned());
        let picked = select.pick_with(&mut inputs, Ids::Exact, prices, |_, _, _| {})?;
        read(&inputs, &picked)
    }
}
