//! The Agents SDK's and LangGraph's agents get the same runs however long their calls take.

use serde_json::{Value, json};

use super::otlp::*;
use super::timed::receive;
use super::traced::shape;
use crate::support::events::Folder;

/// A span and those below it, with no ids or times yet.
struct Outline(Value, Vec<Outline>);

fn step(kind: &str, name: &str, keys: Value, inside: Vec<Outline>) -> Outline {
    let step = span(
        name,
        (0, 0),
        (0, 0),
        json!({"openinference.span.kind": kind}),
    );
    Outline(with(step, keys), inside)
}

fn model(input_tokens: u64) -> Outline {
    Outline(chat(input_tokens, (0, 0), (0, 0)), Vec::new())
}

fn call(name: &str) -> Outline {
    Outline(tool(name, (0, 0), (0, 0)), Vec::new())
}

/// Spans follow each other, and each call takes `pace` milliseconds.
struct Timeline {
    pace: u64,
    now: u64,
    last_id: u64,
    spans: Vec<(u64, Value)>,
}

impl Timeline {
    fn add(&mut self, Outline(mut sent, inside): Outline, parent: u64) {
        self.last_id += if parent == 0 {
            100 - self.last_id % 100
        } else {
            1
        };
        let (id, start) = (self.last_id, self.now + 1);
        self.now = start + if inside.is_empty() { self.pace } else { 0 };
        inside.into_iter().for_each(|child| self.add(child, id));
        let timed = span("", (id, parent), (start, self.now), json!({}));
        for key in [
            "traceId",
            "spanId",
            "parentSpanId",
            "startTimeUnixNano",
            "endTimeUnixNano",
        ] {
            sent[key] = timed[key].clone();
        }
        self.spans.push((self.now, sent));
    }
}

/// Each span with its end, in the order that they end.
fn spans_of(roots: Vec<Outline>, pace: u64) -> Vec<(u64, Value)> {
    let mut timeline = Timeline {
        pace,
        now: 0,
        last_id: 0,
        spans: Vec::new(),
    };
    roots.into_iter().for_each(|root| timeline.add(root, 0));
    timeline.spans
}

#[track_caller]
fn expect(framework: &str, roots: impl Fn() -> Vec<Outline>, expected: &str) {
    for pace in [1, 400, 2500] {
        let folder = receive(
            &format!("openinference.instrumentation.{framework}"),
            spans_of(roots(), pace),
        );
        assert_eq!(shape(&folder), expected, "at {pace} ms a call");
        folder.run("check").expect(0, "");
    }
}

/// One `with trace(..)`, with the agents of each `Runner.run`.
fn workflow(tasks: Vec<Vec<Outline>>) -> Vec<Outline> {
    let tasks = tasks.into_iter().map(task).collect();
    vec![step("AGENT", "Agent workflow", json!({}), tasks)]
}

fn task(agents: Vec<Outline>) -> Outline {
    step("CHAIN", "Agent workflow", json!({}), agents)
}

fn sdk_agent(name: &str, inside: Vec<Outline>) -> Outline {
    step("AGENT", name, json!({"agent.name": name}), inside)
}

fn turn(inside: Vec<Outline>) -> Outline {
    step("CHAIN", "turn", json!({}), inside)
}

fn worker(name: &str, input_tokens: u64) -> Outline {
    sdk_agent(name, vec![turn(vec![model(input_tokens), call("look")])])
}

#[test]
fn handoffs_stay_in_a_run_and_each_further_task_has_its_own() {
    let chain = |first| {
        vec![
            worker("a", first),
            worker("b", first + 1),
            worker("c", first + 2),
        ]
    };
    let turns = |first| {
        [0, 1, 2]
            .map(|nth| format!("turn[model:{} look]", first + nth))
            .join(" ")
    };
    let expected = format!("{} run:a[{}]", turns(1), turns(4));
    expect(
        "openai_agents",
        || workflow(vec![chain(1), chain(4)]),
        &expected,
    );
}

