//! What `tree`, `watch` and the HTML page work out of a span alike.

use turnscope::events::{Kind, Node, Row, State};

use crate::money::{Cost, ModelTotals, Prices};
use crate::read::Brief;

/// As JSON names it.
pub(crate) fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Run => "run",
        Kind::Turn => "turn",
        Kind::ModelCall => "model_call",
        Kind::ToolCall => "tool_call",
        Kind::Wait => "wait",
        _ => "served",
    }
}

/// The tokens and cost of `node` itself: none unless it is a model call that ended.
pub(crate) fn own_usage(node: &Node, prices: &Prices) -> ModelTotals {
    match (node.kind, node.state) {
        (Kind::ModelCall, State::Ended) => ModelTotals::of(&Brief::of(&node.row), Some(prices)),
        _ => ModelTotals::default(),
    }
}

/// What a model call cost, or a run with its sub-agents. None for other spans, and for a run that
/// called no model.
pub(crate) fn span_cost(node: &Node, prices: &Prices) -> Option<Cost> {
    if !matches!(node.kind, Kind::ModelCall | Kind::Run) {
        return None;
    }
    let (mut totals, mut declared, mut is_open) = (ModelTotals::default(), 0_u64, false);
    for node in node.nodes() {
        totals.add(&own_usage(node, prices));
        is_open |= node.state != State::Ended;
        if let Row::Run(marker) = &node.row {
            declared = declared.saturating_add(marker.model_calls.unwrap_or(0));
        }
    }
    let is_partial = is_open || totals.calls < declared;
    (totals.calls > 0).then(|| {
        if is_partial {
            totals.cost().or_more()
        } else {
            totals.cost()
        }
    })
}

/// The cost for a span's line. An unknown one is left to the run's total to tell, once.
pub(crate) fn cost_note(node: &Node, prices: &Prices) -> Option<String> {
    let cost = span_cost(node, prices).filter(|cost| cost.least().is_some());
    cost.map(|cost| prices.show(cost))
}
