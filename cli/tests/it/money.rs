//! What model calls cost, with the built-in prices and with the user's.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder, column};

/// One run of model calls, each of 1,000 tokens in and 100 out unless it says otherwise.
fn run_with(calls: &[Value]) -> Folder {
    let mut events = Events::default();
    events.start("r1", json!({"prompt_sha": "aa"}));
    calls.iter().for_each(|keys| _ = events.model(keys.clone()));
    Folder::with(events.end(json!({})))
}

/// $2.50 and $10 for a million tokens in and out, so $0.0035.
fn gpt_4o() -> Value {
    json!({"provider": "openai", "model": "gpt-4o"})
}

#[test]
fn a_call_is_priced_by_the_model_that_answered_its_date_and_its_kinds_of_token() {
    let sonnet = |keys: Value| {
        let mut call = json!({"provider": "anthropic", "model": "claude-sonnet-4-5"});
        call.as_object_mut()
            .unwrap()
            .extend(keys.as_object().unwrap().clone());
        call
    };
    let january_2025 = 1_736_000_000_000_000_u64;
    // The makers' list prices, in dollars for a million tokens, times the tokens.
    let cases = [
        (
            json!({"provider": "openai", "model": "auto", "response_model": "gpt-4o-2024-08-06"}),
            Some(2500 + 1000),
        ),
        (
            json!({"provider": "openai", "model": "o3"}),
            Some(2000 + 800),
        ),
        (
            json!({"provider": "openai", "model": "o3", "start_us": january_2025}),
            Some(10_000 + 4000),
        ),
        (
            sonnet(json!({"cached_tokens": 500, "cache_write_tokens": 400})),
            Some(300 + 150 + 1500 + 1500),
        ),
        (
            sonnet(json!({"cache_write_tokens": 1000, "cache_write_1h_tokens": 600})),
            Some(1500 + 3600 + 1500),
        ),
        (
            sonnet(json!({"input_tokens": 200_000})),
            Some(600_000 + 1500),
        ),
        (
            sonnet(json!({"input_tokens": 200_001})),
            Some(1_200_006 + 2250),
        ),
        (sonnet(json!({"provider": "my-gateway"})), Some(3000 + 1500)),
        (json!({"provider": "ollama", "model": "gpt-4o"}), None),
        (json!({"provider": "openai", "model": "whisper-1"}), None),
        (
            json!({"provider": "openai", "model": "gpt-4o", "response_model": "our-own"}),
            None,
        ),
    ];
    let mut events = Events::default();
    for (number, (keys, _)) in cases.iter().enumerate() {
        events
            .start(&format!("r{number:02}"), json!({}))
            .model(keys.clone())
            .end(json!({}));
    }
    let usage = Folder::with(events).json("usage");
    let expected =
        cases.map(|(_, millionths)| millionths.map(|millionths| f64::from(millionths) / 1e6));
    assert_eq!(column(&usage["runs"], "cost"), json!(expected));
    assert_eq!(usage["currency"], "USD");
}

#[test]
fn the_cost_gate_needs_no_set_up_and_says_where_its_prices_are_from() {
    let folder = run_with(&[gpt_4o()]);
    folder
        .run("usage")
        .expect(0, "$0.00350\nprices: genai-prices 0.");
    folder
        .run("cost-gate --cost-cap 0.0035")
        .expect(0, "prices: genai-prices 0.");
    folder
        .run("cost-gate --cost-cap 0.0034")
        .expect(1, "cost 0.003500 USD");
}

#[test]
fn the_users_prices_override_and_currencies_never_mix() {
    let folder = run_with(&[
        gpt_4o(),
        json!({"provider": "openai", "model": "o3", "response_model": "o3-2025-04-16"}),
    ]);
    for (currency, expected) in [
        (json!("USD"), json!([0.0035, 0.11])),
        (json!("EUR"), json!([null, 0.11])),
        (json!(null), json!([null, 0.11])),
    ] {
        let o3 = json!({"input_per_million": 100, "output_per_million": 100});
        folder.write(
            "prices.json",
            json!({"currency": currency, "models": {"o3": o3}}).to_string(),
        );
        for command in ["usage", "report"] {
            let models = &folder.json(&format!("{command} --prices prices.json"))["models"];
            assert_eq!(column(models, "cost"), expected, "{command} {currency}");
        }
    }
    folder
        .run("cost-gate --cost-cap 1")
        .expect(2, "only if your file's currency is USD");
}

