//! An agent's run.

use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry::trace::Event;

use super::attributes::Attributes;
use super::outcome::Outcome;
#[cfg(feature = "cli")]
use super::position::owned;
use super::position::{Position, RowBase, row, text};
use crate::events::RunRow;
use crate::events::row::RUNS;
use crate::keys;

#[derive(Clone, Debug, Default)]
pub(crate) struct RunRecord {
    pub(crate) agent: String,
    /// Redacted when the run starts.
    pub(crate) goal: Option<String>,
    /// For a proxy's run, the server behind it.
    pub(crate) server: Option<String>,
    pub(crate) evaluations: Vec<Evaluation>,
}

#[derive(Clone, Debug)]
pub(crate) struct Evaluation {
    pub(crate) name: String,
    pub(crate) score: f64,
    pub(crate) verdict: String,
}

impl RunRecord {
    pub(super) fn events(&self, time: SystemTime) -> impl Iterator<Item = Event> {
        self.evaluations.iter().map(move |evaluation| {
            let attributes = vec![
                KeyValue::new(keys::EVALUATION_NAME, evaluation.name.clone()),
                KeyValue::new(keys::EVALUATION_SCORE, evaluation.score),
                KeyValue::new(keys::EVALUATION_LABEL, evaluation.verdict.clone()),
            ];
            Event::new(keys::EVALUATION_EVENT, time, attributes, 0)
        })
    }

    pub(super) fn add_attributes(
        mut self,
        position: &Position,
        outcome: Outcome,
        out: &mut Attributes,
    ) {
        let shas = position.shas();
        out.set(keys::OPERATION, keys::INVOKE_AGENT);
        out.set(keys::AGENT_NAME, self.agent);
        out.maybe(keys::RUN_ID, position.run_id().map(str::to_owned));
        out.maybe("turnscope.goal", self.goal);
        out.maybe(keys::SERVER, self.server);
        out.maybe(keys::PROMPT_SHA, shas.prompt);
        out.maybe(keys::TOOLS_SHA, shas.tools);
        out.set(keys::OUTCOME, outcome.word());
        // Backends search by attributes, and not by events.
        if let Some(last) = self.evaluations.pop() {
            out.set("turnscope.score", last.score);
            out.set("turnscope.verdict", last.verdict);
        }
    }

    pub(crate) fn write_row(&self, base: &RowBase<'_>, out: &mut Vec<u8>) {
        let Some(run) = &base.position.run else {
            return;
        };
        let (shas, ended) = (base.position.shas(), base.ending.is_some());
        let last = self.evaluations.last();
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
                eval_verdict: last.map(|last| last.verdict.as_str().into()),
                ..RunRow::default()
            }
        );
        row.write_line(RUNS, out);
    }

    #[cfg(feature = "cli")]
    pub(crate) fn from_row(row: &RunRow<'_>) -> Self {
        let last = row.eval_score.map(|score| Evaluation {
            name: owned(&row.eval_name).unwrap_or_default(),
            score,
            verdict: owned(&row.eval_verdict).unwrap_or_default(),
        });
        Self {
            agent: owned(&row.agent).unwrap_or_default(),
            goal: owned(&row.goal),
            server: owned(&row.server),
            evaluations: last.into_iter().collect(),
        }
    }
}
