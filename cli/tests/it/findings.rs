//! What `turnscope tree` says stands out in a run.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder};

fn run(body: impl FnOnce(&mut Events)) -> Events {
    let mut events = Events::default();
    body(events.start("r1", json!({})));
    events.end(json!({}));
    events
}

fn findings(events: &Events, kind: &str) -> Vec<Value> {
    let runs = Folder::with(events).json("tree --all")["runs"].take();
    let runs = runs.as_array().unwrap().iter();
    let all = runs.flat_map(|run| run["findings"].as_array().unwrap());
    all.filter(|finding| finding["kind"] == kind)
        .cloned()
        .collect()
}

#[track_caller]
fn assert_says(events: &Events, kind: &str, expected: &[&str]) {
    let found = findings(events, kind);
    let messages: Vec<_> = found.iter().map(|finding| &finding["message"]).collect();
    assert_eq!(json!(messages), json!(expected));
}

/// A run with one call to `search` in each turn.
fn searches(turns: usize, keys: impl Fn(usize) -> Value) -> Events {
    run(|events| {
        for turn in 0..turns {
            events.model(json!({})).call("search", keys(turn));
        }
    })
}

fn wait(events: &mut Events, reason: &str, from_ms: u64, ms: u64) {
    events.rows.push(json!({
        "schema": "spans.v1", "event": "end", "kind": "wait", "outcome": "ok", "reason": reason,
        "run_id": "r1", "span_id": format!("wait-{from_ms}"), "latency_ms": ms,
        "start_us": 1_800_000_000_000_000 + from_ms * 1000,
    }));
}

#[test]
fn findings_never_join_calls_of_different_traces() {
    let through_a_proxy = |traces: [&str; 3]| {
        let mut events = Events::default();
        events.proxy("files");
        for trace in traces {
            for tool in ["Read", "Grep"] {
                let keys = json!({"side": "proxy", "args_hash": "a", "trace_id": trace});
                events.call(tool, keys);
            }
        }
        events.end(json!({}));
        events
    };
    let (apart, together) = (
        through_a_proxy(["aa", "bb", "cc"]),
        through_a_proxy(["aa"; 3]),
    );
    for kind in ["loop", "repeated_call"] {
        assert_says(&apart, kind, &[]);
        assert!(!findings(&together, kind).is_empty());
    }
}

#[test]
fn one_call_over_and_over_is_a_loop_that_names_its_spans() {
    assert_says(&searches(2, |_| json!({"args_hash": "a"})), "loop", &[]);
    let events = searches(5, |_| json!({"args_hash": "a"}));
    let calls = events.rows.iter().filter(|row| row["tool"] == "search");
    let ids: Vec<_> = calls.map(|row| &row["span_id"]).collect();
    assert_eq!(findings(&events, "loop")[0]["span_ids"], json!(ids));
    assert_says(&events, "drifting_loop", &[]);
}

#[test]
fn a_loop_whose_arguments_drift_is_found_by_results_labels_or_sizes() {
    assert_says(
        &searches(4, |turn| json!({"bytes_in": 20 + 5 * turn})),
        "drifting_loop",
        &[
            "Drifting loop: search was called 4 times with slightly different arguments, in turns 0, 1, 2, 3; every result had the same size",
        ],
    );
    let paging = |turn| json!({"label": format!("log page {turn}"), "bytes_out": turn});
    let guessing = |turn: usize| json!({"label": (["a", "b", "c", "d"][turn]), "error_channel": "tool_result"});
    for events in [
        searches(4, paging),
        searches(4, guessing),
        searches(6, |turn| json!({"bytes_out": turn})),
    ] {
        assert_eq!(findings(&events, "drifting_loop").len(), 1);
    }
}

#[test]
fn steady_work_with_one_tool_is_no_drifting_loop() {
    let files = ["a.rs", "b.rs", "c.rs", "d.rs", "e.rs", "f.rs"];
    for events in [
        searches(6, |turn| json!({"label": files[turn]})),
        searches(9, |n| json!({"bytes_in": 20 + n % 2 * 9, "bytes_out": n})),
        searches(9, |turn| json!({"bytes_in": 100 << turn})),
        searches(
            4,
            |turn| json!({"bytes_in": ([19, 25, 12, 20][turn]), "bytes_out": 40_000}),
        ),
        searches(3, |_| json!({})),
        run(|events| _ = events.model(json!({})).calls(9, 0)),
    ] {
        assert_says(&events, "drifting_loop", &[]);
    }
}

