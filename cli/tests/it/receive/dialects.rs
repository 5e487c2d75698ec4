//! What each agent says in its own way. `real_agents` shows that they do say it so.

use serde_json::{Value, json};

use super::otlp::*;
use super::traced::{Traced, rows};
use crate::support::proxy::eventually;

fn tokens(call: &Value) -> [u64; 5] {
    let keys = [
        "input_tokens",
        "output_tokens",
        "cached_tokens",
        "cache_write_tokens",
        "reasoning_tokens",
    ];
    keys.map(|key| call[key].as_u64().unwrap_or(0))
}

#[test]
fn openinference_has_its_own_keys_and_langchain_its_own_failures() {
    let kind = |name: &str, kind: &str, ids, start| {
        span(
            name,
            ids,
            (start, start + 1),
            json!({"openinference.span.kind": kind}),
        )
    };
    let usage = json!({
        "llm.model_name": "gpt-5", "llm.token_count.prompt": 100, "llm.token_count.completion": 20,
        "llm.token_count.prompt_details.cache_read": 30, "llm.token_count.completion_details.reasoning": 5,
        "llm.finish_reason": "stop", "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "book",
    });
    let result =
        json!({"type": "tool", "data": {"content": "No", "status": "error", "tool_call_id": "c1"}});
    let call =
        json!({"tool.name": "book", "input.value": "Oslo", "output.value": result.to_string()});
    let spans = [
        with(kind("ChatOpenAI", "LLM", (3, 2), 0), usage),
        kind("agent", "AGENT", (2, 1), 0),
        with(kind("book", "TOOL", (4, 1), 2), call),
        kind("LangGraph", "CHAIN", (1, 0), 0),
    ];
    let mut traced = Traced::start();
    traced.send(&traces("openinference.instrumentation.langchain", &spans));
    assert_eq!(traced.finish(), "turn[model:100 book!tool_result]");
    let (model, tool) = (
        &rows(&traced.folder, "model_call")[0],
        &rows(&traced.folder, "events.v1")[0],
    );
    assert_eq!(
        (tokens(model), &model["finish_reason"]),
        ([100, 20, 30, 0, 5], &json!("tool_calls"))
    );
    assert_eq!([&tool["bytes_in"], &tool["bytes_out"]], [6, 4]);
}

const CLAUDE_CODE: &str = "com.anthropic.claude_code";

fn claude_code(name: &str, mut span: Value, id: &str) -> Value {
    span["name"] = format!("claude_code.{name}").into();
    let attributes = span["attributes"].as_array_mut().unwrap();
    attributes.retain(|pair| pair["key"] != "gen_ai.tool.call.arguments");
    with(span, json!({"tool_use_id": id, "request_id": id}))
}

