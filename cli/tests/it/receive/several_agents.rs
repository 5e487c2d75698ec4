//! Which agent a call belongs to, and calls that nobody reports.

use serde_json::{Value, json};

use super::otlp::*;
use super::traced::{Traced, marker, rows};
use crate::support::proxy::eventually;

/// An agent whose span has this id and start, with one turn.
fn invocation(name: &str, (id, parent): (u64, u64)) -> Vec<Value> {
    vec![
        chat(id, (id + 1, id), (id, id + 1)),
        tool("look", (id + 2, id), (id + 2, id + 3)),
        agent(name, (id, parent), (id, id + 4)),
    ]
}

#[test]
fn each_further_agent_has_a_run_so_that_their_calls_are_no_loop() {
    let supervisor = agent("router", (301, 0), (301, 400));
    let spans = [
        invocation("a", (101, 0)),
        invocation("b", (201, 0)),
        invocation("c", (310, 301)),
        invocation("d", (320, 301)),
        vec![supervisor],
    ];
    let mut traced = Traced::start();
    traced.spans(&spans.concat());
    let others =
        "run:b[turn[model:201 look]] run:c[turn[model:310 look]] run:d[turn[model:320 look]]";
    assert_eq!(traced.finish(), format!("turn[model:101 look] {others}"));
    traced
        .folder
        .run("check --forbid loop,repeated_call")
        .expect(0, "");
}

#[test]
fn an_agents_late_span_finds_the_run_that_its_calls_went_to() {
    let (first, second) = (invocation("a", (101, 0)), invocation("b", (201, 0)));
    let mut traced = Traced::start();
    traced.spans(&first[..2]).spans(&second[..2]);
    eventually(|| (rows(&traced.folder, "events.v1").len() == 2).then_some(()));
    traced.spans(&[
        chat(7, (110, 101), (110, 111)),
        failed(first[2].clone(), ""),
        chat(8, (210, 201), (210, 211)),
        second[2].clone(),
    ]);
    assert_eq!(
        traced.finish(),
        "turn[model:101 look] run:a!error turn[model:7] run:b[turn[model:201 look] turn[model:8]]"
    );
    // The program tried again, and succeeded.
    assert_eq!(marker(&traced.folder)["outcome"], "ok");
}

#[test]
fn a_call_that_outlasts_its_agent_joins_its_turn_and_changes_neither_name_nor_failure() {
    let (first, second) = (invocation("a", (101, 0)), invocation("b", (201, 0)));
    let mut traced = Traced::start();
    traced.spans(&[first[0].clone(), first[2].clone()]);
    traced.spans(&[second[0].clone(), failed(second[2].clone(), "")]);
    eventually(|| (rows(&traced.folder, "runs.v1").len() == 3).then_some(()));
    traced.spans(&[
        tool("slow", (103, 101), (103, 900)),
        tool("slow", (203, 201), (203, 900)),
    ]);
    assert_eq!(
        traced.finish(),
        "turn[model:101 slow] run:b!error[turn[model:201 slow]]"
    );
}

#[test]
fn agents_whose_spans_come_long_before_their_calls_still_have_a_run_each() {
    let (first, second) = (invocation("a", (101, 0)), invocation("b", (201, 0)));
    let mut traced = Traced::start();
    // Its row shows that the agents' spans have been placed.
    let later = tool("later", (300, 0), (300, 301));
    traced.spans(&[first[2].clone(), second[2].clone(), later]);
    eventually(|| rows(&traced.folder, "events.v1").pop());
    traced.spans(&[&first[..2], &second[..2]].concat());
    assert_eq!(
        traced.finish(),
        "turn[model:101 look] run:b[turn[model:201 look]] later"
    );
}

#[test]
fn an_agent_whose_span_never_comes_has_the_name_that_its_calls_give() {
    let second = with(
        chat(2, (202, 201), (201, 202)),
        json!({"gen_ai.agent.name": "b"}),
    );
    let mut traced = Traced::start();
    traced.spans(&invocation("a", (101, 0))).spans(&[second]);
    assert_eq!(traced.finish(), "turn[model:101 look] run:b[turn[model:2]]");
}

#[test]
fn a_failure_beside_another_agent_fails_the_run_whichever_is_quicker() {
    for (time, status) in [((0, 50), 1), ((0, 500), 1), ((110, 500), 0)] {
        let mut spans = invocation("a", (101, 0));
        spans[2] = failed(spans[2].take(), "");
        spans.push(agent("b", (201, 0), time));
        let mut traced = Traced::start();
        traced.spans(&spans);
        traced.exit(0);
        traced.folder.run("check").expect(status, "");
    }
}

