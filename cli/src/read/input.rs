//! Opening the files that a command reads, once for each pass.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use foldhash::HashSet;

pub(crate) struct Inputs {
    pub(super) files: Vec<InputFile>,
    /// The real paths of those that are read whole.
    named: HashSet<PathBuf>,
}

pub(super) struct InputFile {
    path: PathBuf,
    source: Source,
    /// For a rotated file that runs reach into: the keys of those runs. Its other rows are skipped.
    pub(super) only_runs: Option<Arc<HashSet<u64>>>,
}

enum Source {
    /// A file, read up to the length that it had at first, so that every pass sees the same rows.
    File(u64),
    /// Standard input or a pipe, which can be read once.
    Stream,
    /// A stream's content, in a temporary file.
    Copy(File),
}

impl Inputs {
    pub(crate) fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut named = HashSet::default();
        let inputs = paths
            .iter()
            .filter(|&path| named.insert(real_path(path)))
            .map(|path| InputFile::new(path).with_context(|| cannot_read(path)));
        let files = inputs.collect::<Result<_>>()?;
        Ok(Self { files, named })
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.named.contains(&real_path(path))
    }

    /// Puts the rows that `runs` have in `older` before all others.
    pub(super) fn prepend(&mut self, older: Self, runs: &Arc<HashSet<u64>>) {
        let only_runs = |input| InputFile {
            only_runs: Some(runs.clone()),
            ..input
        };
        self.files
            .splice(..0, older.files.into_iter().map(only_runs));
    }

    /// The files that are read, rotated ones included.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|input| &*input.path)
    }

    /// Prepares for more than one pass.
    pub(crate) fn keep(&mut self) -> Result<()> {
        for input in &mut self.files {
            if let Source::Stream = input.source {
                let copy = || -> Result<File> {
                    let mut copy = tempfile::tempfile()?;
                    io::copy(&mut open_bytes(&input.path)?, &mut copy)?;
                    Ok(copy)
                };
                let failed = || format!("cannot copy {} to a temporary file", input.name());
                input.source = Source::Copy(copy().with_context(failed)?);
            }
        }
        Ok(())
    }

    /// Hands `read` the text of each file, and names the file in its error.
    pub(crate) fn each_text(
        &self,
        mut read: impl FnMut(&mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        self.files.iter().try_for_each(|input| {
            let read = input.open().and_then(|mut text| read(&mut text));
            read.with_context(|| input.failure())
        })
    }

    /// How many bytes there are to read, where that is known.
    pub(super) fn size(&self) -> Option<u64> {
        let size = |input: &InputFile| match &input.source {
            _ if is_compressed(&input.path) => None,
            Source::File(length) => Some(*length),
            Source::Stream => None,
            Source::Copy(file) => Some(file.metadata().ok()?.len()),
        };
        self.files.iter().map(size).sum()
    }
}

impl InputFile {
    fn new(path: &Path) -> Result<Self> {
        let metadata = (!is_stdin(path)).then(|| fs::metadata(path)).transpose()?;
        let source = match metadata {
            Some(metadata) if metadata.is_dir() => bail!("it is a folder; name the files in it"),
            Some(metadata) if metadata.is_file() => Source::File(metadata.len()),
            _ => Source::Stream,
        };
        let path = path.to_owned();
        Ok(Self {
            path,
            source,
            only_runs: None,
        })
    }

    pub(super) fn name(&self) -> String {
        name(&self.path)
    }

    pub(super) fn failure(&self) -> String {
        cannot_read(&self.path)
    }

    pub(super) fn open(&self) -> Result<Bytes> {
        let bytes: Bytes = match &self.source {
            Source::Stream => open_bytes(&self.path)?,
            Source::File(length) => {
                let file = File::open(&self.path)?;
                let is_whole = file.metadata()?.len() >= *length;
                ensure!(is_whole, "it was rotated or cut while being read");
                Box::new(file.take(*length))
            }
            Source::Copy(file) => {
                let mut file = file.try_clone()?;
                file.rewind()?;
                Box::new(file)
            }
        };
        Ok(if is_compressed(&self.path) {
            decode(Box::new(flate2::read::MultiGzDecoder::new(bytes)))
        } else {
            decode(bytes)
        })
    }
}

pub(super) type Bytes = Box<dyn Read + Send>;

/// A small file, or standard input for `-`, as text.
pub(crate) fn open_text(path: &Path) -> Result<String> {
    open_bytes(path)
        .and_then(|bytes| io::read_to_string(decode(bytes)))
        .with_context(|| cannot_read(path))
}

fn open_bytes(path: &Path) -> io::Result<Bytes> {
    Ok(if is_stdin(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    })
}

/// Follows a byte-order mark, which PowerShell's `>` writes along with UTF-16.
fn decode(bytes: Bytes) -> Bytes {
    let mut decoder = DecodeReaderBytesBuilder::new();
    Box::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes))
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

fn name(path: &Path) -> String {
    if is_stdin(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", name(path))
}
