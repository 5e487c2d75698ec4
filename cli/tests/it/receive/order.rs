//! Under `run`, each call gets its agent and turn whenever it arrives, or the run gets a gap.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::otlp::*;
use super::timed::receive;
use super::traced::{Traced, marker, rows};
use crate::support::events::Folder;
use crate::support::proxy::eventually;

/// Where a call belongs. Each agent has a name of its own.
struct Expected {
    agent: String,
    caller: Option<String>,
    turn: u64,
}

/// Agents made at random, with wrappers, sub-agents, tools in the background and conversations.
struct Program {
    random: Rng,
    /// Each span, with its end in milliseconds.
    spans: Vec<(u64, Value)>,
    /// By the call's input tokens or tool name, which is its span's id.
    calls: HashMap<String, Expected>,
    /// The name and the span of each agent that failed.
    failures: Vec<(String, u64)>,
    /// Among the outermost agents.
    last_start: u64,
    last_failure: Option<u64>,
    next_id: u64,
    now: u64,
    conversation: Option<u8>,
}

impl Program {
    fn new(seed: u64, agents: u64) -> Self {
        let mut program = Self {
            random: Rng::with_seed(seed),
            spans: Vec::new(),
            calls: HashMap::new(),
            failures: Vec::new(),
            last_start: 0,
            last_failure: None,
            next_id: 0,
            now: 0,
            conversation: None,
        };
        for number in 0..agents {
            // It may be at work beside the one before, and in the same conversation.
            program.now -= program.random.u64(..=program.now.min(20_000)) * (number % 2);
            program.conversation = Some(program.random.u8(..4)).filter(|&id| id < 2);
            let invocations = program.conversation.map_or(1, |_| program.random.u8(1..4));
            let mut turn = 0;
            for _ in 0..invocations {
                program.next_id = (program.next_id / 100 + 1) * 100;
                program.agent(&format!("a{number}"), 0, None, &mut turn);
            }
        }
        program.spans.sort_by_key(|&(end, _)| end);
        program
    }

    fn begin(&mut self) -> (u64, u64) {
        (self.next_id, self.now) = (self.next_id + 1, self.now + 1);
        (self.next_id, self.now)
    }

    /// Lets some time pass, often enough for spans to settle.
    fn work(&mut self) -> u64 {
        self.now += [1, 300, 2500][self.random.usize(..3)];
        self.now
    }

    fn add(&mut self, end: u64, span: Value) {
        let conversation = self.conversation.map(|id| format!("c{id}"));
        let keys = conversation.map_or(json!({}), |id| json!({"gen_ai.conversation.id": id}));
        self.spans.push((end, with(span, keys)));
    }

    fn agent(&mut self, name: &str, parent: u64, caller: Option<&str>, turn: &mut u64) {
        let (own, start) = self.begin();
        let is_outermost = parent == 0;
        if is_outermost && self.random.u8(..4) == 0 {
            // Its calls are the first of the trace, so it may be taken for the main agent.
            self.agent(&format!("w{own}"), own, None, &mut 0);
        }
        for _ in 0..self.random.u8(1..4) {
            let step = self.random.bool().then(|| self.begin());
            let parent = step.map_or(own, |(id, _)| id);
            let (model, start) = self.begin();
            let end = self.work();
            self.add(end, chat(model, (model, parent), (start, end)));
            let mut calls = vec![model];
            for _ in 0..self.random.u8(..3) {
                let (id, start) = self.begin();
                let end = match self.random.u8(..5) {
                    0 if is_outermost && id % 100 < 60 => {
                        self.agent(&format!("s{id}"), id, Some(name), &mut 0);
                        self.work()
                    }
                    1 => start + self.random.u64(..20_000),
                    _ => self.work(),
                };
                self.add(end, tool(&id.to_string(), (id, parent), (start, end)));
                calls.push(id);
            }
            for id in calls {
                let expected = Expected {
                    agent: name.into(),
                    caller: caller.map(Into::into),
                    turn: *turn,
                };
                self.calls.insert(id.to_string(), expected);
            }
            *turn += 1;
            if let Some((id, start)) = step {
                let end = self.work();
                self.add(end, span("step", (id, own), (start, end), json!({})));
            }
        }
        let end = self.work();
        let mut span = agent(name, (own, parent), (start, end));
        if own % 3 == 0 {
            span = with(span, json!({"error.type": format!("e{own}")}));
            self.failures.push((name.into(), own));
        }
        if is_outermost {
            self.last_start = self.last_start.max(start);
            self.last_failure = self.last_failure.max((own % 3 == 0).then_some(end));
        }
        self.add(end, span);
    }

