//! `turnscope tree --list`: a line for each run.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use turnscope::events::{Clock, Printable};

use crate::amount::Amount;
use crate::money::Prices;
use crate::output::{self, Format};
use crate::runs::{Index, Picked, RunInfo, Summary};
use crate::table::Table;

#[derive(Serialize)]
struct List<'a> {
    damaged_lines: u64,
    prices: String,
    currency: Option<&'a str>,
    runs: Vec<Summary<'a>>,
}

pub(super) fn list(
    out: &mut dyn Write,
    picked: &Picked,
    prices: &Prices,
    format: Format,
) -> Result<()> {
    let index = &picked.index;
    if format == Format::Json {
        let list = List {
            damaged_lines: index.damaged.lines,
            prices: prices.source(),
            currency: prices.currency(),
            runs: picked.infos().map(|run| Summary::new(index, run)).collect(),
        };
        return output::json(out, &list);
    }
    let mut table = Table::new(
        &["run", "agent", "tenant", "start", "outcome"],
        &["duration", "turns", "calls", "errors", "tokens", "cost"],
    );
    table.rows = picked
        .infos()
        .map(|run| cells(index, run, prices))
        .collect();
    table.write_text(out)?;
    if picked.infos().any(|run| run.counts.models.calls > 0) {
        writeln!(out, "\nPrices: {}", Printable(&prices.source()))?;
    }
    Ok(())
}

fn cells(index: &Index, info: &RunInfo, prices: &Prices) -> Vec<String> {
    let (run, counts) = (Summary::new(index, info), &info.counts);
    let names = [
        run.run_id.or(Some("(outside any run)")),
        run.agent,
        run.tenant,
        run.start.as_deref(),
    ];
    let outcome = match run.latency_ms.filter(|_| info.is_running) {
        Some(ms) => format!("running for {}", Clock(ms)),
        None => run.outcome_in_words().to_owned(),
    };
    let figures = [
        outcome,
        run.time().text,
        run.turns.to_string(),
        run.calls.to_string(),
        run.errors.to_string(),
        // Bare digits, like the other counts of the table.
        Amount::tokens(&counts.models, counts.is_partial)
            .text
            .replace(',', ""),
        Amount::cost(&counts.models, counts.is_partial, prices).text,
    ];
    let names = names.map(|name| name.unwrap_or_default().to_owned());
    names.into_iter().chain(figures).collect()
}
