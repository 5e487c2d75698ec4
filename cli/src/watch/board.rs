//! The active runs. Rows go in, and events come out.

use std::collections::BTreeMap;
use std::mem;

use foldhash::HashMap;
use serde::Deserialize;
use turnscope::events::{
    AlertRow, CallSide, Clock, EvalRow, Kind, Line, Node, Row, State, TreeBuilder,
};

use super::active::{ActiveRun, EndedRun, Liveness};
use super::event::{Event, Happening, shortened};
use crate::money::{ModelTotals, Prices};
use crate::read::key;
use crate::spans::own_usage;

const MAX_ACTIVE_RUNS: usize = 10_000;
/// The memory for the rows that findings are made from: for one run, and for all.
const BYTES_FOR_A_RUN: usize = 2 << 20;
const BYTES_FOR_ALL_RUNS: usize = 32 << 20;
const ENDED_RUNS_REMEMBERED: usize = 10_000;
/// How long a run whose writer was never seen alive may go without a row.
const GIVE_UP_AFTER_US: u64 = 60_000_000;

/// The runs that ended under `watch`'s eyes, and the model calls that it saw.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) ended: u64,
    pub(super) failed: u64,
    pub(super) models: ModelTotals,
}

pub(super) struct Board<'a> {
    pub(super) prices: &'a Prices,
    /// In the order in which they came.
    pub(super) runs: BTreeMap<u64, ActiveRun>,
    pub(super) totals: Totals,
    pub(super) events: Vec<Event>,
    /// Whether the rows were written before `watch` started.
    pub(super) is_backlog: bool,
    /// For the id of each active run or sub-agent, its place in `runs`.
    places: HashMap<u64, u64>,
    next_place: u64,
    /// The second map is the older, and is dropped when the first is full.
    ended: [HashMap<u64, EndedRun>; 2],
}

impl<'a> Board<'a> {
    pub(super) fn new(prices: &'a Prices) -> Self {
        Self {
            prices,
            runs: BTreeMap::new(),
            totals: Totals::default(),
            events: Vec::new(),
            is_backlog: true,
            places: HashMap::default(),
            next_place: 0,
            ended: Default::default(),
        }
    }

    /// Leaves what happened before `watch` started out of the totals.
    pub(super) fn reset_totals(&mut self) {
        self.totals = Totals::default();
        let ended = self.ended.iter_mut().flat_map(HashMap::values_mut);
        ended.for_each(|run| run.is_counted = false);
    }

    pub(super) fn notice(&mut self, message: &str, now_us: u64) {
        let event = Event::new(Happening::Notice, now_us, None, message);
        self.events.push(event);
    }

    pub(super) fn add(&mut self, line: Line<'_>, now_us: u64) {
        let bytes = line.bytes().unwrap_or_default();
        match line.row() {
            Ok(Some(row)) => {
                let at_us = row.start_us().unwrap_or(now_us);
                match row {
                    Row::Alert(alert) => self.add_alert(&alert, at_us),
                    Row::Eval(evaluation) => self.add_evaluation(&evaluation, at_us),
                    Row::Tool(_) if has_caller(&row) && is_second_side(bytes) => {
                        if let Some(run) = self.run_of(row.run_id()) {
                            run.window.close(&row);
                        }
                    }
                    row => {
                        if let Some(node) = lone_node(row) {
                            self.add_span(node, bytes.len(), now_us);
                        }
                    }
                }
            }
            Ok(None) => {}
            Err(damage) => self.notice(
                &format!("skipped a damaged line: {}", damage.reason),
                now_us,
            ),
        }
    }

    fn run_of(&mut self, id: Option<&str>) -> Option<&mut ActiveRun> {
        self.runs.get_mut(self.places.get(&key(id?))?)
    }

    fn add_alert(&mut self, alert: &AlertRow<'_>, at_us: u64) {
        let kind = alert.kind.as_deref().unwrap_or("unknown");
        let event = Event::new(Happening::Alert, at_us, alert.run_id.as_deref(), kind);
        let message = alert.message.as_deref().unwrap_or_default();
        self.events.push(event.of_kind(kind).with_trouble(message));
    }

    fn add_evaluation(&mut self, evaluation: &EvalRow<'_>, at_us: u64) {
        let (id, failed) = (evaluation.run_id.as_deref(), evaluation.failed());
        let words = evaluation.to_string();
        let title = words.trim_start_matches("evaluation").trim_start();
        let event = Event::new(Happening::Evaluation, at_us, id, title);
        self.events
            .push(event.with_trouble(if failed { "✗" } else { "" }));
        if let Some(run) = self.run_of(id).filter(|run| Some(&*run.id) == id) {
            run.note_evaluation(failed);
        } else if let Some(id) = id.filter(|_| failed) {
            let ended = self
                .ended
                .iter_mut()
                .find_map(|ended| ended.get_mut(&key(id)));
            if let Some(run) = ended {
                self.totals.failed += u64::from(run.is_counted && !run.failed());
                run.failed_evaluation = true;
            }
        }
    }

