//! Cost, waits, evaluations and model calls in `turnscope tree`.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder, column};

/// At these prices a call of `Events::model` costs 2 cents.
fn priced(events: impl ToString) -> Folder {
    let folder = Folder::with(events);
    let small = json!({"input_per_million": 10, "output_per_million": 100});
    folder.write(
        "p.json",
        json!({"currency": "USD", "models": {"small": small}}).to_string(),
    );
    folder
}

#[test]
fn a_run_costs_what_its_calls_and_its_sub_agents_do() {
    let mut events = Events::default();
    events
        .start("r1", json!({}))
        .model(json!({}))
        .end(json!({}));
    events
        .at(0)
        .start("sub", json!({"agent": "scout", "parent_run_id": "r1"}));
    let folder = priced(events.model(json!({})).model(json!({})).end(json!({})));
    folder
        .run("tree --prices p.json")
        .expect(0, "1000 tokens in, 100 out, $0.0200\n")
        .expect(0, "agent.run scout  $0.0400\n")
        .expect(
            0,
            "Tokens 3,300, cost $0.0600 (prices: p.json, then genai-prices 0.",
        );
    folder
        .run("tree --list --prices p.json")
        .expect(0, "3300  $0.0600\n\nPrices: p.json, then genai-prices 0.");
    let run = folder.json("tree --prices p.json")["runs"][0].take();
    assert_eq!(
        json!([run["cost"], run["spans"][0]["cost"]]),
        json!([0.06, 0.06])
    );
}

#[test]
fn an_unknown_cost_is_not_zero_and_a_partial_one_is_a_lower_bound() {
    let mut events = Events::default();
    let no_usage = || json!({"input_tokens": null, "output_tokens": null});
    let refused = json!({"outcome": "error", "http_status": 429, "input_tokens": null, "output_tokens": null});
    let calls = [json!({"model": "private"}), no_usage(), refused];
    for (id, call) in ["no-price", "no-usage", "refused"].into_iter().zip(calls) {
        events
            .start(id, json!({}))
            .model(json!({}))
            .model(call)
            .end(json!({}));
    }
    events
        .start("private", json!({}))
        .model(json!({"model": "private"}))
        .end(json!({}));
    events
        .start("no-model", json!({}))
        .calls(1, 0)
        .end(json!({}));
    let folder = priced(events.start("killed", json!({})).model(json!({})));

    let runs = folder.json("tree --list --prices p.json")["runs"].take();
    for (key, expected) in [
        ("cost", json!([null, null, 0.02, null, null, null])),
        ("least_cost", json!([0.02, 0.02, 0.02, null, null, 0.02])),
        ("tokens", json!([2200, null, 1100, 1100, null, null])),
        ("least_tokens", json!([2200, 1100, 1100, 1100, null, 1100])),
    ] {
        assert_eq!(column(&runs, key), expected, "{key}");
    }
    let list = folder.run("tree --list --prices p.json").stdout;
    let endings = [
        "2200 ≥ $0.0200",
        "≥ 1100 ≥ $0.0200",
        "0 1100 $0.0200",
        "1100 unknown",
        "10.0 ms 0 1 0",
        "≥ 100 ms 1 0 0 ≥ 1100 ≥ $0.0200",
    ];
    for (line, ending) in list.lines().skip(1).zip(endings) {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(line.ends_with(ending), "{line} should end with {ending}");
    }
    folder
        .run("tree --run private")
        .expect(0, "Tokens 1,100, cost unknown");
}

#[test]
fn a_tree_shows_waits_evaluations_attributes_and_how_each_model_call_went() {
    let mut events = Events::default();
    events.start("r1", json!({"attributes": {"case": "re\u{1b}fund"}}));
    let refused = json!({"outcome": "error", "error_type": "429", "http_status": 429, "attempt": 1, "input_tokens": null, "output_tokens": null});
    events
        .model(refused)
        .model(json!({"kind": "wait", "reason": "rate_limit"}));
    events.model(
        json!({"attempt": 2, "model": "auto", "response_model": "gpt-4o", "provider": "openai"}),
    );
    events.end(
        json!({"model_calls": 2, "eval_name": "polite", "eval_score": 1, "eval_verdict": "pass"}),
    );
    let evaluation = |name: &str, score: u8, verdict: &str| -> Value {
        json!({"schema": "evals.v1", "run_id": "r1", "name": name, "score": score, "verdict": verdict})
    };
    events.rows.extend([
        evaluation("correct", 0, "fail"),
        evaluation("polite", 1, "pass"),
    ]);
    let folder = Folder::with(events);
    folder
        .run("tree")
        .expect(0, r"case=re\u{1b}fund, evaluation polite 1 pass  ✗ evaluation correct 0 fail")
        .expect(0, "agent.model_call small  $0.00  ✗ error (429)")
        .expect(0, "agent.wait rate_limit\n")
        .expect(0, "agent.model_call auto  attempt 2, answered by gpt-4o, 1000 tokens in, 100 out, $0.00350");
    folder.run("tree --list").expect(0, "failed evaluation");
    let run = folder.json("tree")["runs"][0].take();
    assert_eq!(column(&run["evaluations"], "failed"), json!([true, false]));
    assert_eq!(run["attributes"]["case"], "re\u{1b}fund");
    assert_eq!(run["spans"][0]["children"][1]["reason"], "rate_limit");
}
