//! `turnscope usage`, which writes usage.json, and `turnscope cost-gate`, which reads it.

mod cost_gate;
mod document;
mod prices;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use foldhash::HashMap;
use turnscope::events::{Printable, Row, SpanRow};

pub(crate) use self::cost_gate::{CostGateArgs, cost_gate};
use self::document::{Document, ModelUsage, RunUsage, SCHEMA, TenantUsage, Usage};
use self::prices::Prices;
use crate::output::{self, Format, count};
use crate::read::{Brief, FileArgs, Seen, What, key, protect};
use crate::runs::{Counted, Ids, Ledger, Picked, SelectArgs};
use crate::table::Table;

/// Write usage.json: tokens by run, tenant and model, and money if you give prices
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  turnscope usage events.jsonl
  turnscope usage --last --prices prices.json && turnscope cost-gate --cost-cap 0.50

prices.json, keyed by "model" or "provider/model":
  {"currency": "USD", "models": {"my-model": {"input_per_million": 3, "output_per_million": 15,
    "cached_per_million": 0.3, "cache_write_per_million": 3.75}}}"#)]
pub(crate) struct UsageArgs {
    #[command(flatten)]
    files: FileArgs,

    /// Your prices. None are built in
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,

    /// Where to write; - is standard output. If the command fails, an old usage.json is left empty
    #[arg(short, long, value_name = "FILE", default_value = "usage.json")]
    output: PathBuf,

    /// What to print: a table by model, or the same JSON as the file has
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    select: SelectArgs,
}

pub(crate) fn run(args: &UsageArgs) -> Result<ExitCode> {
    let mut sources = args.files.paths();
    sources.extend(args.prices.clone());
    protect(&sources, &args.output)?;
    Document::void(&args.output)?;
    let prices = args.prices.as_deref().map(Prices::load).transpose()?;
    let mut inputs = args.files.open()?;
    let picked = args.select.pick_if_asked(&mut inputs, Ids::Exact)?;
    let mut tally = Tally::default();
    let (mut ledger, mut seen) = (Ledger::new(Counted::ModelCalls), Seen::default());
    let mut open_calls = foldhash::HashSet::default();
    let mut unreadable = Vec::new();
    let mut damaged = inputs.scan(|row, line| {
        let ended = || key((What::ModelCall, row.span_id.unwrap_or_default()));
        match row.what {
            _ if !Picked::wants(picked.as_ref(), row) => {}
            What::ModelCallOpen if !seen.contains(ended()) => _ = open_calls.insert(ended()),
            What::ModelCall if seen.insert_row(row) => match line.row() {
                Ok(Some(Row::Span(call))) => {
                    open_calls.remove(&ended());
                    ledger.add_row(row);
                    tally.add(&call, prices.as_ref());
                }
                other => unreadable.extend(other.err()),
            },
            What::Call => ledger.note_call(row),
            What::RunStart | What::RunEnd => {
                ledger.add_marker(row);
                tally.note_parent(row);
            }
            _ => {}
        }
        Ok(())
    })?;
    unreadable
        .into_iter()
        .for_each(|damage| damaged.add(damage));

    let mut gaps: Vec<String> = damaged.describe().chain(ledger.close()).collect();
    if !open_calls.is_empty() {
        gaps.push(format!(
            "{} never ended",
            count(open_calls.len(), "model call")
        ));
    }
    let document = tally.finish(prices, gaps);
    output::save(&args.output, |out| output::json(out, &document))?;
    for problem in document.gaps.iter().chain(&document.missing_prices) {
        output::warn(Printable(problem));
    }
    if args.output != Path::new("-") {
        output::print(|out| match args.format {
            Format::Json => output::json(out, &document),
            Format::Text => {
                table(&document).write_text(out)?;
                Ok(writeln!(out, "wrote {}", args.output.display())?)
            }
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

type Key = Option<String>;

#[derive(Default)]
struct Tally {
    total: Usage,
    runs: BTreeMap<Key, RunUsage>,
    tenants: BTreeMap<Key, Usage>,
    models: BTreeMap<(Key, Key), Usage>,
    parents: HashMap<String, String>,
    missing_prices: BTreeSet<String>,
}

impl Tally {
    fn add(&mut self, call: &SpanRow<'_>, prices: Option<&Prices>) {
        let mut usage = Usage::of(call);
        usage.known_cost = prices.and_then(|prices| {
            let cost = prices.cost(call, &usage);
            cost.map_err(|missing| self.missing_prices.insert(missing))
                .ok()
        });
        usage.cost = usage.known_cost.filter(|_| usage.calls_without_usage == 0);
        let [run_id, tenant, provider, model] =
            [&call.run_id, &call.tenant, &call.provider, &call.model]
                .map(|text| text.as_deref().map(str::to_owned));
        let run = self.runs.entry(run_id.clone()).or_insert_with(|| RunUsage {
            run_id,
            tenant: tenant.clone(),
            ..RunUsage::default()
        });
        run.usage.add(&usage);
        self.tenants.entry(tenant).or_default().add(&usage);
        self.models
            .entry((provider, model))
            .or_default()
            .add(&usage);
        self.total.add(&usage);
    }

    fn note_parent(&mut self, marker: &Brief<'_>) {
        if let Some((run, parent)) = marker.run_id.zip(marker.parent_run_id) {
            self.parents.insert(run.into(), parent.into());
        }
    }

    fn finish(self, prices: Option<Prices>, gaps: Vec<String>) -> Document {
        let run = |mut run: RunUsage| {
            let lineage = std::iter::successors(run.run_id.as_ref(), |&id| self.parents.get(id));
            run.root_run_id = lineage.take(self.parents.len() + 1).last().cloned();
            run
        };
        let tenant = |(tenant, usage)| TenantUsage { tenant, usage };
        let model = |((provider, model), usage)| ModelUsage {
            provider,
            model,
            usage,
        };
        Document {
            schema: SCHEMA.into(),
            currency: prices.and_then(|prices| prices.currency),
            gaps,
            missing_prices: self.missing_prices.into_iter().collect(),
            total: self.total,
            models: self.models.into_iter().map(model).collect(),
            tenants: self.tenants.into_iter().map(tenant).collect(),
            runs: self.runs.into_values().map(run).collect(),
        }
    }
}

fn table(document: &Document) -> Table {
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
        row.push(
            usage
                .cost
                .map_or("unknown".into(), |cost| document.money(cost)),
        );
        table.rows.push(row);
    }
    table
}
