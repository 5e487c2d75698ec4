//! Runs and their turns.

use std::fmt::Debug;
use std::sync::Arc;

use opentelemetry::KeyValue;
use serde::Serialize;

use super::builder::SpanBuilder;
use super::completion::Completion;
use super::handle::handle;
use super::run_ref::{RunRef, evaluation};
use crate::content::{Kind, Part};
use crate::keys;
use crate::measure::sha256_hex;
use crate::model::tool_shas;
use crate::record::{Detail, Outcome, RunContext, RunRecord, bounded};
use crate::sync::lock;

const MAX_EVALUATION_EVENTS: usize = 1024;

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
        Detail::Run(Box::new(RunRecord {
            agent: bounded(agent.as_ref()),
            ..RunRecord::default()
        }))
    })
}

/// The next turn of the current run. Turns are numbered from 0 as they start.
pub fn turn() -> SpanBuilder<Turn> {
    SpanBuilder::new(|| Detail::Turn)
}

fn id(text: impl AsRef<str>) -> Option<Arc<str>> {
    Some(bounded(text.as_ref()))
}

fn sha(bytes: impl AsRef<[u8]>) -> Option<Arc<str>> {
    Some(sha256_hex(bytes.as_ref()).into())
}

impl SpanBuilder<Run> {
    /// The run's id, which several processes may share. The default is its span id.
    pub fn id(self, run_id: impl AsRef<str>) -> Self {
        self.with_context(|run| run.id = id(run_id))
    }

    /// Goes on with a run that was put aside, perhaps by another process: with its id and attributes,
    /// in its trace, and counting its turns on.
    pub fn resume(self, earlier: &RunRef) -> Self {
        match earlier.caller() {
            Some(caller) => self
                .with(|draft| earlier.carry_into(draft))
                .caller(Some(caller)),
            None => self,
        }
    }

    /// Whom the run works for. It reaches the run's spans and rows.
    pub fn tenant(self, tenant: impl AsRef<str>) -> Self {
        self.with_context(|run| run.inherited.tenant = id(tenant))
    }

    /// The conversation that the run belongs to. Backends group runs by it.
    pub fn conversation(self, conversation_id: impl AsRef<str>) -> Self {
        self.with_context(|run| run.inherited.conversation = id(conversation_id))
    }

    /// The user's id. Ids are not redacted, so pass an opaque one, not an e-mail address.
    pub fn user(self, user_id: impl AsRef<str>) -> Self {
        self.with_context(|run| run.inherited.user = id(user_id))
    }

    /// What the agent was asked to do. It is redacted and cut to length.
    pub fn goal(self, goal: impl AsRef<str>) -> Self {
        self.with_run(|run| run.goal = Some(goal.as_ref().to_owned()))
    }

    /// For the run that stands for a proxy, the MCP server behind it.
    #[cfg(feature = "cli")]
    #[doc(hidden)]
    pub fn proxy_for(self, server: impl AsRef<str>) -> Self {
        self.with_run(|run| run.server = Some(bounded(server.as_ref())))
    }

    /// The prompt's exact bytes. Only their SHA-256 is kept, as `prompt_sha`.
    pub fn prompt(self, bytes: impl AsRef<[u8]>) -> Self {
        self.with_context(|run| lock(&run.shas).prompt = sha(bytes))
    }

    /// The tool list's exact bytes. Only their SHA-256 is kept, as `tools_sha`, and if they are the
    /// JSON of a model API's or MCP's tools, a hash of each tool.
    pub fn tools(self, bytes: impl AsRef<[u8]>) -> Self {
        self.with_context(|run| {
            lock(&run.tool_shas).extend(tool_shas(bytes.as_ref()));
            lock(&run.shas).tools = sha(bytes);
        })
    }

    fn with_context(self, change: impl FnOnce(&mut RunContext)) -> Self {
        self.with(|draft| change(draft.run.get_or_insert_default()))
    }

