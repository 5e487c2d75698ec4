//! The `turnscope` command.

#![allow(clippy::print_stdout)]

mod amount;
mod check;
mod compare;
mod defuse;
mod delivery;
mod diff;
mod eval;
mod findings;
mod gate;
mod latencies;
mod money;
mod output;
mod process;
mod proxy;
mod read;
mod receive;
mod report;
mod runs;
mod show;
mod spans;
mod table;
mod tree;
mod usage;
mod verdict;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Trace agents and MCP servers, and answer "what did the agent do?" from events.jsonl.
#[derive(Parser)]
#[command(name = "turnscope", version)]
#[command(after_help = "Exit status: 0 fine, 1 the check failed, 2 could not judge or bad usage.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(receive::run::RunArgs),
    Import(receive::import::ImportArgs),
    Tree(tree::TreeArgs),
    Show(show::ShowArgs),
    Watch(watch::WatchArgs),
    Report(report::ReportArgs),
    Diff(diff::DiffArgs),
    Check(check::CheckArgs),
    Gate(gate::GateArgs),
    Usage(usage::UsageArgs),
    CostGate(usage::CostGateArgs),
    Eval(eval::EvalArgs),
    /// Trace an MCP server with no change to its code
    Proxy(proxy::ProxyArgs),
    Doctor(delivery::doctor::DoctorArgs),
    Verify(delivery::verify::VerifyArgs),
    Replay(delivery::replay::ReplayArgs),
    Spool(delivery::spool::SpoolArgs),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  turnscope completions bash > ~/.local/share/bash-completion/completions/turnscope"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => receive::run::run(&args),
        Command::Import(args) => receive::import::run(&args),
        Command::Tree(args) => tree::run(&args),
        Command::Show(args) => show::run(&args),
        Command::Watch(args) => watch::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Gate(args) => gate::run(&args),
        Command::Usage(args) => usage::run(&args),
        Command::CostGate(args) => usage::cost_gate(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Proxy(args) => proxy::run(&args),
        Command::Doctor(args) => delivery::doctor::run(&args),
        Command::Verify(args) => delivery::verify::run(&args),
        Command::Replay(args) => delivery::replay::run(&args),
        Command::Spool(args) => delivery::spool::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "turnscope", &mut script);
            output::print(|out| Ok(out.write_all(&script)?))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn main() -> ExitCode {
    let words = runs::join_last_to_its_number(&Cli::command(), std::env::args_os().collect());
    let cli = Cli::try_parse_from(&words).unwrap_or_else(|error| {
        if error.use_stderr() && words.get(1).is_some_and(|command| command == "usage") {
            usage::void_output(&words[2..]);
        }
        error.exit()
    });
    run(cli.command).unwrap_or_else(|error| {
        output::warn(format!("{error:#}"));
        ExitCode::from(2)
    })
}
