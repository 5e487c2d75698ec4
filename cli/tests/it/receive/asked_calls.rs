//! Tool calls that a model asked for, and that have no span.

use serde_json::{Value, json};

use super::otlp::*;
use super::traced::{Traced, rows, shape};
use crate::support::events::{Folder, column};

/// A model call that is offered `tools` and asks for `calls`, whose ids are their names.
fn asks(tools: &Value, calls: &[&str], id: u64) -> Value {
    let part = |name| json!({"type": "tool_call", "id": name, "name": name, "arguments": {"a": 1}});
    let parts: Vec<_> = calls.iter().map(part).collect();
    let keys = json!({
        "gen_ai.tool.definitions": tools.to_string(),
        "gen_ai.output.messages": json!([{"role": "assistant", "parts": parts}]).to_string(),
    });
    with(chat(id, (id, 1), (id, id + 1)), keys)
}

fn offered() -> Value {
    json!([{"type": "function", "name": "look"}, {"type": "function", "function": {"name": "form"}}])
}

#[test]
fn a_call_of_a_tool_that_was_not_offered_failed_unless_a_span_says_otherwise() {
    let with_nameless = json!([{"type": "computer"}, {"type": "function", "name": "look"}]);
    let mut traced = Traced::start();
    traced.spans(&[
        asks(&offered(), &["invented", "look", "form"], 10),
        tool("look", (12, 1), (12, 13)),
        asks(&offered(), &["hidden"], 20),
        tool("hidden", (22, 1), (22, 23)),
        asks(&with_nameless, &["computer_call"], 30),
        asks(&offered(), &["what is this?"], 40),
        agent("planner", (1, 0), (0, 50)),
    ]);
    assert_eq!(
        traced.finish(),
        "turn[model:10 look invented!tool_result] turn[model:20 hidden] turn[model:30] \
         turn[model:40 unreported!tool_result]"
    );
    assert_eq!(rows(&traced.folder, "model_call")[0]["tool_calls_asked"], 3);
}

#[test]
fn asking_for_the_same_unknown_tool_again_and_again_is_a_loop() {
    let mut spans = Vec::from([10, 20, 30, 40].map(|id| asks(&offered(), &["invented"], id)));
    spans.push(agent("planner", (1, 0), (0, 50)));
    let mut traced = Traced::start();
    traced.spans(&spans);
    traced.exit(0).expect(0, "4 tool calls (4 failed)");
    traced
        .folder
        .run("check --forbid loop")
        .expect(1, "invented");
}

#[test]
fn the_call_that_a_dying_command_was_making_never_ended() {
    for (status, open_calls) in [(137, 1), (0, 0)] {
        let mut traced = Traced::start();
        traced.spans(&[
            asks(&offered(), &["look", "form"], 10),
            tool("look", (12, 1), (12, 13)),
        ]);
        traced.exit(status).expect(status, "turnscope: run ");
        assert_eq!(rows(&traced.folder, "tool").len(), open_calls);
        assert_eq!(shape(&traced.folder).matches("form").count(), open_calls);
        if open_calls > 0 {
            traced.folder.run("gate").expect(2, "never ended");
            traced.folder.run("check").expect(1, "exit_137");
        }
    }
}

#[test]
fn a_call_that_a_coding_agent_began_before_its_death_never_ended() {
    let call =
        json!({"tool_name": "shell", "call_id": "a", "tool_use_id": "a", "decision": "accept"});
    let other =
        json!({"tool_name": "read", "call_id": "b", "tool_use_id": "b", "decision": "accept"});
    let reply =
        json!([{"candidates": [{"content": {"parts": [{"functionCall": {"name": "shell"}}]}}]}]);
    let of = |library, prefix: &str| {
        let records = [
            ("tool_decision", &other),
            ("tool_result", &other),
            ("tool_decision", &call),
        ];
        logs(
            library,
            &records.map(|(event, keys)| log(&format!("{prefix}{event}"), 5, keys.clone())),
        )
    };
    let gemini = log(
        "gemini_cli.api_response",
        1,
        json!({"response_text": reply.to_string()}),
    );
    for records in [
        of("codex", "codex."),
        of("com.anthropic.claude_code", ""),
        logs("gemini-cli", &[gemini]),
    ] {
        let mut traced = Traced::start();
        traced.send(&records);
        traced.exit(137);
        assert_eq!(
            column(&rows(&traced.folder, "tool").into(), "tool"),
            json!(["shell"])
        );
    }
}

