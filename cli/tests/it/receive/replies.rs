//! Replies that are cut short, and usage that only the reply has.

use serde_json::{Value, json};

use super::otlp::*;
use super::traced::{Traced, import, marker, rows, shape};
use crate::support::events::Folder;

/// pydantic-ai's span of an Anthropic stream that did not get to its end.
fn unfinished(ids: (u64, u64), time: (u64, u64)) -> Value {
    let keys = json!({
        "gen_ai.provider.name": "anthropic", "gen_ai.response.id": "msg", "gen_ai.agent.name": "a",
        "gen_ai.response.model": "claude-sonnet-4-5", "gen_ai.usage.output_tokens": 1,
    });
    with(chat(1000, ids, time), keys)
}

#[test]
fn an_unfinished_stream_was_cancelled_or_broke_off_and_its_tokens_are_a_lower_bound() {
    let (own, request) = (unfinished((2, 1), (1, 4)), unfinished((3, 2), (2, 3)));
    for (own, request, error_type, outcome) in [
        (own.clone(), request.clone(), "CancelledError", "cancelled"),
        (own.clone(), failed(request.clone(), ""), "stream_cut", "ok"),
        (failed(own, ""), failed(request, ""), "stream_cut", "ok"),
    ] {
        let mut traced = Traced::start();
        traced.send(&traces("anthropic.sdk.python", &[request]));
        traced.send(&traces("pydantic-ai", &[own, agent("a", (1, 0), (0, 5))]));
        traced.exit(0).expect(0, " ≥ 1000 tokens, cost ≥ $");
        let calls = rows(&traced.folder, "model_call");
        assert_eq!(
            (calls.len(), &calls[0]["error_type"]),
            (1, &json!(error_type))
        );
        assert_eq!(marker(&traced.folder)["outcome"], outcome);
    }
}

#[test]
fn a_model_call_is_no_retry_if_a_tool_was_called_since_the_failure() {
    let spans = [
        failed(chat(1, (2, 1), (1, 2)), ""),
        failed(chat(2, (3, 1), (3, 4)), ""),
        tool("look", (4, 1), (5, 6)),
        chat(3, (5, 1), (7, 8)),
        agent("a", (1, 0), (0, 9)),
    ];
    assert_eq!(
        shape(&import(&[traces("framework", &spans)])),
        "turn!error[model:1!error model:2!error look] turn[model:3]"
    );
}

#[test]
fn an_import_of_pydantic_ai_without_its_agents_span_is_a_gap() {
    let answer = with(chat(1, (2, 1), (1, 2)), json!({"gen_ai.agent.name": "a"}));
    let launcher = span("job", (9, 0), (0, 3), json!({}));
    for spans in [vec![answer.clone()], vec![answer, launcher]] {
        let folder = import(&[traces("pydantic-ai", &spans)]);
        folder.run("check").expect(2, "it was killed");
    }
}

#[test]
fn a_long_reply_that_is_not_streamed_needs_no_finish_reason() {
    let whole = with(
        unfinished((2, 1), (1, 2)),
        json!({"gen_ai.usage.output_tokens": 500}),
    );
    let folder = import(&[traces("pydantic-ai", &[whole, agent("a", (1, 0), (0, 3))])]);
    folder.run("check").expect(0, "");
    assert_eq!(rows(&folder, "model_call")[0]["output_tokens"], 500);
}

fn model_with(library: &str, reply: Value, keys: Value) -> Folder {
    let own = json!({"openinference.span.kind": "LLM", "output.value": reply.to_string()});
    let model = with(span("model", (2, 1), (1, 2), own), keys);
    let library = format!("openinference.instrumentation.{library}");
    import(&[traces(&library, &[model, agent("a", (1, 0), (0, 3))])])
}

#[test]
fn langchains_reply_is_cut_if_it_has_no_end_or_is_incomplete() {
    for (provider, reason, status) in [
        ("openai", json!("stop"), 0),
        ("openai", json!("incomplete"), 1),
        ("openai", Value::Null, 1),
        ("other", Value::Null, 0),
    ] {
        let metadata = json!({"model_provider": provider, "finish_reason": reason});
        let reply =
            json!({"generations": [[{"message": {"kwargs": {"response_metadata": metadata}}}]]});
        let keys = json!({"llm.finish_reason": reason.as_str().unwrap_or("")});
        let folder = model_with("langchain", reply, keys);
        folder.run("check --forbid reply_cut").expect(status, "");
    }
}

#[test]
fn the_agents_sdks_cached_tokens_are_read_from_a_streamed_reply() {
    let usage = json!({
        "input_tokens_details": {"cached_tokens": 200},
        "output_tokens_details": {"reasoning_tokens": 4},
    });
    let keys = json!({"llm.token_count.prompt": 1000, "llm.token_count.completion": 10});
    let folder = model_with("openai_agents", json!([{"usage": usage}]), keys);
    let call = rows(&folder, "model_call").remove(0);
    assert_eq!(
        [&call["cached_tokens"], &call["reasoning_tokens"]],
        [200, 4]
    );
}

#[test]
fn a_reply_from_langchains_cache_is_no_model_call() {
    for (usage, calls) in [(json!({}), 1), (json!({"total_cost": 0}), 0)] {
        let reply = json!({"generations": [[{"message": {"kwargs": {"usage_metadata": usage}}}]]});
        let folder = model_with("langchain", reply, json!({"llm.token_count.prompt": 1000}));
        assert_eq!(rows(&folder, "model_call").len(), calls);
    }
}
