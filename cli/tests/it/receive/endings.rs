//! How an agent ended, where its own span does not say.

use serde_json::{Value, json};

use super::otlp::*;
use super::traced::{Traced, marker, shape};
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
        assert!(!folder.read("events.jsonl").contains("question"));
    }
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
        (stopped(pay), "pay!tool_result", "error"),
    ] {
        let graph = stopped(step("CHAIN", "LangGraph", (1, 0), (0, 5)));
        let mut traced = Traced::start();
        traced.send(&traces(LANGCHAIN, &[chat(1, (2, 1), (1, 2)), last, graph]));
        traced.exit(0);
        assert_eq!(shape(&traced.folder), format!("turn[model:1 {calls}]"));
        assert_eq!(marker(&traced.folder)["outcome"], outcome);
    }
}