    /// What is wrong with the rows. The command's run has the command's name, whichever agent has it.
    fn faults(&self, folder: &Folder) -> Vec<String> {
        let markers = rows(folder, "runs.v1");
        let runs: HashMap<_, _> = markers.iter().map(|row| (&row["run_id"], row)).collect();
        let calls = [rows(folder, "model_call"), rows(folder, "events.v1")].concat();
        assert_eq!(calls.len(), self.calls.len());
        let (mut faults, mut pairs) = (Vec::new(), HashSet::new());
        for row in &calls {
            let id = (row["tool"].as_str()).map_or(row["input_tokens"].to_string(), String::from);
            let (expected, run) = (&self.calls[&id], runs[&row["run_id"]]);
            let is_named = |run: &Value, name: &str| run["agent"] == name || run["agent"] == "sh";
            let caller = runs.get(&run["parent_run_id"]);
            let has_caller = (expected.caller.as_ref())
                .is_none_or(|name| caller.is_some_and(|run| is_named(run, name)));
            if row["turn"] != expected.turn || !is_named(run, &expected.agent) || !has_caller {
                let (agent, turn) = (&expected.agent, expected.turn);
                let found = format!("{} in turn {}", run["agent"], row["turn"]);
                faults.push(format!("{id} is of {agent} in turn {turn}, not of {found}"));
            }
            pairs.insert((&expected.agent, &row["run_id"]));
        }
        let agents: HashSet<_> = pairs.iter().map(|&(agent, _)| agent).collect();
        let runs: HashSet<_> = pairs.iter().map(|&(_, run)| run).collect();
        if (agents.len(), runs.len()) != (pairs.len(), pairs.len()) {
            faults.push(format!("agents and runs do not match: {pairs:?}"));
        }
        if (self.last_failure >= Some(self.last_start)) != (marker(folder)["outcome"] == "error") {
            faults.push("the run does not end as its last agents do".into());
        }
        for (name, id) in &self.failures {
            let is_its = |row: &Value| row["agent"] == **name || row["agent"] == "sh";
            let shows = |row: &Value| is_its(row) && row["error_type"] == format!("e{id}");
            if !markers.iter().any(shows) {
                faults.push(format!("the failure {id} of {name} has no row"));
            }
        }
        faults
    }
}

fn assert_exact(program: &Program, folder: &Folder, seed: u64) {
    assert_eq!(rows(folder, "alerts.v1").first(), None, "seed {seed}");
    assert_eq!(program.faults(folder).first(), None, "seed {seed}");
}

#[test]
fn spans_that_come_as_they_end_are_placed_rightly_however_long_each_takes() {
    for seed in 0..60 {
        let program = Program::new(seed, 4);
        assert_exact(&program, &receive("framework", program.spans.clone()), seed);
    }
}

#[test]
fn spans_that_come_at_random_for_ten_seconds_are_placed_rightly() {
    let mut program = Program::new(0, 100);
    let spans = program.spans.drain(..);
    let spans = spans.map(|(_, span)| (program.random.u64(..10_000), span));
    let folder = receive("framework", spans.collect());
    assert_exact(&program, &folder, 0);
}

