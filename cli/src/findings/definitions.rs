//! Tools whose description or schema differs from the agent's run before.

use foldhash::HashMap;
use turnscope::events::Node;

use super::finding::{Finding, FindingKind};
use crate::read::key;
use crate::runs::{Index, RunInfo};

/// By run id, each tool that changed, with the id of the last run that had it otherwise.
pub(super) struct Redefined(HashMap<Box<str>, Vec<(String, Box<str>)>>);

impl Redefined {
    pub(super) fn new(index: &Index) -> Self {
        let has_tools = |&at: &usize| !index.runs[at].tool_shas.is_empty();
        let mut positions: Vec<usize> = (0..index.runs.len()).filter(has_tools).collect();
        positions.sort_by_key(|&at| index.order(at));
        let (mut latest, mut redefined) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
        for run in positions.into_iter().map(|at| &index.runs[at]) {
            let Some(id) = &run.id else { continue };
            // All proxies are one agent, so the names of their tools have to tell their servers apart.
            let tools = run.tool_shas.iter().map(|&(tool, _)| key(tool));
            let server = run.is_proxy.then(|| tools.fold(0, u64::wrapping_add));
            for &(tool, sha) in &run.tool_shas {
                let before = latest.insert((run.agent, run.tenant, server, tool), (sha, id));
                if let Some((_, earlier)) = before.filter(|&(old, by)| old != sha && by != id) {
                    let name = index.names.text(Some(tool)).unwrap_or_default().to_owned();
                    redefined
                        .entry(id.clone())
                        .or_default()
                        .push((name, earlier.clone()));
                }
            }
        }
        Self(redefined)
    }

    pub(super) fn findings(&self, run: &RunInfo, calls: &[&Node]) -> Vec<Finding> {
        let tools = run.id.as_ref().and_then(|id| self.0.get(id));
        let finding = |(tool, earlier): &(String, Box<str>)| {
            let message = format!(
                "Tool changed: the description or schema of {tool} differs from that in run {earlier}"
            );
            let calls = calls.iter().filter(|call| call.row.tool() == Some(tool));
            let mut finding = Finding::new(FindingKind::ToolChanged, message)
                .about(&calls.copied().collect::<Vec<_>>());
            finding.tool = Some(tool.clone());
            finding
        };
        tools.into_iter().flatten().map(finding).collect()
    }
}