    fn add_span(&mut self, node: Node, line_bytes: usize, now_us: u64) {
        let mut event = Event::of_span(&node, now_us);
        let has_ended = node.state == State::Ended;
        let usage = own_usage(&node, self.prices);
        self.totals.models.add(&usage);
        if usage.cost().least().is_some() {
            event = event.with_details(&self.prices.show(usage.cost()));
        }
        let place = self.place_of(&node, now_us);
        let share = self.share_of_memory();
        let Some((place, run)) = place.and_then(|at| Some((at, self.runs.get_mut(&at)?))) else {
            return self.events.push(event);
        };

        if node.row.run_id() != Some(&run.id) {
            event.root_run_id = Some(shortened(&run.id));
        }
        run.note(&node);
        run.models.add(&usage);
        run.has_news = true;
        let end_us = node.end_us().unwrap_or(now_us);
        let heard_us = if self.is_backlog {
            end_us.min(now_us)
        } else {
            now_us
        };
        run.last_row_us = run.last_row_us.max(heard_us);
        if run.other_writer.is_none() && !has_caller(&node.row) {
            run.other_writer = node.row.writer().map(str::to_owned);
        }
        let (kind, id) = (node.kind, node.row.run_id().map(key));
        let is_own = node.row.run_id() == Some(&run.id);
        if !has_ended {
            run.has_start |= kind == Kind::Run && is_own;
            // A turn's start says nothing that its first call doesn't.
            if run.window.open(node, line_bytes) && kind != Kind::Turn {
                self.events.push(event);
            }
            return run.window.shrink_to(share);
        }

        if matches!(node.row, Row::Tool(_)) {
            run.calls += 1;
            run.errors += u64::from(node.failure().is_some());
        }
        run.window.close(&node.row);
        run.window.push(node.row, line_bytes);
        run.window.shrink_to(share);
        if kind != Kind::Run {
            return self.events.push(event);
        }
        if is_own {
            // The totals go first, since a goal can fill the rest of a screen's line.
            let details = mem::replace(&mut event.details, run.totals(self.prices));
            event = event.with_details(&details);
        }
        let is_over = run.open_runs().next().is_none() && (is_own || run.has_start);
        if is_over {
            self.finish(place, end_us);
        } else if let Some(sub_agent) = id.filter(|_| !is_own) {
            self.places.remove(&sub_agent);
            self.remember(sub_agent, EndedRun::default());
        }
        self.events.push(event);
    }

    /// The run that `node` belongs to, which is made if it is new. A late row of an ended run has none.
    fn place_of(&mut self, node: &Node, now_us: u64) -> Option<u64> {
        let id = node.row.run_id()?;
        if let Some(&place) = self.places.get(&key(id)) {
            return Some(place);
        }
        let is_start = node.kind == Kind::Run && node.state != State::Ended;
        if !is_start && self.ended.iter().any(|ended| ended.contains_key(&key(id))) {
            return None;
        }
        let parent = match &node.row {
            Row::Run(row) => row.parent_run_id.as_deref(),
            _ => None,
        };
        let place = parent.and_then(|parent| self.places.get(&key(parent)).copied());
        let place = place.unwrap_or_else(|| self.begin(id, now_us));
        let earlier = self
            .ended
            .iter_mut()
            .find_map(|ended| ended.remove(&key(id)));
        if let Some((earlier, run)) =
            earlier.zip(self.runs.get_mut(&place).filter(|run| run.id == id))
        {
            run.resume(&earlier, node.start_us);
            self.totals.ended -= u64::from(earlier.is_counted);
            self.totals.failed -= u64::from(earlier.is_counted && earlier.failed());
        }
        self.places.insert(key(id), place);
        Some(place)
    }

    fn begin(&mut self, id: &str, now_us: u64) -> u64 {
        if self.runs.len() >= MAX_ACTIVE_RUNS {
            let quietest = self.runs.iter().map(|(&at, run)| (run.last_row_us, at));
            let mut quietest: Vec<_> = quietest.collect();
            quietest.sort_unstable();
            for (_, place) in &quietest[..MAX_ACTIVE_RUNS / 10] {
                self.remove(*place);
            }
            let message = format!(
                "more than {MAX_ACTIVE_RUNS} runs are active; the quietest tenth are no longer followed"
            );
            self.notice(&message, now_us);
        }
        self.next_place += 1;
        self.runs.insert(self.next_place, ActiveRun::new(id));
        self.next_place
    }

    fn remove(&mut self, place: u64) -> Option<ActiveRun> {
        let run = self.runs.remove(&place)?;
        let ids = run.open_runs().filter_map(|node| node.row.run_id());
        for id in ids.chain([&*run.id]) {
            self.places.remove(&key(id));
        }
        Some(run)
    }

