//! One thing that stands out in a run.

use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
pub(crate) struct Finding {
    kind: &'static str,
    pub(crate) message: String,
    #[serde(flatten)]
    figures: Option<Value>,
}

impl Finding {
    pub(super) fn new(kind: &'static str, message: String) -> Self {
        let figures = None;
        Self {
            kind,
            message,
            figures,
        }
    }

    pub(super) fn with(self, figures: Value) -> Self {
        let figures = Some(figures);
        Self { figures, ..self }
    }
}
