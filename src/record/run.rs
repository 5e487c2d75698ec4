//! An agent's run.

use std::sync::atomic::Ordering::Relaxed;

use opentelemetry::KeyValue;

use super::attributes::Attributes;
use super::evaluation::EvaluationRecord;
use super::outcome::Outcome;
#[cfg(feature = "cli")]
use super::position::owned;
use super::position::{Position, RowBase, row, text};
use crate::events::row::RUNS;
use crate::events::{RunRow, TextMap};
use crate::keys;
use crate::names::Name;
use crate::redact::is_content_key;
use crate::sync::lock;

#[derive(Clone, Debug, Default)]
pub(crate) struct RunRecord {
    pub(crate) agent: Name,
    /// Redacted when the run starts.
    pub(crate) goal: Option<String>,
    /// For a proxy's run, the server behind it.
    pub(crate) server: Option<Name>,
    pub(crate) evaluations: Vec<EvaluationRecord>,
    /// Those set after the start, which the run's other spans do not have. Already redacted.
    pub(crate) late_attributes: Vec<KeyValue>,
}

impl RunRecord {
    pub(super) fn add_attributes(
        mut self,
        position: &Position,
        outcome: Outcome,
        out: &mut Attributes,
    ) {
        let shas = position.shas();
        out.set(keys::OPERATION, keys::INVOKE_AGENT);
        out.name(keys::AGENT_NAME, self.agent);
        out.maybe(keys::RUN_ID, position.run_id().map(str::to_owned));
        out.maybe("turnscope.goal", self.goal);
        out.name(keys::SERVER, self.server);
        out.maybe(keys::PROMPT_SHA, shas.prompt);
        out.maybe(keys::TOOLS_SHA, shas.tools);
        out.set(keys::OUTCOME, outcome.word());
        if let Some(last) = self.evaluations.pop() {
            last.add_attributes(out);
        }
        out.replace(self.late_attributes);
    }

    pub(crate) fn write_row(&self, base: &RowBase<'_>, out: &mut Vec<u8>) {
        let Some(run) = &base.position.run else {
            return;
        };
        let (shas, ended) = (base.position.shas(), base.ending.is_some());
        let (last, late) = (self.evaluations.last(), &self.late_attributes);
        let at_start = run.inherited.attributes.iter();
        let at_start = at_start.filter(|early| late.iter().all(|late| late.key != early.key));
        // The file never holds content, even where spans do.
        let attributes: TextMap<'_> = (at_start.chain(late))
            .filter(|pair| !is_content_key(pair.key.as_str()))
            .map(|pair| (pair.key.as_str(), pair.value.to_string()))
            .collect();
        let tool_shas = lock(&run.tool_shas);
        let by_tool = tool_shas.iter().map(|(tool, sha)| (&**tool, &**sha));
        let row = row!(
            base,
            RunRow {
                event: Some(if ended { "end" } else { "start" }.into()),
                agent: Some(self.agent.as_str().into()),
                goal: text(&self.goal),
                conversation_id: text(&run.inherited.conversation),
                user_id: text(&run.inherited.user),
                parent_run_id: text(&run.parent_id),
                server: text(&self.server),
                prompt_sha: text(&shas.prompt),
                tools_sha: text(&shas.tools),
                latency_ms: base.latency_ms(),
                outcome: base.outcome(),
                turns: ended.then(|| run.turns.load(Relaxed)),
                tool_calls: ended.then(|| run.tool_calls.load(Relaxed)),
                model_calls: ended.then(|| run.model_calls.load(Relaxed)),
                eval_name: last.map(|last| last.name.as_str().into()),
                eval_score: last.map(|last| last.score),
                eval_verdict: last.and_then(|last| text(&last.verdict)),
                attributes: Some(attributes).filter(|all| all.iter().next().is_some()),
                tool_shas: (ended && !tool_shas.is_empty()).then(|| by_tool.collect()),
            }
        );
        row.write_line(RUNS, out);
    }

    #[cfg(feature = "cli")]
    pub(crate) fn from_row(row: &RunRow<'_>, evaluations: Vec<EvaluationRecord>) -> Self {
        Self {
            agent: owned(&row.agent).unwrap_or_default(),
            goal: owned(&row.goal),
            server: owned(&row.server),
            evaluations,
            late_attributes: Vec::new(),
        }
    }
}
