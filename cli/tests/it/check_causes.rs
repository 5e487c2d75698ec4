//! What `turnscope check --baseline` finds in parts of runs: cases, sub-agents, waits and failed calls.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder, Ran};

/// Checks ten runs against ten. `body` writes a run, given its number and whether it is the branch's,
/// and returns the keys of its end.
fn check(start: impl Fn(u64) -> Value, body: impl Fn(&mut Events, u64, bool) -> Value) -> Ran {
    let [main, branch] = [false, true].map(|is_branch| {
        let mut events = Events::default();
        for nth in 0..10 {
            let end = body(events.start(&format!("r{nth}"), start(nth)), nth, is_branch);
            events.end(end);
        }
        events
    });
    let folder = Folder::with(branch);
    folder.write("main.jsonl", main.to_string());
    folder.run("check --baseline main.jsonl")
}

fn plain(_: u64) -> Value {
    json!({})
}

fn five_cases(nth: u64) -> Value {
    json!({"attributes": {"case": format!("c{}", nth % 5)}})
}

fn verdict(failed: bool) -> Value {
    json!({"eval_name": "correct", "eval_verdict": if failed { "fail" } else { "pass" }})
}

#[test]
fn half_of_ten_runs_failing_is_beyond_chance_and_four_call_for_more_runs() {
    let failing = |runs| {
        check(plain, move |events, nth, is_branch| {
            events.model(json!({"input_tokens": 1000 + nth, "latency_ms": 100 + nth}));
            verdict(is_branch && nth < runs)
        })
    };
    failing(5).expect(1, "failed runs 0% → 50%");
    failing(4).expect(0, "too few runs to tell about failed runs 0% → 40%");
}

#[test]
fn a_call_that_failed_without_usage_does_not_hide_its_runs_cost() {
    let ran = check(plain, |events, _, is_branch| {
        let model = if is_branch { "o1" } else { "gpt-4o" };
        events.model(json!({"provider": "openai", "model": model}));
        events.model(json!({"provider": "openai", "model": model, "outcome": "error", "input_tokens": null, "output_tokens": null}));
        json!({})
    });
    ran.expect(
        1,
        "why: the model changed from gpt-4o to o1, and a token costs 6 times as much",
    );
    ran.expect(1, "Cost is a lower bound in 20 runs");
}

#[test]
fn a_figure_that_few_runs_have_cannot_get_worse_unseen() {
    let ran = check(plain, |events, nth, is_branch| {
        let tokens = (nth == 0).then_some(if is_branch { 9000 } else { 1000 });
        events.model(json!({"input_tokens": tokens}));
        json!({})
    });
    ran.expect(2, "too few runs to tell (10 runs against 10) about tokens");
}

#[test]
fn cut_replies_fail_and_a_dropped_tool_is_noted() {
    let ran = check(plain, |events, _, is_branch| {
        events.model(json!({"finish_reason": if is_branch { "max_tokens" } else { "end_turn" }}));
        if !is_branch {
            events.call("refund", json!({}));
        }
        json!({})
    });
    ran.expect(
        1,
        "cut replies 0 → 1\nwhy: replies that were cut or filtered rose",
    );
    ran.expect(1, "note: 0% of the runs called refund, against 100% before");
}

#[test]
fn longer_replies_are_named_where_the_input_is_large_and_cached() {
    let ran = check(plain, |events, _, is_branch| {
        let output = if is_branch { 4500 } else { 800 };
        events.model(json!({"provider": "anthropic", "model": "claude-sonnet-4-5", "input_tokens": 60_000, "cached_tokens": 58_000, "output_tokens": output}));
        json!({})
    });
    ran.expect(
        1,
        "why: the length of the model's reply rose from 800 to 4,500 tokens",
    );
}

