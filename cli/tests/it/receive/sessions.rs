//! Coding agents' sessions that go wrong, under `run` and in files.

use serde_json::{Value, json};

use super::otlp::*;
use super::timed::receive;
use super::traced::{Traced, import, marker, rows, shape};

const CLAUDE_CODE: &str = "com.anthropic.claude_code";

/// A record a millisecond, in the conversation `main` unless it names another.
fn session(library: &str, prefix: &str, records: &[(&str, Value)]) -> Value {
    let record = |(at, (event, keys)): (u64, &(&str, Value))| {
        let ids = json!({"conversation.id": "main", "session.id": "main", "role": "main"});
        with(log(&format!("{prefix}.{event}"), at, ids), keys.clone())
    };
    logs(library, &Vec::from_iter((1..).zip(records).map(record)))
}

pub(super) fn codex(records: &[(&str, Value)]) -> Value {
    session("codex_otel.log_only", "codex", records)
}

fn gemini(records: &[(&str, Value)]) -> Value {
    session("gemini-cli", "gemini_cli", records)
}

fn request() -> (&'static str, Value) {
    ("api_request", json!({"endpoint": "/responses"}))
}

pub(super) fn usage(event: &str, input_tokens: u64) -> (&str, Value) {
    let counts = json!({"input_token_count": input_tokens, "output_token_count": 1});
    (event, counts)
}