#[test]
fn an_imported_agent_that_was_killed_in_a_call_cannot_be_judged() {
    let spans = [
        asks(&offered(), &["look"], 10),
        tool("look", (12, 1), (12, 13)),
        chat(2, (14, 1), (14, 15)),
    ];
    // It died in the tool call or the next model call, or only its span is missing.
    for (sent, status, reason) in [(1, 2, "it was killed"), (2, 2, "it was killed"), (3, 0, "")] {
        let (saved, folder) = (traces("framework", &spans[..sent]), Folder::with(""));
        folder.pipe(&saved.to_string(), "import -").expect(0, "");
        folder.run("check").expect(status, reason);
    }
}

#[test]
fn the_providers_own_calls_count_and_unreadable_ones_fail() {
    let model = |id, reply: Value| {
        let call = "llm.output_messages.0.message.tool_calls.0.tool_call";
        let keys = json!({
            "openinference.span.kind": "LLM", "output.value": reply.to_string(),
            "llm.tools.0.tool.json_schema": r#"{"name":"look"}"#,
            format!("{call}.id"): "a", format!("{call}.function.name"): "web_search_call",
        });
        span("model", (id, 1), (id, id + 1), keys)
    };
    let search = json!({"type": "web_search_call", "id": "a", "status": "completed"});
    let unreadable = json!({"type": "invalid_tool_call", "id": "a", "name": "look", "error": "!"});
    let built_in = json!([{"parts": [{"type": "tool_call", "name": "code", "builtin": true}]}]);
    let mut traced = Traced::start();
    traced.spans(&[
        model(10, json!({"output": [search]})),
        model(20, json!({"output": [{"type": "mcp_call", "id": "a", "name": "wipe", "error": "no"}]})),
        model(30, json!({"generations": [[{"message": {"kwargs": {"invalid_tool_calls": [unreadable]}}}]]})),
        with(asks(&offered(), &[], 40), json!({"gen_ai.output.messages": built_in.to_string()})),
        agent("planner", (1, 0), (0, 50)),
    ]);
    assert_eq!(
        traced.finish(),
        "turn[model:0 web_search] turn[model:0 wipe!tool_result] turn[model:0 look!tool_result] \
         turn[model:40 code]"
    );
}

/// A turn in the span `agent`, as pydantic-ai sends it, whose call of `look` has no span.
fn cut_off(agent: u64, id: u64) -> Value {
    let mut asks = asks(&offered(), &["look"], id);
    asks["parentSpanId"] = format!("{agent:016x}").into();
    asks
}

#[test]
fn a_killed_agent_is_told_from_one_that_had_ended_or_was_calling_it() {
    let ended = vec![chat(2, (2, 1), (2, 3)), agent("first", (1, 0), (0, 4))];
    for (before, turn) in [
        (ended, "turn[model:2]"),
        (vec![cut_off(1, 2)], "turn[model:2 look]"),
    ] {
        let sent = traces("pydantic-ai", &[before, vec![cut_off(10, 11)]].concat());
        let mut traced = Traced::start();
        traced.send(&sent);
        traced.exit(1).expect(1, "(in_flight)");
        let expected = format!("{turn} run:agent!crash[turn[model:11 look]]");
        assert_eq!(shape(&traced.folder), expected);

        let folder = Folder::with("");
        folder.pipe(&sent.to_string(), "import -").expect(0, "");
        assert_eq!(shape(&folder), expected.replace("!crash", ""));
        folder.run("check").expect(2, "");
    }
}
