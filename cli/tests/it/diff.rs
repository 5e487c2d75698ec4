//! `turnscope diff`.

use serde_json::json;

use crate::support::events::{Events, Folder};
use crate::tree::three_runs;

#[test]
fn diff_gives_each_figure_with_the_runs_behind_it() {
    let mut events = three_runs();
    events
        .start("no-usage", json!({"prompt_sha": "aa"}))
        .model(json!({"input_tokens": null}));
    events.calls(2, 0).model(json!({})).end(json!({}));
    let folder = Folder::with(events.start("killed", json!({"prompt_sha": "bb"})));
    let words = "diff events.jsonl events.jsonl --before-sha a --after-sha b";
    let expected = "\
mean for a run  before   after           change           median   runs       verdict
failed runs         0%     50%       +50 points                   3 → 2  too few runs
turns                2       6       +4 (+200%)            2 → 6  3 → 1  too few runs
calls                2       8       +6 (+300%)            2 → 8  3 → 1
tool errors          0       2               +2            0 → 2  3 → 1  too few runs
repeats              0       5               +5            0 → 5  3 → 1  too few runs
result size       60 B   240 B   +180 B (+300%)     60 B → 240 B  3 → 1
time            220 ms  700 ms  +480 ms (+218%)  220 ms → 700 ms  3 → 1  too few runs
model calls          2       6       +4 (+200%)            2 → 6  3 → 1
model errors         0       0             none            0 → 0  3 → 1          same
tokens           2,200   6,600   +4,400 (+200%)    2,200 → 6,600  2 → 1  too few runs

by tool  calls  errors  repeats               time  result bytes
Grep     0 → 3   0 → 0    0 → 2  0.00 ms → 30.0 ms        0 → 90
Bash     0 → 2   0 → 2    0 → 1  0.00 ms → 40.0 ms        0 → 60
Read     2 → 3   0 → 0    0 → 2  20.0 ms → 30.0 ms       60 → 90

note: the prompt changed

Left out of after: 1 unfinished run, except as failed
";
    folder.run(words).expect(0, expected);
    assert_eq!(
        folder.json(words)["before"]["per_run"]["tokens"],
        json!({"mean": 2200.0, "median": 2200.0, "runs": 2})
    );
    folder
        .run("diff events.jsonl events.jsonl --after-run killed")
        .expect(2, "no finished run");
}

#[test]
fn diff_does_not_show_unknown_repeats_as_none() {
    let mut events = Events::default();
    let folder = Folder::with(events.call("Read", json!({"args_hash": null})));
    let words = "diff events.jsonl events.jsonl";
    folder.run(words).expect(0, "0 → 0  unknown → unknown");
    assert!(folder.json(words)["after"]["tools"]["Read"]["repeats"].is_null());
}

#[test]
fn diff_reads_rotated_files_on_request() {
    let folder = Folder::with("");
    folder.write("events.jsonl.1", three_runs().to_string());
    assert_eq!(
        folder.json("diff events.jsonl events.jsonl --rotated")["before"]["runs"],
        3
    );
}

#[test]
fn diff_counts_no_repeats_across_traces() {
    let mut events = Events::default();
    events.proxy("files");
    for trace in ["aa", "bb", "bb"] {
        events.call(
            "Read",
            json!({"side": "proxy", "args_hash": "a", "trace_id": trace}),
        );
    }
    let diff = Folder::with(events.end(json!({}))).json("diff events.jsonl events.jsonl");
    assert_eq!(diff["after"]["per_run"]["repeats"]["mean"], 1.0);
}

#[test]
fn diff_gives_the_cost_of_a_run_with_its_sub_agents() {
    let mut events = Events::default();
    events
        .start("r1", json!({}))
        .model(json!({}))
        .end(json!({}));
    events.start("sub", json!({"parent_run_id": "r1"}));
    let folder = Folder::with(events.model(json!({})).end(json!({})));
    let words = "diff events.jsonl events.jsonl";
    assert!(folder.json(words)["after"]["per_run"]["cost"]["mean"].is_null());
    let prices = json!({"currency": "USD", "models": {"small": {"input_per_million": 10, "output_per_million": 100}}});
    folder.write("prices.json", prices.to_string());
    let ran = folder.run(&format!("{words} --prices prices.json"));
    ran.expect(0, "$0.0400 → $0.0400")
        .expect(0, "Prices: prices.json");
}