#[test]
fn an_agent_in_a_guardrail_is_a_sub_agent() {
    let roots = || {
        let guard = task(vec![sdk_agent("guard", vec![turn(vec![model(9)])])]);
        let guardrail = step("GUARDRAIL", "check", json!({}), vec![guard]);
        let turns = vec![
            turn(vec![guardrail, model(1), call("look")]),
            turn(vec![model(2)]),
        ];
        workflow(vec![vec![sdk_agent("main", turns)]])
    };
    expect(
        "openai_agents",
        roots,
        "run:guard[turn[model:9]] turn[model:1 look] turn[model:2]",
    );
}

#[test]
fn an_agent_that_is_resumed_after_an_approval_goes_on_in_its_run() {
    let roots = || {
        let paused = turn(vec![model(1), waiting("pay", "a")]);
        workflow(vec![
            vec![sdk_agent("a", vec![paused])],
            vec![sdk_agent("a", vec![waiting("pay", "a"), answer(2)])],
            vec![worker("a", 3)],
        ])
    };
    expect(
        "openai_agents",
        roots,
        "turn[model:1 wait pay] turn[model:2] run:a[turn[model:3 look]]",
    );
}

/// A call that returns `None` looks the same.
fn waiting(name: &str, arguments: &str) -> Outline {
    let keys = json!({"tool.name": name, "tool.parameters": "{}", "input.value": arguments});
    step("TOOL", name, keys, Vec::new())
}

fn answer(input_tokens: u64) -> Outline {
    let keys = json!({"llm.input_messages.3.message.tool_call_id": "b"});
    turn(vec![Outline(with(model(input_tokens).0, keys), Vec::new())])
}

#[test]
fn of_the_calls_that_waited_those_that_were_never_made_were_denied() {
    let roots = || {
        let pay = |to| waiting("pay", to);
        let asking = turn(vec![model(1), pay("a"), pay("b"), pay("b")]);
        workflow(vec![
            vec![sdk_agent("a", vec![asking])],
            vec![sdk_agent("a", vec![pay("a")])],
            vec![sdk_agent("a", vec![pay("b"), answer(2)])],
        ])
    };
    let calls = "wait wait wait pay!protocol pay pay";
    expect(
        "openai_agents",
        roots,
        &format!("turn[model:1 {calls}] turn[model:2]"),
    );
}

#[test]
fn an_agent_in_a_tool_goes_on_in_its_run_after_a_denial() {
    let roots = || {
        let helper = |inside| {
            let agent = sdk_agent("helper", vec![inside]);
            Outline(waiting("help", "a").0, vec![task(vec![agent])])
        };
        let asking = helper(turn(vec![model(2), waiting("pay", "b")]));
        workflow(vec![
            vec![sdk_agent("a", vec![turn(vec![model(1), asking])])],
            vec![sdk_agent("a", vec![helper(answer(3)), answer(4)])],
        ])
    };
    let helper = "run:helper[turn[model:2 wait pay!protocol] turn[model:3]]";
    expect(
        "openai_agents",
        roots,
        &format!("turn[model:1 wait help] {helper} turn[model:4]"),
    );
}

#[test]
fn a_chain_is_an_agent_only_if_it_makes_a_call() {
    let roots = || {
        let chain = |inside| {
            let Outline(chain, inside) = step("CHAIN", "chain", json!({}), inside);
            Outline(failed(chain, ""), inside)
        };
        let graph = in_graph("LangGraph", ("", ""), vec![model(2)]);
        vec![chain(vec![model(1)]), graph, chain(Vec::new())]
    };
    expect(
        "langchain",
        roots,
        "run:chain!error turn[model:1] run:LangGraph[turn[model:2]]",
    );
}

