//! The report as one page that loads nothing. Its HTML, style and script are in `templates/page/`.

mod baseline;
mod charts;
mod drawing;
mod listing;
mod overview;
mod run;
mod sources;

use std::io::Write;

use anyhow::Result;
use askama::Template;

pub(super) use self::baseline::Baseline;
use self::charts::{Chart, ToolTotals};
use self::listing::Listing;
use self::overview::Overview;
pub(super) use self::sources::Sources;
use self::sources::missing_evidence;
use super::{models, tools};
use crate::output::{count, thousands};
use crate::table::Table;

const MAX_TABLE_ROWS: usize = 2_000;

/// The script's modules, each after those that it imports.
const SCRIPTS: [&str; 8] = [
    include_str!("../../../templates/page/data.js"),
    include_str!("../../../templates/page/dom.js"),
    include_str!("../../../templates/page/address.js"),
    include_str!("../../../templates/page/filter.js"),
    include_str!("../../../templates/page/waterfall.js"),
    include_str!("../../../templates/page/panel.js"),
    include_str!("../../../templates/page/row.js"),
    include_str!("../../../templates/page/main.js"),
];

#[derive(Template)]
#[template(path = "page/page.html")]
struct Page<'a> {
    baseline: Option<&'a Baseline>,
    overview: Overview,
    gaps: Vec<String>,
    notes: Vec<String>,
    charts: Vec<Chart>,
    /// Each with its heading.
    tables: Vec<(&'static str, Table)>,
    listing: Listing,
    script: String,
}

pub(super) fn write(
    out: &mut dyn Write,
    sources: &Sources<'_>,
    baseline: Option<&Baseline>,
) -> Result<()> {
    let (report, tools) = (sources.report, ToolTotals::of(sources.report));
    let listing = Listing::new(sources)?;
    let mut notes = Vec::new();
    let mut tables = vec![
        ("Tools", tools::table(&report.tools, report.group_by)),
        (
            "Models",
            models::table(&report.models, report.group_by, sources.prices),
        ),
    ];
    tables.retain(|(_, table)| !table.rows.is_empty());
    for (heading, table) in &mut tables {
        if table.rows.len() > MAX_TABLE_ROWS {
            let (shown, all) = (
                thousands(MAX_TABLE_ROWS as u64),
                count(table.rows.len(), "row"),
            );
            notes.push(format!(
                "{heading}: the table has the first {shown} of {all}."
            ));
            table.rows.truncate(MAX_TABLE_ROWS);
        }
    }
    let page = Page {
        baseline,
        overview: Overview::new(sources, &tools),
        gaps: missing_evidence(sources.picked),
        notes,
        charts: charts::charts(&tools),
        tables,
        listing,
        script: script(),
    };
    Ok(page.write_into(out)?)
}

/// Joins the modules into one, in which their imports are not needed. An import is one line.
fn script() -> String {
    let lines = SCRIPTS
        .iter()
        .flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
}
