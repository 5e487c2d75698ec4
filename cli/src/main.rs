//! The `turnscope` command.

#![allow(clippy::print_stdout)]

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Trace MCP servers, and answer "what did the agent do?" from events.jsonl.
#[derive(Parser)]
#[command(name = "turnscope", version)]
#[command(after_help = "Exit status: 0 fine, 1 the check failed, 2 could not judge or bad usage.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  turnscope completions bash > ~/.local/share/bash-completion/completions/turnscope"
    )]
    Completions { shell: clap_complete::Shell },
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "turnscope", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("turnscope: {error:#}");
        ExitCode::from(2)
    })
}
