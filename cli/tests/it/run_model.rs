//! What every command takes a run to be: its sub-agents, evaluations and attributes.

use serde_json::{Value, json};
use turnscope::events::{Kind, Tree};

use crate::support::events::{Events, Folder, column};

fn listed(folder: &Folder, options: &str, key: &str) -> Value {
    column(&folder.json(&format!("tree --list {options}"))["runs"], key)
}

#[test]
fn sub_agents_belong_to_their_run_at_any_depth() {
    for depth in [200_usize, 5000] {
        let mut events = Events::default();
        for level in 0..depth {
            let parent = level.checked_sub(1).map(|above| format!("r{above}"));
            let failures = usize::from(level >= depth / 2);
            events.start(&format!("r{level}"), json!({"parent_run_id": parent}));
            events
                .model(json!({}))
                .calls(1 - failures, failures)
                .end(json!({}));
        }
        let folder = Folder::with(events);
        for command in ["gate", "gate --last", "gate --run r0"] {
            folder
                .run(command)
                .expect(1, &format!("({}/{depth})\njudged 1 run", depth / 2));
        }
        assert_eq!(listed(&folder, "", "calls"), json!([depth]));
        let runs = &folder.json("usage --last")["runs"];
        assert_eq!(column(runs, "root_run_id"), json!(vec!["r0"; depth]));
        assert_eq!(
            folder.run("tree").stdout.matches("agent.run").count(),
            depth
        );
    }
}

#[test]
fn the_library_and_the_commands_agree_on_whose_child_a_run_is() {
    for seed in 0..20 {
        let (mut random, mut events) = (fastrand::Rng::with_seed(seed), Events::default());
        for number in 0..12 {
            // Any run may be named: a later one, itself, or one that is not there.
            let parent = (random.u8(..4) > 0).then(|| format!("r{}", random.u8(..13)));
            let inside = format!("{:016x}", random.u8(1..24));
            let keys = json!({"parent_run_id": parent, "parent_span_id": inside});
            events
                .start(&format!("r{number}"), keys)
                .calls(1, 0)
                .end(json!({}));
        }
        random.shuffle(&mut events.rows);
        let tree = Tree::parse(events.to_string().as_bytes()).unwrap();
        let calls = |run: &turnscope::events::Run| {
            run.nodes()
                .filter(|node| node.kind == Kind::ToolCall)
                .count()
        };
        let mut library: Vec<_> = tree
            .runs
            .iter()
            .map(|run| (run.id.clone().unwrap(), calls(run)))
            .collect();
        let runs = &Folder::with(events).json("tree --list")["runs"];
        let run = |run: &Value| {
            (
                run["run_id"].as_str().unwrap().to_owned(),
                run["calls"].as_u64().unwrap() as usize,
            )
        };
        let mut command: Vec<_> = runs.as_array().unwrap().iter().map(run).collect();
        library.sort();
        command.sort();
        assert_eq!(library, command, "seed {seed}");
    }
}

#[test]
fn a_run_fails_by_its_end_or_any_evaluation_but_not_by_a_tool_error() {
    let mut events = Events::default();
    events
        .start("recovered", json!({}))
        .calls(1, 1)
        .end(json!({}));
    events
        .start("crashed", json!({}))
        .end(json!({"outcome": "crash"}));
    events
        .start("old", json!({}))
        .end(json!({"eval_verdict": "FAIL"}));
    events
        .start("then-passed", json!({}))
        .end(json!({"eval_verdict": "pass"}));
    events.start("killed", json!({})).calls(1, 0);
    for (run, verdict) in [
        ("then-passed", "Fail"),
        ("then-passed", "pass"),
        ("elsewhere", "fail"),
    ] {
        let a_day_later = 1_800_086_400_000_000_u64;
        events.rows.push(json!({"schema": "evals.v1", "run_id": run, "verdict": verdict, "start_us": a_day_later}));
    }
    let folder = Folder::with(events);
    assert_eq!(
        listed(&folder, "", "failed"),
        json!([false, true, true, true, true])
    );
    assert_eq!(
        listed(&folder, "--run then-passed", "latency_ms"),
        json!([0.0])
    );
}

