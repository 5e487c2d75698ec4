//! `turnscope diff`: what changed between two sets of runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use turnscope::events::{Millis, Printable};

use crate::compare::{Comparison, RunSet, Summary, ToolUse};
use crate::money::PriceArgs;
use crate::output::{self, Format, round, thousands};
use crate::read::FileArgs;
use crate::runs::{Ids, SelectArgs};
use crate::table::Table;

/// Compare two sets of runs: failures, scores, turns, errors, time, tokens and cost for each run
///
/// The sets are two files, or parts of one file that --before-* and --after-* pick. The figures and
/// causes are those of `check --baseline`, with a table by tool, and the exit status is 0.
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
    prices: PriceArgs,

    #[command(flatten)]
    select: SelectArgs,
}

/// One side, as JSON gives it.
#[derive(Serialize)]
struct Side<'a> {
    runs: usize,
    /// Left out of all figures but failed runs and evaluations, because theirs are not final.
    unfinished_runs: usize,
    damaged_lines: u64,
    per_run: BTreeMap<&'a str, Summary>,
    tools: BTreeMap<&'a str, ToolMeans>,
}

/// One tool's means for a run.
#[derive(Clone, Copy, Serialize)]
struct ToolMeans {
    calls: f64,
    errors: f64,
    /// None if a call has no `args_hash`.
    repeats: Option<f64>,
    total_ms: f64,
    result_bytes: f64,
}

impl ToolMeans {
    fn new(used: ToolUse, runs: usize) -> Self {
        let mean = |total: f64| round(total / runs as f64, 3);
        Self {
            calls: mean(used.calls.into()),
            errors: mean(used.errors.into()),
            repeats: used.repeats().map(mean),
            total_ms: mean(used.ms),
            result_bytes: mean(used.result_bytes),
        }
    }

    fn cells(self) -> [String; 5] {
        let number = |value| round(value, 2).to_string();
        [
            number(self.calls),
            number(self.errors),
            self.repeats.map_or("unknown".into(), number),
            Millis(self.total_ms).to_string(),
            thousands(self.result_bytes.round() as u64),
        ]
    }
}

impl<'a> Side<'a> {
    fn new(set: &'a RunSet<'a>, per_run: impl Iterator<Item = (&'a str, Summary)>) -> Self {
        let runs = set.finished().count();
        let means = |(tool, used)| (tool, ToolMeans::new(used, runs));
        Self {
            runs,
            unfinished_runs: set.runs().len() - runs,
            damaged_lines: set.picked.index.damaged.lines,
            per_run: per_run.collect(),
            tools: set.tools().into_iter().map(means).collect(),
        }
    }

    fn tool(&self, name: &str) -> ToolMeans {
        let unused = || ToolMeans::new(ToolUse::default(), 1);
        self.tools.get(name).copied().unwrap_or_else(unused)
    }
}

pub(crate) fn run(args: &DiffArgs) -> Result<ExitCode> {
    let prices = args.prices.load()?;
    let read = |path: &Path, runs: &[String], sha: &Option<String>| {
        let mut select = args.select.clone();
        select.runs.extend_from_slice(runs);
        select.sha = select.sha.or(sha.clone());
        let files = FileArgs::one(path, args.rotated);
        let set = RunSet::read(&files, &select, Ids::Abbreviated, &prices)?;
        set.picked.warn()?;
        let has_runs = set.finished().next().is_some();
        ensure!(
            has_runs,
            "{} has no finished run to compare",
            path.display()
        );
        Ok(set)
    };
    let before = read(&args.before, &args.before_run, &args.before_sha)?;
    let after = read(&args.after, &args.after_run, &args.after_sha)?;
    let comparison = Comparison::new(&before, &after, &[])?;
    let figures = || comparison.figures.iter();
    let before = Side::new(&before, figures().map(|one| (&*one.name, one.before)));
    let after = Side::new(&after, figures().map(|one| (&*one.name, one.after)));
    output::print(|out| match args.format {
        Format::Json => {
            let all = json!({"before": before, "after": after, "comparison": comparison});
            output::json(out, &all)
        }
        Format::Text => Ok(write_text(out, &comparison, &before, &after)?),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn write_text(
    out: &mut dyn Write,
    comparison: &Comparison,
    before: &Side<'_>,
    after: &Side<'_>,
) -> io::Result<()> {
    comparison.table().write_text(out)?;
    let tools: BTreeSet<&str> = before
        .tools
        .keys()
        .chain(after.tools.keys())
        .copied()
        .collect();
    let mut tools = Vec::from_iter(tools);
    let moved = |tool: &str| (after.tool(tool).calls - before.tool(tool).calls).abs();
    tools.sort_by(|a, b| moved(b).total_cmp(&moved(a)));
    let columns = ["calls", "errors", "repeats", "time", "result bytes"];
    let mut table = Table::new(&["by tool"], &columns);
    for tool in tools {
        let cells = before
            .tool(tool)
            .cells()
            .into_iter()
            .zip(after.tool(tool).cells());
        let cells = cells.map(|(old, new)| format!("{old} → {new}"));
        table
            .rows
            .push([tool.into()].into_iter().chain(cells).collect());
    }
    if !table.rows.is_empty() {
        writeln!(out)?;
        table.write_text(out)?;
    }
    if comparison.causes.len() + comparison.changes.len() > 0 {
        writeln!(out)?;
    }
    for cause in &comparison.causes {
        let run = cause.run_id.as_ref().map(|id| format!(" (run {id})"));
        let line = format!("{cause}{}", run.unwrap_or_default());
        writeln!(out, "why: {}", Printable(&line))?;
    }
    for change in &comparison.changes {
        writeln!(out, "note: {}", Printable(&change.message))?;
    }
    comparison.write_notes(out)
}
