//! `turnscope usage` and `turnscope cost-gate`.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder, Ran, column};

const PRICES: &str = r#"{"currency": "USD", "models": {
    "small": {"input_per_million": 100, "output_per_million": 0, "cached_per_million": 10},
    "other/small": {"input_per_million": 1000, "output_per_million": 1000}}}"#;

/// A folder in which `usage` has been run.
fn priced(events: impl ToString) -> Folder {
    let folder = Folder::with(events);
    folder.write("prices.json", PRICES);
    folder
        .run("usage --prices prices.json")
        .expect(0, "wrote usage.json");
    folder
}

fn run_with(model_calls: &[Value]) -> Events {
    let mut events = Events::default();
    events.start("r1", json!({}));
    model_calls
        .iter()
        .for_each(|keys| _ = events.model(keys.clone()));
    events.end(json!({}));
    events
}

#[test]
fn the_two_gates_are_independent() {
    for (errors, tokens, gate, cost_gate) in [(2, 100, 1, 0), (0, 900_000, 0, 1)] {
        let mut events = Events::default();
        events
            .start("r1", json!({}))
            .model(json!({"input_tokens": tokens}));
        let folder = priced(events.calls(5 - errors, errors).end(json!({})));
        folder.run("gate").expect(gate, "tool_error_rate");
        std::fs::remove_file(folder.path("events.jsonl")).unwrap();
        folder
            .run("cost-gate --cost-cap 0.50")
            .expect(cost_gate, "USD");
        folder
            .run("cost-gate --token-cap 5000")
            .expect(cost_gate, "total_tokens");
    }
}

#[test]
fn usage_is_split_by_run_tenant_and_model_and_counted_once() {
    let mut events = Events::default();
    events
        .start("r1", json!({"tenant": "acme"}))
        .model(json!({"cached_tokens": 400}))
        .end(json!({}));
    events
        .start("r2", json!({}))
        .model(json!({"provider": "other"}))
        .model(json!({}))
        .end(json!({}));
    let usage: Value =
        serde_json::from_str(&priced(format!("{events}{events}")).read("usage.json")).unwrap();
    let column = |list: &str, key: &str| column(&usage[list], key);
    assert_eq!(column("runs", "total_tokens"), json!([1100, 2200]));
    assert_eq!(column("tenants", "tenant"), json!([null, "acme"]));
    assert_eq!(column("tenants", "cost"), json!([1.2, 0.064]));
    assert_eq!(column("models", "cost"), json!([0.164, 1.1]));
    assert_eq!(usage["total"]["cost"], 1.264);
    assert_eq!(usage["gaps"], json!([]));
}

#[test]
fn a_figure_equal_to_its_cap_passes() {
    let folder = priced(run_with(&[json!({}), json!({}), json!({})]));
    folder
        .run("cost-gate --cost-cap 0.3 --token-cap 3300")
        .expect(0, "pass");
    folder
        .run("cost-gate --cost-cap 0.299")
        .expect(1, "above the cap of 0.299");
    folder
        .run("cost-gate --token-cap 3299")
        .expect(1, "took 3300 tokens");
    folder.run("cost-gate").expect(2, "--cost-cap");
}

#[test]
fn a_cap_for_each_run_covers_its_sub_agents() {
    let mut events = run_with(&[json!({})]);
    events
        .start("sub", json!({"parent_run_id": "r1"}))
        .model(json!({}))
        .end(json!({}));
    let folder = priced(
        events
            .start("r2", json!({}))
            .model(json!({}))
            .end(json!({})),
    );
    folder
        .run("cost-gate --per-run --token-cap 2200")
        .expect(0, "pass");
    folder
        .run("cost-gate --per-run --token-cap 2199")
        .expect(1, "run r1 took 2200");
}

#[test]
fn an_unknown_price_is_never_zero() {
    for (keys, cause) in [
        (json!({"model": "new"}), "no prices for the model new"),
        (
            json!({"cache_write_tokens": 5}),
            "no cache_write_per_million",
        ),
    ] {
        let folder = priced(run_with(&[json!({}), keys]));
        folder.run("cost-gate --cost-cap 99").expect(2, cause);
        folder
            .run("cost-gate --token-cap 9999")
            .expect(0, "cost=unknown");
        folder.run("usage").expect(0, "unknown");
        folder.run("cost-gate --cost-cap 99").expect(2, "--prices");
    }
}

