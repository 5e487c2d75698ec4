//! Agents that work side by side in one trace when their command is killed.

use std::collections::HashSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::otlp::*;
use super::timed::receive_until_killed;
use super::traced::rows;

const AGENTS_SDK: &str = "openinference.instrumentation.openai_agents";

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// The Agents SDK's: a span for each turn, and a model call has its input and its reply.
    Sdk,
    /// Calls are directly below their agent.
    Flat,
    /// A span for each turn, and nothing to link a turn to the one before.
    Turns,
}

/// The spans that three agents end before the kill. An agent's ids, and so its input tokens and
/// tool names, are in a thousand of its own.
fn sent_before_kill(seed: u64, style: Style) -> Vec<(u64, Value)> {
    let (mut random, mut spans) = (Rng::with_seed(seed), Vec::new());
    let kill = random.u64(2000..20_000);
    for agent in [1000, 2000, 3000] {
        let mut now = random.u64(..[5, 6000][seed as usize % 2]);
        let mut work = |now: &mut u64| {
            let start = *now + 1;
            *now = start + [300, 2500, 9000][random.usize(..3)] + random.u64(..3);
            (start, *now)
        };
        for turn in (agent + 1..agent + 300).step_by(3) {
            let (asking, calling) = (work(&mut now), work(&mut now));
            let parent = if style == Style::Flat { agent } else { turn };
            let mut model = chat(turn + 1, (turn + 1, parent), asking);
            if style == Style::Sdk {
                let asked = "llm.output_messages.0.message.tool_calls.0.tool_call";
                let answered = if turn == agent + 1 {
                    "content"
                } else {
                    "tool_call_id"
                };
                let keys = json!({
                    "openinference.span.kind": "LLM", "llm.input_messages.0.message.role": "user",
                    format!("llm.input_messages.1.message.{answered}"): format!("c{}", turn - 3),
                    format!("{asked}.id"): format!("c{turn}"),
                    format!("{asked}.function.name"): (turn + 2).to_string(),
                });
                model = with(model, keys);
            }
            if style != Style::Flat {
                let keys = json!({"openinference.span.kind": "CHAIN"});
                spans.push((now, span("turn", (turn, agent), (asking.0, now), keys)));
            }
            let call = tool(&(turn + 2).to_string(), (turn + 2, parent), calling);
            spans.extend([(asking.1, model), (now, call)]);
        }
    }
    spans.retain(|&(end, _)| end < kill);
    for (_, span) in &mut spans {
        span["traceId"] = format!("{:032x}", 1).into();
    }
    spans
}

/// Whether each agent's calls are in one run with no other's, and whether there is a gap.
fn judge(seed: u64, style: Style) -> (bool, bool) {
    let library = if style == Style::Sdk {
        AGENTS_SDK
    } else {
        "framework"
    };
    let folder = receive_until_killed(library, sent_before_kill(seed, style));
    let calls = [rows(&folder, "model_call"), rows(&folder, "events.v1")].concat();
    let agent = |row: &Value| {
        let tool = row["tool"].as_str().map(|name| name.parse().unwrap());
        tool.or(row["input_tokens"].as_u64()).unwrap() / 1000
    };
    let pairs = HashSet::<_>::from_iter(calls.iter().map(|row| (agent(row), &row["run_id"])));
    let (agents, runs): (HashSet<_>, HashSet<_>) = pairs.iter().copied().unzip();
    (
        (agents.len(), runs.len()) == (pairs.len(), pairs.len()),
        !rows(&folder, "telemetry_gap").is_empty(),
    )
}

#[test]
fn each_agent_of_the_agents_sdk_keeps_its_own_calls() {
    for seed in 0..200 {
        assert_eq!(judge(seed, Style::Sdk), (true, false), "seed {seed}");
    }
}

#[test]
fn other_agents_keep_their_own_calls_or_leave_a_gap() {
    for style in [Style::Flat, Style::Turns] {
        let mut exact = 0;
        for seed in 0..200 {
            let (is_right, has_gap) = judge(seed, style);
            assert!(is_right || has_gap, "seed {seed}");
            exact += u32::from(!has_gap);
        }
        assert!(exact > 50, "{exact}");
    }
}

#[test]
fn a_call_that_may_be_a_next_turn_or_another_agents_first_is_a_gap() {
    let spans = vec![
        (2, chat(1, (3, 2), (1, 2))),
        (4, tool("look", (4, 2), (3, 4))),
        (5, span("turn", (2, 1), (0, 5), json!({}))),
        (9, chat(2, (6, 5), (8, 9))),
    ];
    let folder = receive_until_killed("framework", spans);
    folder.run("gate").expect(2, "another agent's run");
}
