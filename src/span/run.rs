//! Runs and their turns.

use std::sync::Arc;

use opentelemetry::KeyValue;

use super::SpanBuilder;
use super::handle::handle;
use crate::keys;
use crate::layer::{Detail, Evaluation, RunDetail};
use crate::measure::sha256_hex;
use crate::redact::name;
use crate::sync::lock;

handle! {
    /// An agent's run: the `agent.run` span.
    pub Run
}

handle! {
    /// One round of an agent's loop: the `agent.turn` span.
    pub Turn
}

/// One run of the agent named `agent`. Inside a tool call, it is a sub-agent's run.
///
/// ```
/// # async fn review() -> std::io::Result<f64> { Ok(0.93) }
/// # async fn example() -> std::io::Result<()> {
/// turnscope::run("reviewer").tenant("acme").goal("Review the parser").trace(async |run| {
///     let score = review().await?;
///     run.evaluation("quality", score, "pass");
///     Ok(())
/// }).await
/// # }
/// ```
pub fn run(agent: impl AsRef<str>) -> SpanBuilder<Run> {
    SpanBuilder::new(|| {
        Detail::Run(RunDetail {
            agent: name(agent.as_ref()),
            ..RunDetail::default()
        })
    })
}

/// The next turn of the current run. Turns are numbered from 0 as they start.
pub fn turn() -> SpanBuilder<Turn> {
    SpanBuilder::new(|| Detail::Turn)
}

fn id(text: impl AsRef<str>) -> Option<Arc<str>> {
    Some(name(text.as_ref()).into())
}

fn sha(bytes: impl AsRef<[u8]>) -> Option<Arc<str>> {
    Some(sha256_hex(bytes.as_ref()).into())
}

impl SpanBuilder<Run> {
    /// The run's id, which several processes may share. The default is its span id.
    pub fn id(self, run_id: impl AsRef<str>) -> Self {
        self.with(|draft| draft.run.id = id(run_id))
    }

    /// Whom the run works for. It reaches the run's spans and rows.
    pub fn tenant(self, tenant: impl AsRef<str>) -> Self {
        self.with(|draft| draft.run.heritage.tenant = id(tenant))
    }

    /// The conversation that the run belongs to. Backends group runs by it.
    pub fn conversation(self, conversation_id: impl AsRef<str>) -> Self {
        self.with(|draft| draft.run.heritage.conversation = id(conversation_id))
    }

    /// The user's id. Ids are not redacted, so pass an opaque one, not an e-mail address.
    pub fn user(self, user_id: impl AsRef<str>) -> Self {
        self.with(|draft| draft.run.heritage.user = id(user_id))
    }

    /// What the agent was asked to do. It is redacted and cut to length.
    pub fn goal(self, goal: impl AsRef<str>) -> Self {
        self.with_run(|run| run.goal = Some(goal.as_ref().to_owned()))
    }

    /// For a run that stands for a proxy, the MCP server behind it.
    pub fn server(self, server: impl AsRef<str>) -> Self {
        self.with_run(|run| run.server = Some(name(server.as_ref())))
    }

    /// The prompt's exact bytes. Only their SHA-256 is kept, as `prompt_sha`.
    pub fn prompt(self, bytes: impl AsRef<[u8]>) -> Self {
        self.with(|draft| draft.run.shas.prompt = sha(bytes))
    }

    /// The tool list's exact bytes. Only their SHA-256 is kept, as `tools_sha`.
    pub fn tools(self, bytes: impl AsRef<[u8]>) -> Self {
        self.with(|draft| draft.run.shas.tools = sha(bytes))
    }

    fn with_run(self, change: impl FnOnce(&mut RunDetail)) -> Self {
        self.with(|draft| {
            if let Detail::Run(run) = &mut draft.detail {
                change(run);
            }
        })
    }
}

impl Run {
    /// The run's id; none if no layer records it.
    pub fn id(&self) -> Option<&str> {
        self.0.0.as_ref()?.place.run.as_ref()?.id.as_deref()
    }

    /// The trace id in hex, as Jaeger shows it; none if no layer records the run.
    pub fn trace_id(&self) -> Option<String> {
        Some(self.0.0.as_ref()?.ids.trace_id().to_string())
    }

    /// Records how the run was judged, as an event on its span. The last one is on its marker too.
    pub fn evaluation(&self, evaluation: impl AsRef<str>, score: f64, verdict: impl AsRef<str>) {
        let Some(node) = &self.0.0 else { return };
        let verdict = node.recorder.redactor.clean(verdict.as_ref()).into_owned();
        let evaluation = Evaluation {
            name: name(evaluation.as_ref()),
            score,
            verdict,
        };
        self.0.add_event(
            keys::EVALUATION_EVENT,
            vec![
                KeyValue::new(keys::EVALUATION_NAME, evaluation.name.clone()),
                KeyValue::new(keys::EVALUATION_SCORE, score),
                KeyValue::new(keys::EVALUATION_LABEL, evaluation.verdict.clone()),
            ],
        );
        node.update(|live| {
            if let Detail::Run(run) = &mut live.detail {
                run.evaluation = Some(evaluation);
            }
        });
    }

    /// Like [`SpanBuilder::tools`], for a list that is known only now, or has changed.
    pub fn tools(&self, bytes: impl AsRef<[u8]>) {
        self.tools_sha(|| sha(bytes));
    }

    pub(crate) fn tools_sha(&self, sha: impl FnOnce() -> Option<Arc<str>>) {
        if let Some(run) = self.0.0.as_ref().and_then(|node| node.place.run.as_ref()) {
            let sha = sha();
            lock(&run.shas).tools = sha;
        }
    }
}
