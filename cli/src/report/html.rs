//! The report as one page that needs nothing else.

use std::io::Write;

use anyhow::Result;
use askama::Template;
use serde::Serialize;
use turnscope::events::{Kind, Millis, Node, Run, State};

use super::Report;
use crate::findings::{Baselines, findings};
use crate::output::{count, round};
use crate::read::Inputs;
use crate::runs::{MAX_ROWS_IN_A_TREE, Picked, Summary, each_tree};
use crate::table::Table;

/// Together these keep the page under about 100 MB.
const MAX_RUNS: usize = 20_000;
const MAX_ROWS: u64 = 2 * MAX_ROWS_IN_A_TREE;
const MAX_TABLE_ROWS: usize = 2_000;
const BARS_IN_A_CHART: usize = 12;

#[derive(Template)]
#[template(path = "report.html")]
struct Page {
    totals: Vec<(&'static str, String)>,
    notes: Vec<String>,
    charts: Vec<Chart>,
    table: Table,
    /// JSON that cannot end its `<script>` element.
    runs: String,
}

struct Chart {
    title: &'static str,
    bars: Vec<Bar>,
}

struct Bar {
    name: String,
    label: String,
    width_pct: f64,
    /// The part of it that failed.
    failed_pct: f64,
}

#[derive(Serialize)]
struct PageRun<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    findings: Vec<String>,
    spans: Vec<PageSpan>,
}

/// Depth, style, start and duration in milliseconds, title, details and trouble.
#[derive(Serialize)]
struct PageSpan(
    usize,
    &'static str,
    Option<f64>,
    Option<f64>,
    String,
    String,
    String,
);

pub(super) fn write(
    out: &mut dyn Write,
    report: &Report<'_>,
    inputs: &Inputs,
    picked: &Picked,
) -> Result<()> {
    let shown = latest_that_fit(picked);
    let mut table = report.table();
    let mut notes = Vec::new();
    if report.damaged_lines > 0 {
        notes.push(format!(
            "Skipped {}.",
            count(report.damaged_lines, "damaged line")
        ));
    }
    if shown.len() < picked.runs.len() {
        let (shown, all) = (shown.len(), count(picked.runs.len(), "run"));
        notes.push(format!(
            "The figures cover {all}; the page has room for {shown} waterfalls."
        ));
    }
    if table.rows.len() > MAX_TABLE_ROWS {
        notes.push(format!(
            "The table has the first {MAX_TABLE_ROWS} of {} rows.",
            table.rows.len()
        ));
        table.rows.truncate(MAX_TABLE_ROWS);
    }
    let error_pct = 100.0 * report.errors as f64 / report.calls.max(1) as f64;
    let tool_ms = report.tools.iter().filter_map(|entry| entry.total_ms);
    let page = Page {
        totals: vec![
            (
                "Runs",
                picked
                    .infos()
                    .filter(|run| run.id.is_some())
                    .count()
                    .to_string(),
            ),
            ("Tool calls", report.calls.to_string()),
            (
                "Tool errors",
                format!("{} ({error_pct:.1}%)", report.errors),
            ),
            (
                "Time in tools",
                Millis(tool_ms.fold(0.0, |sum, ms| sum + ms)).to_string(),
            ),
        ],
        notes,
        charts: charts(report),
        table,
        runs: runs_as_json(inputs, picked, &shown)?.replace('<', "\\u003c"),
    };
    Ok(page.write_into(out)?)
}

fn latest_that_fit(picked: &Picked) -> Vec<usize> {
    let mut room = MAX_ROWS;
    let fits = |&at: &usize| {
        let rows = picked.index.runs[at].counts.rows;
        let fits = rows <= room.min(MAX_ROWS_IN_A_TREE);
        room -= if fits { rows } else { 0 };
        fits
    };
    picked
        .runs
        .iter()
        .rev()
        .copied()
        .filter(fits)
        .take(MAX_RUNS)
        .collect()
}

fn runs_as_json(inputs: &Inputs, picked: &Picked, shown: &[usize]) -> Result<String> {
    let baselines = Baselines::new(&picked.index);
    let mut runs = Vec::new();
    each_tree(inputs, picked, shown, |position, run| {
        let info = &picked.index.runs[position];
        let findings = findings(&run, Some((info, &baselines))).into_iter();
        let json = serde_json::to_string(&PageRun {
            summary: Summary::new(&picked.index, info),
            findings: findings.map(|finding| finding.message).collect(),
            spans: spans(&run),
        })?;
        runs.push((picked.index.order(position), json));
        Ok(())
    })?;
    runs.sort_unstable();
    let runs: Vec<String> = runs.into_iter().map(|(_, json)| json).collect();
    Ok(format!("[{}]", runs.join(",")))
}

fn spans(run: &Run) -> Vec<PageSpan> {
    fn add(nodes: &[Node], depth: usize, first_us: u64, spans: &mut Vec<PageSpan>) {
        for node in nodes {
            let style = match node.kind {
                _ if node.state != State::Ended => "open",
                _ if node.failure().is_some() => "failed",
                Kind::ModelCall => "model",
                Kind::ToolCall => "tool",
                Kind::Served => "served",
                _ => "frame",
            };
            let start = node.start_us.map(|us| (us - first_us) as f64 / 1e3);
            let latency = node.latency_ms.map(|ms| round(ms, 3));
            let (title, details, trouble) = (node.title(), node.details(), node.trouble());
            spans.push(PageSpan(
                depth, style, start, latency, title, details, trouble,
            ));
            add(&node.children, depth + 1, first_us, spans);
        }
    }
    let mut spans = Vec::new();
    add(
        &run.roots,
        0,
        run.extent_us().map_or(0, |(first, _)| first),
        &mut spans,
    );
    spans
}

fn charts(report: &Report<'_>) -> Vec<Chart> {
    let mut tools = std::collections::BTreeMap::<&str, (u64, u64, f64)>::new();
    for entry in &report.tools {
        let (calls, errors, ms) = tools.entry(entry.tool).or_default();
        *calls += entry.calls;
        *errors += entry.errors;
        *ms += entry.total_ms.unwrap_or(0.0);
    }
    let calls = tools.iter().map(|(&tool, &(calls, errors, _))| {
        let label = match errors {
            0 => calls.to_string(),
            _ => format!("{calls}, {errors} failed"),
        };
        (tool, calls as f64, errors as f64, label)
    });
    let time = tools
        .iter()
        .map(|(&tool, &(.., ms))| (tool, ms, 0.0, Millis(ms).to_string()));
    vec![
        chart("Calls", calls.collect()),
        chart("Total time", time.collect()),
    ]
}

/// Each of `bars` is a name, a value, the part of it that failed and a label.
fn chart(title: &'static str, mut bars: Vec<(&str, f64, f64, String)>) -> Chart {
    bars.sort_by(|a, b| b.1.total_cmp(&a.1));
    let longest = bars.first().map_or(0.0, |bar| bar.1);
    let pct = |part: f64, whole: f64| round(100.0 * part / whole.max(f64::MIN_POSITIVE), 1);
    let bar = |(name, value, failed, label): (&str, f64, f64, String)| Bar {
        name: name.into(),
        label,
        width_pct: pct(value, longest),
        failed_pct: pct(failed, value),
    };
    let bars = bars.into_iter().take(BARS_IN_A_CHART).map(bar).collect();
    Chart { title, bars }
}
