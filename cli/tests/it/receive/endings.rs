//! How an agent ended, where its own span does not say.

use serde_json::{Value, json};

use super::otlp::*;
use super::traced::{Traced, marker, rows, shape};
use crate::support::events::Folder;

const AGENTS_SDK: &str = "openinference.instrumentation.openai_agents";
const LANGCHAIN: &str = "openinference.instrumentation.langchain";

fn step(kind: &str, name: &str, ids: (u64, u64), time: (u64, u64)) -> Value {
    span(name, ids, time, json!({"openinference.span.kind": kind}))
}

fn raising(mut span: Value, kind: &str) -> Value {
    let keys = with(json!({"attributes": []}), json!({"exception.type": kind}));
    span["events"] = json!([{"name": "exception", "attributes": keys["attributes"]}]);
    span
}

/// A trace of the Agents SDK around `turns`, which are below the span 3.
fn imported(turns: &[Value]) -> Folder {
    let around = [
        with(
            step("AGENT", "Triage agent", (3, 2), (0, 50)),
            json!({"agent.name": "Triage agent"}),
        ),
        step("CHAIN", "Agent workflow", (2, 1), (0, 51)),
        step("AGENT", "Answer: the user's question", (1, 0), (0, 52)),
    ];
    let saved = traces(AGENTS_SDK, &[turns, &around].concat());
    let folder = Folder::with("");
    folder.pipe(&saved.to_string(), "import -").expect(0, "");
    folder
}

fn turn(id: u64) -> [Value; 2] {
    [
        chat(id, (id + 1, id), (id, id + 1)),
        step("CHAIN", "turn", (id, 3), (id, id + 5)),
    ]
}

#[test]
fn the_agents_sdks_run_has_its_agents_name_and_fails_with_its_last_turn() {
    for (failing, status) in [(1, 0), (3, 1)] {
        let mut turns = [turn(10), turn(20)].concat();
        turns[failing] = failed(turns[failing].take(), "Guardrail tripwire triggered");
        let folder = imported(&turns);
        folder.run("check").expect(status, "");
        assert_eq!(marker(&folder)["agent"], "Triage agent");
        assert_eq!(
            marker(&folder)["error_type"] == "guardrail_tripwire",
            status == 1
        );
        assert_eq!(shape(&folder), "turn[model:10] turn[model:20]");
        assert!(!folder.read("events.jsonl").contains("question"));
    }
}

#[test]
fn the_agents_sdks_tool_calls_end_as_their_messages_say() {
    let keys = json!({"tool.name": "pay", "input.value": "{}"});
    let pay = with(step("TOOL", "pay", (12, 10), (12, 13)), keys);
    let fails = |message| failed(pay.clone(), message);
    let returns = |text: &str| with(pay.clone(), json!({"output.value": text}));
    let rejected = "No: {'error': 'Tool execution for c was manually rejected by user.'}";
    for (call, error_type, channel, outcome) in [
        (
            fails("Function span cancelled: None"),
            "CancelledError",
            "cancelled",
            "cancelled",
        ),
        (
            fails("Tool execution cancelled: {}"),
            "cancelled",
            "cancelled",
            "ok",
        ),
        (fails(rejected), "refused", "protocol", "ok"),
        (
            fails("Error running tool: {}"),
            "tool_error",
            "tool_result",
            "ok",
        ),
        (
            fails("Error running tool: Tool 'pay' timed out after 2"),
            "timeout",
            "transport",
            "ok",
        ),
        (
            returns("Tool 'pay' timed out after 2 seconds."),
            "timeout",
            "transport",
            "ok",
        ),
        (
            returns("Tool 'other' timed out after 2 seconds."),
            "",
            "",
            "ok",
        ),
    ] {
        let folder = imported(&[&turn(10)[..], &[call]].concat());
        let row = rows(&folder, "events.v1").remove(0);
        let found = ["error_type", "error_channel"].map(|key| row[key].as_str().unwrap_or(""));
        assert_eq!(found, [error_type, channel]);
        assert_eq!(marker(&folder)["outcome"], outcome, "{error_type}");
    }
}

