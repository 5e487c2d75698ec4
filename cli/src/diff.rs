//! `turnscope diff`: what changed between two sets of runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use turnscope::events::Millis;

use crate::latencies::Latencies;
use crate::output::{self, Format, count, round};
use crate::read::{Calls, FileArgs, Inputs, Seen, What, key};
use crate::runs::{Ids, Names, Picked, RunInfo, SelectArgs};
use crate::table::Table;

/// Compare two sets of runs: turns, calls, errors, latency, repeats and tokens for each run
///
/// The sets are two files, or parts of one file that --before-* and --after-* pick.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope diff main.jsonl branch.jsonl
  turnscope diff events.jsonl events.jsonl --before-run 4f2a --after-run 9c01
  turnscope diff events.jsonl events.jsonl --before-sha 1b7e --after-sha d430 --agent reviewer")]
pub(crate) struct DiffArgs {
    /// The events file of the runs before the change; - is standard input
    before: PathBuf,

    /// The events file of the runs after it
    after: PathBuf,

    /// Also read what each file was rotated to: FILE.1, FILE.2 and so on
    #[arg(long)]
    rotated: bool,

    /// Take only this run from BEFORE. May be repeated
    #[arg(long, value_name = "ID")]
    before_run: Vec<String>,

    /// Take only this run from AFTER. May be repeated
    #[arg(long, value_name = "ID")]
    after_run: Vec<String>,

    /// Take from BEFORE the runs with a prompt_sha or tools_sha that starts like this
    #[arg(long, value_name = "HEX", conflicts_with = "sha")]
    before_sha: Option<String>,

    /// Take from AFTER the runs with a prompt_sha or tools_sha that starts like this
    #[arg(long, value_name = "HEX", conflicts_with = "sha")]
    after_sha: Option<String>,

    /// How to print the comparison
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    select: SelectArgs,
}

/// What is measured for each run. None means that the run's rows do not say.
type Measure = fn(&RunInfo, Option<u64>) -> Option<f64>;

const MEASURES: [(&str, Measure); 7] = [
    ("turns", |run, _| {
        (run.turns > 0).then_some(run.turns.into())
    }),
    ("calls", |run, _| Some(run.counts.calls as f64)),
    ("errors", |run, _| Some(run.counts.errors as f64)),
    ("repeats", |_, repeats| Some(repeats? as f64)),
    ("latency_ms", |run, _| run.latency_ms()),
    ("model_calls", |run, _| {
        (run.counts.models.calls > 0).then_some(run.counts.models.calls as f64)
    }),
    ("tokens", |run, _| Some(run.counts.tokens()? as f64)),
];

#[derive(Clone, Copy, Serialize)]
struct Figure {
    mean: Option<f64>,
    median: Option<f64>,
    /// How many runs stand behind it.
    runs: usize,
}

impl Figure {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let (mut all, mut runs) = (Latencies::default(), 0);
        for value in values {
            all.add(value);
            runs += 1;
        }
        Self {
            mean: all.total_ms().map(|total| round(total / runs as f64, 3)),
            median: all.quantile_ms(0.5).map(|median| round(median, 3)),
            runs,
        }
    }
}

/// One tool's totals or, once divided, its means for each run.
#[derive(Clone, Copy, Serialize)]
struct ToolFigures {
    calls: f64,
    errors: f64,
    /// None if a call has no `args_hash`.
    repeats: Option<f64>,
    total_ms: f64,
}

impl Default for ToolFigures {
    fn default() -> Self {
        Self {
            calls: 0.0,
            errors: 0.0,
            repeats: Some(0.0),
            total_ms: 0.0,
        }
    }
}

impl ToolFigures {
    fn values(self) -> [Option<f64>; 4] {
        [
            Some(self.calls),
            Some(self.errors),
            self.repeats,
            Some(self.total_ms),
        ]
    }

    fn per_run(self, runs: usize) -> Self {
        let mean = |total: f64| round(total / runs as f64, 3);
        Self {
            calls: mean(self.calls),
            errors: mean(self.errors),
            repeats: self.repeats.map(mean),
            total_ms: mean(self.total_ms),
        }
    }
}

type ByTool = BTreeMap<String, ToolFigures>;

#[derive(Serialize)]
struct Set {
    runs: usize,
    /// Left out, because their figures are not final.
    unfinished_runs: usize,
    damaged_lines: u64,
    per_run: BTreeMap<&'static str, Figure>,
    tools: ByTool,
}

