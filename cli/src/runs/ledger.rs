//! Checks rows against run markers, and holds only the runs that do not add up yet.

use foldhash::{HashMap, HashSet};
use turnscope::events::{Line, Printable, Row, Side};

use super::audit::{Audit, BadEnd, RUN_IDS_KEPT, Unended};
use super::gap::{Gap, GapKind};
use super::servers::Servers;
use crate::output::count;
use crate::read::{Brief, Calls, Seen, What, key};

/// Which of a marker's counts are checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Counted {
    ToolCalls,
    ModelCalls,
    Both,
}

pub(crate) struct Ledger {
    counted: Counted,
    /// The markers and model calls that have ended, and the runs that have any marker.
    seen: Seen,
    /// The runs with no marker that have been counted.
    unmarked: Seen,
    /// By run and writer.
    accounts: HashMap<u64, Account>,
    /// By marker.
    unended: HashMap<u64, Unended>,
    /// The run id of each model call that has not ended.
    open_model_calls: HashMap<u64, Option<Box<str>>>,
    /// The same of tool calls.
    open_tool_calls: HashMap<u64, Option<Box<str>>>,
    /// The runs that only proxies have marked, and that have shown no call so far.
    idle_proxies: HashSet<u64>,
    /// The runs that may have called a tool, themselves or through a sub-agent.
    worked: Seen,
    has_markers: bool,
    servers: Servers,
    audit: Audit,
}

/// The rows that one writer has for one run. Each pair is of tool calls and model calls.
#[derive(Default)]
struct Account {
    run_id: Box<str>,
    rows: [u64; 2],
    declared: [u64; 2],
    has_marker: bool,
    /// Some rows were made for the writer's own run, as a harness or a lone proxy makes them.
    leads: bool,
    /// Some rows were made for a caller, whose file has the markers.
    serves: bool,
    /// Only turnscope names the writer. Other programs' rows may well come with no marker.
    names_writer: bool,
}

impl Ledger {
    pub(crate) fn new(counted: Counted) -> Self {
        Self {
            counted,
            seen: Seen::default(),
            unmarked: Seen::default(),
            accounts: HashMap::default(),
            unended: HashMap::default(),
            open_model_calls: HashMap::default(),
            open_tool_calls: HashMap::default(),
            idle_proxies: HashSet::default(),
            worked: Seen::default(),
            has_markers: false,
            servers: Servers::default(),
            audit: Audit::default(),
        }
    }

    /// Takes any row of the runs that are judged, and returns false for a second copy of a model
    /// call. The caller leaves out second copies of tool calls, which must not make up for lost rows.
    pub(crate) fn add(&mut self, row: &Brief<'_>, line: Line<'_>) -> bool {
        let model_call = || key((What::ModelCall, row.span_id.unwrap_or_default()));
        self.servers.add_span(row);
        if self.counted != Counted::ModelCalls {
            self.follow_tool_call(row);
        }
        match row.what {
            What::Call if self.counted != Counted::ModelCalls => {
                let leads = row.is_outermost() && row.side() != Some(Side::Server);
                self.book(row, |account| {
                    account.rows[0] += 1;
                    account.leads |= leads;
                    account.serves |= !leads;
                });
            }
            // A server's model calls are made inside its tool calls.
            What::Call if row.side() == Some(Side::Server) => {
                let account = self.accounts.get_mut(&key((row.run_id, row.writer)));
                account
                    .into_iter()
                    .for_each(|account| account.serves = true);
            }
            What::ModelCall | What::ModelCallOpen if self.counted == Counted::ToolCalls => {}
            What::ModelCallOpen if !self.seen.contains(model_call()) => {
                self.open_model_calls
                    .insert(model_call(), row.run_id.map(Into::into));
            }
            What::ModelCall if !self.seen.insert_row(row) => return false,
            What::ModelCall => {
                self.open_model_calls.remove(&model_call());
                self.book(row, |account| {
                    account.rows[1] += 1;
                    account.leads = true;
                });
            }
            What::RunStart | What::RunEnd => self.add_marker(row, line),
            What::TelemetryGap => self.add_alert(row, line),
            _ => {}
        }
        true
    }

