//! What a run's calls add up to, beyond the counts that the index has.

use foldhash::{HashMap, HashSet};

use crate::findings::how_cut;
use crate::read::{Brief, Novelty, Seen, What, key};
use crate::runs::{Name, Names};

/// One run's calls to one tool.
#[derive(Clone, Copy, Default)]
pub(crate) struct ToolUse {
    pub(crate) calls: u32,
    pub(crate) errors: u32,
    /// Calls identical to an earlier one of the same run and trace.
    repeats: u32,
    lacks_hash: bool,
    /// Without the waits within the calls.
    pub(crate) ms: f64,
    pub(crate) result_bytes: f64,
}

impl ToolUse {
    /// None if a call has no `args_hash`.
    pub(crate) fn repeats(&self) -> Option<f64> {
        (!self.lacks_hash).then_some(self.repeats.into())
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.repeats += other.repeats;
        self.lacks_hash |= other.lacks_hash;
        self.ms += other.ms;
        self.result_bytes += other.result_bytes;
    }
}

/// A run's first model call with usage, which holds the prompt and no history yet.
#[derive(Clone, Copy)]
pub(super) struct FirstCall {
    start_us: Option<u64>,
    pub(super) input_tokens: u64,
    pub(super) system_bytes: Option<u64>,
    pub(super) tools_bytes: Option<u64>,
}

#[derive(Default)]
pub(super) struct Work {
    /// In order of name.
    pub(super) tools: Vec<(Name, ToolUse)>,
    pub(super) first_call: Option<FirstCall>,
    /// The model calls that did not fail, and their time.
    pub(super) answers: u32,
    pub(super) answers_ms: f64,
    pub(super) model_errors: u32,
    /// Those of the errors that were a 429.
    pub(super) rate_limits: u32,
    pub(super) cut_replies: u32,
    pub(super) waits_ms: f64,
    pub(super) sub_agents: Vec<SubAgent>,
}

/// One sub-agent's own part of a run.
pub(super) struct SubAgent {
    /// Its position in the index.
    pub(super) position: usize,
    pub(super) answers: u32,
    pub(super) first_call: Option<FirstCall>,
}

impl Work {
    pub(super) fn tool(&self, tool: Name) -> Option<&ToolUse> {
        let position = self.tools.binary_search_by_key(&tool, |&(name, _)| name);
        Some(&self.tools[position.ok()?].1)
    }

    fn add_tool(&mut self, tool: Name, used: &ToolUse) {
        match self.tools.binary_search_by_key(&tool, |&(name, _)| name) {
            Ok(position) => self.tools[position].1.add(used),
            Err(position) => self.tools.insert(position, (tool, *used)),
        }
    }

    /// Takes in a sub-agent's work. The first call stays the run's own.
    pub(super) fn add(&mut self, position: usize, other: Self) {
        self.sub_agents.push(SubAgent {
            position,
            answers: other.answers,
            first_call: other.first_call,
        });
        for (tool, used) in &other.tools {
            self.add_tool(*tool, used);
        }
        self.answers += other.answers;
        self.answers_ms += other.answers_ms;
        self.model_errors += other.model_errors;
        self.rate_limits += other.rate_limits;
        self.cut_replies += other.cut_replies;
        self.waits_ms += other.waits_ms;
    }

    fn add_model_call(&mut self, row: &Brief<'_>, ms: f64) {
        match row.outcome {
            None | Some("ok") => {
                self.answers += 1;
                self.answers_ms += ms;
            }
            Some("cancelled") => {}
            Some(_) => self.model_errors += 1,
        }
        self.rate_limits +=
            u32::from(row.http_status == Some(429) || row.error_type == Some("429"));
        self.cut_replies += u32::from(how_cut(row.finish_reason, row.error_type).is_some());
        if let Some(input_tokens) = row.input_tokens.filter(|&tokens| tokens > 0)
            && self
                .first_call
                .is_none_or(|first| row.start() < first.start_us)
        {
            self.first_call = Some(FirstCall {
                start_us: row.start(),
                input_tokens,
                system_bytes: row.system_bytes,
                tools_bytes: row.tools_bytes,
            });
        }
    }
}