#[test]
fn a_rate_limit_costs_the_time_until_the_next_attempt() {
    let refused = json!({"outcome": "error", "http_status": 429, "error_type": "429", "attempt": 1, "input_tokens": null, "output_tokens": null});
    let events = run(|events| {
        events.model(refused);
        wait(events, "rate_limit", 100, 1500);
        events.at(2000).model(json!({"attempt": 2, "turn": 0}));
    });
    let expected = "Rate limited: 2.00 s lost to 1 call refused with 429, in turn 0";
    assert_says(&events, "rate_limited", &[expected]);
    assert_says(&events, "retry_time", &[]);
}

#[test]
fn retries_that_cost_time_are_named() {
    let events = run(|events| {
        events.model(json!({"outcome": "error"}));
        events.at(500).model(json!({"turn": 0}));
        events.call("Bash", json!({"error_channel": "transport", "turn": 0}));
        events.at(900).call("Bash", json!({"attempt": 2}));
        events.call("Read", json!({"error_channel": "tool_result"}));
    });
    let expected = "Retries: 800 ms lost to 2 failed attempts at the model, Bash, in turn 0";
    assert_says(&events, "retry_time", &[expected]);
}

#[test]
fn a_wait_is_not_the_time_of_the_tool_around_it() {
    let mut events = run(|events| {
        events.model(json!({}));
        events.call("Bash", json!({"latency_ms": 60_100}));
        wait(events, "approval", 100, 60_000);
    });
    events.rows[3]["parent_span_id"] = events.rows[2]["span_id"].clone();
    let expected = "Time: model 100 ms (0%), tools 100 ms (0%), waiting for approval 60.0 s (100%); by tool: Bash 100 ms";
    assert_says(&events, "time", &[expected]);
    assert_says(&events, "hung", &[]);
}

#[test]
fn a_failed_evaluation_is_not_erased_by_a_later_pass() {
    let mut events = run(|_| {});
    for (nth, (score, verdict)) in [(0.25, "FAIL"), (1.0, "pass")].into_iter().enumerate() {
        let row = json!({"schema": "evals.v1", "run_id": "r1", "start_us": 1_800_000_000_000_000 + nth, "name": "correct", "score": score, "verdict": verdict});
        events.rows.push(row);
    }
    let expected = "Failed evaluation: correct scored 0.25";
    assert_says(&events, "failed_evaluation", &[expected]);
}

#[test]
fn replies_that_were_cut_or_filtered_are_found_in_each_providers_words() {
    let events = run(|events| {
        for reason in ["length", "stop", "MAX_TOKENS", "SAFETY", "content_filter"] {
            events.model(json!({"finish_reason": reason}));
        }
        events.model(json!({"outcome": "error", "error_type": "stream_cut"}));
    });
    let expected = [
        "Reply cut short: the model's reply was cut at its token limit, in turns 0, 2",
        "Reply cut short: the model's reply was filtered or refused, in turns 3, 4",
        "Reply cut short: the model's reply broke off in mid-stream, in turn 5",
    ];
    assert_says(&events, "reply_cut", &expected);
}

#[test]
fn a_call_hung_if_it_timed_out_or_took_far_longer_than_its_like() {
    let events = run(|events| {
        let timeout =
            json!({"error_channel": "transport", "error_type": "timeout", "latency_ms": 500});
        events.call("fetch", timeout);
        events.calls(2, 0).call("Read", json!({"latency_ms": 45e3}));
        events.call("build", json!({"latency_ms": 90e3}));
        events.call("build", json!({"latency_ms": 60e3}));
        events.call("Grep", json!({"error_channel": "cancelled"}));
        let open =
            json!({"schema": "spans.v1", "event": "open", "kind": "tool", "latency_ms": null});
        events.call("Bash", open).at(260_520);
    });
    let expected = [
        "Hung: fetch timed out after 500 ms",
        "Hung: Read took 45.0 s; such a call usually takes 10.0 ms",
        "Hung: Bash had no answer after 65.0 s",
    ];
    assert_says(&events, "hung", &expected);
}