#[test]
fn a_model_call_with_no_reply_was_cancelled_unless_no_reply_is_reported() {
    let model = |id, keys| with(step("LLM", "response", (id + 1, id), (id, id + 1)), keys);
    for (first, second, outcome) in [
        (json!({"output.value": "{}"}), json!({}), "cancelled"),
        (json!({}), json!({"input.value": "[]"}), "cancelled"),
        (json!({}), json!({}), "ok"),
    ] {
        let ([_, one], [_, two]) = (turn(10), turn(20));
        let folder = imported(&[model(10, first), one, model(20, second), two]);
        assert_eq!(marker(&folder)["outcome"], outcome);
    }

    let keys = json!({"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-5"});
    let spans = [
        span("chat", (2, 1), (1, 9), keys),
        agent("a", (1, 0), (0, 8)),
    ];
    for (library, status) in [("pydantic-ai", 1), ("framework", 0)] {
        let folder = Folder::with("");
        folder
            .pipe(&traces(library, &spans).to_string(), "import -")
            .expect(0, "");
        folder.run("check").expect(status, "");
    }
}

#[test]
fn a_request_that_the_provider_refuses_the_agents_sdk_has_its_status() {
    let [model, turn] = turn(10);
    let model = failed(model, "Error: {'message': 'Error code: 429 - slow down'}");
    assert_eq!(
        rows(&imported(&[model, turn]), "model_call")[0]["http_status"],
        429
    );
}

#[test]
fn a_run_of_the_agents_sdk_fails_with_its_last_model_call() {
    let message = "Error: Responses stream ended with terminal event `response.incomplete`.";
    let [model, last] = turn(20);
    let folder = imported(&[&turn(10)[..], &[failed(model, message), last]].concat());
    folder.run("check").expect(1, "incomplete");
    folder.run("tree").expect(0, "was cut at its token limit");
}

#[test]
fn pydantic_ais_denials_time_outs_and_cut_streams_are_failures() {
    let with_event = |mut span: Value, name: &str, keys| {
        let keys = with(json!({"attributes": []}), keys);
        let time = span["startTimeUnixNano"].clone();
        span["events"] =
            json!([{"name": name, "timeUnixNano": time, "attributes": keys["attributes"]}]);
        span
    };
    let decision =
        |approved| json!({"gen_ai.tool.name": "pay", "pydantic_ai.approval.approved": approved});
    let decided =
        |span, approved| with_event(span, "pydantic_ai.approval.decision", decision(approved));
    let message = json!({"exception.message": "Timed out after 0.5 seconds."});
    let stream =
        json!({"gen_ai.response.time_to_first_chunk": "0.1", "gen_ai.provider.name": "anthropic"});
    let spans = [
        chat(1, (2, 1), (1, 2)),
        agent("a", (1, 0), (0, 3)),
        decided(tool("pay", (102, 101), (11, 12)), true),
        with_event(
            failed(tool("slow", (103, 101), (13, 14)), ""),
            "exception",
            message,
        ),
        with(chat(2, (104, 101), (15, 16)), stream),
        decided(agent("a", (101, 0), (10, 17)), false),
    ];
    let spans = spans.map(|span| with(span, json!({"gen_ai.conversation.id": "c"})));
    let mut traced = Traced::start();
    traced.send(&traces("pydantic-ai", &spans));
    assert_eq!(
        traced.finish(),
        "turn[model:1 pay!protocol pay slow!transport] turn!cancelled[model:2!cancelled]"
    );
    assert_eq!(marker(&traced.folder)["outcome"], "cancelled");
}