#[test]
fn where_picks_runs_by_their_attributes() {
    let mut events = Events::default();
    events
        .start("a", json!({"attributes": {"case": "refund", "shard": 1}}))
        .end(json!({}));
    events.start("b", json!({"attributes": {"case": "unset"}}));
    events
        .calls(0, 1)
        .end(json!({"attributes": {"case": "x=é", "shard": "1"}}));
    events.start("c", json!({})).end(json!({}));
    events
        .start(
            "sub",
            json!({"parent_run_id": "c", "attributes": {"case": "inner"}}),
        )
        .end(json!({}));
    let folder = Folder::with(events);
    for (options, expected) in [
        ("--where case=refund", json!(["a"])),
        ("--where case=x=é", json!(["b"])),
        ("--where case=unset", json!([])),
        ("--where shard=1", json!(["a", "b"])),
        ("--where shard=1 --where case=refund", json!(["a"])),
        (
            "--where case=inner --where case=refund",
            json!(["a", "sub"]),
        ),
    ] {
        assert_eq!(listed(&folder, options, "run_id"), expected, "{options}");
    }
    folder.run("gate --where shard=1").expect(1, "(1/1)");
    folder
        .run("gate --where case=none")
        .expect(2, "under --where case=none");
    folder.run("gate --where case").expect(2, "write it like");
}

#[test]
fn last_takes_a_number_and_leaves_a_files_name_alone() {
    let folder = Folder::with(Events::random(1, 4));
    for (options, expected) in [
        ("--last 2", json!(["run-2", "run-3"])),
        ("--last 2 events.jsonl", json!(["run-2", "run-3"])),
        ("--last events.jsonl", json!(["run-3"])),
    ] {
        assert_eq!(listed(&folder, options, "run_id"), expected, "{options}");
    }
    folder.run("tree --last -- 2").expect(2, "cannot read 2");
    folder.run("tree --last 0").expect(2, "--last");
}

#[test]
fn the_pause_before_a_run_is_resumed_is_not_its_time() {
    let mut events = Events::default();
    events
        .start("r1", json!({"server": "files", "writer": "p"}))
        .at(3100)
        .end(json!({}));
    events
        .at(0)
        .start("r1", json!({}))
        .model(json!({}))
        .end(json!({}));
    events
        .at(3000)
        .start("r1", json!({"writer": "later"}))
        .model(json!({}))
        .end(json!({}));
    let folder = Folder::with(events);
    assert_eq!(listed(&folder, "", "latency_ms"), json!([200.0]));
    folder.run("tree").expect(
        0,
        "Time: model 200 ms (100%); apart from 2.90 s waiting to be resumed",
    );
    folder.run("check --max-time 201ms").expect(0, "pass");
    folder
        .run("check --max-time 199ms")
        .expect(1, "the longest took 200 ms");
}

#[test]
fn a_proxys_run_with_no_call_counts_only_if_it_failed() {
    let mut events = Events::default();
    events.start("r1", json!({})).calls(1, 0).end(json!({}));
    Folder::with(events.proxy("idle").end(json!({})))
        .run("check")
        .expect(0, "pass");
    let folder = Folder::with(events.proxy("killed"));
    folder.run("check").expect(1, "1 of 2 runs");
    folder
        .run("report --format html")
        .expect(0, "1 of 2 runs failed");
}

#[test]
fn a_tree_is_whole_wherever_its_rows_lie_in_large_files() {
    let mut events = Events::random(7, 600);
    events
        .start("late", json!({"parent_run_id": "run-300"}))
        .calls(1, 0)
        .end(json!({}));
    let folder = Folder::with(&events);
    folder.write(
        "more.jsonl",
        json!({"schema": "evals.v1", "run_id": "run-5", "name": "judge"}).to_string(),
    );
    let all = &folder.json("tree --all events.jsonl more.jsonl")["runs"];
    for number in [0, 5, 300, 599] {
        let one =
            &folder.json(&format!("tree --run run-{number} events.jsonl more.jsonl"))["runs"][0];
        assert_eq!(one, &all[number]);
    }
}