#[test]
fn graphs_inside_the_applications_own_span_are_agents() {
    let roots = || {
        let graph = |name, input_tokens| {
            let node = |call| in_graph("step", ("", "step:1"), vec![call]);
            let keys = json!({"metadata": r#"{"ls_integration": "langgraph"}"#});
            step(
                "CHAIN",
                name,
                keys,
                vec![node(model(input_tokens)), node(call("look"))],
            )
        };
        let Outline(second, nodes) = graph("b", 2);
        let graphs = vec![
            graph("a", 1),
            Outline(failed(second, ""), nodes),
            graph("c", 3),
        ];
        vec![Outline(span("job", (0, 0), (0, 0), json!({})), graphs)]
    };
    let others = "run:b!error[turn[model:2 look]] run:c[turn[model:3 look]]";
    expect("langchain", roots, &format!("turn[model:1 look] {others}"));
}

/// A span in the node at `namespace`, of the graph at `graph`.
fn in_graph(name: &str, (graph, namespace): (&str, &str), inside: Vec<Outline>) -> Outline {
    let node = namespace.rsplit('|').next().unwrap().split(':').next();
    let metadata = json!({"langgraph_node": node, "langgraph_checkpoint_ns": namespace, "checkpoint_ns": graph});
    step(
        "CHAIN",
        name,
        json!({"metadata": metadata.to_string(), "session.id": "thread"}),
        inside,
    )
}

/// A node that is a graph, with a node for each call.
fn subgraph(namespace: &str, calls: Vec<Outline>) -> Outline {
    let name = namespace.split(':').next().unwrap();
    let node = |call| {
        in_graph(
            "step",
            (namespace, &format!("{namespace}|step:1")),
            vec![call],
        )
    };
    let graph = in_graph(
        name,
        (namespace, namespace),
        calls.into_iter().map(node).collect(),
    );
    in_graph(name, ("", namespace), vec![graph])
}

#[test]
fn a_subgraph_is_an_agent_and_goes_on_in_its_run_when_it_is_resumed() {
    let roots = || {
        let first = vec![
            subgraph("a:1", vec![model(1), call("look")]),
            subgraph("b:2", vec![model(2), call("look")]),
            subgraph("a:3", vec![model(3)]),
        ];
        let resumed = vec![subgraph("a:3", vec![call("pay"), model(4)])];
        [first, resumed]
            .map(|nodes| in_graph("LangGraph", ("", ""), nodes))
            .into()
    };
    let others = "run:b[turn[model:2 look]] run:a[turn[model:3 pay] turn[model:4]]";
    expect(
        "langchain",
        roots,
        &format!("run:a[turn[model:1 look]] {others}"),
    );
}

#[test]
fn an_import_passes_only_with_the_frameworks_last_span() {
    let tasks = vec![vec![worker("a", 1), worker("b", 2)], vec![worker("c", 3)]];
    let keys = json!({"metadata": r#"{"langgraph_node": "step"}"#});
    let asking = |input_tokens| Outline(with(model(input_tokens).0, keys.clone()), Vec::new());
    let nodes = vec![
        subgraph("a:1", vec![asking(1)]),
        in_graph("step", ("", "step:2"), vec![asking(2)]),
    ];
    let graph = step("CHAIN", "LangGraph", json!({}), nodes);
    for (framework, roots) in [
        ("openai_agents", workflow(tasks)),
        ("langchain", vec![graph]),
    ] {
        let library = format!("openinference.instrumentation.{framework}");
        let spans = Vec::from_iter(spans_of(roots, 1).into_iter().map(|(_, span)| span));
        for sent in 1..=spans.len() {
            let (saved, folder) = (traces(&library, &spans[..sent]), Folder::with(""));
            folder.pipe(&saved.to_string(), "import -").expect(0, "");
            match sent == spans.len() {
                true => folder.run("check").expect(0, ""),
                false => folder.run("check").expect(2, "it was killed"),
            };
        }
    }
}

#[test]
fn handoffs_have_the_next_agents_name_and_loop_only_if_they_repeat() {
    let handing = |from: &str, to: &str| {
        let keys = json!({"input.value": from, "output.value": to});
        let handoff = step("TOOL", &format!("handoff to {to}"), keys, Vec::new());
        sdk_agent(from, vec![turn(vec![model(1), handoff])])
    };
    for (desks, status) in [(["A", "B", "C", "D"], 0), (["A"; 4], 1)] {
        let desks = desks.map(|desk| format!("{desk} desk"));
        let visit = |desk: &String| [handing("Front desk", desk), handing(desk, "Front desk")];
        let roots = workflow(vec![desks.iter().flat_map(visit).collect()]);
        let library = "openinference.instrumentation.openai_agents";
        let folder = receive(library, spans_of(roots, 1));
        assert!(shape(&folder).starts_with("turn[model:1 A desk] turn[model:1 Front desk]"));
        let forbidding = "check --forbid loop,drifting_loop,repeated_call";
        folder.run(forbidding).expect(status, "");
    }
}