/// Adds a sub-agent of the run `r{nth}`, whose rows `body` writes.
fn sub_agent(events: &mut Events, nth: u64, sha: &str, body: impl FnOnce(&mut Events)) {
    let mut own = Events::default();
    let keys =
        json!({"agent": "researcher", "parent_run_id": format!("r{nth}"), "prompt_sha": sha});
    body(own.start(&format!("sub{nth}"), keys));
    let start_us = events.rows.last().unwrap()["start_us"].clone();
    for mut row in std::mem::take(&mut own.end(json!({})).rows) {
        row["span_id"] = format!("{nth}-{}", row["span_id"].as_str().unwrap()).into();
        row["start_us"] = start_us.clone();
        events.rows.push(row);
    }
}

#[test]
fn a_sub_agent_is_named_when_its_prompt_or_its_turns_grew() {
    let ran = check(plain, |events, nth, is_branch| {
        let (sha, tokens) = if is_branch { ("b", 4000) } else { ("a", 500) };
        events.model(json!({}));
        sub_agent(events, nth, sha, |own| {
            _ = own.model(json!({"input_tokens": tokens}))
        });
        json!({})
    });
    ran.expect(1, "why: the prompt of the sub-agent researcher grew");
    ran.expect(1, "note: the prompt of the sub-agent researcher changed");

    let ran = check(plain, |events, nth, is_branch| {
        events.model(json!({}));
        let turns = if is_branch { 5 } else { 1 };
        sub_agent(events, nth, "a", |own| {
            (0..turns).for_each(|_| _ = own.model(json!({})))
        });
        json!({})
    });
    ran.expect(
        1,
        "why: model calls of the sub-agent researcher rose from 1 to 5 a run",
    );
}

#[test]
fn a_sub_agents_finding_says_whose_it_is() {
    let mut events = Events::default();
    events.start("r0", json!({})).model(json!({}));
    sub_agent(&mut events, 0, "a", |own| {
        _ = own.model(json!({"finish_reason": "length"}))
    });
    let ran = Folder::with(events.end(json!({}))).run("tree");
    ran.expect(0, "token limit, in turn 0 (sub-agent researcher)");
}

#[test]
fn the_cases_that_broke_are_named() {
    let ran = check(five_cases, |_, nth, is_branch| {
        verdict(is_branch && nth % 5 == 3)
    });
    ran.expect(
        0,
        "note: every run of the case c3 failed, and none did before",
    );

    let two_cases = |nth: u64| json!({"attributes": {"case": format!("c{}", nth % 2)}});
    let ran = check(two_cases, |_, nth, is_branch| {
        verdict(is_branch && nth % 2 == 1)
    });
    ran.expect(1, "rose from 0% to 50%, mostly in the case c1\n");
}

#[test]
fn a_wait_for_a_person_is_not_blamed_on_the_tool_around_it() {
    let ran = check(plain, |events, nth, is_branch| {
        let ms = if is_branch { 2000 } else { 100 };
        events.call("refund", json!({"latency_ms": ms + 10}));
        let call = events.rows.pop().unwrap();
        let wait = json!({
            "schema": "spans.v1", "event": "end", "kind": "wait", "reason": "approval", "latency_ms": ms,
            "run_id": call["run_id"], "start_us": call["start_us"],
            "span_id": format!("wait{nth}"), "ancestor_span_id": call["span_id"],
        });
        events.rows.extend([wait, call]);
        json!({})
    });
    ran.expect(1, "why: waiting rose from 100 ms to 2.00 s a run");
    assert!(!ran.stdout.contains("a call to refund"), "{}", ran.stdout);
}

#[test]
fn a_missing_price_is_noted_and_a_misspelt_one_is_refused() {
    let unpriced = check(plain, |events, _, _| {
        events.model(json!({"model": "in-house"}));
        json!({})
    });
    unpriced.expect(0, "Cost is not compared");
    let folder = Folder::with("");
    folder.write("p.json", r#"{"models":{"m":{"input_per_milion":3}}}"#);
    let refused = folder.run("check --prices p.json");
    refused.expect(2, "input_per_milion");
}
