//! What is measured. Each section names its cases, and has the workers that run them.

mod build;
mod files;
mod foreign_rows;
mod library;
mod models;
mod proxy;
mod receiver;
mod spans;
mod wrappers;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::Options;
use crate::rounds::Figures;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Section {
    /// CPU a span, beside the stock stack, logfire and fastrace
    Spans,
    /// Two threads at once, and the application's own spans and log events
    Mixes,
    /// Arguments and results of 100 B, 100 KB and 10 MB
    Payloads,
    /// Many runs, long runs, an outage, long text, a full spool and idling
    Library,
    /// A call through the rmcp wrappers, beside bare rmcp
    Wrappers,
    /// A streamed model call through the middleware, beside one parse of its bytes
    Models,
    /// The proxy, beside a plain byte relay
    Proxy,
    /// `turnscope run`, beside Jaeger
    Receiver,
    /// The commands that read files, beside DuckDB
    Files,
    /// `report` and `gate` on rows from other programs, beside DuckDB
    ForeignRows,
    /// `report` and `gate` on 20 million rows, which take 16 GB of disk
    Huge,
    /// Memory over ten minutes
    Soak,
    /// The crates and the clean build time that a project gains
    Build,
}

impl Section {
    pub fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Spans => spans::compare_stacks(options),
            Self::Mixes => spans::compare_mixes(options),
            Self::Payloads => spans::compare_payloads(options),
            Self::Library => library::measure_all(options),
            Self::Wrappers => wrappers::compare(options),
            Self::Models => models::compare(options),
            Self::Proxy => proxy::compare(options),
            Self::Receiver => receiver::compare(options),
            Self::Files => files::compare(options),
            Self::ForeignRows => files::compare_foreign(options),
            Self::Huge => files::compare_huge(options),
            Self::Soak => library::soak(options),
            Self::Build => build::compare(),
        }
    }
}

#[derive(clap::Parser)]
pub enum Worker {
    Spans(spans::Worker),
    Library(library::Worker),
    Wrappers(wrappers::Worker),
    Models(models::Worker),
    #[command(subcommand)]
    Proxy(proxy::Worker),
    #[command(subcommand)]
    Receiver(receiver::Worker),
    #[command(subcommand)]
    Files(files::Worker),
}

impl Worker {
    pub fn run(self) -> Result<Figures> {
        match self {
            Self::Spans(worker) => worker.run(),
            Self::Library(worker) => worker.run(),
            Self::Wrappers(worker) => worker.run(),
            Self::Models(worker) => worker.run(),
            Self::Proxy(worker) => worker.run(),
            Self::Receiver(worker) => worker.run(),
            Self::Files(worker) => worker.run(),
        }
    }
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn cli(options: &Options) -> Result<String> {
    let path = match &options.cli {
        Some(path) => path.clone(),
        None => {
            let build = [
                "build",
                "--quiet",
                "--release",
                "--package",
                "turnscope-cli",
                "--target-dir",
                "target",
            ];
            ensure!(
                Command::new("cargo")
                    .args(build)
                    .current_dir(repository())
                    .status()?
                    .success(),
                "cannot build the CLI"
            );
            repository().join("target/release/turnscope")
        }
    };
    Ok(path.canonicalize()?.display().to_string())
}
