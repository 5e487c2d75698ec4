//! `turnscope check --baseline`.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::events::{Events, Folder, Ran, column};

const CHECK: &str = "check --baseline main.jsonl";

/// Keys to put over those of a usual run's rows.
#[derive(Clone, Default)]
struct Build {
    start: Value,
    model: Value,
    read: Value,
    end: Value,
    more_turns: u32,
}

fn over(mut keys: Value, more: &Value) -> Value {
    let more = more.as_object().cloned().unwrap_or_default();
    keys.as_object_mut().unwrap().extend(more);
    keys
}

impl Build {
    fn run(&self, events: &mut Events, id: &str, turns: u32, random: &mut Rng) {
        let start = json!({"prompt_sha": "p", "tool_shas": {"Read": "r", "Grep": "g"}});
        events.start(id, over(start, &self.start));
        for turn in 0..turns + self.more_turns {
            let model = json!({
                "provider": "openai", "model": "gpt-4o", "latency_ms": random.u32(400..600),
                "input_tokens": random.u32(3800..4200), "cached_tokens": 3000,
            });
            events.model(over(model, &self.model));
            let read = json!({"latency_ms": random.u32(5..50), "label": (['a', 'b'][turn as usize % 2]), "bytes_out": random.u32(100..900)});
            events.call("Read", over(read, &self.read));
            events.call("Grep", json!({"bytes_in": 50 * (turn % 2)}));
        }
        let end = json!({"eval_name": "correct", "eval_score": 0.8 + random.f64() / 5.0, "eval_verdict": "pass"});
        events.end(over(end, &self.end));
    }

    fn runs(&self, runs: u32, seed: u64) -> Events {
        let (mut events, mut random) = (Events::default(), Rng::with_seed(seed));
        (0..runs).for_each(|nth| {
            self.run(
                &mut events,
                &format!("r{seed}-{nth}"),
                4 + nth % 2,
                &mut random,
            )
        });
        events
    }

    /// A folder with this build's runs, and as many of the usual build's in main.jsonl.
    fn beside_main(&self, runs: u32) -> Folder {
        beside(&Self::default().runs(runs, 1), &self.runs(runs, 2))
    }
}

fn beside(main: &Events, branch: &Events) -> Folder {
    let folder = Folder::with(branch);
    folder.write("main.jsonl", main.to_string());
    folder
}

fn build(change: impl FnOnce(&mut Build)) -> Build {
    let mut build = Build::default();
    change(&mut build);
    build
}

fn worse(report: &Value) -> Vec<&str> {
    let figures = report["comparison"]["figures"].as_array().unwrap().iter();
    let worse = figures.filter(|figure| figure["verdict"] == "worse");
    worse
        .map(|figure| figure["name"].as_str().unwrap())
        .collect()
}

#[test]
fn the_first_three_lines_say_what_got_worse_why_and_what_to_open() {
    let folder = build(|build| build.read = json!({"latency_ms": 900})).beside_main(10);
    let ran = folder.run(CHECK);
    let lines: Vec<&str> = ran.expect(1, "WORSE").stdout.lines().collect();
    assert!(
        lines[0].starts_with("fail: worse than the baseline: time 2."),
        "{lines:?}"
    );
    assert!(
        lines[1].starts_with("why: the time of a call to Read rose from 2"),
        "{lines:?}"
    );
    assert!(lines[1].ends_with(" to 900 ms"), "{lines:?}");
    let open = lines[2].strip_prefix("open: turnscope ").unwrap();
    folder.run(open).expect(0, "by tool: Read");
    folder
        .run(&format!("{CHECK} --ignore time"))
        .expect(0, "pass: no figure is worse");
    folder
        .run(&format!("{CHECK} --ignore tmie"))
        .expect(2, "there is no figure \"tmie\"");
    folder
        .run("diff main.jsonl events.jsonl")
        .expect(0, lines[1]);
    assert_eq!(
        folder.json("diff main.jsonl events.jsonl")["comparison"],
        folder.json(CHECK)["comparison"]
    );
}

