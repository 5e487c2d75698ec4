//! What a reply means for the call that it answers. Its text never decides that.

use std::borrow::Cow;

use crate::{Outcome, ToolCall};

/// The key in a JSON-RPC error's `data` by which a server says that it did nothing.
pub const REFUSED: &str = "refusedBeforeEffect";

/// A tool's result, in the form that one side has it in.
pub trait ToolOutput {
    /// Records its `content`, and the size of its `structuredContent`.
    fn record(&self, call: &ToolCall);
}

#[derive(Clone)]
pub enum Reply<'a> {
    Final(Outcome, Option<&'a dyn ToolOutput>),
    /// The client may send the request again, with this `requestState`.
    InputRequired(Option<Cow<'a, str>>),
    /// The outcome will come as the state of this task.
    Task(Cow<'a, str>),
}

impl<'a> Reply<'a> {
    pub fn result(is_error: bool, output: &'a dyn ToolOutput) -> Self {
        let outcome = if is_error {
            Outcome::Error
        } else {
            Outcome::Ok
        };
        Self::Final(outcome, Some(output))
    }

    /// The outcome of the one request, even if its call goes on.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Final(outcome, _) => *outcome,
            Self::InputRequired(_) | Self::Task(_) => Outcome::Ok,
        }
    }

    pub fn error(code: i64, refused: bool) -> Self {
        Self::Final(
            if refused {
                Outcome::Refused
            } else {
                Outcome::Protocol(code)
            },
            None,
        )
    }
}
