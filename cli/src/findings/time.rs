//! Where a run's time went.

use std::collections::BTreeMap;

use serde_json::json;
use turnscope::events::{Kind, Millis, Node, Run};

use super::finding::Finding;

const TOOLS_NAMED: usize = 3;

/// How many microseconds at least one of `nodes` was going on.
fn covered_us<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> u64 {
    let spans = nodes
        .into_iter()
        .filter_map(|node| node.start_us.zip(node.end_us()));
    let mut spans: Vec<(u64, u64)> = spans.collect();
    spans.sort_unstable();
    let (mut covered, mut reached) = (0, 0);
    for (start, end) in spans {
        covered += end.saturating_sub(start.max(reached));
        reached = reached.max(end);
    }
    covered
}

/// Parallel calls count once. A model call within a tool, as a sub-agent makes, is the model's.
pub(super) fn split(run: &Run) -> Option<Finding> {
    let (start, end) = run.extent_us().filter(|(start, end)| start < end)?;
    let of_kind = |kind| run.nodes().filter(move |node| node.kind == kind);
    let model = covered_us(of_kind(Kind::ModelCall));
    let busy = covered_us(of_kind(Kind::ModelCall).chain(of_kind(Kind::ToolCall)));
    let (tools, other) = (busy - model, end - start - busy);

    let mut by_tool: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
    for call in of_kind(Kind::ToolCall) {
        by_tool
            .entry(call.row.tool().unwrap_or("unknown"))
            .or_default()
            .push(call);
    }
    let waits = by_tool
        .into_iter()
        .map(|(tool, calls)| (covered_us(calls), tool));
    let mut waits: Vec<_> = waits.collect();
    waits.sort_by_key(|&(us, _)| std::cmp::Reverse(us));

    let ms = |us: u64| us as f64 / 1e3;
    let parts = [("model", model), ("tools", tools), ("other", other)].into_iter();
    let parts = parts.filter(|&(_, us)| us > 0).map(|(name, us)| {
        let share = 100.0 * us as f64 / (end - start) as f64;
        format!("{name} {} ({share:.0}%)", Millis(ms(us)))
    });
    let mut message = format!("Time: {}", parts.collect::<Vec<_>>().join(", "));
    for (position, &(us, tool)) in waits.iter().take(TOOLS_NAMED).enumerate() {
        let lead = if position == 0 { "; waited for" } else { "," };
        message += &format!("{lead} {tool} {}", Millis(ms(us)));
    }
    let figures = json!({"model_ms": ms(model), "tools_ms": ms(tools), "other_ms": ms(other)});
    (busy > 0).then(|| Finding::new("time", message).with(figures))
}