#[test]
fn claude_code_tells_of_one_tool_call_in_three_places() {
    let child = |name, id, parent, keys| {
        claude_code(
            name,
            span("", (id, parent), (0, 1), keys),
            &format!("t{parent}"),
        )
    };
    let result = |id: u64, input: &str, bytes: u64| {
        let keys = json!({"tool_use_id": format!("t{id}"), "request_id": "r", "tool_input": input, "tool_input_size_bytes": bytes});
        let mut record = log("tool_result", 0, keys);
        record["spanId"] = "0000000000000001".into();
        record
    };
    let call = |name, id| claude_code("tool", tool(name, (id, 1), (id, id + 1)), &format!("t{id}"));
    let in_sub_agent = json!({"agent_id": "a1", "query_source_safe": "agent.builtin.explore"});
    let spans = [
        call("Read", 10),
        failed(child("tool.execution", 11, 10, json!({})), "No such file"),
        call("Write", 20),
        child(
            "tool.blocked_on_user",
            21,
            20,
            json!({"decision": "reject"}),
        ),
        call("Edit", 30),
        child(
            "tool.blocked_on_user",
            31,
            30,
            json!({"decision": "accept", "source": "user_temporary"}),
        ),
        call("Agent", 40),
        child("tool.execution", 41, 40, json!({})),
        claude_code(
            "llm_request",
            with(chat(7, (42, 41), (41, 42)), in_sub_agent),
            "r2",
        ),
    ];
    let mut traced = Traced::start();
    traced.send(&traces(CLAUDE_CODE, &spans));
    traced.send(&logs(
        CLAUDE_CODE,
        &[
            result(10, r#"{"a":1}"#, 7),
            result(30, r#"{"a":"x…[900 chars]"}"#, 908),
        ],
    ));
    // Tools start while the reply that asks for them is still streaming.
    traced.send(&traces(
        CLAUDE_CODE,
        &[claude_code("llm_request", chat(100, (2, 1), (0, 50)), "r")],
    ));
    assert_eq!(
        traced.finish(),
        "turn[model:100 Read!tool_result Write!protocol Edit[wait] Agent[run:explore[turn[model:7]]]]"
    );
    let calls = rows(&traced.folder, "events.v1");
    assert!(calls[0]["args_hash"].is_string() && calls[1]["refused"] == true);
    assert_eq!(
        [&calls[2]["bytes_in"], &calls[2]["args_hash"]],
        [&json!(908), &Value::Null]
    );
}

#[test]
fn a_call_that_comes_after_it_was_taken_for_invalid_is_a_gap() {
    let asks = json!({"gen_ai.response.finish_reasons": "tool_use"});
    let requests = [
        claude_code("llm_request", with(chat(1, (2, 1), (0, 1)), asks), "r1"),
        claude_code("llm_request", chat(2, (4, 1), (4, 5)), "r2"),
    ];
    let mut traced = Traced::start();
    traced.send(&traces(CLAUDE_CODE, &requests));
    eventually(|| rows(&traced.folder, "events.v1").pop());
    let call = claude_code("tool", tool("Read", (3, 1), (2, 3)), "t3");
    traced.send(&traces(CLAUDE_CODE, &[call]));
    traced.exit(0).expect(0, "out of order");
}

#[test]
fn claude_codes_log_will_do_without_its_spans() {
    let usage = json!({"input_tokens": 50, "output_tokens": 20, "cache_read_tokens": 30, "cache_creation_tokens": 20});
    let records = [
        log("api_error", 1, json!({"status_code": "529"})),
        log("api_request", 2, usage),
        log(
            "tool_result",
            3,
            json!({"tool_name": "Bash", "success": "false"}),
        ),
    ];
    let mut traced = Traced::start();
    traced.send(&logs(CLAUDE_CODE, &records));
    assert_eq!(
        traced.finish(),
        "turn[model:0!error model:100 Bash!tool_result]"
    );
    assert_eq!(rows(&traced.folder, "model_call")[0]["error_type"], "529");
}

#[test]
fn codex_is_read_from_its_log_and_a_commands_exit_code_counts() {
    let completed = json!({"event.kind": "response.completed", "duration_ms": "0"});
    let usage = json!({"input_token_count": "100", "output_token_count": "20", "cached_token_count": 30, "reasoning_token_count": 5});
    let result = |at, output: &str| {
        log(
            "codex.tool_result",
            at,
            json!({"tool_name": "exec", "call_id": at, "success": "true", "output": output}),
        )
    };
    let records = logs(
        "codex_otel.log_only",
        &[
            log(
                "codex.api_request",
                1,
                json!({"endpoint": "/models", "error.message": "http 404"}),
            ),
            log(
                "codex.api_request",
                10,
                json!({"endpoint": "/responses", "duration_ms": "4"}),
            ),
            log("codex.sse_event", 30, completed.clone()),
            with(log("codex.sse_event", 30, completed), usage),
            result(31, "Process exited with code 1\nOutput:\n"),
            result(32, "Process exited with code 0\nOutput:\nExit code: 1"),
            log(
                "codex.tool_decision",
                33,
                json!({"call_id": 33, "decision": "denied"}),
            ),
            result(33, "rejected"),
        ],
    );
    let mut traced = Traced::start();
    traced
        .send(&records)
        .send(&records)
        .send(&traces("codex_exec", &[chat(100, (1, 0), (0, 1))]));
    assert_eq!(
        traced.finish(),
        "turn[model:100 exec!tool_result exec exec!protocol]"
    );
    let call = &rows(&traced.folder, "model_call")[0];
    assert_eq!(
        (tokens(call), &call["latency_ms"]),
        ([100, 20, 30, 0, 5], &json!(24.0))
    );
}

#[test]
fn gemini_cli_counts_thoughts_apart_and_may_log_two_calls_alike() {
    let usage = json!({"input_token_count": 90, "tool_token_count": 10, "output_token_count": 15, "thoughts_token_count": 5});
    let call = log(
        "gemini_cli.tool_call",
        3,
        json!({"function_name": "mcp_files_read", "mcp_server_name": "files", "success": false}),
    );
    let helper = log(
        "gemini_cli.api_response",
        4,
        json!({"role": "utility_summarizer", "input_token_count": 7}),
    );
    let records = logs(
        "gemini-cli",
        &[
            log("gemini_cli.api_response", 1, usage),
            call.clone(),
            call,
            helper,
        ],
    );
    let mut traced = Traced::start();
    traced
        .send(&records)
        .send(&records)
        .send(&traces("gemini-cli", &[tool("read", (1, 0), (2, 3))]));
    assert_eq!(
        traced.finish(),
        "turn[model:100 read!tool_result read!tool_result model:7]"
    );
    assert_eq!(
        tokens(&rows(&traced.folder, "model_call")[0]),
        [100, 20, 0, 0, 5]
    );
}

#[test]
fn an_evaluation_counts_as_an_event_or_a_log_record() {
    let keys = |name: &str, label: &str| json!({"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.label": label});
    let mut spans = small_run();
    let event = with(
        log("", 0, keys("tone", "says too much")),
        json!({"gen_ai.evaluation.score.value": "0.5"}),
    );
    spans[4]["events"] =
        json!([{"name": "gen_ai.evaluation.result", "attributes": event["attributes"]}]);
    let record = log("gen_ai.evaluation.result", 30, keys("correct", "fail"));
    let mut traced = Traced::start();
    traced.spans(&spans).send(&logs("judge", &[record]));
    assert_eq!(traced.finish(), SMALL_RUN);
    let evaluations = rows(&traced.folder, "evals.v1").into_iter();
    let evaluations: Value = evaluations
        .map(|row| json!([row["name"], row["score"], row["verdict"]]))
        .collect();
    assert_eq!(
        evaluations,
        json!([["tone", 0.5, null], ["correct", 0.0, "fail"]])
    );
    traced.folder.run("check").expect(1, "correct");
}
