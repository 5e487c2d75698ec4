//! `turnscope report`: calls, time, bytes and errors by tool, and tokens and cost by model.

mod figures;
mod group;
mod models;
mod page;
mod tools;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use turnscope::events::Printable;

use self::figures::Report;
use self::group::{Bucket, By, parse_bucket};
use self::models::ModelTally;
use self::tools::ToolTally;
use crate::compare::RunSet;
use crate::money::{Cost, PriceArgs, Prices};
use crate::output;
use crate::read::{FileArgs, Inputs, What, protect};
use crate::runs::{Counted, Gap, GapKind, Ids, Ledger, Picked, SelectArgs};
use crate::table::{Table, code};

const SQL: &str = include_str!("report.sql");

/// Sum up calls, time, bytes and errors for each tool, and tokens and cost for each model
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope report events.jsonl
  turnscope report --since 7d --by server --format markdown
  turnscope report --bucket search=Grep,Glob --bucket write=Edit,Write
  turnscope report --table models --format csv
  turnscope report --format html -o report.html
  turnscope report --format html --baseline main.jsonl -o report.html
  turnscope report --sql | duckdb")]
pub(crate) struct ReportArgs {
    #[command(flatten)]
    files: FileArgs,

    /// Split the figures of each tool and model by this as well
    #[arg(long, value_name = "KEY")]
    by: Option<By>,

    /// A bucket and its tools. May be repeated; other tools go in `other`
    #[arg(long, value_name = "NAME=TOOL,...", value_parser = parse_bucket)]
    #[arg(default_values = ["inspect=Read,Grep", "mutate=Bash,Edit"])]
    bucket: Vec<Bucket>,

    /// Print only this table. CSV has room for one, which is the tools' unless you say
    #[arg(long, value_name = "WHICH")]
    table: Option<Which>,

    #[command(flatten)]
    prices: PriceArgs,

    /// How to write the report. The HTML page has each run's waterfall too
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,

    /// Open the HTML page with a comparison with the runs in this file. May be repeated
    #[arg(long, value_name = "FILE")]
    baseline: Vec<PathBuf>,

    /// Where to write; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,

    /// Print the DuckDB query that gives the same figures by tool, and read nothing
    #[arg(long, exclusive = true)]
    sql: bool,

    #[command(flatten)]
    select: SelectArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum ReportFormat {
    #[default]
    #[value(alias = "text")]
    Table,
    #[value(alias = "md")]
    Markdown,
    Csv,
    Json,
    Html,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Which {
    Tools,
    Models,
}

pub(crate) fn run(args: &ReportArgs) -> Result<ExitCode> {
    if args.sql {
        output::print(|out| Ok(out.write_all(SQL.as_bytes())?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut sources = args.files.paths();
    sources.extend(args.prices.path().map(Into::into));
    if !args.baseline.is_empty() {
        ensure!(
            args.format == ReportFormat::Html,
            "--baseline needs --format html; `turnscope diff` compares as text"
        );
        sources.extend(args.baseline.iter().cloned());
    }
    protect(&sources, &args.output)?;
    let prices = args.prices.load()?;
    let (inputs, picked, baseline) = open(args, &prices)?;
    let (mut tally, mut models) = (ToolTally::new(args.by), ModelTally::new(args.by, &prices));
    let mut ledger = Ledger::new(Counted::Both);
    let damaged = inputs.scan(|row, line| {
        let is_wanted = Picked::wants(picked.as_ref(), row);
        if is_wanted && (row.what != What::Call || tally.add(row)) && ledger.add(row, line) {
            models.add(row);
        }
        Ok(())
    })?;
    damaged.warn()?;
    ledger.settle_open_calls(&tally.calls);
    let gaps = ledger.close().gaps;
    Gap::warn(&gaps);

    let models = models.finish();
    let cost = models
        .iter()
        .map(|entry| entry.cost)
        .reduce(|sum, cost| sum + cost);
    let cost = cost.unwrap_or(Cost::Unknown);
    let is_undamaged = picked.as_ref().map_or(damaged.lines == 0, |picked| {
        picked.damaged_spans().is_empty()
    });
    let is_whole = is_undamaged && gaps.iter().all(|gap| gap.kind == GapKind::Server);
    let tools = tally.finish(&args.bucket);
    let report = Report {
        calls: tools.iter().map(|entry| entry.calls).sum(),
        errors: tools.iter().map(|entry| entry.errors).sum(),
        damaged_lines: damaged.lines,
        group_by: args.by.map(By::key),
        tools,
        models,
        cost: if is_whole { cost } else { cost.or_more() },
        currency: prices.currency(),
        prices: prices.source(),
    };
    if report.calls == 0 && report.models.is_empty() {
        output::warn("there are no tool calls to report");
    }
    output::save(&args.output, |out| match (args.format, &picked) {
        (ReportFormat::Html, Some(picked)) => page::write(
            out,
            &page::Sources {
                report: &report,
                inputs: &inputs,
                picked,
                select: &args.select,
                prices: &prices,
            },
            baseline.as_ref(),
        ),
        (ReportFormat::Json, _) => output::json(out, &report),
        (ReportFormat::Csv, _) => Ok(match args.table {
            Some(Which::Models) => {
                models::exact_table(&report.models, report.group_by).write_csv(out)
            }
            _ => tools::exact_table(&report.tools, report.group_by).write_csv(out),
        }?),
        _ => report.write_tables(out, args, &prices),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Opens the files, and picks runs if the options or the page need them.
fn open(
    args: &ReportArgs,
    prices: &Prices,
) -> Result<(Inputs, Option<Picked>, Option<page::Baseline>)> {
    let (files, select) = (&args.files, &args.select);
    if !args.baseline.is_empty() {
        let set = RunSet::read(files, select, Ids::Abbreviated, prices)?;
        let baseline = page::Baseline::new(&args.baseline, &set, files, select, prices)?;
        return Ok((set.inputs, Some(set.picked), Some(baseline)));
    }
    let mut inputs = files.open()?;
    let picked = match args.format {
        ReportFormat::Html => {
            Some(select.pick_with(&mut inputs, Ids::Abbreviated, Some(prices), |_, _, _| {})?)
        }
        _ => select.pick_if_asked(&mut inputs, Ids::Abbreviated)?,
    };
    Ok((inputs, picked, None))
}

impl Report<'_> {
    /// As text or Markdown. Unless it is asked for, a table with no lines gives way to the other.
    fn write_tables(&self, out: &mut dyn Write, args: &ReportArgs, prices: &Prices) -> Result<()> {
        let (has_tools, has_models) = match args.table {
            Some(which) => (which == Which::Tools, which == Which::Models),
            None => (
                !self.tools.is_empty() || self.models.is_empty(),
                !self.models.is_empty(),
            ),
        };
        let is_markdown = args.format == ReportFormat::Markdown;
        let write = if is_markdown {
            Table::write_markdown
        } else {
            Table::write_text
        };
        if has_tools {
            write(&tools::table(&self.tools, self.group_by), out)?;
        }
        if has_models {
            out.write_all(if has_tools { b"\n" } else { b"" })?;
            write(&models::table(&self.models, self.group_by, prices), out)?;
            let total = format!(
                "total cost {}; prices: {}",
                prices.show(self.cost),
                self.prices
            );
            match is_markdown {
                true => writeln!(out, "\n{}", code(&total))?,
                false => writeln!(out, "{}", Printable(&total))?,
            }
        }
        Ok(())
    }
}