    /// A call is open from a notice of it until any side's row, or the end of that one request.
    fn follow_tool_call(&mut self, row: &Brief<'_>) {
        let call = || row.call_id.or(row.span_id).map(key);
        let request = || key((What::OtherSpan, row.span_id));
        let has_ended = match (row.what, row.kind, row.event) {
            (What::Call, ..) if !self.open_tool_calls.is_empty() => true,
            (What::OtherSpan, Some("tool"), Some("end")) => self.seen.insert(request()),
            (What::OtherSpan, Some("tool"), Some("open")) if !self.seen.contains(request()) => {
                false
            }
            _ => return,
        };
        match (call(), has_ended) {
            (Some(call), true) => _ = self.open_tool_calls.remove(&call),
            (Some(call), false) => {
                _ = self
                    .open_tool_calls
                    .insert(call, row.run_id.map(Into::into))
            }
            (None, _) => {}
        }
    }

    /// To be called after the last row: a call's row may have come before the notice of its start.
    pub(crate) fn settle_open_calls<T>(&mut self, calls: &Calls<T>) {
        // Without markers, this is a server's own file, whose calls may still be going on.
        let is_marked = |run_id: &Option<Box<str>>| self.seen.contains(key(run_id.as_deref()));
        self.open_tool_calls
            .retain(|&call, run_id| !calls.contains(call) && is_marked(run_id));
    }

    /// Takes a row of a run that is not judged: a proxy's calls may be in its callers' runs.
    pub(crate) fn add_unpicked(&mut self, row: &Brief<'_>) {
        self.servers.add_span(row);
    }

    fn add_marker(&mut self, row: &Brief<'_>, line: Line<'_>) {
        let (run, marker) = (
            key(row.run_id),
            key((row.run_id, row.span_id.or(row.writer))),
        );
        let run_id = row.run_id.unwrap_or_default();
        self.has_markers = true;
        self.servers.add_marker(marker, row, line);
        if row.what == What::RunEnd {
            self.add_end(marker, row);
        } else if !self.seen.contains(marker) {
            let (writer, server) = (row.writer.map(Into::into), row.server.map(Into::into));
            self.unended.insert(
                marker,
                Unended {
                    run_id: run_id.into(),
                    writer,
                    server,
                },
            );
        }
        if self.seen.insert(run) && row.parent_run_id.is_none() {
            self.idle_proxies.insert(run);
        }
        let shows_work = row.server.is_none() || row.tool_calls.is_some_and(|calls| calls > 0);
        if shows_work && self.idle_proxies.remove(&run) {
            self.audit.count_run(run_id);
        }
    }

    fn add_end(&mut self, marker: u64, row: &Brief<'_>) {
        if !self.seen.insert(marker) {
            return;
        }
        self.unended.remove(&marker);
        self.audit.any_completed |= row.outcome.is_some();
        if row.outcome.is_none() {
            self.audit.without_outcome.push(key(row.run_id));
        }
        if row.tool_calls != Some(0) {
            self.worked.insert(key(row.run_id));
        }
        let is_idle_proxy = row.server.is_some() && row.tool_calls == Some(0);
        if row.parent_run_id.is_some() && !is_idle_proxy {
            self.worked.insert(key(row.parent_run_id));
        }
        if let Some(outcome) = row.outcome.filter(|&outcome| outcome != "ok") {
            self.audit.bad_ends.push(BadEnd {
                marker,
                run: key(row.run_id),
                is_sub_agent: row.parent_run_id.is_some(),
                outcome: outcome.into(),
                error_type: row.error_type.map(Into::into),
            });
        }
        let declared = [
            row.tool_calls
                .filter(|_| self.counted != Counted::ModelCalls),
            row.model_calls
                .filter(|_| self.counted != Counted::ToolCalls),
        ];
        self.book(row, |account| {
            account.has_marker = true;
            for (sum, more) in account.declared.iter_mut().zip(declared) {
                *sum = sum.saturating_add(more.unwrap_or(0));
            }
        });
    }