    fn remember(&mut self, id: u64, run: EndedRun) {
        if self.ended[0].len() >= ENDED_RUNS_REMEMBERED {
            self.ended[1] = mem::take(&mut self.ended[0]);
        }
        self.ended[0].insert(id, run);
    }

    fn share_of_memory(&self) -> usize {
        (BYTES_FOR_ALL_RUNS / self.runs.len().max(1)).min(BYTES_FOR_A_RUN)
    }

    /// Tells a run's last findings, and counts it.
    fn finish(&mut self, place: u64, at_us: u64) {
        let Some(mut run) = self.remove(place) else {
            return;
        };
        for position in run.review(None) {
            let event = Event::of_finding(&run.findings[position], &run.id, at_us);
            self.events.push(event);
        }
        let counts = !run.is_idle_proxy() || run.failed();
        self.totals.ended += u64::from(counts);
        self.totals.failed += u64::from(counts && run.failed());
        // A run that was given up comes back if a row of it does.
        if !run.is_unfinished() {
            self.remember(key(&*run.id), run.ended(at_us, counts));
        }
    }

    /// Tells the findings that have arisen. A call can hang with no new row, so with `also_quiet`
    /// the runs that have none are looked at too.
    pub(super) fn review(&mut self, also_quiet: bool, now_us: u64) {
        let share = self.share_of_memory();
        for run in self.runs.values_mut() {
            run.window.shrink_to(share);
            if run.has_news || (also_quiet && run.current_span().is_some()) {
                for position in run.review(Some(now_us)) {
                    let event = Event::of_finding(&run.findings[position], &run.id, now_us);
                    self.events.push(event);
                }
            }
        }
    }

    /// Gives up the runs whose writers are dead. Call it only when all rows have been read: a run
    /// is given up at the second call that finds it dead, so that its last rows come in between.
    pub(super) fn check_writers(&mut self, is_alive: impl Fn(&str) -> bool, now_us: u64) {
        let (mut answers, mut dead) = (HashMap::default(), Vec::new());
        for (&place, run) in &mut self.runs {
            let mut ask = |writer| {
                *answers
                    .entry(key(writer))
                    .or_insert_with(|| is_alive(writer))
            };
            let has_writer = run.writers().any(&mut ask);
            let quiet_us = now_us.saturating_sub(run.last_row_us);
            match run.liveness {
                // A server outlives its callers' runs, so its life does not keep one with no open span.
                _ if quiet_us > GIVE_UP_AFTER_US && run.window.open_spans().next().is_none() => {
                    dead.push((place, now_us, "no more rows"));
                }
                _ if has_writer => run.liveness = Liveness::Alive,
                Liveness::Alive => run.liveness = Liveness::Gone,
                Liveness::Gone => dead.push((place, now_us, "its process is gone")),
                Liveness::Unknown if quiet_us > GIVE_UP_AFTER_US => {
                    let at_us = if self.is_backlog {
                        run.last_row_us
                    } else {
                        now_us
                    };
                    dead.push((place, at_us, "no sign of its process, and no more rows"));
                }
                Liveness::Unknown => {}
            }
        }
        for (place, at_us, why) in dead {
            let run = &self.runs[&place];
            // A server's file has calls of runs whose starts and ends are in their callers' files.
            if !run.has_start {
                self.remove(place);
                continue;
            }
            let event = self.about(run, Happening::NeverEnded, at_us);
            let is_unfinished = run.is_unfinished();
            self.finish(place, at_us);
            if is_unfinished {
                self.events.push(event.with_trouble(&format!("✗ {why}")));
            }
        }
    }

    /// Tells of the runs that were going when `watch` started.
    pub(super) fn tell_of_running(&mut self, now_us: u64) {
        for run in self
            .runs
            .values()
            .filter(|run| run.liveness == Liveness::Alive)
        {
            let age_us = now_us.saturating_sub(run.start_us.unwrap_or(now_us));
            let age = format!("running for {}", Clock(age_us as f64 / 1e3));
            let event = self.about(run, Happening::Running, now_us);
            self.events.push(event.with_details(&age));
        }
    }

    fn about(&self, run: &ActiveRun, happening: Happening, at_us: u64) -> Event {
        let title = format!("agent.run {}", run.agent);
        Event::new(happening, at_us, Some(&run.id), title.trim_end())
            .of_kind("run")
            .with_details(&run.totals(self.prices))
    }
}

fn lone_node(row: Row<'_>) -> Option<Node> {
    let mut builder = TreeBuilder::default();
    builder.push(row);
    builder.finish().runs.pop()?.roots.pop()
}

fn has_caller(row: &Row<'_>) -> bool {
    let side = CallSide::new(row.side(), row.call_id(), row.span_id());
    side.is_some_and(|side| !side.is_outermost())
}

/// Whether the line of a tool row says that its caller writes the same call to this file.
fn is_second_side(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Tagged {
        schema: String,
    }
    serde_json::from_slice(line).is_ok_and(|Tagged { schema }| schema == "served.v1")
}
