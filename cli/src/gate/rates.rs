//! The error rate of each server and tool.

use std::fmt;

use foldhash::HashMap;
use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::read::{Brief, key};
use crate::runs::{Name, Names};

#[derive(Clone, Copy, Default)]
pub(super) struct Rate {
    errors: u64,
    pub(super) calls: u64,
}

impl Rate {
    pub(super) fn add(&mut self, other: Self) {
        self.errors += other.errors;
        self.calls += other.calls;
    }

    pub(super) fn value(self) -> f64 {
        self.errors as f64 / self.calls.max(1) as f64
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { errors, calls } = self;
        write!(f, "tool_error_rate={:.3} ({errors}/{calls})", self.value())
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut rate = serializer.serialize_struct("Rate", 3)?;
        rate.serialize_field("tool_error_rate", &self.value())?;
        rate.serialize_field("errors", &self.errors)?;
        rate.serialize_field("calls", &self.calls)?;
        rate.end()
    }
}

/// A server and a tool.
type Scope = (Option<Name>, Option<Name>);

#[derive(Clone, Copy)]
pub(super) struct RatedCall {
    scope: Scope,
    failed: bool,
    ignored: bool,
    /// Set where attempts must be paired up before they are counted.
    attempt: Option<AttemptId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct AttemptId {
    /// The same for all calls to one tool in one run.
    series: u64,
    start_us: Option<u64>,
    number: u32,
}

#[derive(Default)]
pub(super) struct ErrorRates<'a> {
    ignored_channels: &'a [String],
    only_final_attempts: bool,
    /// Whether there was a call, even one that is left out.
    pub(super) any_call: bool,
    /// As any side of a call names them.
    servers: Names,
    tools: Names,
    rates: HashMap<Scope, Rate>,
    attempts: Vec<(AttemptId, RatedCall)>,
}

impl<'a> ErrorRates<'a> {
    pub(super) fn new(ignored_channels: &'a [String], only_final_attempts: bool) -> Self {
        Self {
            ignored_channels,
            only_final_attempts,
            ..Self::default()
        }
    }

    /// Each server and tool with its rate.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Option<&str>, &str, Rate)> {
        self.rates.iter().map(|(&(server, tool), &rate)| {
            let tool = self.tools.text(tool).unwrap_or_default();
            (self.servers.text(server), tool, rate)
        })
    }

    pub(super) fn was_called(&self, server: &str) -> bool {
        self.servers.find(server).is_some()
    }

    pub(super) fn describe(&mut self, row: &Brief<'_>) -> RatedCall {
        let number = row.attempt.unwrap_or(1);
        let is_its_channel = |channel: &String| row.error_channel == Some(channel);
        RatedCall {
            scope: (
                self.servers.add(row.server),
                self.tools.add(Some(row.tool_name())),
            ),
            failed: row.failed(),
            ignored: row.failed() && self.ignored_channels.iter().any(is_its_channel),
            attempt: (self.only_final_attempts && (row.failed() || number > 1)).then(|| {
                AttemptId {
                    series: key((row.run_id, row.server, row.tool)),
                    start_us: row.start(),
                    number,
                }
            }),
        }
    }

    pub(super) fn add(&mut self, call: RatedCall) {
        self.any_call = true;
        match call.attempt {
            Some(attempt) => self.attempts.push((attempt, call)),
            None => self.count(call),
        }
    }

    fn count(&mut self, call: RatedCall) {
        if !call.ignored {
            let errors = call.failed.into();
            self.rates
                .entry(call.scope)
                .or_default()
                .add(Rate { errors, calls: 1 });
        }
    }

    /// Each retry supersedes the latest failure before it that has the attempt number before its own.
    pub(super) fn count_final_attempts(&mut self) {
        let mut attempts = std::mem::take(&mut self.attempts);
        attempts.sort_by_key(|&(attempt, _)| attempt);
        let mut failures: HashMap<(u64, u32), Vec<RatedCall>> = HashMap::default();
        for (AttemptId { series, number, .. }, call) in attempts {
            if number > 1 {
                failures.get_mut(&(series, number - 1)).and_then(Vec::pop);
            }
            if call.failed {
                failures.entry((series, number)).or_default().push(call);
            } else {
                self.count(call);
            }
        }
        failures
            .into_values()
            .flatten()
            .for_each(|call| self.count(call));
    }
}
