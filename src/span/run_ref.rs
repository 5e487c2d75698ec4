//! A run as text, for a process that evaluates or resumes it later.

use std::fmt;
use std::time::SystemTime;

use opentelemetry::trace::SpanContext;
use serde::{Deserialize, Serialize};

use super::builder::SpanBuilder;
use super::handle::handle;
use crate::propagation::{Caller, traceparent};
use crate::record::{Detail, EvaluationRecord, Outcome, bounded};

handle! {
    /// An evaluation that comes after its run's end.
    pub(crate) LateEvaluation
}

/// A run's id, its place in its trace and its next turn, from [`Run::reference`](crate::Run::reference).
///
/// Store it with `to_string` or serde, and get it back with `from`. It holds no content. One that
/// names no run, because no layer recorded it, does nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunRef(String);

impl RunRef {
    pub(crate) fn new(ids: &SpanContext, next_turn: u32, run_id: &str) -> Self {
        Self(format!("{}:{next_turn}:{run_id}", traceparent(ids)))
    }

    /// The run as the caller of what follows it. Its `turn` is the next one.
    pub(super) fn caller(&self) -> Option<Caller> {
        let mut parts = self.0.trim().splitn(3, ':');
        let mut caller = Caller::parse(parts.next()?, None)?;
        caller.turn = Some(parts.next()?.parse().ok()?);
        caller.run_id = Some(bounded(parts.next()?).into());
        Some(caller)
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

impl From<String> for RunRef {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Display for RunRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
