//! One thing that stands out in a run.

use std::collections::BTreeSet;
use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use turnscope::events::Node;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum FindingKind {
    InFlight,
    Hung,
    FailedEvaluation,
    ReplyCut,
    Outlier,
    ToolChanged,
    Loop,
    DriftingLoop,
    RepeatedCall,
    RetriedUnchanged,
    RetriesExhausted,
    RateLimited,
    RetryTime,
    CacheLost,
    ContextGrowth,
    #[value(skip)]
    #[serde(skip_deserializing)]
    Time,
    /// Stands for the findings of one kind that were too many to list.
    #[value(skip)]
    #[serde(skip_deserializing)]
    More,
}

impl FindingKind {
    /// False for what every run has, such as the split of its time.
    pub(crate) fn is_problem(self) -> bool {
        !matches!(self, Self::Time | Self::More)
    }
}

/// Its name in JSON.
impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) kind: FindingKind,
    /// It holds users' text, unescaped.
    pub(crate) message: String,
    /// The spans that it concerns, earliest first. The first stays the same as a live run goes on.
    pub(crate) span_ids: Vec<String>,
    /// The tool that it is about; of several, the first.
    pub(crate) tool: Option<String>,
    /// The tools of all its spans.
    #[serde(skip)]
    tools: BTreeSet<String>,
    #[serde(flatten)]
    figures: Option<Value>,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, message: String) -> Self {
        Self {
            kind,
            message,
            span_ids: Vec::new(),
            tool: None,
            tools: BTreeSet::new(),
            figures: None,
        }
    }

    pub(super) fn about(self, spans: &[&Node]) -> Self {
        let ids = spans.iter().filter_map(|span| span.row.span_id());
        let tools = spans.iter().filter_map(|span| span.row.tool());
        Self {
            span_ids: ids.map(Into::into).collect(),
            tool: tools.clone().next().map(Into::into),
            tools: BTreeSet::from_iter(tools)
                .into_iter()
                .map(Into::into)
                .collect(),
            ..self
        }
    }

    pub(crate) fn concerns(&self, tool: &str) -> bool {
        self.tools.contains(tool)
    }

    pub(super) fn with(self, figures: Value) -> Self {
        let figures = Some(figures);
        Self { figures, ..self }
    }
}
