//! Checks rows against run markers, and holds only the runs that do not add up yet.

use foldhash::HashMap;
use turnscope::events::{Printable, Side};

use crate::output::count;
use crate::read::{Brief, Seen, What, key};

const RUN_IDS_KEPT: usize = 100;
const GAPS_SHOWN: usize = 10;

/// Which of a marker's counts is checked.
#[derive(Clone, Copy)]
pub(crate) enum Counted {
    ToolCalls,
    ModelCalls,
}

pub(crate) struct Ledger {
    counted: Counted,
    seen: Seen,
    /// By run and writer.
    accounts: HashMap<u64, Account>,
    /// The starts that await their ends, with the run's id and the server, if it is a proxy's.
    unended: HashMap<u64, (Box<str>, Option<Box<str>>)>,
    has_markers: bool,
    pub(crate) any_completed: bool,
    /// How many runs there are, sub-agents apart.
    pub(crate) runs: usize,
    /// The first of their ids.
    pub(crate) run_ids: Vec<String>,
}

struct Account {
    run_id: Box<str>,
    rows: u64,
    declared: u64,
    /// A harness writes markers; a server does not.
    from_harness: bool,
}

impl Ledger {
    pub(crate) fn new(counted: Counted) -> Self {
        Self {
            counted,
            seen: Seen::default(),
            accounts: HashMap::default(),
            unended: HashMap::default(),
            has_markers: false,
            any_completed: false,
            runs: 0,
            run_ids: Vec::new(),
        }
    }

    /// Takes a row of the kind that is counted.
    pub(crate) fn add_row(&mut self, row: &Brief<'_>) {
        self.book(row, |account| {
            account.rows += 1;
            account.from_harness |= row.what != What::Call || row.side() == Some(Side::Client);
        });
    }

    /// Takes a run's start or end.
    pub(crate) fn add_marker(&mut self, row: &Brief<'_>) {
        let span = (row.run_id, row.span_id.or(row.writer));
        let start = key(span);
        if row.what == What::RunStart {
            if !self.seen.contains(start) {
                let run_id = row.run_id.unwrap_or_default().into();
                self.unended
                    .insert(start, (run_id, row.server.map(Into::into)));
            }
        } else if self.seen.insert(start) {
            self.unended.remove(&start);
            self.any_completed = true;
            let declared = match self.counted {
                Counted::ToolCalls => row.tool_calls,
                Counted::ModelCalls => row.model_calls,
            };
            self.book(row, |account| {
                account.declared = account.declared.saturating_add(declared.unwrap_or(0));
            });
        }
        self.has_markers = true;
        if let Some(id) = row.run_id
            && self.seen.insert(key(id))
            && row.parent_run_id.is_none()
        {
            self.count_run(id);
        }
    }

    fn book(&mut self, row: &Brief<'_>, change: impl FnOnce(&mut Account)) {
        let Some(run_id) = row.run_id else { return };
        let id = key((run_id, row.writer));
        let account = self.accounts.entry(id).or_insert_with(|| Account {
            run_id: run_id.into(),
            rows: 0,
            declared: 0,
            from_harness: false,
        });
        change(account);
        if account.rows == account.declared {
            self.accounts.remove(&id);
        }
    }

    fn count_run(&mut self, id: &str) {
        self.runs += 1;
        if self.run_ids.len() < RUN_IDS_KEPT {
            self.run_ids.push(id.to_owned());
        }
    }

    /// Says, in words, what is missing.
    pub(crate) fn close(&mut self) -> Vec<String> {
        let mut gaps = Vec::new();
        for (run_id, server) in self.unended.values() {
            let writer = server.as_deref().map(Printable);
            let writer = writer.map(|server| format!(" by the proxy of {server}"));
            let (run, writer) = (Printable(run_id), writer.unwrap_or_default());
            gaps.push(format!("run {run} was never ended{writer}"));
        }
        let mut accounts: Vec<Account> =
            self.accounts.drain().map(|(_, account)| account).collect();
        accounts.sort_unstable_by(|a, b| a.run_id.cmp(&b.run_id));
        for account in accounts {
            let run = Printable(&account.run_id);
            if account.rows < account.declared {
                let noun = match self.counted {
                    Counted::ToolCalls => "tool call",
                    Counted::ModelCalls => "model call",
                };
                let (declared, rows) = (count(account.declared, noun), account.rows);
                gaps.push(format!(
                    "run {run} declares {declared}, but the files have {rows}"
                ));
            } else if self.seen.insert(key(&*account.run_id)) {
                if self.has_markers && account.from_harness {
                    gaps.push(format!(
                        "run {run} was never ended, and its start is missing"
                    ));
                }
                self.count_run(&account.run_id);
            }
        }
        gaps.sort();
        if gaps.len() > GAPS_SHOWN {
            let more = gaps.split_off(GAPS_SHOWN).len();
            gaps.push(count(more, "more incomplete run"));
        }
        gaps
    }
}