#[test]
fn each_figure_is_judged_on_its_own_and_its_cause_is_named() {
    type Change = fn(&mut Build);
    let plants: [(Change, &[&str], &str, Value); 11] = [
        (
            |b| b.end = json!({"eval_verdict": "fail"}),
            &["failed_runs"],
            "evaluation",
            json!("correct"),
        ),
        (
            |b| b.end = json!({"eval_score": 0.6}),
            &["evaluation:correct"],
            "evaluation",
            json!("correct"),
        ),
        (
            |b| b.end = json!({"outcome": "crash"}),
            &["failed_runs"],
            "ending",
            Value::Null,
        ),
        (
            |b| b.read = json!({"error_channel": "protocol"}),
            &["errors"],
            "tool_errors",
            json!("Read"),
        ),
        (
            |b| b.read = json!({"args_hash": "a"}),
            &["repeats"],
            "repeats",
            json!("Read"),
        ),
        (
            |b| b.model = json!({"latency_ms": 2000}),
            &["latency_ms"],
            "slow_model",
            Value::Null,
        ),
        (
            |b| b.model = json!({"cached_tokens": null}),
            &["cache_share", "cost"],
            "cache",
            Value::Null,
        ),
        (
            |b| b.model = json!({"output_tokens": 4000}),
            &["tokens", "cost"],
            "long_replies",
            Value::Null,
        ),
        (
            |b| b.model = json!({"model": "o1"}),
            &["cost"],
            "model",
            json!("o1"),
        ),
        (
            |b| b.model = json!({"input_tokens": 8000, "cached_tokens": 7000}),
            &["tokens", "cost"],
            "prompt",
            Value::Null,
        ),
        (
            |b| b.more_turns = 4,
            &["turns", "latency_ms", "tokens", "cost"],
            "more_calls",
            json!("Grep"),
        ),
    ];
    for (change, figures, kind, subject) in plants {
        let report = build(change).beside_main(10).json(CHECK);
        let cause = &report["comparison"]["causes"][0];
        assert_eq!(
            (&*worse(&report), &cause["kind"], &cause["subject"]),
            (figures, &json!(kind), &subject),
            "{}",
            report["comparison"]["causes"]
        );
        assert!(cause["run_id"].as_str().unwrap().starts_with("r2-"));
    }
}

#[test]
fn a_sure_but_small_change_and_a_change_for_the_better_both_pass() {
    let with_input = |tokens: u32| {
        let mut events = Events::default();
        for nth in 0..50 {
            events.start(&format!("r{nth}"), json!({}));
            events
                .model(json!({"input_tokens": tokens + nth}))
                .end(json!({}));
        }
        events
    };
    for (tokens, status, words) in [(1100, 0, "same"), (1150, 1, "WORSE"), (500, 0, "better")] {
        let ran = beside(&with_input(1000), &with_input(tokens)).run(CHECK);
        let row = ran
            .expect(status, "")
            .stdout
            .lines()
            .find(|line| line.starts_with("tokens"));
        assert!(row.unwrap().ends_with(words), "{}", ran.stdout);
    }
}

#[test]
fn too_few_runs_are_neither_a_pass_nor_a_failure() {
    let wrong = build(|build| build.end = json!({"eval_verdict": "fail"}));
    let ran = wrong.beside_main(2).run(CHECK);
    ran.expect(2, "could not judge: too few runs to tell (2 runs against 2; it takes 5 a side) about failed runs 0% → 100%");
    Build::default()
        .beside_main(4)
        .run(CHECK)
        .expect(2, "too few runs to tell");
    Build::default().beside_main(5).run(CHECK).expect(0, "pass");
    wrong
        .beside_main(5)
        .run(CHECK)
        .expect(1, "failed runs 0% → 100%");
    let ran = wrong.beside_main(2).run(&format!("{CHECK} --max-failed 0"));
    ran.expect(1, "fail: 2 of 2 runs failed");
}

