//! `turnscope gate`: the error-rate gate for CI.

mod evidence;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use turnscope::events::Printable;

use self::evidence::{Evidence, Rate};
use crate::output::{count, some_of};
use crate::read::{CHANNELS, FileArgs};
use crate::runs::SelectArgs;
use crate::verdict::{Judgement, VerdictArgs, parse_rate};

/// Fail a CI job when too many tool calls failed
///
/// Exits 1 when errors / calls is above --max-error-rate, and 2 when the evidence is incomplete.
/// Each attempt is a call. The whole file is judged, unless runs are picked.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope gate events.jsonl
  turnscope gate --last --max-error-rate 10% --per server
  turnscope gate --run \"$RUN_ID\" --expect-server files --expect-server shell")]
pub(crate) struct GateArgs {
    #[command(flatten)]
    files: FileArgs,

    /// The highest rate that passes, as 0.2 or 20%
    #[arg(long, value_name = "RATE", default_value = "0.20", value_parser = parse_rate)]
    max_error_rate: f64,

    /// Also hold each server or tool alone to that rate
    #[arg(long, value_name = "WHAT")]
    per: Option<Per>,

    /// Leave the calls that failed in this way out of both errors and calls
    #[arg(long, value_name = "CHANNEL", value_delimiter = ',', value_parser = CHANNELS)]
    ignore_channel: Vec<String>,

    /// Leave out each failed attempt that was retried
    #[arg(long)]
    final_attempts: bool,

    /// Refuse to judge fewer calls than this
    #[arg(long, value_name = "N", default_value_t = 0)]
    min_calls: u64,

    /// Refuse to judge unless this server was called. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    expect_server: Vec<String>,

    /// Refuse to judge fewer runs than this, sub-agents and idle proxies apart
    #[arg(long, value_name = "N", default_value_t = 0)]
    expect_runs: usize,

    #[command(flatten)]
    verdict: VerdictArgs,

    #[command(flatten)]
    select: SelectArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Per {
    Server,
    Tool,
}

#[derive(Default, Serialize)]
struct Figures {
    /// None if the files could not be read.
    #[serde(flatten)]
    rate: Option<Rate>,
    max_error_rate: f64,
    runs: usize,
    run_ids: Vec<String>,
    servers: Vec<String>,
    servers_that_died: Vec<String>,
    per: BTreeMap<String, Rate>,
}

pub(crate) fn run(args: &GateArgs) -> Result<ExitCode> {
    let mut judgement = Judgement::<Figures>::new("Tool error gate");
    judgement.figures.max_error_rate = args.max_error_rate;
    match Evidence::gather(args) {
        Ok(evidence) => judge(args, evidence, &mut judgement),
        Err(error) => judgement.gaps.push(format!("{error:#}")),
    }
    judgement.announce(&args.verdict)
}

fn judge(args: &GateArgs, mut evidence: Evidence, judgement: &mut Judgement<Figures>) {
    let mut total = Rate::default();
    let (mut servers, mut per) = (Vec::new(), BTreeMap::<String, Rate>::new());
    for (server, tool, rate) in evidence.rates() {
        total.add(rate);
        servers.extend(server.map(str::to_owned));
        let scope = match args.per {
            Some(Per::Server) => format!("server {}", server.unwrap_or("(in process)")),
            Some(Per::Tool) => format!("tool {tool}"),
            None => continue,
        };
        per.entry(scope).or_default().add(rate);
    }
    servers.sort();
    servers.dedup();
    judgement.gaps = gaps(args, &mut evidence, total);

    let scopes = per.iter().map(|(scope, rate)| (Printable(scope), rate));
    let max = args.max_error_rate;
    judgement.lines.push(total.to_string());
    if total.value() > max {
        judgement
            .failures
            .push(format!("the error rate is above {max}"));
    }
    for (scope, rate) in scopes {
        judgement.lines.push(format!("{scope}: {rate}"));
        if rate.value() > max {
            judgement
                .failures
                .push(format!("the error rate of {scope} is above {max}"));
        }
    }
    let servers_that_died: Vec<String> = evidence.deaths().map(|(name, _)| name.into()).collect();
    for server in &servers_that_died {
        judgement
            .lines
            .push(format!("the server {} died", Printable(server)));
    }
    let (runs, run_ids) = (evidence.ledger.runs, evidence.ledger.run_ids);
    for (noun, names, total) in [("run", &run_ids, runs), ("server", &servers, servers.len())] {
        let names = some_of(names.iter().map(|name| Printable(name)), total);
        judgement.lines.push(match total {
            0 => format!("judged no named {noun}"),
            _ => format!("judged {}: {names}", count(total, noun)),
        });
    }
    judgement.figures = Figures {
        rate: Some(total),
        max_error_rate: max,
        runs,
        run_ids,
        servers,
        servers_that_died,
        per,
    };
}

/// Why the rate cannot be trusted.
fn gaps(args: &GateArgs, evidence: &mut Evidence, total: Rate) -> Vec<String> {
    let mut gaps: Vec<String> = evidence.damaged.describe().collect();
    gaps.extend(evidence.ledger.close());
    for server in &evidence.failed_servers {
        gaps.push(format!("the server {} failed to start", Printable(server)));
    }
    // Otherwise the calls that it took with it are in the rate.
    for (server, _) in evidence.deaths().filter(|&(_, answered)| !answered) {
        let server = Printable(server);
        gaps.push(format!(
            "the server {server} died without answering a tool call"
        ));
    }
    if !evidence.any_call && !evidence.ledger.any_completed {
        gaps.push("there is neither a tool call nor a completed run to judge".into());
    }
    if total.calls < args.min_calls {
        let (calls, least) = (count(total.calls, "call"), args.min_calls);
        gaps.push(format!("{calls}, but --min-calls is {least}"));
    }
    for server in &args.expect_server {
        if !evidence.was_called(server) {
            gaps.push(format!("no call to the expected server {server}"));
        }
    }
    if evidence.ledger.runs < args.expect_runs {
        let (runs, least) = (count(evidence.ledger.runs, "run"), args.expect_runs);
        gaps.push(format!("{runs}, but --expect-runs is {least}"));
    }
    gaps
}
