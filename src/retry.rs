//! Retries that are safe to make, and refusals before an effect.
//!
//! MCP has no retries; they are the harness's policy. See `docs/retries.md`.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::{Completion, Outcome, ToolCall, keys};

/// The argument that a tool with side effects must be given.
const REQUEST_ID: &str = "request_id";

type Rule = Arc<dyn Fn(&str, &Value) -> Result<(), Refusal> + Send + Sync>;

/// Which tools may be tried again and how often, and which calls are refused. Cheap to clone.
///
/// A tool that it does not name is called once, unchecked. What a server says of its own tools
/// (`readOnlyHint`) is not used: the harness decides.
#[derive(Clone, Default)]
pub struct Policy {
    retry_max: u32,
    tools: Arc<HashMap<String, Effect>>,
    rule: Option<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    Repeatable,
    Guarded,
}

impl Policy {
    /// Allows `retry_max` attempts after the first.
    pub fn new(retry_max: u32) -> Self {
        Self {
            retry_max,
            ..Self::default()
        }
    }

    /// Declares tools that change nothing. They are retried.
    #[must_use]
    pub fn read_only(self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        self.idempotent(tools)
    }

    /// Declares tools for which a second call changes nothing more. They are retried.
    #[must_use]
    pub fn idempotent(mut self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        for tool in tools {
            Arc::make_mut(&mut self.tools)
                .entry(tool.into())
                .or_insert(Effect::Repeatable);
        }
        self
    }

    /// Declares tools with side effects. They are refused without a `request_id` argument, and
    /// never retried, whatever else they are declared to be.
    #[must_use]
    pub fn side_effects(mut self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        Arc::make_mut(&mut self.tools)
            .extend(tools.into_iter().map(|tool| (tool.into(), Effect::Guarded)));
        self
    }

    /// Sets your own check of a tool's name and arguments. It sees each call to a tool with side
    /// effects that has its request id, on the caller's thread.
    #[must_use]
    pub fn rule(
        mut self,
        rule: impl Fn(&str, &Value) -> Result<(), Refusal> + Send + Sync + 'static,
    ) -> Self {
        self.rule = Some(Arc::new(rule));
        self
    }

    /// Says whether the call may go ahead. It records nothing by itself.
    pub fn check(&self, tool: &str, arguments: &impl Serialize) -> Result<(), Refusal> {
        if self.tools.get(tool) != Some(&Effect::Guarded) {
            return Ok(());
        }
        let arguments = serde_json::to_value(arguments).unwrap_or_default();
        let id = &arguments[REQUEST_ID];
        if !id.is_number() && id.as_str().is_none_or(|id| id.trim().is_empty()) {
            return Err(Refusal::new(format!(
                "{tool} has side effects, and needs a `{REQUEST_ID}` argument"
            )));
        }
        self.rule
            .as_ref()
            .map_or(Ok(()), |rule| rule(tool, &arguments))
    }

    /// Like [`call_revising`](Self::call_revising), with the same arguments for each attempt.
    pub async fn call<A, F, T, E>(
        &self,
        tool: &str,
        arguments: A,
        attempt: impl FnMut(A, ToolCall) -> F,
    ) -> Result<T, E>
    where
        A: Serialize + Clone,
        F: Future<Output = Result<T, E>>,
        T: Serialize,
        E: Failure<T>,
    {
        self.call_revising(tool, arguments, attempt, |same, _| {
            std::future::ready(Some(same))
        })
        .await
    }

    /// Checks the call, then runs `attempt` in a tool span, and again in a new one while the tool
    /// fails and may be retried. Returns what the last attempt returned.
    ///
    /// Only [`Outcome::Error`] is retried: `isError`, or an in-process tool's `Err`. Between
    /// attempts, `revise` gives the next arguments, or `None` to stop.
    pub async fn call_revising<A, F, R, T, E>(
        &self,
        tool: &str,
        mut arguments: A,
        mut attempt: impl FnMut(A, ToolCall) -> F,
        mut revise: impl FnMut(A, &Result<T, E>) -> R,
    ) -> Result<T, E>
    where
        A: Serialize + Clone,
        F: Future<Output = Result<T, E>>,
        R: Future<Output = Option<A>>,
        T: Serialize,
        E: Failure<T>,
    {
        let repeatable = self.tools.get(tool) == Some(&Effect::Repeatable);
        let (mut retries, mut served) = (0_u32, None);
        loop {
            let span = served.take().unwrap_or_else(|| {
                let span = crate::tool(tool).arguments(&arguments);
                span.attempt(retries.saturating_add(1)).start()
            });
            if let Err(refusal) = self.check(tool, &arguments) {
                span.finish(Outcome::Refused);
                return Err(refusal.into());
            }
            let call = span.watching_refusal();
            let (sent, handle, attempt) = (arguments.clone(), call.clone(), &mut attempt);
            let result = span.wrap(async move { attempt(sent, handle).await }).await;
            // A server's span stands for the one reply, so all the attempts of its handler share it.
            let is_served = span.is_served();
            if !is_served {
                result.conclude(&*span);
            }
            let outcome = E::outcome(&result);
            let worth_retrying = repeatable && outcome == Outcome::Error && !call.was_refused();
            if worth_retrying && retries == self.retry_max {
                span.retries_exhausted();
            }
            if !worth_retrying || retries == self.retry_max {
                span.finish(outcome);
                return result;
            }
            if is_served {
                span.0.add_event(keys::RETRY_EVENT, Vec::new());
                served = Some(span);
            } else {
                span.finish_attempt(outcome);
            }
            match revise(arguments, &result).await {
                Some(revised) => (arguments, retries) = (revised, retries + 1),
                None => return result,
            }
        }
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut policy = f.debug_struct("Policy");
        policy
            .field("retry_max", &self.retry_max)
            .field("tools", &self.tools)
            .finish_non_exhaustive()
    }
}

/// The error of an attempt that gives `T`: it tells a tool's failure from one that no retry may
/// follow. rmcp's errors and `std::io::Error` have it; for an in-process tool's own error type,
/// the default fits.
#[diagnostic::on_unimplemented(
    note = "return the MCP client's `Result` as it is: an opaque error would hide whether it was the protocol's"
)]
pub trait Failure<T>: Display + From<Refusal> {
    /// How the attempt ended.
    fn outcome(result: &Result<T, Self>) -> Outcome {
        if result.is_ok() {
            Outcome::Ok
        } else {
            Outcome::Error
        }
    }
}

impl<T> Failure<T> for std::io::Error {
    fn outcome(result: &Result<T, Self>) -> Outcome {
        match result {
            Ok(_) => Outcome::Ok,
            Err(error) if error.get_ref().is_some_and(|inner| inner.is::<Refusal>()) => {
                Outcome::Refused
            }
            Err(_) => Outcome::Error,
        }
    }
}

/// A call was refused before it had any effect. It converts into rmcp's error types.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(String);

impl Refusal {
    /// The reason goes to the caller. It is not recorded.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Refusal {}

impl From<Refusal> for std::io::Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(std::io::ErrorKind::PermissionDenied, refusal)
    }
}