#[test]
fn missing_usage_is_never_zero() {
    let whole = run_with(&[json!({}), json!({})]).to_string();
    let without_line = |line| whole.replace(whole.lines().nth(line).unwrap(), "");
    let in_flight =
        json!({"schema": "spans.v1", "event": "open", "kind": "model_call", "span_id": "x"});
    for (events, cause) in [
        (
            run_with(&[json!({"output_tokens": null})]).to_string(),
            "1 model call gave no usage",
        ),
        (run_with(&[]).to_string(), "no model call was recorded"),
        (
            without_line(1),
            "declares 2 model calls, but the files have 1",
        ),
        (without_line(3), "never ended"),
        (format!("{whole}{in_flight}"), "1 model call never ended"),
        (format!("{whole}{{"), "damaged line at events.jsonl:5"),
    ] {
        priced(events)
            .run("cost-gate --token-cap 9999")
            .expect(2, cause);
    }
}

#[test]
fn failed_calls_without_usage_are_free_only_on_request() {
    let refused = json!({"outcome": "error", "input_tokens": null, "output_tokens": null});
    let folder = priced(run_with(&[refused, json!({})]));
    folder
        .run("cost-gate --cost-cap 1")
        .expect(2, "--ignore-failed-calls");
    folder
        .run("cost-gate --cost-cap 1 --ignore-failed-calls")
        .expect(0, "cost=0.100000 USD");
}

#[test]
fn other_files_are_refused_by_name() {
    let folder = Folder::with(run_with(&[json!({})]));
    folder
        .run("cost-gate --token-cap 1")
        .expect(2, "cannot read usage.json");
    folder
        .run("cost-gate events.jsonl --token-cap 1")
        .expect(2, "not as `turnscope usage` writes");
    folder.write("prices.json", PRICES.replace("100,", "-1,"));
    folder
        .run("usage --prices prices.json")
        .expect(2, "-1 is not a price");
    folder
        .run("usage -o events.jsonl")
        .expect(2, "would be overwritten");
}

#[test]
fn a_call_without_usage_makes_the_cost_unknown() {
    let folder = priced(run_with(&[
        json!({}),
        json!({"input_tokens": null, "output_tokens": null}),
    ]));
    let total = &folder.json("usage --prices prices.json")["total"];
    assert_eq!(
        json!([total["cost"], total["known_cost"]]),
        json!([null, 0.1])
    );
    assert!(
        !folder
            .run("usage --prices prices.json")
            .stdout
            .contains("  $")
    );
    folder
        .run("cost-gate --cost-cap 1")
        .expect(2, "total_tokens=unknown cost=unknown");
}

#[test]
fn a_failed_usage_leaves_nothing_to_pass_on() {
    for words in [
        "usage absent.jsonl",
        "usage --prices absent.json",
        "usage --run absent",
    ] {
        let folder = priced(run_with(&[json!({})]));
        folder.run(words).expect(2, "absent");
        folder
            .run("cost-gate --token-cap 9999")
            .expect(2, "usage.json");
    }
}

#[test]
fn no_input_is_overwritten() {
    let events = run_with(&[json!({})]).to_string();
    let folder = priced(&events);
    std::fs::hard_link(folder.path("events.jsonl"), folder.path("linked")).unwrap();
    for words in [
        "usage --prices prices.json -o prices.json",
        "report - -o events.jsonl",
        "report -o linked",
    ] {
        let input = std::fs::File::open(folder.path("events.jsonl")).unwrap();
        Ran::of(folder.command(words).stdin(input)).expect(2, "would be overwritten");
    }
    folder
        .run("usage absent.jsonl -o events.jsonl")
        .expect(2, "absent");
    assert_eq!(
        [folder.read("prices.json"), folder.read("events.jsonl")],
        [PRICES, &events]
    );
}

#[test]
fn a_count_may_be_written_with_a_fraction_of_zero() {
    let folder = priced(run_with(&[json!({})]));
    let usage = folder.read("usage.json");
    for (tokens, status, words) in [("1100.0", 1, "took 1100 tokens"), ("1100.5", 2, "1100.5")] {
        folder.write("usage.json", usage.replace("1100", tokens));
        folder
            .run("cost-gate --token-cap 1000")
            .expect(status, words);
    }
}

#[test]
fn a_servers_own_file_needs_no_marker() {
    let mut events = Events::default();
    events
        .start("r1", json!({}))
        .model(json!({}))
        .call("Read", json!({"side": "server"}));
    events.rows.remove(0);
    priced(events)
        .run("cost-gate usage.json --token-cap 2000")
        .expect(0, "pass");
}
