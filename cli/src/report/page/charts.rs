//! The bars of calls and time by tool.

use std::collections::BTreeMap;

use turnscope::events::Millis;

use crate::output::{round, thousands};
use crate::report::figures::Report;

const BARS_IN_A_CHART: usize = 12;

/// One tool's figures, over all the groups of `--by`.
#[derive(Clone, Copy, Default)]
pub(super) struct ToolTotals<'a> {
    pub(super) name: &'a str,
    pub(super) calls: u64,
    pub(super) errors: u64,
    pub(super) ms: f64,
}

impl<'a> ToolTotals<'a> {
    pub(super) fn of(report: &Report<'a>) -> Vec<Self> {
        let mut tools = BTreeMap::<&str, Self>::new();
        for entry in &report.tools {
            let tool = tools.entry(entry.tool).or_default();
            tool.name = entry.tool;
            tool.calls += entry.calls;
            tool.errors += entry.errors;
            tool.ms += entry.total_ms.unwrap_or(0.0);
        }
        tools.into_values().collect()
    }
}

pub(super) struct Chart {
    pub(super) title: &'static str,
    pub(super) bars: Vec<Bar>,
}

pub(super) struct Bar {
    pub(super) name: String,
    pub(super) label: String,
    /// The part that succeeded and the part that failed. In a chart, as percent of the longest bar.
    pub(super) ok: f64,
    pub(super) failed: f64,
}

pub(super) fn charts(tools: &[ToolTotals<'_>]) -> Vec<Chart> {
    let calls = tools.iter().map(|tool| Bar {
        name: tool.name.into(),
        label: match tool.errors {
            0 => thousands(tool.calls),
            errors => format!("{}, {} failed", thousands(tool.calls), thousands(errors)),
        },
        ok: (tool.calls - tool.errors) as f64,
        failed: tool.errors as f64,
    });
    let time = tools.iter().map(|tool| Bar {
        name: tool.name.into(),
        label: Millis(tool.ms).to_string(),
        ok: tool.ms,
        failed: 0.0,
    });
    vec![
        chart("Calls", calls.collect()),
        chart("Total time", time.collect()),
    ]
}

fn chart(title: &'static str, mut bars: Vec<Bar>) -> Chart {
    let length = |bar: &Bar| bar.ok + bar.failed;
    bars.sort_by(|a, b| length(b).total_cmp(&length(a)));
    bars.truncate(BARS_IN_A_CHART);
    let longest = bars.first().map_or(0.0, length).max(f64::MIN_POSITIVE);
    for bar in &mut bars {
        [bar.ok, bar.failed] = [bar.ok, bar.failed].map(|part| round(part / longest * 100.0, 1));
    }
    Chart { title, bars }
}
