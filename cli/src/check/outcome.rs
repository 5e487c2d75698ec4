//! How one expectation came out.

use serde::Serialize;

use crate::compare::{RunSet, SetRun};

const RUN_IDS_KEPT: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Met,
    Missed,
    /// The rows lack what it takes to say.
    Unknown,
}

#[derive(Serialize)]
pub(super) struct Outcome {
    /// As its flag is written, such as `max-turns 8`.
    pub(super) expectation: String,
    pub(super) status: Status,
    pub(super) message: String,
    pub(super) why: Option<String>,
    /// The runs that missed it, the one to open first.
    pub(super) run_ids: Vec<String>,
}

impl Outcome {
    pub(super) fn new(expectation: String, status: Status, message: String) -> Self {
        Self {
            expectation,
            status,
            message,
            why: None,
            run_ids: Vec::new(),
        }
    }

    /// An expectation of every run. `offence` says what the `offenders` did, such as "called Bash".
    pub(super) fn of_each_run(
        expectation: String,
        set: &RunSet<'_>,
        offenders: &[SetRun<'_>],
        offence: &str,
    ) -> Self {
        let status = match offenders {
            [] => Status::Met,
            _ => Status::Missed,
        };
        let runs = crate::output::count(set.runs().len(), "run");
        let message = format!("{} of {runs} {offence}", offenders.len());
        let ids = offenders.iter().filter_map(|run| run.id());
        Self {
            run_ids: ids.take(RUN_IDS_KEPT).map(Into::into).collect(),
            ..Self::new(expectation, status, message)
        }
    }

    pub(super) fn because(self, why: Option<String>) -> Self {
        Self { why, ..self }
    }
}