#[test]
fn spans_that_are_held_up_are_placed_rightly_or_leave_a_gap() {
    let (mut gaps, mut needless_gaps) = (0, 0);
    for seed in 0..200 {
        let mut program = Program::new(seed, 2);
        let (mut spans, longest) = (program.spans.clone(), [2000, 30_000][seed as usize % 2]);
        for (arrival, _) in &mut spans {
            *arrival += program.random.u64(..longest) * u64::from(program.random.u8(..8) == 0);
        }
        let folder = receive("framework", spans);
        if rows(&folder, "telemetry_gap").is_empty() {
            assert_exact(&program, &folder, seed);
        } else {
            gaps += 1;
            needless_gaps += u64::from(program.faults(&folder).is_empty());
        }
    }
    assert!(needless_gaps * 10 < gaps, "{needless_gaps} of {gaps}");
}

#[test]
fn a_branch_that_ends_long_after_the_calls_of_another_is_no_gap() {
    let folder = receive(
        "framework",
        vec![
            (1, chat(1, (2, 1), (0, 1))),
            (3, tool("plan", (3, 1), (2, 3))),
            (6, chat(2, (5, 4), (5, 6))),
            (8, chat(3, (6, 1), (7, 8))),
            (9000, tool("slow", (7, 4), (9, 9000))),
            (9001, span("branch", (4, 1), (4, 9001), json!({}))),
            (9002, agent("planner", (1, 0), (0, 9002))),
        ],
    );
    folder.run("check --max-turns 3").expect(0, "");
}

#[test]
fn a_baseline_has_the_same_turns_whichever_agent_has_the_commands_run() {
    let spans = [
        (1, chat(1, (3, 2), (0, 1))),
        (3, tool("look", (4, 2), (2, 3))),
        (5000, chat(2, (5, 2), (4, 5000))),
        (5001, agent("worker", (2, 1), (0, 5001))),
        (5003, chat(3, (6, 1), (5002, 5003))),
        (5004, agent("supervisor", (1, 0), (0, 5004))),
    ];
    let slow = receive("framework", spans.to_vec());
    let quick = receive("framework", spans.map(|(_, span)| (0, span)).into());
    assert_eq!(
        [&slow, &quick].map(|run| marker(run)["turns"].clone()),
        [2, 1]
    );
    let diff = slow.pipe(&quick.read("events.jsonl"), "diff - events.jsonl");
    let turns = diff.stdout.lines().find(|line| line.starts_with("turns"));
    let turns = Vec::from_iter(turns.unwrap().split_whitespace().take(3));
    assert_eq!(turns, ["turns", "3", "3"]);
}

#[test]
fn a_shuffled_burst_of_thousands_of_spans_is_placed_rightly() {
    let mut program = Program::new(1, 200);
    program.random.shuffle(&mut program.spans);
    let spans: Vec<_> = program.spans.drain(..).map(|(_, span)| span).collect();
    let mut traced = Traced::start();
    for batch in spans.chunks(97) {
        traced.spans(batch);
    }
    traced.exit(0).expect(0, "turnscope: run ");
    assert_exact(&program, &traced.folder, 1);
}

#[test]
fn a_model_call_that_comes_after_the_rows_of_later_calls_is_a_gap() {
    let spans = small_run();
    let mut traced = Traced::start();
    traced.spans(&spans[1..4]);
    eventually(|| rows(&traced.folder, "model_call").pop());
    traced.spans(&[spans[0].clone(), spans[4].clone()]);
    let ran = traced.exit(0);
    ran.expect(0, "2 model calls").expect(0, "out of order");
    traced.folder.run("check").expect(2, "out of order");
}

#[test]
fn a_failure_that_comes_after_its_calls_row_is_a_gap() {
    let call = tool("read", (2, 1), (2, 9));
    let spans = |inner: Value| {
        vec![
            (0, call.clone()),
            (0, agent("a", (1, 0), (0, 10))),
            (5000, inner),
        ]
    };
    let inner = tool("read", (3, 2), (3, 8));
    receive("framework", spans(inner.clone()))
        .run("gate")
        .expect(0, "");
    receive("framework", spans(failed(inner, "")))
        .run("gate")
        .expect(2, "out of order");
}
