//! Which files to read, and opening them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use same_file::Handle;

#[derive(clap::Args)]
pub(crate) struct FileArgs {
    /// Events files, plain or .gz, in any order; - is standard input [default: EVENTS_FILE, else events.jsonl]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Also read what each file was rotated to: FILE.1, FILE.2 and so on
    #[arg(long)]
    rotated: bool,
}

impl FileArgs {
    pub(crate) fn one(file: &Path, rotated: bool) -> Self {
        let files = vec![file.to_owned()];
        Self { files, rotated }
    }

    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        let mut paths = self.files.clone();
        if paths.is_empty() {
            let path = std::env::var_os("EVENTS_FILE").filter(|path| !path.is_empty());
            paths.push(path.unwrap_or_else(|| "events.jsonl".into()).into());
        }
        if self.rotated {
            paths = paths.iter().flat_map(|path| with_rotated(path)).collect();
        }
        paths
    }

    pub(crate) fn open(&self) -> Result<Inputs> {
        let paths = self.paths();
        let is_off = self.files.is_empty() && paths == [Path::new("off")];
        ensure!(!is_off, "EVENTS_FILE is off: name a file to read");
        Inputs::open(&paths)
    }
}

/// Refuses an output that is one of `inputs`, under any name or as standard input.
pub(crate) fn protect(inputs: &[PathBuf], output: &Path) -> Result<()> {
    // Only a regular file can be overwritten, and opening a pipe may block.
    let file = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok())?;
    let Some(target) = file(output).filter(|_| output != Path::new("-")) else {
        return Ok(());
    };
    let mut inputs = inputs.iter().filter_map(|path| match is_stdin(path) {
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
    let generation = |number: u32| {
        let named = |extension| {
            let mut name = path.as_os_str().to_owned();
            name.push(format!(".{number}{extension}"));
            PathBuf::from(name)
        };
        ["", ".gz"]
            .map(named)
            .into_iter()
            .find(|path| path.exists())
    };
    let mut paths: Vec<PathBuf> = (1..).map_while(generation).collect();
    paths.reverse();
    // Straight after a rotation there is no current file.
    if paths.is_empty() || path.exists() {
        paths.push(path.to_owned());
    }
    paths
}

pub(crate) struct Inputs(pub(super) Vec<Input>);

pub(super) struct Input {
    path: PathBuf,
    source: Source,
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
    fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut named = HashSet::new();
        let inputs = paths
            .iter()
            .filter(|&path| named.insert(path.canonicalize().unwrap_or_else(|_| path.clone())))
            .map(|path| Input::new(path).with_context(|| cannot_read(path)));
        inputs.collect::<Result<_>>().map(Self)
    }

    /// Prepares for more than one pass.
    pub(crate) fn keep(&mut self) -> Result<()> {
        for input in &mut self.0 {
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

    /// How many bytes there are to read, where that is known.
    pub(super) fn size(&self) -> Option<u64> {
        let size = |input: &Input| match &input.source {
            _ if is_compressed(&input.path) => None,
            Source::File(length) => Some(*length),
            Source::Stream => None,
            Source::Copy(file) => Some(file.metadata().ok()?.len()),
        };
        self.0.iter().map(size).sum()
    }
}

impl Input {
    fn new(path: &Path) -> Result<Self> {
        let metadata = (!is_stdin(path)).then(|| fs::metadata(path)).transpose()?;
        let source = match metadata {
            Some(metadata) if metadata.is_dir() => bail!("it is a folder; name the files in it"),
            Some(metadata) if metadata.is_file() => Source::File(metadata.len()),
            _ => Source::Stream,
        };
        let path = path.to_owned();
        Ok(Self { path, source })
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

fn is_stdin(path: &Path) -> bool {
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
