//! Runs turnscope beside its peers: shuffled rounds, fresh processes, medians and ratios.

mod clock;
mod rounds;
mod sections;
mod sink;
mod stacks;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use self::sections::{Section, Worker};

#[derive(Parser)]
struct Options {
    /// What to measure; by default everything but huge, soak and build
    #[arg(value_enum)]
    sections: Vec<Section>,
    /// Small inputs and one round, to check that everything still runs
    #[arg(long)]
    quick: bool,
    /// How many rounds each median is taken over
    #[arg(long, default_value_t = 9)]
    rounds: usize,
    /// The turnscope command; by default it is built in release mode
    #[arg(long)]
    cli: Option<PathBuf>,
    /// A Python that has the duckdb package
    #[arg(long, env = "TURNSCOPE_TEST_DUCKDB_PYTHON", default_value = "python3")]
    python: PathBuf,
    /// Jaeger's program
    #[arg(long, env = "TURNSCOPE_TEST_JAEGER_PROGRAM")]
    jaeger: Option<PathBuf>,
    /// mcpsnoop's program
    #[arg(long)]
    mcpsnoop: Option<PathBuf>,
}

impl Options {
    /// `full`, or a small part of it for `--quick`.
    fn size(&self, full: usize) -> usize {
        if self.quick {
            (full / 100).max(2)
        } else {
            full
        }
    }
}

fn main() -> Result<()> {
    if std::env::args().nth(1).as_deref() == Some(rounds::WORKER) {
        let figures = Worker::parse_from(std::env::args().skip(1)).run()?;
        println!("{}", serde_json::to_string(&figures)?);
        return Ok(());
    }
    let mut options = Options::parse();
    if options.quick {
        options.rounds = 1;
    }
    if options.sections.is_empty() {
        let usual =
            |section: &&Section| !matches!(section, Section::Huge | Section::Soak | Section::Build);
        options.sections = Section::value_variants()
            .iter()
            .filter(usual)
            .copied()
            .collect();
    }
    options
        .sections
        .iter()
        .try_for_each(|section| section.run(&options))
}
