//! Checks rows against run markers, and holds only the runs that do not add up yet.

use foldhash::{HashMap, HashSet};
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
    /// The runs that only proxies have marked, and that have shown no call so far.
    idle_proxies: HashSet<u64>,
    has_markers: bool,
    pub(crate) any_completed: bool,
    /// How many runs there are, sub-agents and idle proxies apart.
    pub(crate) runs: usize,
    /// The first of their ids.
    pub(crate) run_ids: Vec<String>,
}

struct Account {
    run_id: Box<str>,
    rows: u64,
    declared: u64,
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
            accounts: HashMap::default(),
            unended: HashMap::default(),
            idle_proxies: HashSet::default(),
            has_markers: false,
            any_completed: false,
            runs: 0,
            run_ids: Vec::new(),
        }
    }

    /// Takes a row of the kind that is counted.
    pub(crate) fn add_row(&mut self, row: &Brief<'_>) {
        let leads = match row.side() {
            _ if row.what != What::Call => true,
            Some(Side::Client | Side::Proxy) => row.is_outermost(),
            _ => false,
        };
        self.book(row, |account| {
            account.rows += 1;
            account.leads |= leads;
            account.serves |= !leads;
        });
    }

    /// Takes a tool row where model calls are counted: a server's are made inside its calls.
    pub(crate) fn note_call(&mut self, row: &Brief<'_>) {
        if row.side() == Some(Side::Server)
            && let Some(account) = row
                .run_id
                .and_then(|id| self.accounts.get_mut(&key((id, row.writer))))
        {
            account.serves = true;
        }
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
        let Some(id) = row.run_id else { return };
        if self.seen.insert(key(id)) && row.parent_run_id.is_none() {
            self.idle_proxies.insert(key(id));
        }
        let shows_work = row.server.is_none() || row.tool_calls.is_some_and(|calls| calls > 0);
        if shows_work && self.idle_proxies.remove(&key(id)) {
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
            leads: false,
            serves: false,
            names_writer: row.writer.is_some(),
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
            if self.idle_proxies.remove(&key(&*account.run_id)) {
                self.count_run(&account.run_id);
            }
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
                let writes_markers = self.has_markers || (account.names_writer && !account.serves);
                if account.leads && writes_markers {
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