#[test]
fn one_failed_run_in_ten_is_within_chance_and_is_said_to_be() {
    let mut branch = Build::default().runs(10, 2);
    branch.rows.pop();
    let ran = beside(&Build::default().runs(10, 1), &branch).run(CHECK);
    ran.expect(0, "beyond chance (10 runs against 10; 1 failed, against 0)");
    ran.expect(0, "within chance");
    ran.expect(0, "Left out of after: 1 unfinished run");
}

#[test]
fn an_outlier_in_the_baseline_hides_nothing() {
    let mut main = Build::default().runs(10, 1);
    let slow = build(|build| build.read = json!({"latency_ms": 600_000}));
    slow.run(&mut main, "slow", 4, &mut Rng::with_seed(3));
    let branch = build(|build| build.read = json!({"latency_ms": 900})).runs(12, 2);
    let ran = beside(&main, &branch).run(CHECK);
    ran.expect(1, "median time")
        .expect(1, "the time of a call to Read rose");
}

#[test]
fn runs_are_paired_by_case_and_cases_of_one_side_are_left_out() {
    let suite = |cases: u32, factor: f64, key: &str| {
        let mut events = Events::default();
        for case in 0..cases {
            events.start(
                &format!("r{case}"),
                json!({"attributes": {key: format!("c{case}")}}),
            );
            let tokens = (f64::from(1000 << case) * factor) as u64;
            events.model(json!({"input_tokens": tokens})).end(json!({}));
        }
        events
    };
    let ran = beside(&suite(10, 1.0, "case"), &suite(10, 1.3, "case")).run(CHECK);
    ran.expect(1, "tokens").expect(1, "--run r9\n");
    beside(&suite(10, 1.0, "other"), &suite(10, 1.3, "other"))
        .run(CHECK)
        .expect(0, "no figure is worse beyond chance");
    let ran = beside(&suite(10, 1.0, "case"), &suite(16, 1.0, "case")).run(CHECK);
    ran.expect(0, "paired in 10 cases");
    ran.expect(
        0,
        "Left out of after: 6 runs whose case the other side lacks; 0 failed",
    );
}

#[test]
fn a_changed_prompt_or_tool_definition_is_named_and_fails_nothing() {
    let changed = json!({"prompt_sha": "q", "tool_shas": {"Read": "r2", "Grep": "g", "Edit": "e"}});
    let folder = build(|build| build.start = changed).beside_main(10);
    let expected = "note: the prompt changed\nnote: the description or schema of Read changed\nnote: the tool list gained Edit\n";
    folder.run(CHECK).expect(0, expected);
    let ran = folder.run(&format!("{CHECK} --forbid tool_changed"));
    ran.expect(1, "fail: the description or schema of Read changed");
    assert_eq!(
        Build::default().beside_main(10).json(CHECK)["comparison"]["changes"],
        json!([])
    );
}

#[test]
fn a_figure_that_only_the_baseline_has_is_no_pass() {
    let unjudged = json!({"eval_name": null, "eval_score": null, "eval_verdict": null});
    let folder = build(|build| build.end = unjudged).beside_main(10);
    folder
        .run(CHECK)
        .expect(2, "add --ignore evaluation:correct");
    folder
        .run(&format!("{CHECK} --ignore evaluation:correct"))
        .expect(0, "pass");
}

#[test]
fn a_proxys_files_are_judged_by_calls_and_result_sizes() {
    let sessions = |calls: usize, bytes: u32| {
        let mut events = Events::default();
        for nth in 0..8 {
            events.start(&format!("r{nth}"), json!({"server": "files"}));
            (0..calls).for_each(|_| {
                _ = events.call("Read", json!({"side": "proxy", "bytes_out": bytes}))
            });
            events.end(json!({}));
        }
        events
    };
    let report = beside(&sessions(3, 30), &sessions(3, 90_000)).json(CHECK);
    assert_eq!(worse(&report), ["result_bytes"]);
    assert_eq!(
        column(&report["comparison"]["causes"], "kind"),
        json!(["large_result"])
    );
    assert_eq!(
        worse(&beside(&sessions(3, 30), &sessions(6, 30)).json(CHECK)),
        ["calls"]
    );
}

