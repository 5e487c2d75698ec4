//! A run as text, for a process that evaluates or resumes it later.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanContext;
use serde::{Deserialize, Serialize};

use super::builder::{Draft, SpanBuilder};
use super::handle::handle;
use crate::propagation::{Caller, traceparent};
use crate::record::{Detail, EvaluationRecord, Outcome, RunContext, bounded};
use crate::redact::is_content_key;

handle! {
    /// An evaluation that comes after its run's end.
    pub(crate) LateEvaluation
}

/// A run's ids, its attributes and its next turn, from [`Run::reference`](crate::Run::reference).
///
/// Store it with `to_string` or serde, and get it back with `from`. It holds no content. One that
/// names no run, because no layer recorded it, does nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRef {
    traceparent: String,
    run_id: String,
    parent_run_id: Option<String>,
    next_turn: u32,
    tenant: Option<String>,
    conversation: Option<String>,
    user: Option<String>,
    attributes: BTreeMap<String, String>,
}

impl RunRef {
    pub(crate) fn new(ids: &SpanContext, run: &RunContext) -> Self {
        let (inherited, text) = (&run.inherited, |id: &Option<Arc<str>>| {
            id.as_deref().map(Into::into)
        });
        let attributes =
            (inherited.attributes.iter()).filter(|pair| !is_content_key(pair.key.as_str()));
        Self {
            traceparent: traceparent(ids),
            run_id: text(&run.id).unwrap_or_default(),
            parent_run_id: text(&run.parent_id),
            next_turn: run.first_turn.saturating_add(run.turns.load(Relaxed)),
            tenant: text(&inherited.tenant),
            conversation: text(&inherited.conversation),
            user: text(&inherited.user),
            attributes: attributes
                .map(|pair| (pair.key.to_string(), pair.value.to_string()))
                .collect(),
        }
    }

    /// The run as the caller of what follows it.
    pub(super) fn caller(&self) -> Option<Caller> {
        let mut caller = Caller::parse(&self.traceparent, None)?;
        caller.run_id = Some(bounded(&self.run_id));
        caller.tenant = id(&self.tenant);
        Some(caller)
    }

    /// Makes `draft` go on with this run. What it has been given already stays.
    pub(super) fn carry_into(&self, draft: &mut Draft) {
        let run = draft.run.get_or_insert_default();
        (run.id, run.parent_id) = (Some(bounded(&self.run_id)), id(&self.parent_run_id));
        run.first_turn = self.next_turn;
        let own = &mut run.inherited;
        own.conversation = own.conversation.take().or(id(&self.conversation));
        own.user = own.user.take().or(id(&self.user));
        let earlier = self.attributes.clone().into_iter();
        (draft.attributes).splice(..0, earlier.map(|(key, value)| KeyValue::new(key, value)));
    }

    /// Like [`Run::evaluation`](crate::Run::evaluation). The row goes to this process's events file.
    pub fn evaluation(&self, name: impl AsRef<str>, score: f64, verdict: impl AsRef<str>) {
        let Some(run) = self.caller() else { return };
        let detail = || Detail::Evaluation(evaluation(name.as_ref(), score, verdict.as_ref()));
        let span = SpanBuilder::<LateEvaluation>::new(detail).caller(Some(run));
        span.start().finish(Outcome::Ok);
    }
}

pub(super) fn evaluation(name: &str, score: f64, verdict: &str) -> EvaluationRecord {
    EvaluationRecord {
        name: bounded(name),
        score,
        verdict: Some(verdict.trim().to_owned()).filter(|verdict| !verdict.is_empty()),
        time: SystemTime::now(),
    }
}

fn id(text: &Option<String>) -> Option<Arc<str>> {
    text.as_deref().map(bounded)
}

impl From<String> for RunRef {
    fn from(text: String) -> Self {
        serde_json::from_str(&text).unwrap_or_default()
    }
}

impl fmt::Display for RunRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
