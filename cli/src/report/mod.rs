//! `turnscope report`: calls, time, bytes and errors by tool.

mod html;
mod tally;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use turnscope::events::Millis;

use self::tally::{Entry, Tally};
use crate::output;
use crate::read::{FileArgs, What, protect};
use crate::runs::{Ids, Picked, SelectArgs};
use crate::table::Table;

const SQL: &str = include_str!("report.sql");

/// Sum up calls, time, bytes and errors for each tool
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope report events.jsonl
  turnscope report --since 7d --by server --format markdown
  turnscope report --bucket search=Grep,Glob --bucket write=Edit,Write
  turnscope report --format html -o report.html
  turnscope report --sql | duckdb")]
pub(crate) struct ReportArgs {
    #[command(flatten)]
    files: FileArgs,

    /// Split each tool's figures by this as well
    #[arg(long, value_name = "KEY")]
    by: Option<By>,

    /// A bucket and its tools. May be repeated; other tools go in `other`
    #[arg(long, value_name = "NAME=TOOL,...", value_parser = parse_bucket)]
    #[arg(default_values = ["inspect=Read,Grep", "mutate=Bash,Edit"])]
    bucket: Vec<Bucket>,

    /// How to write the report. The HTML page has each run's waterfall too
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,

    /// Where to write; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,

    /// Print the DuckDB query that gives the same figures, and read nothing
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

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum By {
    Server,
    Tenant,
    Run,
    #[value(alias = "tools-sha")]
    ToolsSha,
    #[value(alias = "prompt-sha")]
    PromptSha,
}

impl By {
    /// The key of the rows, which also names the column.
    fn key(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Tenant => "tenant",
            Self::Run => "run_id",
            Self::ToolsSha => "tools_sha",
            Self::PromptSha => "prompt_sha",
        }
    }
}

#[derive(Clone)]
struct Bucket {
    name: String,
    tools: Vec<String>,
}

fn parse_bucket(text: &str) -> Result<Bucket, &'static str> {
    let (name, tools) = text
        .split_once('=')
        .ok_or("write it like inspect=Read,Grep")?;
    Ok(Bucket {
        name: name.trim().into(),
        tools: tools.split(',').map(|tool| tool.trim().into()).collect(),
    })
}

#[derive(Serialize)]
struct Report<'a> {
    calls: u64,
    errors: u64,
    damaged_lines: u64,
    group_by: Option<&'static str>,
    tools: Vec<Entry<'a>>,
}

pub(crate) fn run(args: &ReportArgs) -> Result<ExitCode> {
    if args.sql {
        output::print(|out| Ok(out.write_all(SQL.as_bytes())?))?;
        return Ok(ExitCode::SUCCESS);
    }
    protect(&args.files.paths(), &args.output)?;
    let mut inputs = args.files.open()?;
    let picked = match args.format {
        ReportFormat::Html => Some(args.select.pick(&mut inputs, Ids::Abbreviated)?),
        _ => args.select.pick_if_asked(&mut inputs, Ids::Abbreviated)?,
    };
    let mut tally = Tally::new(args.by);
    let damaged = inputs.scan(|row, _| {
        if row.what == What::Call && Picked::wants(picked.as_ref(), row) {
            tally.add(row);
        }
        Ok(())
    })?;
    damaged.warn()?;

    let tools = tally.finish(&args.bucket);
    let report = Report {
        calls: tools.iter().map(|entry| entry.calls).sum(),
        errors: tools.iter().map(|entry| entry.errors).sum(),
        damaged_lines: damaged.lines,
        group_by: args.by.map(By::key),
        tools,
    };
    if report.calls == 0 {
        output::warn("there are no tool calls to report");
    }
    output::save(&args.output, |out| match (args.format, &picked) {
        (ReportFormat::Html, Some(picked)) => html::write(out, &report, &inputs, picked),
        (ReportFormat::Json, _) => output::json(out, &report),
        (ReportFormat::Csv, _) => Ok(report.exact_table().write_csv(out)?),
        (ReportFormat::Markdown, _) => Ok(report.table().write_markdown(out)?),
        _ => Ok(report.table().write_text(out)?),
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Report<'_> {
    fn table_of(&self, figures: &[&str], cells: impl Fn(&Entry<'_>) -> Vec<String>) -> Table {
        let names: Vec<&str> = self
            .group_by
            .into_iter()
            .chain(["bucket", "tool"])
            .collect();
        let mut table = Table::new(&names, figures);
        for entry in &self.tools {
            let group = self.group_by.map(|_| entry.group.unwrap_or_default());
            let names = group.into_iter().chain([entry.bucket, entry.tool]);
            table
                .rows
                .push(names.map(str::to_owned).chain(cells(entry)).collect());
        }
        table
    }

    /// For people: units, and the channels in one column.
    fn table(&self) -> Table {
        let figures = [
            "calls",
            "share",
            "total time",
            "p95",
            "bytes",
            "errors",
            "retries",
            "exhausted",
            "refused",
            "errors by channel",
        ];
        self.table_of(&figures, |entry| {
            let time = |ms: Option<f64>| ms.map(|ms| Millis(ms).to_string()).unwrap_or_default();
            let channels = entry
                .errors_by_channel
                .iter()
                .filter(|&(_, errors)| errors > 0);
            let channels: Vec<_> = channels
                .map(|(name, errors)| format!("{errors} {name}"))
                .collect();
            vec![
                entry.calls.to_string(),
                format!("{:.1}%", entry.call_share_pct),
                time(entry.total_ms),
                time(entry.p95_ms),
                entry.payload_bytes.to_string(),
                entry.errors.to_string(),
                entry.retries.to_string(),
                entry.retries_exhausted.to_string(),
                entry.refusals.to_string(),
                channels.join(", "),
            ]
        })
    }

    /// For programs: the columns of the DuckDB query.
    fn exact_table(&self) -> Table {
        let figures = [
            "calls",
            "call_share_pct",
            "total_ms",
            "p95_ms",
            "bytes_in",
            "bytes_out",
            "payload_bytes",
            "errors",
            "retries",
            "max_attempt",
            "retries_exhausted",
            "refusals",
        ];
        let channels = tally::ByChannel::default();
        let channels: Vec<_> = channels
            .iter()
            .map(|(name, _)| format!("errors_{name}"))
            .collect();
        let headings: Vec<&str> = figures
            .into_iter()
            .chain(channels.iter().map(|s| &**s))
            .collect();
        self.table_of(&headings, |entry| {
            let json = serde_json::json!(entry);
            let figures = figures.iter().map(|name| json[name].as_number());
            let figures = figures.map(|figure| figure.map(ToString::to_string).unwrap_or_default());
            let channels = entry.errors_by_channel.iter();
            figures
                .chain(channels.map(|(_, errors)| errors.to_string()))
                .collect()
        })
    }
}
