//! What stands out in a run. Findings rest on sizes, times and hashes, so they need no content.

mod baseline;
mod cache;
mod calls;
mod context;
mod definitions;
mod drift;
mod finding;
mod outcomes;
mod repeats;
mod retries;
mod stuck;
mod time;

use foldhash::HashMap;
use turnscope::events::{Row, Run};

pub(crate) use self::baseline::Baselines;
use self::calls::Thread;
pub(crate) use self::finding::{Finding, FindingKind};
pub(crate) use self::outcomes::how_cut;
use crate::runs::RunInfo;

const FINDINGS_OF_A_KIND: usize = 10;

/// The findings of `run`, which may be unfinished. With `history`, they also say how it differs
/// from the agent's other runs.
pub(crate) fn findings(run: &Run, history: Option<(&RunInfo, &Baselines)>) -> Vec<Finding> {
    let threads = Thread::all_in(run);
    let mut findings = stuck::in_flight(run);
    findings.extend(outcomes::failed_evaluations(run));
    if let Some((info, baselines)) = history {
        findings.extend(baselines.outliers(info));
        let calls = threads.iter().flat_map(|thread| &thread.tool_calls);
        findings.extend(
            baselines
                .redefined
                .findings(info, &Vec::from_iter(calls.copied())),
        );
    }
    findings.extend(repeats::identical(&threads));
    for thread in &threads {
        findings.extend(stuck::hung(thread));
        findings.extend(outcomes::cut_replies(thread));
        findings.extend(repeats::loops(thread));
        findings.extend(drift::loops(thread));
        findings.extend(retries::exhausted(thread));
        findings.extend(retries::time_lost(thread));
        findings.extend(cache::lost(thread));
        findings.extend(context::growth(thread));
    }
    findings.extend(time::split(run));
    name_sub_agents(&mut findings, run);
    findings.sort_by_key(|finding| finding.kind);
    shortened(findings)
}

/// A sub-agent counts its own turns, so its findings would read like its parent's.
fn name_sub_agents(findings: &mut [Finding], run: &Run) {
    let agents = run.nodes().filter_map(|node| match &node.row {
        Row::Run(row) if node.row.run_id() != run.id.as_deref() => {
            Some((node.row.run_id(), row.agent.as_deref()?))
        }
        _ => None,
    });
    let agents: HashMap<_, _> = agents.collect();
    let by_span = run
        .nodes()
        .filter_map(|node| Some((node.row.span_id()?, *agents.get(&node.row.run_id())?)));
    let by_span: HashMap<&str, &str> = by_span.collect();
    for finding in findings {
        if let Some(agent) = finding
            .span_ids
            .first()
            .and_then(|id| by_span.get(id.as_str()))
        {
            finding.message += &match *agent {
                "sub-agent" => " (in a sub-agent)".into(),
                name => format!(" (sub-agent {name})"),
            };
        }
    }
}

/// Keeps the first few of each kind. `findings` are in order of kind.
fn shortened(findings: Vec<Finding>) -> Vec<Finding> {
    let kinds = findings.chunk_by(|a, b| a.kind == b.kind);
    let counts: Vec<usize> = kinds.map(<[_]>::len).collect();
    let (mut rest, mut kept) = (findings.into_iter(), Vec::new());
    for count in counts {
        let mut of_kind = rest.by_ref().take(count);
        kept.extend(of_kind.by_ref().take(FINDINGS_OF_A_KIND));
        if let more @ 1.. = of_kind.count() {
            let message = format!("and {more} more like these");
            kept.push(Finding::new(FindingKind::More, message));
        }
    }
    kept
}