pub(crate) fn run(args: &DiffArgs) -> Result<ExitCode> {
    let read = |path: &Path, runs: &[String], sha: &Option<String>| {
        let mut select = args.select.clone();
        select.runs.extend_from_slice(runs);
        select.sha = select.sha.or(sha.clone());
        Set::read(path, args.rotated, &select)
    };
    let before = read(&args.before, &args.before_run, &args.before_sha)?;
    let after = read(&args.after, &args.after_run, &args.after_sha)?;
    output::print(|out| match args.format {
        Format::Json => output::json(out, &serde_json::json!({"before": before, "after": after})),
        Format::Text => write_text(out, &before, &after),
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Set {
    fn read(path: &Path, rotated: bool, select: &SelectArgs) -> Result<Self> {
        let mut inputs = FileArgs::one(path, rotated).open()?;
        let picked = select.pick(&mut inputs, Ids::Abbreviated)?;
        picked.warn()?;
        // A file with no run ids is one run. Next to real runs, calls outside any are none.
        let counts = |run: &RunInfo| {
            let is_a_run = run.id.is_some() || picked.runs.len() == 1;
            is_a_run && !run.is_unfinished() && !run.is_idle_proxy()
        };
        let runs = picked.runs.iter().map(|&at| (at, &picked.index.runs[at]));
        let runs: Vec<_> = runs.filter(|(_, run)| counts(run)).collect();
        ensure!(
            !runs.is_empty(),
            "{} has no finished run to compare",
            path.display()
        );

        let (mut tools, repeats) = tally_calls(&inputs, &picked, counts)?;
        for tool in tools.values_mut() {
            *tool = tool.per_run(runs.len());
        }
        let figure = |(name, measure): (&'static str, Measure)| {
            let values = runs
                .iter()
                .filter_map(|&(at, run)| measure(run, repeats[at]));
            (name, Figure::of(values))
        };
        Ok(Self {
            runs: runs.len(),
            unfinished_runs: picked.infos().filter(|run| run.is_unfinished()).count(),
            damaged_lines: picked.index.damaged.lines,
            per_run: MEASURES.map(figure).into(),
            tools,
        })
    }
}

/// Each tool's totals, and by position each run's repeats: calls identical to an earlier one.
fn tally_calls(
    inputs: &Inputs,
    picked: &Picked,
    counts: impl Fn(&RunInfo) -> bool + Sync,
) -> Result<(ByTool, Vec<Option<u64>>)> {
    let (mut names, mut calls, mut made) = (Names::default(), Calls::default(), Seen::default());
    let mut tools = foldhash::HashMap::<_, ToolFigures>::default();
    let mut repeats = vec![Some(0); picked.index.runs.len()];
    let mut take = |(run, tool, identity, failed, ms): (usize, _, Option<u64>, bool, f64)| {
        let is_repeat = identity.map(|identity| !made.insert(identity));
        repeats[run] = repeats[run]
            .zip(is_repeat)
            .map(|(sum, one)| sum + u64::from(one));
        let tool = tools.entry(tool).or_default();
        tool.calls += 1.0;
        tool.errors += f64::from(failed);
        tool.repeats = tool
            .repeats
            .zip(is_repeat)
            .map(|(sum, one)| sum + f64::from(one));
        tool.total_ms += ms;
    };
    inputs.scan(|row, _| {
        if row.what == What::Call
            && let Some(run) = picked
                .owner(row)
                .filter(|&at| counts(&picked.index.runs[at]))
        {
            let identity = row
                .args_hash
                .map(|hash| key((row.run_id, row.server, row.tool, hash)));
            let (tool, ms) = (
                names.add(Some(row.tool_name())),
                row.latency_ms.unwrap_or(0.0),
            );
            calls
                .offer(row, (run, tool, identity, row.failed(), ms))
                .map(&mut take);
        }
        Ok(())
    })?;
    calls.rest().for_each(take);
    let named = |(tool, figures)| (names.text(tool).unwrap_or_default().to_owned(), figures);
    Ok((tools.into_iter().map(named).collect(), repeats))
}

fn show(name: &str, value: Option<f64>) -> String {
    match value {
        None => "unknown".into(),
        Some(ms) if name.ends_with("_ms") => Millis(ms).to_string(),
        Some(value) => round(value, 2).to_string(),
    }
}

fn change(name: &str, before: f64, after: f64) -> String {
    let sign = if after < before { '-' } else { '+' };
    let by = (after - before).abs();
    let amount = show(name, Some(by));
    match by {
        0.0 => "none".into(),
        _ if before == 0.0 => format!("{sign}{amount}"),
        _ => format!("{sign}{amount} ({sign}{:.0}%)", 100.0 * by / before),
    }
}

fn write_text(out: &mut dyn Write, before: &Set, after: &Set) -> Result<()> {
    let mut table = Table::new(
        &["mean for a run"],
        &["before", "after", "change", "median", "runs"],
    );
    for (name, _) in MEASURES {
        let (old, new) = (before.per_run[name], after.per_run[name]);
        table.rows.push(vec![
            name.trim_end_matches("_ms").replace('_', " "),
            show(name, old.mean),
            show(name, new.mean),
            old.mean
                .zip(new.mean)
                .map(|(old, new)| change(name, old, new))
                .unwrap_or_default(),
            format!("{} → {}", show(name, old.median), show(name, new.median)),
            format!("{} → {}", old.runs, new.runs),
        ]);
    }
    table.write_text(out)?;

    let tools: BTreeSet<&String> = before.tools.keys().chain(after.tools.keys()).collect();
    let figures = |set: &Set, tool: &str| set.tools.get(tool).copied().unwrap_or_default();
    let tools = tools
        .into_iter()
        .map(|tool| (tool, figures(before, tool), figures(after, tool)));
    let mut tools: Vec<_> = tools.collect();
    tools.sort_by(|(_, a, b), (_, c, d)| {
        (d.calls - c.calls)
            .abs()
            .total_cmp(&(b.calls - a.calls).abs())
    });
    let mut table = Table::new(&["by tool"], &["calls", "errors", "repeats", "time"]);
    for (tool, old, new) in tools {
        let cells = ["", "", "", "_ms"]
            .into_iter()
            .zip(old.values().into_iter().zip(new.values()));
        let cells =
            cells.map(|(unit, (old, new))| format!("{} → {}", show(unit, old), show(unit, new)));
        table
            .rows
            .push([tool.clone()].into_iter().chain(cells).collect());
    }
    if !table.rows.is_empty() {
        writeln!(out)?;
        table.write_text(out)?;
    }
    for (name, set) in [("before", before), ("after", after)] {
        if set.unfinished_runs > 0 {
            writeln!(
                out,
                "\nLeft out of {name}: {}",
                count(set.unfinished_runs, "unfinished run")
            )?;
        }
    }
    Ok(())
}