/// Four turns whose history grows and is cached, but for `keys` from turn 3 on.
fn cached_turns(keys: Value) -> Events {
    run(|events| {
        for turn in 0..4_u64 {
            let mut row = json!({
                "input_tokens": 4000 + 100 * turn, "cached_tokens": if turn == 0 { 0 } else { 3900 + 100 * turn },
                "tools_hash": "t", "system_hash": "s",
                "messages_hash": format!("m{}", turn + 1), "prefix_hash": format!("m{turn}"),
            });
            for (key, value) in keys.as_object().filter(|_| turn == 3).into_iter().flatten() {
                row[key] = value.clone();
            }
            events.model(row);
        }
    })
}

#[test]
fn a_lost_cache_names_the_part_of_the_prompt_that_changed() {
    for (key, why) in [
        ("tools_hash", ": the tool list changed"),
        ("system_hash", ": the system prompt changed"),
        ("prefix_hash", ": earlier messages were changed"),
        ("response_id", ""),
    ] {
        let events = cached_turns(json!({"cached_tokens": 0, key: "other"}));
        let tokens = if why.is_empty() { "4,100" } else { "4,200" };
        let expected = format!("The cache was lost in turn 3{why}; {tokens} tokens were read anew");
        assert_says(&events, "cache_lost", &[&expected]);
    }
    let late = json!({"cached_tokens": 0, "start_us": 1_800_000_400_000_000_u64});
    let reason = &findings(&cached_turns(late), "cache_lost")[0]["reason"];
    assert!(reason.as_str().unwrap().contains("five minutes"));
}

#[test]
fn a_warm_cache_a_side_question_and_a_provider_with_no_cache_lose_nothing() {
    let side_question = json!({"input_tokens": 200, "cached_tokens": 0, "system_hash": "other"});
    for events in [
        cached_turns(json!({})),
        cached_turns(side_question),
        searches(3, |_| json!({})),
    ] {
        assert_says(&events, "cache_lost", &[]);
    }
}

#[test]
fn a_jump_in_the_context_names_the_result_behind_it() {
    let events = run(|events| {
        events.model(json!({})).calls(1, 0);
        let big = json!({"label": "big.log", "bytes_out": 160_000});
        events.call("read_file", big).calls(1, 0);
        events.model(json!({"input_tokens": 42_000})).calls(1, 0);
        events.model(json!({"input_tokens": 48_000})).calls(1, 0);
        events.model(json!({"input_tokens": 78_000, "tools_bytes": 120_000}));
    });
    let expected = [
        "The context grew by 41,000 tokens after read_file big.log, in turn 1",
        "The context grew by 30,000 tokens with the tool list, in turn 3",
    ];
    assert_says(&events, "context_growth", &expected);
    assert_eq!(findings(&events, "context_growth")[0]["tool"], "read_file");
}

#[test]
fn a_tool_whose_definition_changed_is_named_in_the_first_run_that_has_it() {
    let mut events = Events::default();
    for (id, agent, sha) in [
        ("r1", "a", "x"),
        ("r2", "b", "z"),
        ("r3", "a", "y"),
        ("r4", "a", "y"),
    ] {
        let shas = json!({"tool_shas": {"Grep": "g", "Read": sha}});
        events
            .start(id, json!({"agent": agent}))
            .calls(1, 0)
            .end(shas);
    }
    let expected = "Tool changed: the description or schema of Read differs from that in run r1";
    assert_says(&events, "tool_changed", &[expected]);
}

#[test]
fn a_run_is_an_outlier_only_among_the_runs_of_its_case() {
    for (case, status) in [("long", 0), ("short", 1)] {
        let mut events = Events::default();
        for (id, case, calls) in [("a", "short", 1), ("b", "short", 1), ("c", case, 9)] {
            events.start(id, json!({"attributes": {"case": case}}));
            (0..calls).for_each(|_| _ = events.model(json!({})));
            events.end(json!({}));
        }
        Folder::with(events)
            .run("check --forbid outlier")
            .expect(status, "");
    }
}
