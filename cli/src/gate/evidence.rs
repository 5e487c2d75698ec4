//! What the gate reads: tool rows and run markers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use serde::ser::{Serialize, SerializeStruct, Serializer};
use turnscope::events::Side;

use super::GateArgs;
use crate::read::{Brief, Calls, Damaged, What, key};
use crate::runs::{Counted, Ids, Ledger, Name, Names, Picked};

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
struct Call {
    scope: Scope,
    failed: bool,
    ignored: bool,
    /// Set where attempts must be paired up before they are counted.
    attempt: Option<Attempt>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Attempt {
    /// The same for all calls to one tool in one run.
    series: u64,
    start_us: Option<u64>,
    number: u32,
}

pub(super) struct Evidence {
    pub(super) ledger: Ledger,
    pub(super) damaged: Damaged,
    pub(super) failed_servers: BTreeSet<String>,
    /// Each server that died, with the writers that say so.
    deaths: BTreeMap<String, Vec<u64>>,
    /// The writers of proxies whose server answered a tool call, in whichever run. A marker may
    /// name the server otherwise than the calls do.
    answered_proxies: HashSet<u64>,
    pub(super) any_call: bool,
    /// As any side of a call names them.
    servers: Names,
    tools: Names,
    rates: HashMap<Scope, Rate>,
    attempts: Vec<(Attempt, Call)>,
}

fn was_answered(row: &Brief<'_>) -> bool {
    row.what == What::Call && !matches!(row.error_channel, Some("transport" | "cancelled"))
}

impl Evidence {
    pub(super) fn gather(args: &GateArgs) -> Result<Self> {
        let mut inputs = args.files.open()?;
        let picked = args.select.pick_if_asked(&mut inputs, Ids::Exact)?;
        let mut evidence = Self {
            ledger: Ledger::new(Counted::ToolCalls),
            damaged: Damaged::default(),
            failed_servers: BTreeSet::new(),
            deaths: BTreeMap::new(),
            answered_proxies: HashSet::default(),
            any_call: false,
            servers: Names::default(),
            tools: Names::default(),
            rates: HashMap::default(),
            attempts: Vec::new(),
        };
        let mut calls = Calls::default();
        let damaged = inputs.scan(|row, _| {
            if was_answered(row) && row.side() == Some(Side::Proxy) {
                evidence.answered_proxies.insert(key(row.writer));
            }
            match row.what {
                _ if !Picked::wants(picked.as_ref(), row) => {}
                What::Call => {
                    let settled = calls.offer(row, evidence.describe(row, args));
                    // A second copy of a row must not make up for a lost one.
                    if settled.is_some() || !row.is_outermost() {
                        evidence.ledger.add_row(row);
                    }
                    settled.into_iter().for_each(|call| evidence.take(call));
                }
                What::RunStart | What::RunEnd => evidence.note_marker(row),
                _ => {}
            }
            Ok(())
        })?;
        calls.rest().for_each(|call| evidence.take(call));
        evidence.count_final_attempts();
        Ok(Self {
            damaged,
            ..evidence
        })
    }

    /// Each server and tool with its rate.
    pub(super) fn rates(&self) -> impl Iterator<Item = (Option<&str>, &str, Rate)> {
        self.rates.iter().map(|(&(server, tool), &rate)| {
            let tool = self.tools.text(tool).unwrap_or_default();
            (self.servers.text(server), tool, rate)
        })
    }

    pub(super) fn was_called(&self, server: &str) -> bool {
        self.servers.find(server).is_some()
    }

    /// Each server that died, and whether it had answered a tool call each time.
    pub(super) fn deaths(&self) -> impl Iterator<Item = (&str, bool)> {
        self.deaths.iter().map(|(server, writers)| {
            let answered = writers.iter().all(|id| self.answered_proxies.contains(id));
            (&**server, answered)
        })
    }

    fn note_marker(&mut self, row: &Brief<'_>) {
        self.ledger.add_marker(row);
        let server = || row.server.unwrap_or("behind a proxy").to_owned();
        match row.error_type {
            Some("server_start_failed") => _ = self.failed_servers.insert(server()),
            Some("server_died") => self
                .deaths
                .entry(server())
                .or_default()
                .push(key(row.writer)),
            _ => {}
        }
    }

    fn describe(&mut self, row: &Brief<'_>, args: &GateArgs) -> Call {
        let number = row.attempt.unwrap_or(1);
        let is_its_channel = |channel: &String| row.error_channel == Some(channel);
        Call {
            scope: (
                self.servers.add(row.server),
                self.tools.add(Some(row.tool_name())),
            ),
            failed: row.failed(),
            ignored: row.failed() && args.ignore_channel.iter().any(is_its_channel),
            attempt: (args.final_attempts && (row.failed() || number > 1)).then(|| Attempt {
                series: key((row.run_id, row.server, row.tool)),
                start_us: row.start(),
                number,
            }),
        }
    }

    fn take(&mut self, call: Call) {
        self.any_call = true;
        match call.attempt {
            Some(attempt) => self.attempts.push((attempt, call)),
            None => self.count(call),
        }
    }

    fn count(&mut self, call: Call) {
        if !call.ignored {
            let errors = call.failed.into();
            self.rates
                .entry(call.scope)
                .or_default()
                .add(Rate { errors, calls: 1 });
        }
    }

    /// Each retry supersedes the latest failure before it that has the attempt number before its own.
    fn count_final_attempts(&mut self) {
        let mut attempts = std::mem::take(&mut self.attempts);
        attempts.sort_by_key(|&(attempt, _)| attempt);
        let mut failures: HashMap<(u64, u32), Vec<Call>> = HashMap::default();
        for (Attempt { series, number, .. }, call) in attempts {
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