    fn with_run(self, change: impl FnOnce(&mut RunRecord)) -> Self {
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
        self.0.0.as_ref()?.position.run_id()
    }

    /// The trace id in hex, as Jaeger shows it; none if no layer records the run.
    pub fn trace_id(&self) -> Option<String> {
        Some(self.0.0.as_ref()?.position.ids.trace_id().to_string())
    }

    /// Records one way in which the run was judged. The verdict `fail` fails the run, whatever other
    /// evaluations say; it may be empty. A clone of the handle can do this after the run's end too.
    pub fn evaluation(&self, name: impl AsRef<str>, score: f64, verdict: impl AsRef<str>) {
        let Some(live) = &self.0.0 else { return };
        let record = evaluation(name.as_ref(), score, &self.0.redact(verdict.as_ref()));
        let while_open = live.update(|state| {
            if let Detail::Run(run) = &mut state.detail {
                // The file has them all. The span keeps the first ones, and the last.
                run.evaluations.truncate(MAX_EVALUATION_EVENTS - 1);
                run.evaluations.push(record.clone());
            }
        });
        if while_open.is_some() {
            live.tracker
                .recorder
                .write_evaluation(&live.position, record);
        } else if let Some(dispatch) = live.tracker.dispatch.get().and_then(|weak| weak.upgrade()) {
            let late = || self.reference().evaluation(name, score, verdict);
            tracing::dispatcher::with_default(&dispatch, late);
        }
    }

    /// What another process needs to [evaluate](RunRef::evaluation) this run, or to
    /// [resume](SpanBuilder::resume) it after the turns so far.
    pub fn reference(&self) -> RunRef {
        let position = self.0.0.as_ref().map(|live| &live.position);
        let reference = position.and_then(|at| Some(RunRef::new(&at.ids, at.run.as_ref()?)));
        reference.unwrap_or_default()
    }

    /// Like [`SpanBuilder::tools`], for a list that is known only now, or has changed.
    pub fn tools(&self, bytes: impl AsRef<[u8]>) {
        self.tools_sha(|| {
            self.0.tool_shas(tool_shas(bytes.as_ref()));
            sha(bytes)
        });
    }

    /// What the run was asked, as text or any other value. It is ignored unless content is asked
    /// for, and by default is the question in the run's first model call.
    pub fn input(&self, input: &(impl Serialize + ?Sized)) {
        self.say(keys::RUN_INPUT, "user", input);
    }

    /// What the run came to. It is ignored unless content is asked for, and by default is the text
    /// of the last answer of a model.
    pub fn output(&self, output: &(impl Serialize + ?Sized)) {
        self.say(keys::RUN_OUTPUT, "assistant", output);
    }

    fn say(&self, key: &'static str, role: &str, said: &(impl Serialize + ?Sized)) {
        if let Some(live) = self.0.0.as_ref().filter(|_| self.0.wants_content())
            && let Ok(json) = serde_json::to_string(said)
        {
            let text: String = serde_json::from_str(&json).unwrap_or(json);
            let part = Part::new(role, Kind::Text, text.as_str().into());
            live.tracker.recorder.keep_if_new(&live.position, part);
            self.0.set_attribute(|| KeyValue::new(key, text));
        }
    }

    pub(crate) fn tools_sha(&self, sha: impl FnOnce() -> Option<Arc<str>>) {
        if let Some(run) = self
            .0
            .0
            .as_ref()
            .and_then(|live| live.position.run.as_ref())
        {
            let sha = sha();
            lock(&run.shas).tools = sha;
        }
    }
}

impl<T, E: Debug> Completion<Run> for Result<T, E> {
    fn conclude(&self, span: &Run) -> Outcome {
        span.0.note_error(self);
        span.0.conclude(self)
    }
}

impl<T, E: Debug> Completion<Turn> for Result<T, E> {
    fn conclude(&self, span: &Turn) -> Outcome {
        span.0.note_error(self);
        span.0.conclude(self)
    }
}