fn own_ms(row: &Brief<'_>, waited_ms: f64) -> f64 {
    row.latency_ms.unwrap_or(0.0) - waited_ms
}

/// A tool call, kept until it is known which of its sides counts.
struct Call {
    run: usize,
    tool: Name,
    server: Option<Name>,
    identity: Option<u64>,
    used: ToolUse,
}

/// Sums up rows, in one pass, for each run of the index.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) runs: Vec<Work>,
    pub(super) names: Names,
    /// Each run with a model that it asked for, and the one that answered.
    pub(super) models: Vec<(usize, [Option<Name>; 2])>,
    /// Each tool, with each server that it was called on.
    pub(super) servers: HashSet<(Name, Option<Name>)>,
    /// By call id: the calls whose caller's row has not come, and may never.
    waiting: HashMap<u64, Call>,
    seen: Seen,
    /// By span id, the milliseconds of the waits within each span that has not ended yet.
    waits: HashMap<u64, f64>,
}

impl Tally {
    pub(super) fn add(&mut self, run: usize, row: &Brief<'_>, novelty: Novelty) {
        if self.runs.len() <= run {
            self.runs.resize_with(run + 1, Work::default);
        }
        if row.what == What::Wait && !self.seen.insert_row(row) {
            return;
        }
        let waited_ms = self.pass_waits_up(row);
        match row.what {
            _ if matches!(novelty, Novelty::Copy | Novelty::InnerSide) => {}
            What::Call => self.offer_call(run, row, novelty, waited_ms),
            What::ModelCall => {
                self.runs[run].add_model_call(row, own_ms(row, waited_ms));
                let models = (
                    run,
                    [row.model, row.response_model].map(|name| self.names.add(name)),
                );
                if self.models.last() != Some(&models) {
                    self.models.push(models);
                }
            }
            What::Wait => {
                self.runs[run].waits_ms += row.latency_ms.unwrap_or(0.0);
            }
            _ => {}
        }
    }

    /// Counts the calls that only a proxy or server recorded.
    pub(super) fn finish(&mut self) {
        for call in std::mem::take(&mut self.waiting).into_values() {
            self.count(call);
        }
    }

    /// How long the span of `row` waited, if it has ended. A span ends after those within it, so
    /// each hands its sum on to its ancestor.
    fn pass_waits_up(&mut self, row: &Brief<'_>) -> f64 {
        let is_wait = row.what == What::Wait;
        let Some(ms) = row.latency_ms.filter(|_| is_wait || !self.waits.is_empty()) else {
            return 0.0;
        };
        let within = self.waits.remove(&key(row.span_id)).unwrap_or(0.0);
        let waited_ms = if is_wait { ms } else { within.min(ms) };
        if waited_ms > 0.0 && row.ancestor_span_id.is_some() {
            *self.waits.entry(key(row.ancestor_span_id)).or_default() += waited_ms;
        }
        waited_ms
    }

    fn offer_call(&mut self, run: usize, row: &Brief<'_>, novelty: Novelty, waited_ms: f64) {
        let Some(tool) = self.names.add(Some(row.tool_name())) else {
            return;
        };
        let identity = |hash| key((run, row.trace_id, row.server, tool, hash));
        let call = Call {
            run,
            tool,
            server: self.names.add(row.server),
            identity: row.args_hash.map(identity),
            used: ToolUse {
                calls: 1,
                errors: row.failed().into(),
                repeats: 0,
                lacks_hash: row.args_hash.is_none(),
                ms: own_ms(row, waited_ms),
                result_bytes: row.bytes_out.max(row.structured_bytes).unwrap_or(0) as f64,
            },
        };
        if novelty == Novelty::OutermostSoFar {
            self.waiting.insert(key(row.call_id), call);
        } else {
            self.waiting.remove(&key(row.call_id));
            self.count(call);
        }
    }

    fn count(&mut self, mut call: Call) {
        let is_repeat = call.identity.is_some_and(|id| !self.seen.insert(id));
        call.used.repeats = is_repeat.into();
        self.servers.insert((call.tool, call.server));
        self.runs[call.run].add_tool(call.tool, &call.used);
    }
}