#[test]
fn a_sub_agent_keeps_its_conversation() {
    let mut spans = [invocation("a", (101, 0)), invocation("b", (201, 0))].concat();
    for span in &mut spans[3..] {
        *span = with(span.take(), json!({"gen_ai.conversation.id": "chat-7"}));
    }
    let mut traced = Traced::start();
    traced.spans(&spans);
    traced.finish();
    assert_eq!(
        rows(&traced.folder, "events.v1")[1]["conversation_id"],
        "chat-7"
    );
}

#[test]
fn an_agent_that_is_invoked_again_in_its_conversation_goes_on_in_its_run() {
    let spans = [("a", 101), ("b", 201), ("a", 301), ("b", 401), ("b", 501)];
    let spans = spans.map(|(name, id)| invocation(name, (id, 0))).concat();
    let conversation = |span| with(span, json!({"gen_ai.conversation.id": "chat-7"}));
    let mut traced = Traced::start();
    traced.spans(&Vec::from_iter(spans.into_iter().map(conversation)));
    traced.finish();
    let turns = rows(&traced.folder, "model_call");
    let turns = turns.iter().map(|row| row["turn"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(turns), [0, 0, 1, 1, 2]);
    // The sub-agent's three turns count, though the run's own are two.
    traced.folder.run("check --max-turns 3").expect(0, "");
    traced
        .folder
        .run("check --max-turns 2")
        .expect(1, "took 3 turns");
}

#[test]
fn a_graph_inside_a_tool_is_a_sub_agent() {
    let graph = span(
        "child",
        (2, 1),
        (1, 8),
        json!({"openinference.span.kind": "CHAIN"}),
    );
    let mut traced = Traced::start();
    traced.spans(&[
        chat(5, (3, 2), (2, 3)),
        tool("look", (4, 2), (4, 5)),
        graph,
        tool("ask", (1, 0), (0, 9)),
    ]);
    assert_eq!(traced.finish(), "ask[run:child[turn[model:5 look]]]");
}

#[test]
fn gemini_clis_sub_agents_are_known_by_their_prompt_ids() {
    let start = |id: &str| {
        log(
            "gemini_cli.agent.start",
            0,
            json!({"agent_id": id, "agent_name": id}),
        )
    };
    let call = |at, prompt: &str| {
        log(
            "gemini_cli.api_response",
            at,
            json!({"prompt_id": prompt, "input_token_count": at}),
        )
    };
    let mut traced = Traced::start();
    traced.send(&logs(
        "gemini-cli",
        &[
            call(1, "s########1"),
            start("a"),
            start("b"),
            call(2, "a#0"),
            call(3, "b#0"),
            call(4, "a#1"),
        ],
    ));
    assert_eq!(
        traced.finish(),
        "turn[model:1] run:a[turn[model:2] turn[model:4]] run:b[turn[model:3]]"
    );
}

#[test]
fn a_model_call_with_another_reply_counts_though_it_is_inside_one() {
    let with_id = |span, id: &str| with(span, json!({"gen_ai.response.id": id}));
    let shorter = with(
        chat(3, (3, 1), (3, 4)),
        json!({"gen_ai.usage.output_tokens": 1}),
    );
    let mut traced = Traced::start();
    traced.spans(&[
        with_id(chat(2, (2, 1), (1, 2)), "inner"),
        shorter,
        with_id(chat(1, (1, 0), (0, 5)), "outer"),
    ]);
    assert_eq!(traced.finish(), "turn[model:1] turn[model:2] turn[model:3]");
}

#[test]
fn vercels_tools_are_read_below_its_model_span() {
    let step = |operation: &str, ids, keys| {
        with(
            span("ai", ids, (ids.0, 9), keys),
            json!({"ai.operationId": operation}),
        )
    };
    let usage = json!({"gen_ai.usage.input_tokens": 5, "ai.usage.cachedInputTokens": 2});
    let mut traced = Traced::start();
    traced.spans(&[
        failed(
            step("ai.toolCall", (3, 2), json!({"ai.toolCall.name": "look"})),
            "",
        ),
        step("ai.generateText.doGenerate", (2, 1), usage),
        step("ai.generateText", (1, 0), json!({})),
    ]);
    assert_eq!(traced.finish(), "turn[model:5 look!tool_result]");
    assert_eq!(rows(&traced.folder, "model_call")[0]["cached_tokens"], 2);
}

#[test]
fn tools_that_were_asked_for_and_never_reported_are_a_gap() {
    let asks = with(
        chat(1, (101, 0), (0, 1)),
        json!({"gen_ai.response.finish_reasons": "tool_calls"}),
    );
    let answer = chat(2, (301, 0), (4, 5));
    for (spans, status) in [
        (vec![asks.clone(), answer.clone()], 2),
        (
            vec![asks.clone(), tool("look", (201, 0), (2, 3)), answer],
            0,
        ),
        (vec![asks], 0),
    ] {
        let mut traced = Traced::start();
        traced.spans(&spans);
        traced.finish();
        traced
            .folder
            .run("check --must-not-call boom")
            .expect(status, "");
    }
}
