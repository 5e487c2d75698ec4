//! A run in one line.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use turnscope::events::Millis;

use crate::output::{self, Format};
use crate::runs::{Index, Picked, RunInfo};
use crate::table::Table;

#[derive(Serialize)]
pub(crate) struct Summary<'a> {
    run_id: Option<&'a str>,
    agent: Option<&'a str>,
    tenant: Option<&'a str>,
    start: Option<String>,
    outcome: Option<&'a str>,
    failed: bool,
    latency_ms: Option<f64>,
    turns: u32,
    calls: u64,
    errors: u64,
    tokens: Option<u64>,
}

impl<'a> Summary<'a> {
    pub(crate) fn new(index: &'a Index, run: &'a RunInfo) -> Self {
        Self {
            run_id: run.id.as_deref(),
            agent: index.names.text(run.agent),
            tenant: index.names.text(run.tenant),
            start: run.start_us().and_then(output::time),
            outcome: index.outcome(run),
            failed: run.failed(),
            latency_ms: run.latency_ms(),
            turns: run.turns,
            calls: run.counts.calls,
            errors: run.counts.errors,
            tokens: run.counts.tokens(),
        }
    }

    fn cells(self) -> Vec<String> {
        let names = [
            self.run_id.or(Some("(outside any run)")),
            self.agent,
            self.tenant,
            self.start.as_deref(),
            self.outcome,
        ];
        let counts = [
            Some(self.turns.into()),
            Some(self.calls),
            Some(self.errors),
            self.tokens,
        ];
        names
            .map(|name| name.map(str::to_owned))
            .into_iter()
            .chain([self.latency_ms.map(|ms| Millis(ms).to_string())])
            .chain(counts.map(|count| count.map(|count| count.to_string())))
            .map(Option::unwrap_or_default)
            .collect()
    }
}

pub(super) fn list(out: &mut dyn Write, picked: &Picked, format: Format) -> Result<()> {
    #[derive(Serialize)]
    struct List<'a> {
        damaged_lines: u64,
        runs: Vec<Summary<'a>>,
    }

    let runs = picked.infos().map(|run| Summary::new(&picked.index, run));
    if format == Format::Json {
        let (damaged_lines, runs) = (picked.index.damaged.lines, runs.collect());
        return output::json(
            out,
            &List {
                damaged_lines,
                runs,
            },
        );
    }
    let mut table = Table::new(
        &["run", "agent", "tenant", "start", "outcome"],
        &["duration", "turns", "calls", "errors", "tokens"],
    );
    table.rows = runs.map(Summary::cells).collect();
    Ok(table.write_text(out)?)
}
