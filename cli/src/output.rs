//! Writing results.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::{ColorChoice, ValueEnum};
use serde::Serialize;

use crate::defuse::Defused;

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// Writes to standard output. A reader that has left, as `head` does, is no error, so a gate's
/// exit status still tells its verdict.
pub(crate) fn print(write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>) -> Result<()> {
    let closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match buffered(Defused::new(io::stdout()), write) {
        Err(error) if error.downcast_ref().is_some_and(closed) => Ok(()),
        result => result,
    }
}

/// Writes to `path`, or to standard output for `-`.
pub(crate) fn save(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    if path == Path::new("-") {
        return print(write);
    }
    File::create(path)
        .map_err(Into::into)
        .and_then(|file| buffered(file, write))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn buffered(
    sink: impl Write + Send,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, sink);
    write(&mut out)?;
    Ok(out.flush()?)
}

pub(crate) fn json(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}

/// Writes a line to standard error, which may be closed too.
pub(crate) fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(Defused::new(io::stderr()), "turnscope: {message}");
}

/// `1 run`, `2 runs`.
pub(crate) fn count<N: TryInto<u64>>(number: N, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// `41,000`.
pub(crate) fn thousands(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// The first few of `total` names, and how many more there are.
pub(crate) fn some_of<T: ToString>(names: impl IntoIterator<Item = T>, total: usize) -> String {
    const SHOWN: usize = 10;
    let names = names.into_iter().take(SHOWN);
    let mut names: Vec<String> = names.map(|name| name.to_string()).collect();
    if total > names.len() {
        names.push(format!("and {} more", total - names.len()));
    }
    names.join(", ")
}

pub(crate) fn round(value: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    (value * scale).round() / scale
}

/// Microseconds since 1970 as RFC 3339, to the second.
pub(crate) fn time(us: u64) -> Option<String> {
    let time = jiff::Timestamp::from_microsecond(us.try_into().ok()?).ok()?;
    Some(format!("{time:.0}"))
}

/// Microseconds since 1970.
pub(crate) fn now_us() -> u64 {
    jiff::Timestamp::now()
        .as_microsecond()
        .try_into()
        .unwrap_or(0)
}

pub(crate) fn use_colour(choice: ColorChoice) -> bool {
    let is_declined = || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    match choice {
        ColorChoice::Auto => io::stdout().is_terminal() && !is_declined(),
        choice => choice == ColorChoice::Always,
    }
}
