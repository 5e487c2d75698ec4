//! A run's line in the page, with all that the filters look at. `data.js` has the same type.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::Serialize;
use turnscope::events::{Kind, Row, Run};

use crate::amount::Amount;
use crate::findings::{Finding, FindingKind};
use crate::money::Prices;
use crate::runs::{Index, RunInfo, Summary};

/// Stands for the name of an evaluation or a sub-agent that has none.
pub(super) const UNNAMED: &str = "unnamed";

#[derive(Default, Serialize)]
pub(super) struct PageRun<'a> {
    run_id: Option<&'a str>,
    agent: Option<&'a str>,
    tenant: Option<&'a str>,
    start: Option<String>,
    status: &'static str,
    outcome: String,
    failed: bool,
    turns: u32,
    calls: u64,
    errors: u64,
    time: Amount,
    tokens: Amount,
    cost: Amount,
    attributes: Vec<String>,
    evaluations: Vec<Evaluation<'a>>,
    trace_ids: BTreeSet<&'a str>,
    tools: Vec<Tool<'a>>,
    sub_agents: BTreeSet<SubAgent<'a>>,
    findings: Vec<PageFinding>,
    drawing: Option<usize>,
}

#[derive(Serialize)]
struct Evaluation<'a> {
    name: &'a str,
    result: String,
    failed: bool,
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    calls: u64,
    errors: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct SubAgent<'a> {
    agent: &'a str,
    id: &'a str,
}

#[derive(Serialize)]
struct PageFinding {
    kind: FindingKind,
    message: String,
    is_problem: bool,
    /// Positions in the drawing's spans.
    spans: Vec<usize>,
}

impl<'a> PageRun<'a> {
    pub(super) fn new(index: &'a Index, info: &'a RunInfo, prices: &Prices) -> Self {
        let (run, counts) = (Summary::new(index, info), &info.counts);
        let (status, outcome) = match (run.outcome_in_words(), index.names.text(info.error_type)) {
            _ if info.is_running => ("running", "running".into()),
            _ if info.is_unfinished() => ("never_ended", "never ended".into()),
            (how, Some(kind)) if kind != how => ("failed", format!("{how} ({kind})")),
            (how, _) if run.failed => ("failed", how.into()),
            (how, _) if info.is_complete() => ("ok", how.into()),
            _ => ("unknown", String::new()),
        };
        let evaluations = run.evaluations.iter().map(|evaluation| {
            let score = evaluation.score.map(|score| score.to_string());
            let result: Vec<&str> = score
                .as_deref()
                .into_iter()
                .chain(evaluation.verdict)
                .collect();
            Evaluation {
                name: evaluation.name.unwrap_or(UNNAMED),
                result: result.join(" "),
                failed: evaluation.failed,
            }
        });
        Self {
            run_id: run.run_id,
            agent: run.agent,
            tenant: run.tenant,
            status,
            outcome,
            failed: run.failed,
            turns: run.turns,
            calls: run.calls,
            errors: run.errors,
            time: run.time(),
            tokens: Amount::tokens(&counts.models, counts.is_partial),
            cost: Amount::cost(&counts.models, counts.is_partial, prices),
            attributes: run
                .attributes
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect(),
            evaluations: evaluations.collect(),
            start: run.start,
            ..Self::default()
        }
    }

    /// Adds what only the run's spans tell. `drawing` is the number of its drawing.
    pub(super) fn with_tree(
        mut self,
        tree: &'a Run,
        findings: Vec<Finding>,
        drawing: usize,
    ) -> Self {
        let (mut tools, mut positions) = (BTreeMap::new(), HashMap::default());
        for (position, node) in tree.nodes().enumerate() {
            positions.extend(node.row.span_id().map(|id| (id, position)));
            self.trace_ids.extend(node.row.trace_id());
            match &node.row {
                Row::Run(row) if node.row.run_id() != self.run_id => {
                    self.sub_agents.insert(SubAgent {
                        agent: row.agent.as_deref().unwrap_or(UNNAMED),
                        id: node.row.run_id().unwrap_or_default(),
                    });
                }
                row if node.kind == Kind::ToolCall => {
                    let name = row.tool().unwrap_or("unknown");
                    let tool = tools.entry(name).or_insert(Tool {
                        name,
                        calls: 0,
                        errors: 0,
                    });
                    tool.calls += 1;
                    tool.errors += u64::from(node.failure().is_some());
                }
                _ => {}
            }
        }
        let placed = |finding: Finding| PageFinding {
            kind: finding.kind,
            is_problem: finding.kind.is_problem(),
            spans: finding
                .span_ids
                .iter()
                .filter_map(|id| positions.get(&**id).copied())
                .collect(),
            message: finding.message,
        };
        Self {
            tools: tools.into_values().collect(),
            findings: findings.into_iter().map(placed).collect(),
            drawing: Some(drawing),
            ..self
        }
    }
}
