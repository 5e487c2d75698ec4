//! `turnscope gate`: the error-rate gate for CI.

mod rates;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use turnscope::events::Printable;

use self::rates::{ErrorRates, Rate};
use crate::output::{count, some_of};
use crate::read::{CHANNELS, Calls, FileArgs, What};
use crate::runs::{Audit, Counted, Gap, Ids, Ledger, Picked, SelectArgs};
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
struct GateFigures {
    /// None if the files could not be read.
    #[serde(flatten)]
    rate: Option<Rate>,
    max_error_rate: f64,
    runs: usize,
    runs_ended_badly: usize,
    run_ids: Vec<String>,
    servers: Vec<String>,
    servers_that_died: Vec<String>,
    per: BTreeMap<String, Rate>,
}

pub(crate) fn run(args: &GateArgs) -> Result<ExitCode> {
    let mut judgement = Judgement::<GateFigures>::new("Tool error gate");
    judgement.figures.max_error_rate = args.max_error_rate;
    match gather(args) {
        Ok(evidence) => judge(args, evidence, &mut judgement),
        Err(error) => judgement.gaps.push(format!("{error:#}")),
    }
    judgement.announce(&args.verdict)
}

/// What the gate reads: tool rows, run markers and the lines that may have been either.
struct Evidence<'a> {
    rates: ErrorRates<'a>,
    audit: Audit,
    damage: Vec<String>,
}

fn gather(args: &GateArgs) -> Result<Evidence<'_>> {
    let mut inputs = args.files.open()?;
    let picked = args.select.pick_if_asked(&mut inputs, Ids::Exact)?;
    let mut rates = ErrorRates::new(&args.ignore_channel, args.final_attempts);
    let (mut ledger, mut calls) = (Ledger::new(Counted::ToolCalls), Calls::default());
    let damaged = inputs.scan(|row, line| {
        if !Picked::wants(picked.as_ref(), row) {
            ledger.add_unpicked(row);
            return Ok(());
        }
        if row.what == What::Call {
            match calls.offer(row, rates.describe(row)) {
                Some(call) => rates.add(call),
                // A second copy.
                None if row.is_outermost() => return Ok(()),
                None => {}
            }
        }
        ledger.add(row, line);
        Ok(())
    })?;
    ledger.settle_open_calls(&calls);
    calls.rest().for_each(|call| rates.add(call));
    rates.count_final_attempts();
    let damage = picked.map_or_else(|| damaged.describe(), |picked| picked.damaged_spans());
    Ok(Evidence {
        rates,
        audit: ledger.close(),
        damage,
    })
}

fn judge(args: &GateArgs, evidence: Evidence<'_>, judgement: &mut Judgement<GateFigures>) {
    let mut total = Rate::default();
    let (mut servers, mut per) = (Vec::new(), BTreeMap::<String, Rate>::new());
    for (server, tool, rate) in evidence.rates.iter() {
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
    judgement.gaps = gaps(args, &evidence, total);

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
    let audit = evidence.audit;
    let fates = [
        (&audit.servers.died, "died"),
        (&audit.servers.restarted, "came up only at a later start"),
    ];
    for (servers, fate) in fates {
        let line = |server: &String| format!("the server {} {fate}", Printable(server));
        judgement.lines.extend(servers.iter().map(line));
    }
    let (runs, run_ids) = (audit.runs, audit.run_ids);
    for (noun, names, total) in [("run", &run_ids, runs), ("server", &servers, servers.len())] {
        let names = some_of(names.iter().map(|name| Printable(name)), total);
        judgement.lines.push(match total {
            0 => format!("judged no named {noun}"),
            _ => format!("judged {}: {names}", count(total, noun)),
        });
    }
    if runs > 0 {
        let runs = count(runs, "run");
        judgement
            .lines
            .push(format!("{} of {runs} ended badly", audit.ended_badly));
    }
    judgement.figures = GateFigures {
        rate: Some(total),
        max_error_rate: max,
        runs,
        runs_ended_badly: audit.ended_badly,
        run_ids,
        servers,
        servers_that_died: audit.servers.died.into_iter().collect(),
        per,
    };
}

/// Why the rate cannot be trusted.
fn gaps(args: &GateArgs, evidence: &Evidence<'_>, total: Rate) -> Vec<String> {
    let Evidence {
        rates,
        audit,
        damage,
    } = evidence;
    let mut gaps = [damage.clone(), Gap::describe(&audit.gaps)].concat();
    if !rates.any_call && !audit.any_completed {
        let mut gap =
            "there is neither a tool call nor a completed run with an outcome to judge".to_owned();
        if args.select.is_asked() {
            gap += &format!(" under {}", Printable(&args.select.to_string()));
        }
        gaps.push(gap);
    }
    // A rate of few or no calls says nothing about runs that never got as far as their tools.
    let stopped_early = if rates.any_call {
        audit.ended_before_any_call
    } else {
        audit.ended_badly
    };
    if stopped_early > 0 && (!rates.any_call || stopped_early > audit.runs / 2) {
        let runs = count(audit.runs, "run");
        gaps.push(format!(
            "{stopped_early} of {runs} ended badly before any tool call"
        ));
    }
    if rates.any_call && total.calls == 0 {
        gaps.push("every call failed in a way that --ignore-channel leaves out".into());
    }
    if total.calls < args.min_calls {
        let (calls, least) = (count(total.calls, "call"), args.min_calls);
        gaps.push(format!("{calls}, but --min-calls is {least}"));
    }
    for server in &args.expect_server {
        if !rates.was_called(server) {
            gaps.push(format!("no call to the expected server {server}"));
        }
    }
    if audit.runs < args.expect_runs {
        let (runs, least) = (count(audit.runs, "run"), args.expect_runs);
        gaps.push(format!("{runs}, but --expect-runs is {least}"));
    }
    gaps
}