#[test]
fn with_no_agents_span_a_run_fails_with_its_last_model_call() {
    let refused = |id| {
        failed(
            chat(0, (id, 0), (id, id + 1)),
            "status_code: 503, model_name: a",
        )
    };
    for (last, status) in [(chat(1, (5, 0), (5, 6)), 0), (refused(5), 1)] {
        let mut traced = Traced::start();
        traced.spans(&[refused(2), last]);
        traced.exit(0);
        traced.folder.run("check").expect(status, "");
        assert_eq!(rows(&traced.folder, "model_call")[0]["http_status"], 503);
    }
}

#[test]
fn calls_whose_arguments_are_hidden_are_no_loop() {
    let keys =
        json!({"tool.name": "look", "input.value": "__REDACTED__", "output.value": "__REDACTED__"});
    let look = |id| {
        with(
            step("TOOL", "look", (id + 2, id), (id + 2, id + 3)),
            keys.clone(),
        )
    };
    let folder = imported(
        &[10, 20, 30]
            .map(|id| [&turn(id)[..], &[look(id)]].concat())
            .concat(),
    );
    folder
        .run("check --forbid loop,repeated_call")
        .expect(0, "");
    assert_eq!(rows(&folder, "events.v1")[0]["args_hash"], Value::Null);
}

#[test]
fn a_tool_with_no_result_waits_for_approval_only_if_the_agent_stops_there() {
    let keys = json!({"tool.name": "pay", "tool.parameters": "{}", "input.value": "{}"});
    let pay = [with(step("TOOL", "pay", (12, 10), (12, 13)), keys)];
    let went_on = imported(&[&turn(10)[..], &pay, &turn(20)].concat());
    assert_eq!(shape(&went_on), "turn[model:10 pay] turn[model:20]");
    went_on.run("gate").expect(0, "");

    let paused = imported(&[&turn(10)[..], &pay].concat());
    assert_eq!(shape(&paused), "turn[model:10 wait]");
    paused.run("gate").expect(2, "ends in a pause for approval");
}

#[test]
fn a_graph_that_is_stopped_fails_only_in_the_middle_of_a_step() {
    let stopped = |span| raising(failed(span, ""), "CancelledError");
    let pay = with(
        step("TOOL", "pay", (3, 1), (3, 4)),
        json!({"tool.name": "pay"}),
    );
    for (last, calls, outcome) in [
        (pay.clone(), "pay", "ok"),
        (
            raising(pay.clone(), "langgraph.errors.GraphInterrupt"),
            "wait",
            "ok",
        ),
        (stopped(pay), "pay!cancelled", "cancelled"),
    ] {
        let graph = stopped(step("CHAIN", "LangGraph", (1, 0), (0, 5)));
        let mut traced = Traced::start();
        traced.send(&traces(LANGCHAIN, &[chat(1, (2, 1), (1, 2)), last, graph]));
        traced.exit(0);
        assert_eq!(shape(&traced.folder), format!("turn[model:1 {calls}]"));
        assert_eq!(marker(&traced.folder)["outcome"], outcome);
    }
}

#[test]
fn a_custom_span_with_no_work_inside_does_not_decide_the_agents_sdks_run() {
    let ([model, last], custom) = (turn(10), step("CHAIN", "cache", (20, 3), (20, 21)));
    for (last, custom, status) in [
        (last.clone(), failed(custom.clone(), "miss"), 0),
        (failed(last, "Invalid JSON provided"), custom, 1),
    ] {
        let folder = imported(&[model.clone(), last, custom]);
        folder.run("check").expect(status, "");
    }
}

#[test]
fn of_several_handoffs_the_first_succeeds() {
    let handoff = step("TOOL", "handoff to b", (12, 10), (12, 13));
    let handoff = [failed(handoff, "Multiple handoffs requested: {}")];
    let folder = imported(&[&turn(10)[..], &handoff, &turn(20)].concat());
    assert_eq!(shape(&folder), "turn[model:10 b] turn[model:20]");
}
