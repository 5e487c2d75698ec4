//! Tool and model spans that turnscope did not open.

use futures_util::{StreamExt, stream};
use tracing::field::Empty;
use tracing::info_span;
use turnscope::testing::Capture;
use turnscope::{Usage, model_call, tool};

use crate::support::scratch::{attribute, call, in_a_turn, named};

#[tracing::instrument(fields(gen_ai.operation.name = "execute_tool", gen_ai.tool.name = "lookup"), err)]
fn lookup(found: bool) -> Result<(), &'static str> {
    found.then_some(()).ok_or("not found")
}

#[test]
fn a_hand_written_tool_span_gets_a_row() {
    let capture = Capture::new();
    capture.run_blocking(|| in_a_turn(|| assert!(lookup(true).is_ok() && lookup(false).is_err())));
    assert_eq!(
        capture.outline(),
        "agent.run\n  agent.turn\n    tool.lookup\n    tool.lookup (tool_result)\n"
    );
    let (row, span) = (&capture.tool_calls()[0], &capture.spans()[0]);
    assert_eq!(
        row.span_id.as_deref().unwrap(),
        span.span_context.span_id().to_string()
    );
    assert_eq!(
        row.parent_span_id.as_deref().unwrap(),
        span.parent_span_id.to_string()
    );
    assert_eq!(
        (row.bytes_in, row.bytes_out, row.turn),
        (None, None, Some(0))
    );
}

#[test]
fn a_frameworks_content_is_sized_and_not_exported() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        let span = info_span!(
            "execute_tool",
            gen_ai.tool.name = Empty,
            gen_ai.tool.call.arguments = Empty,
            gen_ai.tool.call.result = Empty
        );
        span.record("gen_ai.tool.name", "add")
            .record("gen_ai.tool.call.arguments", r#"{ "a": 1 }"#);
        span.in_scope(|| span.record("gen_ai.tool.call.result", "two"));
    });
    let row = &capture.tool_calls()[0];
    assert_eq!(
        (row.tool.as_deref(), row.bytes_in, row.bytes_out),
        (Some("add"), Some(7), Some(5))
    );
    assert_eq!(
        attribute(&capture.spans()[0], "gen_ai.tool.call.arguments"),
        None
    );
}

#[test]
fn one_call_under_two_instrumentations_has_one_row() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        tool("lookup").trace_blocking(|_| lookup(true)).unwrap();
        info_span!("execute_tool", gen_ai.tool.name = "lookup").in_scope(|| call("lookup"));
    });
    assert_eq!(capture.outline(), "tool.lookup\ntool.lookup\n");
}

#[test]
fn a_frameworks_tokens_count_once_and_as_numbers() {
    let capture = Capture::new();
    let chat = || {
        info_span!(
            "chat",
            gen_ai.operation.name = "chat",
            gen_ai.usage.input_tokens = 7_u64
        )
        .in_scope(|| ())
    };
    capture.run_blocking(|| {
        model_call("p", "m").trace_blocking(|call| {
            chat();
            call.usage(Usage::new(7, 0));
        });
    });
    let spans = capture.spans();
    let tokens = |name| attribute(named(&spans, name), "gen_ai.usage.input_tokens");
    assert_eq!(
        (tokens("chat"), tokens("agent.model_call")),
        (Some(7.into()), None)
    );
    capture.run_blocking(chat);
    assert_eq!(capture.events().matches(r#""input_tokens":7"#).count(), 2);
}

#[test]
fn a_span_that_is_named_from_inside_is_the_call_that_follows() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        let span = info_span!("execute_tool", gen_ai.tool.name = Empty).entered();
        span.record("gen_ai.tool.name", "lookup");
        call("lookup");
    });
    assert_eq!(
        (capture.outline().as_str(), capture.spans().len()),
        ("tool.lookup\n", 1)
    );
}

fn chat_span() -> tracing::Span {
    info_span!(
        "chat",
        gen_ai.operation.name = "chat",
        gen_ai.usage.input_tokens = Empty
    )
}

#[track_caller]
fn assert_one_call_of_seven_tokens(capture: &Capture) {
    assert_eq!(capture.outline(), "agent.model_call\n");
    assert_eq!(capture.events().matches(r#""input_tokens":7"#).count(), 1);
    let spans = capture.spans();
    let tokens = spans
        .iter()
        .filter_map(|span| attribute(span, "gen_ai.usage.input_tokens"));
    assert_eq!(tokens.collect::<Vec<_>>(), [7.into()]);
}

#[test]
fn a_model_call_inside_another_span_of_it_counts_once() {
    let inner = || model_call("p", "m").trace_blocking(|call| call.usage(Usage::new(7, 0)));
    let outers: [&dyn Fn(); 3] = [
        &|| chat_span().in_scope(inner),
        &|| {
            chat_span()
                .record("gen_ai.usage.input_tokens", 7)
                .in_scope(inner)
        },
        &|| {
            model_call("p", "m").trace_blocking(|call| {
                inner();
                call.usage(Usage::new(7, 0));
            });
        },
    ];
    for outer in outers {
        let capture = Capture::new();
        capture.run_blocking(outer);
        assert_one_call_of_seven_tokens(&capture);
    }
}

#[test]
fn a_frameworks_span_that_a_stream_holds_gives_its_tokens_once() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        let call = model_call("p", "m").start();
        let chat = call.in_scope(chat_span);
        let chunks = stream::iter([7]).map(move |tokens| {
            chat.in_scope(|| chat.record("gen_ai.usage.input_tokens", tokens));
            Ok::<u64, ()>(tokens)
        });
        let chunks = call.stream(chunks, |call, tokens| call.usage(Usage::new(*tokens, 0)));
        assert_eq!(futures_executor::block_on(chunks.count()), 1);
    });
    assert_one_call_of_seven_tokens(&capture);
}

#[test]
fn other_model_calls_inside_one_keep_their_own_tokens() {
    let billed = |provider, tokens| {
        model_call(provider, "m").trace_blocking(|call| call.usage(Usage::new(tokens, 0)))
    };
    let capture = Capture::new();
    capture.run_blocking(|| {
        model_call("p", "m").trace_blocking(|call| {
            call.usage(Usage::new(1000, 0));
            billed("p", 200);
        });
        model_call("p", "m").trace_blocking(|call| {
            billed("another", 30);
            call.usage(Usage::new(4, 0));
        });
        model_call("p", "m").trace_blocking(|wrapper| {
            let _ = model_call("p", "m").trace_blocking(|_| Err::<(), _>("429"));
            billed("p", 50_000);
            wrapper.usage(Usage::new(50_000, 0));
        });
    });
    let rows = capture.events();
    let rows = rows
        .lines()
        .map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap());
    let ended = rows.filter(|row| row["event"] == "end");
    assert_eq!(
        ended
            .filter_map(|row| row["input_tokens"].as_u64())
            .sum::<u64>(),
        51_234
    );
}