#[test]
fn codexs_calls_count_with_no_usage_no_end_or_an_error() {
    let completed = || ("sse_event", json!({"event.kind": "response.completed"}));
    let error = |message: &str| ("sse_event", json!({"error.message": message}));
    let calls = [
        &[request(), completed()][..],
        &[request(), completed(), usage("sse_event", 7)],
        &[request()],
        &[request(), error(r#"{"type":"error","status":429}"#)],
        &[
            request(),
            error(r#"{"response":{"error":{"code":"rate_limit_exceeded"}}}"#),
            error("rate limit exceeded"),
        ],
        &[
            request(),
            error("Incomplete response returned, reason: max_output_tokens"),
        ],
    ];
    let mut traced = Traced::start();
    traced.send(&codex(&calls.concat()));
    let findings = "≥ 8 tokens, cost unknown, 2 findings (reply_cut, rate_limited)";
    traced.exit(0).expect(0, findings);
    assert_eq!(
        shape(&traced.folder),
        "turn[model:0] turn[model:7] turn!cancelled[model:0!cancelled] turn!error[model:0!error model:0!error model:0!error]"
    );
    assert_eq!(rows(&traced.folder, "model_call")[3]["http_status"], 429);
}

#[test]
fn a_session_that_fails_fails_the_command_unless_another_begins_after_it() {
    let refused = |id| {
        (
            "api_request",
            json!({"conversation.id": id, "error.message": "!"}),
        )
    };
    let answered = |id| {
        (
            "sse_event",
            json!({"conversation.id": id, "input_token_count": 1}),
        )
    };
    for (records, status) in [
        (vec![refused("a"), answered("b")], 0),
        (vec![answered("a"), refused("b")], 1),
        (vec![answered("a"), refused("b"), answered("c")], 0),
        (
            vec![answered("a"), answered("b"), refused("a"), answered("b")],
            1,
        ),
        (
            vec![answered("a"), answered("b"), refused("b"), answered("a")],
            1,
        ),
    ] {
        let mut traced = Traced::start();
        traced.send(&codex(&records));
        traced.finish();
        traced.folder.run("check").expect(status, "");
    }
}

#[test]
fn gemini_cli_fails_if_it_rejects_or_drops_its_last_reply() {
    let answered = |input_tokens| [request(), usage("api_response", input_tokens)];
    let retry = ("chat.content_retry", json!({"error_type": "MALFORMED"}));
    let gave_up = json!({"final_error_type": "SAFETY_BLOCKED"});
    for (last, error_type, calls) in [
        (vec![], Value::Null, "turn[model:1!error model:2]"),
        (
            vec![("chat.content_retry_failure", gave_up)],
            json!("SAFETY_BLOCKED"),
            "turn!error[model:1!error model:2!error]",
        ),
        (
            vec![request(), request()],
            json!("cancelled"),
            "turn[model:1!error model:2] turn!cancelled[model:0!cancelled] \
             turn!cancelled[model:0!cancelled]",
        ),
    ] {
        let records = [
            answered(1).into(),
            vec![retry.clone()],
            answered(2).into(),
            last,
        ];
        let mut traced = Traced::start();
        traced.send(&gemini(&records.concat()));
        assert_eq!(traced.finish(), calls);
        assert_eq!(marker(&traced.folder)["error_type"], error_type);
    }
}

#[test]
fn a_sub_agent_of_gemini_cli_that_gives_up_fails_its_tool_call() {
    let finish = |why| ("agent.finish", json!({"terminate_reason": why}));
    let call = |name| ("tool_call", json!({"function_name": name, "success": true}));
    let mut traced = Traced::start();
    traced.send(&gemini(&[
        usage("api_response", 1),
        finish("MAX_TURNS"),
        call("read"),
        call("invoke_agent"),
        finish("GOAL"),
        call("invoke_agent"),
    ]));
    assert_eq!(
        traced.finish(),
        "turn[model:1 read invoke_agent!tool_result invoke_agent]"
    );
}

fn claude_code(name: &str, mut span: Value, keys: Value) -> Value {
    span["name"] = format!("claude_code.{name}").into();
    with(with(span, json!({"session.id": "main"})), keys)
}

fn reply(reason: &str, ids: (u64, u64), time: (u64, u64)) -> Value {
    let keys = json!({"gen_ai.response.finish_reasons": reason});
    claude_code("llm_request", chat(ids.0, ids, time), keys)
}

#[test]
fn a_saved_session_of_claude_code_passes_only_if_it_ends_in_an_answer() {
    for (reason, last_tool, status) in [
        ("end_turn", None, 0),
        ("tool_use", Some("StructuredOutput"), 0),
        ("tool_use", Some("Bash"), 2),
        ("max_tokens", None, 1),
        ("refusal", None, 1),
    ] {
        let mut spans = vec![
            reply("max_tokens", (2, 1), (0, 1)),
            reply(reason, (3, 1), (2, 3)),
        ];
        let call = |name| claude_code("tool", tool(name, (4, 1), (4, 5)), json!({}));
        spans.extend(last_tool.map(call));
        let folder = import(&[traces(CLAUDE_CODE, &spans)]);
        folder.run("check").expect(status, "");
    }
}

#[test]
fn a_sub_agent_of_claude_code_that_fails_stays_below_its_tool_call() {
    let (id, execution) = (
        json!({"tool_use_id": "t"}),
        span("", (4, 3), (2, 6), json!({})),
    );
    let inside = with(reply("", (5, 4), (3, 4)), json!({"agent_id": "a"}));
    let spans = [
        reply("tool_use", (2, 1), (0, 1)),
        failed(inside, ""),
        claude_code("tool.execution", failed(execution, ""), id.clone()),
        claude_code("tool", tool("Agent", (3, 1), (2, 7)), id),
        reply("end_turn", (6, 1), (8, 9)),
    ];
    let folder = import(&[traces(CLAUDE_CODE, &spans)]);
    folder.run("check").expect(0, "0 of 1 run failed");
    assert!(shape(&folder).starts_with("turn[model:2 Agent!tool_result[run:sub-agent!error["));
}

#[test]
fn claude_codes_one_hour_cache_writes_are_in_its_log_or_else_its_span() {
    let keys =
        json!({"cache_ttl": "1h", "gen_ai.usage.cache_write.input_tokens": 40, "request_id": "r"});
    let spans = traces(
        CLAUDE_CODE,
        &[with(reply("end_turn", (90, 1), (0, 1)), keys)],
    );
    let keys = json!({"session.id": "main", "request_id": "r", "cache_creation_1h_tokens": 30});
    let mut record = log("api_request", 1, keys);
    record["spanId"] = "0000000000000001".into();
    for (records, tokens) in [(vec![], 40), (vec![record], 30)] {
        let folder = import(&[spans.clone(), logs(CLAUDE_CODE, &records)]);
        assert_eq!(
            rows(&folder, "model_call")[0]["cache_write_1h_tokens"],
            tokens
        );
    }
}

#[test]
fn a_saved_log_that_ends_in_a_request_is_a_gap_and_its_parts_may_come_in_any_order() {
    let answer = |input_tokens| usage("api_response", input_tokens);
    let whole = gemini(&[request(), answer(1), request(), answer(2)]);
    let records = whole["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array();
    for cut in 1..4 {
        let (first, last) = records.unwrap().split_at(cut);
        let [first, last] = [first, last].map(|part| logs("gemini-cli", part));
        let folder = import(&[last, first.clone()]);
        assert_eq!(shape(&folder), "turn[model:1] turn[model:2]");
        let status = if cut == 2 { 0 } else { 2 };
        import(&[first]).run("check").expect(status, "");
    }
}

#[test]
fn a_tool_call_waits_for_the_reply_that_is_still_streaming_or_leaves_a_gap() {
    let id = json!({"conversation.id": "main"});
    let record = |at, (event, keys): (&str, Value)| {
        (
            at,
            with(log(&format!("codex.{event}"), at, keys), id.clone()),
        )
    };
    let result = |at, name| record(at, ("tool_result", json!({"tool_name": name})));
    let call = |at, name| {
        (
            at,
            claude_code("tool", tool(name, (at % 97, 1), (at, at)), json!({})),
        )
    };
    for (end, status) in [(30, 0), (3000, 0), (90_000, 0), (700_000, 2)] {
        let of_codex = vec![
            record(0, request()),
            record(1, usage("sse_event", 2)),
            result(5, "a"),
            record(10, request()),
            result(20, "b"),
            record(end, usage("sse_event", 3)),
            record(end + 1, request()),
            record(end + 2, usage("sse_event", 4)),
        ];
        let of_claude_code = vec![
            (1, reply("tool_use", (2, 1), (0, 1))),
            call(5, "a"),
            call(20, "b"),
            (end, reply("tool_use", (3, 1), (10, end))),
            (end + 2, reply("end_turn", (4, 1), (end + 1, end + 2))),
        ];
        for (library, records) in [("codex_otel", of_codex), (CLAUDE_CODE, of_claude_code)] {
            let folder = receive(library, records);
            folder.run("gate").expect(status, "");
            let is_right = shape(&folder) == "turn[model:2 a] turn[model:3 b] turn[model:4]";
            assert_eq!(is_right, status == 0, "{library}: {end}");
        }
    }
}

#[test]
fn codex_warms_up_polls_and_is_interrupted_without_a_false_turn_or_loop() {
    let asks = || ("websocket_request", json!({}));
    let prompt = || ("user_prompt", json!({}));
    let aborted = json!({"tool_name": "wait", "success": false, "output": "aborted by user"});
    let poll = json!({"tool_name": "write_stdin", "arguments": r#"{"chars":""}"#});
    let polling = [asks(), usage("sse_event", 1), ("tool_result", poll)];
    let begins = |id| {
        (
            "tool_decision",
            json!({"tool_name": "sleep", "call_id": id}),
        )
    };
    let warm = |tokens| {
        let counts = json!({"input_token_count": tokens, "output_token_count": 0});
        vec![asks(), ("sse_event", counts)]
    };
    let records = [
        warm(0),
        warm(9),
        vec![asks(), prompt()],
        [polling.clone(), polling.clone(), polling].concat(),
        vec![asks(), usage("sse_event", 2), begins(1), prompt(), asks()],
        vec![
            asks(),
            usage("sse_event", 3),
            ("tool_result", aborted),
            begins(2),
        ],
    ];
    let mut traced = Traced::start();
    traced.send(&codex(&records.concat()));
    let polls = "turn[model:1 write_stdin] ".repeat(3);
    let interrupted = "turn[model:2 sleep!cancelled] turn!cancelled[model:0!cancelled]";
    assert_eq!(
        traced.finish(),
        format!("model:9 {polls}{interrupted} turn[model:3 wait!cancelled sleep!cancelled]")
    );
    traced.folder.run("check --forbid loop").expect(0, "");
}

#[test]
fn waiting_for_work_in_the_background_is_no_loop() {
    let of_codex = |tool| {
        codex(&vec![
            (
                "tool_result",
                json!({"tool_name": tool, "arguments": "{}"})
            );
            4
        ])
    };
    let of_gemini = |tool| {
        gemini(&vec![
            (
                "tool_call",
                json!({"function_name": tool, "function_args": "{}"})
            );
            4
        ])
    };
    let of_claude = |path: &str| {
        let keys =
            json!({"tool_name": "Read", "tool_input": json!({"file_path": path}).to_string()});
        session(CLAUDE_CODE, "claude_code", &vec![("tool_result", keys); 4])
    };
    for (poll, other) in [
        (of_codex("wait_agent"), of_codex("read")),
        (of_gemini("read_background_output"), of_gemini("read_file")),
        (of_claude("/s/tasks/b5.output"), of_claude("/s/b5.output")),
    ] {
        for (records, status) in [(poll, 0), (other, 1)] {
            let mut traced = Traced::start();
            traced.send(&records);
            traced.finish();
            traced.folder.run("check --forbid loop").expect(status, "");
        }
    }
}

#[test]
fn a_prompt_after_an_interrupt_of_claude_code_begins_a_turn() {
    let aborted = json!({"success": false, "error_class": "aborted"});
    let spans = [
        with(reply("", (2, 1), (0, 1)), aborted),
        reply("end_turn", (3, 1), (2, 3)),
    ];
    let folder = import(&[traces(CLAUDE_CODE, &spans)]);
    assert_eq!(
        shape(&folder),
        "turn!cancelled[model:2!cancelled] turn[model:3]"
    );
    assert_eq!(rows(&folder, "model_call")[0]["output_tokens"], Value::Null);
}

#[test]
fn a_call_that_waits_with_its_background_sub_agent_keeps_its_turn() {
    let inside = |span| {
        with(
            span,
            json!({"agent_id": "a", "gen_ai.conversation.id": "a"}),
        )
    };
    let call = |name, ids, time| claude_code("tool", tool(name, ids, time), json!({}));
    let spans = vec![
        (20, call("Agent", (3, 1), (10, 20))),
        (30, reply("tool_use", (2, 1), (0, 30))),
        (90, inside(call("Read", (5, 3), (80, 90)))),
        (100, reply("end_turn", (6, 1), (40, 100))),
        (5000, inside(reply("end_turn", (4, 3), (35, 5000)))),
    ];
    assert_eq!(
        shape(&receive(CLAUDE_CODE, spans)),
        "turn[model:2 Agent[run:sub-agent[turn[model:4 Read]]]] turn[model:6]"
    );
}
