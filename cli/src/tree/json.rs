//! A run as `turnscope tree --format json` gives it.

use serde_json::{Value, json};
use turnscope::events::{Kind, Node, Row, Run, State};

use crate::findings::Finding;
use crate::money::{Cost, Prices};
use crate::runs::Summary;
use crate::spans::{kind_name, span_cost};

pub(super) fn run(
    summary: &Summary<'_>,
    run: &Run,
    findings: &[Finding],
    prices: &Prices,
) -> Value {
    let mut json = json!(summary);
    json["findings"] = json!(findings);
    json["spans"] = run.roots.iter().map(|root| span(root, prices)).collect();
    json
}

fn span(node: &Node, prices: &Prices) -> Value {
    let row = &node.row;
    let mut json = json!({
        "name": node.name(),
        "kind": kind_name(node.kind),
        "ended": node.state == State::Ended,
        "running": node.state == State::Running,
        "span_id": row.span_id(),
        "trace_id": row.trace_id(),
        "run_id": row.run_id(),
        "start_us": node.start_us,
        "latency_ms": node.latency_ms,
        "turn": row.turn(),
        "tool": row.tool(),
        "server": row.server(),
        "label": row.label(),
        "attempt": row.attempt(),
        "failure": node.failure(),
        "error_type": row.error_type(),
    });
    match (row, node.kind) {
        (Row::Run(run), _) => {
            let attributes = run.attributes.iter().flat_map(|all| all.iter());
            let evaluations = node.evaluations.iter().map(|row| {
                json!({
                    "name": row.name.as_deref(),
                    "score": row.score,
                    "verdict": row.verdict.as_deref(),
                    "failed": row.failed(),
                })
            });
            json["agent"] = run.agent.as_deref().into();
            json["attributes"] = attributes.collect();
            json["evaluations"] = evaluations.collect();
            json["eval_score"] = run.eval_score.into();
            json["eval_verdict"] = run.eval_verdict.as_deref().into();
        }
        (Row::Span(call), Kind::ModelCall) => {
            json["model"] = call.model.as_deref().into();
            json["response_model"] = call.response_model.as_deref().into();
            json["finish_reason"] = call.finish_reason.as_deref().into();
            json["input_tokens"] = call.input_tokens.into();
            json["cached_tokens"] = call.cached_tokens.into();
            json["output_tokens"] = call.output_tokens.into();
        }
        (Row::Span(wait), Kind::Wait) => json["reason"] = wait.reason.as_deref().into(),
        _ => {}
    }
    if matches!(node.kind, Kind::Run | Kind::ModelCall) {
        let cost = span_cost(node, prices).unwrap_or(Cost::Unknown);
        json["cost"] = cost.exact().map(Cost::rounded).into();
        json["least_cost"] = cost.least().map(Cost::rounded).into();
    }
    json["children"] = node
        .children
        .iter()
        .map(|child| span(child, prices))
        .collect();
    json
}
