//! The kinds of span.

use std::borrow::Cow;

use opentelemetry::trace::SpanKind;

use super::evaluation::EvaluationRecord;
use super::model_call::ModelCallRecord;
use super::request::RequestRecord;
use super::run::RunRecord;
use super::tool_call::ToolCallRecord;
use super::wait::WaitRecord;
use crate::events::Side;
use crate::keys;

/// The kind of a span, with the fields of that kind.
#[derive(Clone, Debug)]
pub(crate) enum Detail {
    Run(Box<RunRecord>),
    Turn,
    ModelCall(Box<ModelCallRecord>),
    ToolCall(ToolCallRecord),
    Request(RequestRecord),
    Wait(WaitRecord),
    Evaluation(EvaluationRecord),
    /// A span that the application opened. All that we know of it is in its annotations.
    Application(SpanKind),
}

impl Detail {
    pub(crate) fn name(&self) -> Cow<'static, str> {
        match self {
            Self::Run(_) => keys::RUN_SPAN.into(),
            Self::Turn => keys::TURN_SPAN.into(),
            Self::ModelCall(_) => keys::MODEL_SPAN.into(),
            Self::ToolCall(call) => call.span_name().into(),
            Self::Request(request) => request.span_name().into(),
            Self::Wait(_) => keys::WAIT_SPAN.into(),
            Self::Evaluation(evaluation) => evaluation.span_name().into(),
            Self::Application(_) => "".into(),
        }
    }

    pub(crate) fn kind(&self) -> SpanKind {
        match self {
            _ if self.side() == Some(Side::Server) => SpanKind::Server,
            Self::ToolCall(call) if call.is_remote() => SpanKind::Client,
            Self::ModelCall(_) | Self::Request(_) => SpanKind::Client,
            Self::Application(kind) => kind.clone(),
            _ => SpanKind::Internal,
        }
    }

    pub(crate) fn side(&self) -> Option<Side> {
        match self {
            Self::ToolCall(call) => call.side,
            Self::Request(request) => request.side,
            _ => None,
        }
    }

    pub(crate) fn has_row(&self) -> bool {
        !matches!(self, Self::Request(_) | Self::Application(_))
    }

    /// Whether a run that waits for this span is at work, not stalled.
    pub(crate) fn is_call(&self) -> bool {
        !matches!(self, Self::Run(_) | Self::Turn | Self::Application(_))
    }
}
