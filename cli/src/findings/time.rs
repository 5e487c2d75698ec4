//! Where a run's time went.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use turnscope::events::{Kind, Millis, Node, Run, State};

use super::calls::{covered_us, extent_us, span_row};
use super::finding::{Finding, FindingKind};
use crate::runs::{RunPart, pauses_us};

const TOOLS_NAMED: usize = 3;
const REASONS_NAMED: usize = 3;

/// Parallel calls count once. A wait within a call is waiting, and a model call within a tool, as a
/// sub-agent makes, is the model's.
pub(super) fn split(run: &Run) -> Option<Finding> {
    let (start, end) = run.extent_us().filter(|(start, end)| start < end)?;
    let pauses = pauses(run);
    let paused = covered_us(pauses.iter().copied());
    let covered_by = |kinds: &[Kind]| {
        let nodes = run.nodes().filter(|node| kinds.contains(&node.kind));
        covered_us(nodes.filter_map(extent_us).chain(pauses.iter().copied())) - paused
    };
    let waits = covered_by(&[Kind::Wait]);
    let model = covered_by(&[Kind::Wait, Kind::ModelCall]) - waits;
    let busy = covered_by(&[Kind::Wait, Kind::ModelCall, Kind::ToolCall]);
    let whole = end - start - paused;
    let (tools, other) = (busy - model - waits, whole - busy);

    let ms = |us: u64| us as f64 / 1e3;
    let waiting = waiting_for(run);
    let parts = [
        ("model", model),
        ("tools", tools),
        (&waiting, waits),
        ("other", other),
    ];
    let parts = parts.iter().filter(|&&(_, us)| us > 0).map(|&(name, us)| {
        let share = 100.0 * us as f64 / whole as f64;
        format!("{name} {} ({share:.0}%)", Millis(ms(us)))
    });
    let mut message = format!("Time: {}", parts.collect::<Vec<_>>().join(", "));
    for (position, (us, tool)) in slowest_tools(run).take(TOOLS_NAMED).enumerate() {
        let lead = if position == 0 { "; by tool:" } else { "," };
        message += &format!("{lead} {tool} {}", Millis(ms(us)));
    }
    if paused > 0 {
        message += &format!("; apart from {} waiting to be resumed", Millis(ms(paused)));
    }
    let figures = json!({
        "paused_ms": ms(paused),
        "model_ms": ms(model), "tools_ms": ms(tools), "waits_ms": ms(waits), "other_ms": ms(other),
    });
    (busy > 0).then(|| Finding::new(FindingKind::Time, message).with(figures))
}

fn pauses(run: &Run) -> Vec<(u64, u64)> {
    let parts = run
        .nodes()
        .filter(|node| node.kind == Kind::Run && node.row.run_id() == run.id.as_deref());
    let part = |node: &Node| {
        let end_us = node.end_us().filter(|_| node.state == State::Ended);
        Some(RunPart {
            is_proxy: node.row.server().is_some(),
            start_us: node.start_us?,
            end_us,
        })
    };
    pauses_us(parts.filter_map(part).collect())
}

fn waiting_for(run: &Run) -> String {
    let waits = run.nodes().filter(|node| node.kind == Kind::Wait);
    let reasons = waits.filter_map(|wait| span_row(wait)?.reason.as_deref());
    let reasons = Vec::from_iter(reasons.collect::<BTreeSet<_>>());
    match reasons.len() {
        1..=REASONS_NAMED => format!("waiting for {}", reasons.join(" and ")),
        _ => "waiting".into(),
    }
}

/// Each tool with the microseconds that its calls took, the waits within them apart.
fn slowest_tools(run: &Run) -> impl Iterator<Item = (u64, &str)> {
    let mut by_tool: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
    for call in run.nodes().filter(|node| node.kind == Kind::ToolCall) {
        let tool = call.row.tool().unwrap_or("unknown");
        by_tool.entry(tool).or_default().push(call);
    }
    let own_us = |calls: Vec<&Node>| {
        let within = calls.iter().flat_map(|call| call.nodes());
        let waits = within.filter(|node| node.kind == Kind::Wait);
        let all = covered_us(calls.iter().copied().filter_map(extent_us));
        all.saturating_sub(covered_us(waits.filter_map(extent_us)))
    };
    let times = by_tool.into_iter();
    let mut times: Vec<_> = times.map(|(tool, calls)| (own_us(calls), tool)).collect();
    times.sort_by_key(|&(us, _)| std::cmp::Reverse(us));
    times.into_iter()
}
