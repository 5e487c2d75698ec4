//! Past each limit of the receiver's memory, a call is placed rightly or the run gets a gap.

use serde_json::{Value, json};

use super::otlp::*;
use super::timed::receive;
use super::traced::{rows, shape};
use crate::support::events::Folder;

fn in_first_trace(mut span: Value) -> Value {
    span["traceId"] = format!("{:032x}", 1).into();
    span
}

/// This many spans, below the one with this id.
fn crowd(size: u64, id: u64, parent: u64) -> impl Iterator<Item = (u64, Value)> {
    let work = move |at: u64| span("work", (1000 + at, id), (5000, 5001), json!({}));
    (0..size)
        .map(move |at| (5001, in_first_trace(work(at))))
        .chain([(5002, span("crowd", (id, parent), (4999, 5002), json!({})))])
}

#[test]
#[ignore = "takes long in a debug build"]
fn the_main_agent_keeps_its_run_across_any_number_of_spans() {
    let mut spans = vec![
        (1, chat(1, (2, 1), (0, 1))),
        (3, tool("read", (3, 1), (2, 3))),
        (9000, chat(2, (5, 1), (8000, 9000))),
        (9001, agent("planner", (1, 0), (0, 9001))),
    ];
    spans.extend(crowd(60_000, 4, 1));
    assert_eq!(
        shape(&receive("framework", spans)),
        "turn[model:1 read] turn[model:2]"
    );
}

#[test]
#[ignore = "takes long in a debug build"]
fn a_call_whose_parent_is_forgotten_is_a_gap() {
    // The call comes after the crowd has left, leaves just behind it, or outlasts the list of ids.
    for (size, start, end) in [(60_000, 2, 9000), (60_000, 5002, 5003), (210_000, 2, 9000)] {
        let mut spans = vec![
            (1, chat(1, (2, 1), (0, 1))),
            (3, agent("planner", (1, 0), (0, 3))),
            (end, tool("slow", (3, 1), (start, end))),
        ];
        spans.extend(crowd(size, 4, 0));
        let folder = receive("framework", spans);
        folder.run("gate").expect(2, "without its parent");
    }
}

#[test]
#[ignore = "takes long in a debug build"]
fn a_tool_call_finds_its_turn_among_ten_thousand_or_is_a_gap() {
    for (turns, status) in [(10_000, 0), (21_000, 2)] {
        let end = 5000 + 2 * turns;
        let model = |id| in_first_trace(chat(id, (id, 1), (2 * id, 2 * id + 1)));
        let mut spans = Vec::from_iter((10..10 + turns).map(|id| (2 * id + 1, model(id))));
        spans.extend([
            (23, tool("quick", (2, 1), (21, 21))),
            (end, tool("slow", (3, 1), (21, end))),
            (end, agent("planner", (1, 0), (0, end))),
        ]);
        let folder = receive("framework", spans);
        let slow = rows(&folder, "events.v1").pop().unwrap();
        assert_eq!(slow["turn"] == 0, status == 0);
        let reason = if status == 0 { "" } else { "has no turn" };
        folder.run("gate").expect(status, reason);
    }
}

#[test]
#[ignore = "takes long in a debug build"]
fn a_conversation_goes_on_after_ten_thousand_others_or_is_a_gap() {
    for (others, status) in [(9_999, 0), (21_000, 2)] {
        let invocation = |(nth, conversation): (usize, u64)| {
            let (id, keys) = (nth as u64 * 100 + 1, json!({"session.id": conversation}));
            let step = |at| span("step", (id + at, id), (id, id), json!({}));
            let model = chat(1, (id + 1, id), (id, id + 1));
            let own = agent("a", (id, 0), (id, id + 2));
            [step(2), step(3), step(4), step(5), model, own]
                .map(|span| (id, with(span, keys.clone())))
        };
        let conversations = (0..2 + others).chain([1]).enumerate();
        let folder = receive("framework", conversations.flat_map(invocation).collect());
        let last = rows(&folder, "model_call").pop().unwrap();
        assert_eq!(last["turn"] == 1, status == 0);
        let reason = if status == 0 {
            ""
        } else {
            "other conversations"
        };
        folder.run("gate").expect(status, reason);
    }
}

#[test]
#[ignore = "takes long in a debug build"]
fn a_span_waits_for_earlier_ones_until_8192_have_followed_it() {
    for (followers, status) in [(8000, 0), (17_000, 2)] {
        let mut spans = vec![
            (0, chat(2, (3, 1), (4, 5))),
            (0, agent("a", (1, 0), (0, 6))),
        ];
        let work = |at: u64| span("work", (1000 + at, 0), (7, 8), json!({}));
        spans.extend((0..followers).map(|at| (0, work(at))));
        spans.push((0, chat(1, (2, 1), (1, 2))));
        receive("framework", spans).run("gate").expect(status, "");
    }
}

#[test]
#[ignore = "takes long in a debug build"]
fn an_imported_conversation_keeps_counting_its_turns_after_any_number_of_others() {
    let call = |(id, conversation): (u64, u64)| {
        let call = chat(id, (id * 100, 0), (id, id));
        with(call, json!({"session.id": conversation}))
    };
    let spans = Vec::from_iter((1..).zip((0..160_000).chain([0])).map(call));
    let message = |spans| traces("framework", spans).to_string() + "\n";
    let folder = Folder::with("");
    folder.write(
        "saved.json",
        String::from_iter(spans.chunks(1000).map(message)),
    );
    folder.run("import saved.json").expect(0, "160000 runs");
    let calls = rows(&folder, "model_call");
    let first = calls.iter().filter(|call| call["run_id"] == "0");
    assert_eq!(Vec::from_iter(first.map(|call| &call["turn"])), [0, 1]);
}

#[test]
#[ignore = "takes long in a debug build"]
fn requests_that_get_no_answer_all_count_and_too_many_at_once_leave_a_gap() {
    for (sessions, has_gap) in [(25_000, false), (51_000, true)] {
        let request = |session: u64| {
            let keys = json!({"conversation.id": session, "endpoint": "/responses"});
            (1, log("codex.api_request", 1, keys))
        };
        let folder = receive("codex_otel.log_only", (0..sessions).map(request).collect());
        assert_eq!(rows(&folder, "model_call").len() as u64, sessions);
        assert_eq!(folder.read("events.jsonl").contains("given up on"), has_gap);
    }
}
