//! `turnscope tree --list`: a line for each run.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use turnscope::events::Millis;

use crate::output::{self, Format};
use crate::runs::{Picked, Summary};
use crate::table::Table;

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
    table.rows = runs.map(cells).collect();
    Ok(table.write_text(out)?)
}

fn cells(run: Summary<'_>) -> Vec<String> {
    let names = [
        run.run_id.or(Some("(outside any run)")),
        run.agent,
        run.tenant,
        run.start.as_deref(),
        run.outcome,
    ];
    let counts = [
        Some(run.turns.into()),
        Some(run.calls),
        Some(run.errors),
        run.tokens,
    ];
    names
        .map(|name| name.map(str::to_owned))
        .into_iter()
        .chain([run.latency_ms.map(|ms| Millis(ms).to_string())])
        .chain(counts.map(|count| count.map(|count| count.to_string())))
        .map(Option::unwrap_or_default)
        .collect()
}