#[test]
fn the_result_is_the_same_each_time_and_in_any_order_of_rows() {
    let (main, mut branch) = (
        Build::default().runs(20, 1),
        build(|b| b.more_turns = 1).runs(20, 2),
    );
    let report = |branch: &Events| {
        let Ran { status, stdout, .. } =
            beside(&main, branch).run(&format!("{CHECK} --format json"));
        (status, stdout)
    };
    let first = report(&branch);
    assert!(first.0 == 1 && first == report(&branch));
    Rng::with_seed(7).shuffle(&mut branch.rows);
    assert_eq!(first, report(&branch));
}

#[test]
fn five_runs_are_too_few_where_very_many_figures_vary() {
    let with_scores = |build: Build, seed| {
        let (mut events, mut random) = (build.runs(5, seed), Rng::with_seed(seed));
        for (run, name) in (0..5).flat_map(|run| (0..12).map(move |name| (run, name))) {
            events.rows.push(json!({
                "schema": "evals.v1", "run_id": format!("r{seed}-{run}"),
                "name": format!("e{name}"), "score": 100.0 + random.f64(),
            }));
        }
        events
    };
    let slow = build(|build| build.read = json!({"latency_ms": 900}));
    let ran = beside(&with_scores(Build::default(), 1), &with_scores(slow, 2)).run(CHECK);
    ran.expect(2, "too few runs to tell (5 runs against 5) about time");
}

#[test]
fn failures_with_no_one_main_reason_are_all_named() {
    let (mut branch, mut random) = (Events::default(), Rng::with_seed(2));
    let ends = [
        json!({"eval_verdict": "fail"}),
        json!({"outcome": "error"}),
        json!({"outcome": "crash"}),
    ];
    for nth in 0..10 {
        let failing = build(|build| build.end = ends[nth % 3].clone());
        failing.run(&mut branch, &format!("r{nth}"), 4, &mut random);
    }
    let why = "why: of 10 failed runs, 4 failed the evaluation correct, 3 ended with crash, 3 ended with error\n";
    beside(&Build::default().runs(10, 1), &branch)
        .run(CHECK)
        .expect(1, why);
}

#[test]
fn the_model_changed_only_if_like_is_compared_with_like() {
    let answered_by =
        |model: &str| build(|build| build.model = json!({"response_model": model})).runs(5, 1);
    let changes = |main: &Events, branch: &Events| {
        column(
            &beside(main, branch).json(CHECK)["comparison"]["changes"],
            "subject",
        )
    };
    let (old, mut branch) = (answered_by("gpt-4o-1"), answered_by("gpt-4o-1"));
    branch.rows[1]["response_model"] = Value::Null;
    assert_eq!(changes(&old, &branch), json!([]));
    assert_eq!(changes(&Build::default().runs(5, 1), &branch), json!([]));
    assert_eq!(changes(&old, &answered_by("gpt-4o-2")), json!(["gpt-4o-2"]));
}

#[test]
fn short_runs_may_take_twice_as_long_on_a_busy_machine() {
    let taking = |ms: u32| {
        let mut events = Events::default();
        for nth in 0..10 {
            events.start(&format!("r{nth}"), json!({}));
            events
                .call("Read", json!({"latency_ms": ms + nth}))
                .end(json!({}));
        }
        events
    };
    for (before, after, status) in [
        (10, 90, 0),
        (10, 200, 1),
        (250, 500, 0),
        (250, 700, 1),
        (2000, 2700, 1),
    ] {
        beside(&taking(before), &taking(after))
            .run(CHECK)
            .expect(status, "time");
    }
}