    fn add_alert(&mut self, row: &Brief<'_>, line: Line<'_>) {
        let whose = row
            .run_id
            .map_or("the calls outside any run".into(), |id| format!("run {id}"));
        let mut text = format!("some evidence of {whose} is missing");
        if let Ok(Some(Row::Alert(alert))) = line.row() {
            text.extend(alert.message.map(|message| format!(": {message}")));
        }
        let (kind, text) = (GapKind::Telemetry, Printable(&text).to_string());
        self.audit.gaps.push(Gap {
            kind,
            text,
            run: key(row.run_id),
        });
    }

    fn book(&mut self, row: &Brief<'_>, change: impl FnOnce(&mut Account)) {
        let Some(run_id) = row.run_id else { return };
        let id = key((row.run_id, row.writer));
        let account = self.accounts.entry(id).or_insert_with(|| Account {
            run_id: run_id.into(),
            names_writer: row.writer.is_some(),
            ..Account::default()
        });
        change(account);
        if account.has_marker && account.rows == account.declared {
            self.accounts.remove(&id);
        }
    }

    pub(crate) fn close(mut self) -> Audit {
        let accounts = std::mem::take(&mut self.accounts).into_values();
        let uncounted =
            accounts.filter_map(|account| self.close_account(&account).then_some(account.run_id));
        let mut uncounted: Vec<Box<str>> = uncounted.collect();
        // Only the ids that are kept need an order.
        let kept = uncounted.len().min(RUN_IDS_KEPT);
        if kept < uncounted.len() {
            uncounted.select_nth_unstable(kept);
        }
        uncounted[..kept].sort_unstable();
        uncounted.iter().for_each(|id| self.audit.count_run(id));

        let mut audit = self.audit;
        let servers = self.servers.close(&mut audit.gaps);
        for (marker, start) in self.unended {
            if !servers.cleared.contains_key(&marker) {
                let proxy = start
                    .server
                    .as_ref()
                    .map(|name| format!(" by the proxy of {name}"));
                let what = format!("was never ended{}", proxy.unwrap_or_default());
                audit.add_gap(GapKind::NeverEnded, &start.run_id, &what);
                audit.unended.push(start);
            }
        }
        audit
            .bad_ends
            .retain(|end| !servers.cleared.contains_key(&end.marker));
        let counted = audit.bad_ends.iter().filter(|end| !end.is_sub_agent);
        let runs = counted
            .map(|end| end.run)
            .filter(|run| !self.idle_proxies.contains(run));
        let runs: HashSet<u64> = runs.collect();
        audit.ended_badly = runs.len();
        audit.ended_before_any_call = runs
            .iter()
            .filter(|&&run| !self.worked.contains(run))
            .count();
        audit.add_open_calls(self.open_model_calls.into_values(), "model call");
        audit.add_open_calls(self.open_tool_calls.into_values(), "tool call");
        audit.gaps.sort();
        audit.gaps.dedup();
        Audit { servers, ..audit }
    }

    /// Returns whether the account shows a run that has not been counted.
    fn close_account(&mut self, account: &Account) -> bool {
        let (run_id, audit) = (&*account.run_id, &mut self.audit);
        let run = key(Some(run_id));
        let counts = account.rows.into_iter().zip(account.declared);
        for ((rows, declared), noun) in counts.zip(["tool call", "model call"]) {
            if rows < declared {
                let what = format!(
                    "declares {}, but the files have {rows}",
                    count(declared, noun)
                );
                audit.add_gap(GapKind::MissingRows, run_id, &what);
            }
        }
        let is_unmarked = !self.seen.contains(run);
        let writes_markers = self.has_markers || (account.names_writer && !account.serves);
        if is_unmarked && account.leads && writes_markers {
            let what = "was never ended, and its start is missing";
            audit.add_gap(GapKind::NeverEnded, run_id, what);
        }
        (is_unmarked && self.unmarked.insert(run)) || self.idle_proxies.remove(&run)
    }
}