#[test]
fn a_refused_request_is_free_and_no_gap() {
    for (status, error_type, is_free) in [
        (Some(429), "429", true),
        (None, "429", true),
        (Some(401), "401", true),
        (Some(529), "529", true),
        (Some(500), "500", true),
        (Some(504), "504", true),
        (Some(200), "stream_cut", false),
        (None, "timeout", false),
    ] {
        let failed = json!({"outcome": "error", "http_status": status, "error_type": error_type, "input_tokens": null, "output_tokens": null});
        let folder = run_with(&[failed, gpt_4o()]);
        assert_eq!(
            folder.json("usage")["total"]["refused_calls"],
            u8::from(is_free)
        );
        let (status, words) = if is_free {
            (0, "cost=0.003500")
        } else {
            (2, "gave no usage")
        };
        folder.run("cost-gate --cost-cap 1").expect(status, words);
    }
}

#[test]
fn report_has_a_table_by_model_in_which_a_partial_sum_is_a_lower_bound() {
    let cut = json!({"provider": "openai", "model": "gpt-4o", "outcome": "cancelled", "input_tokens": null, "output_tokens": null});
    let folder = run_with(&[gpt_4o(), cut, json!({"model": "=ours|"})]);
    let expected = "\
provider  model   calls  errors  refused  total time     p95   input  cached  output        cost
openai    gpt-4o      2       1        0      200 ms  100 ms  ≥ 1000     ≥ 0   ≥ 100  ≥ $0.00350
local     =ours|      1       0        0      100 ms  100 ms    1000       0     100     unknown
total cost ≥ $0.00350; prices: genai-prices ";
    folder.run("report").expect(0, expected);
    folder
        .run("report --format markdown")
        .expect(0, "| `local` | `=ours\\|` | 1 | 0 | 0 |");
    folder
        .run("report --table models --format csv --by prompt_sha")
        .expect(
            0,
            "\naa,openai,gpt-4o,2,1,0,1,200.0,100.0,1000,0,0,100,0,,0.0035\naa,local,'=ours|,",
        );
    let report = folder.json("report");
    assert_eq!(
        json!([report["cost"], report["least_cost"]]),
        json!([null, 0.0035])
    );
    assert_eq!(
        column(&report["models"], "least_cost"),
        json!([0.0035, null])
    );
}

#[test]
fn a_picked_runs_cost_includes_its_sub_agents() {
    let mut events = Events::default();
    for (id, parent) in [("other", None), ("r1", None), ("sub", Some("r1"))] {
        events
            .start(id, json!({"parent_run_id": parent}))
            .model(gpt_4o())
            .end(json!({}));
    }
    assert_eq!(Folder::with(events).json("report --run r1")["cost"], 0.007);
}

#[test]
fn a_call_that_never_ended_makes_every_commands_cost_a_lower_bound() {
    let mut events = Events::default();
    events.start("r1", json!({})).model(gpt_4o()).end(json!({}));
    events.rows.push(json!({"schema": "spans.v1", "event": "open", "kind": "model_call", "run_id": "r1", "span_id": "x"}));
    let folder = Folder::with(events);
    for command in ["report", "tree --list"] {
        let ran = folder.run(command);
        ran.expect(0, "≥ $0.00350")
            .expect(0, "1 model call never ended in run r1");
    }
    folder.run("usage").expect(0, "≥ $0.00350");
}

#[test]
fn a_model_in_the_prices_file_may_be_spelt_as_in_a_price_list() {
    let folder = run_with(&[json!({"provider": "anthropic", "model": "claude-sonnet-4-5"})]);
    let price = json!({"input_per_million": 1000, "output_per_million": 0});
    for name in ["Claude Sonnet 4.5", "Anthropic/claude-sonnet-4.5"] {
        let prices = json!({"currency": "USD", "models": {name: price}});
        folder.write("prices.json", prices.to_string());
        folder.run("usage --prices prices.json").expect(0, "$1.00");
    }
    folder.write(
        "prices.json",
        json!({"models": {"a.1": price, "a-1": price}}).to_string(),
    );
    folder
        .run("usage --prices prices.json")
        .expect(2, "has a second entry");
}

#[test]
fn a_refusal_that_was_read_as_a_stream_is_free() {
    let refused = json!({
        "outcome": "error", "http_status": 429, "error_type": "429", "first_chunk_ms": 3.0,
        "input_tokens": null, "output_tokens": null,
    });
    let folder = run_with(&[refused, gpt_4o()]);
    folder.run("usage").expect(0, "$0.00350");
    folder.run("cost-gate --cost-cap 1").expect(0, "pass");
}
