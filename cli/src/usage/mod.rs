//! `turnscope usage`, which writes usage.json, and `turnscope cost-gate`, which reads it.

mod cost_gate;
mod document;
mod tally;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use turnscope::events::Printable;

pub(crate) use self::cost_gate::{CostGateArgs, cost_gate};
use self::document::Document;
use self::tally::UsageTally;
use crate::money::{PriceArgs, Prices};
use crate::output::{self, Format};
use crate::read::{FileArgs, protect};
use crate::runs::{Ids, Picked, SelectArgs};
use crate::table::Table;

const DEFAULT_OUTPUT: &str = "usage.json";

/// Write usage.json: tokens and money by run, tenant and model
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  turnscope usage events.jsonl
  turnscope usage --last && turnscope cost-gate --cost-cap 0.50
  turnscope usage --prices prices.json

prices.json, keyed by "model" or "provider/model":
  {"currency": "USD", "models": {"my-model": {"input_per_million": 3, "output_per_million": 15,
    "cached_per_million": 0.3, "cache_write_per_million": 3.75, "cache_write_1h_per_million": 6}}}
Other models get the built-in prices, if the currency is USD."#)]
pub(crate) struct UsageArgs {
    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    prices: PriceArgs,

    /// Where to write; - is standard output. If the command fails, an old usage.json is left empty
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_OUTPUT)]
    output: PathBuf,

    /// What to print: a table by model, or the same JSON as the file has
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    select: SelectArgs,
}

/// For a command line that could not be parsed: empties the usage.json that it meant to replace.
pub(crate) fn void_output(words: &[OsString]) {
    let named = words.iter().enumerate().rev().find_map(|(at, word)| {
        let word = word.to_str()?;
        match word.strip_prefix("--output").or(word.strip_prefix("-o"))? {
            "" => words.get(at + 1).map(PathBuf::from),
            joined => Some(joined.trim_start_matches('=').into()),
        }
    });
    if let Err(error) = Document::void(&named.unwrap_or_else(|| DEFAULT_OUTPUT.into())) {
        output::warn(format!("{error:#}"));
    }
}

pub(crate) fn run(args: &UsageArgs) -> Result<ExitCode> {
    let mut sources = args.files.paths();
    sources.extend(args.prices.path().map(Into::into));
    protect(&sources, &args.output)?;
    Document::void(&args.output)?;
    let prices = args.prices.load()?;
    let mut inputs = args.files.open()?;
    let picked = args.select.pick_if_asked(&mut inputs, Ids::Exact)?;
    let mut tally = UsageTally::new(&prices);
    let damaged = inputs.scan(|row, line| {
        tally.add(row, line, Picked::wants(picked.as_ref(), row));
        Ok(())
    })?;
    let damage = picked.map_or_else(|| damaged.describe(), |picked| picked.damaged_spans());
    let document = tally.finish(damage);
    output::save(&args.output, |out| output::json(out, &document))?;
    if document.total.model_calls == 0 && document.gaps.is_empty() {
        output::warn("there are no model calls to sum up");
    }
    for problem in document.gaps.iter().chain(&document.missing_prices) {
        output::warn(Printable(problem));
    }
    if args.output != Path::new("-") {
        output::print(|out| match args.format {
            Format::Json => output::json(out, &document),
            Format::Text => {
                table(&document, &prices).write_text(out)?;
                writeln!(out, "prices: {}", Printable(&prices.source()))?;
                Ok(writeln!(out, "wrote {}", args.output.display())?)
            }
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

fn table(document: &Document, prices: &Prices) -> Table {
    let figures = [
        "calls",
        "without usage",
        "input",
        "cached",
        "output",
        "tokens",
        "cost",
    ];
    let mut table = Table::new(&["model"], &figures);
    let models = document.models.iter();
    let models = models.map(|entry| (entry.model.as_deref().unwrap_or("unknown"), &entry.usage));
    for (name, usage) in models.chain([("total", &document.total)]) {
        let counts = [
            usage.model_calls,
            usage.calls_without_usage,
            usage.input_tokens,
            usage.cached_tokens,
            usage.output_tokens,
            usage.total_tokens,
        ];
        let mut row = vec![name.to_owned()];
        row.extend(counts.map(|count| count.to_string()));
        let cost = usage.shown_cost;
        row.push(prices.show(if document.gaps.is_empty() {
            cost
        } else {
            cost.or_more()
        }));
        table.rows.push(row);
    }
    table
}
