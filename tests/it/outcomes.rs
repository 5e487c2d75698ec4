//! However work ends, its span ends once, with the right outcome.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use opentelemetry::trace::Status;
use turnscope::testing::Capture;
use turnscope::{Outcome, model_call, run, tool, turn};

use crate::support::scratch::{Scratch, attribute, in_a_turn, subscriber};

/// Checks the only tool row and span: `is_error`, `error_channel` and `error.type`.
#[track_caller]
fn assert_failed(
    capture: &Capture,
    is_error: Option<bool>,
    channel: &str,
    error_type: &'static str,
) {
    let ([row], [span]) = (&capture.tool_calls()[..], &capture.spans()[..]) else {
        panic!("{capture:?}")
    };
    assert_eq!(
        (row.ok, row.is_error, row.error_channel.as_deref()),
        (Some(false), is_error, Some(channel))
    );
    assert_eq!(
        (row.error_type.as_deref(), attribute(span, "error.type")),
        (Some(error_type), Some(error_type.into()))
    );
    assert_eq!(span.status, Status::error(error_type));
    assert!(is_error.is_some() || row.bytes_out == Some(0));
}

#[test]
fn a_result_that_says_error_is_ok_even_after_an_error_log() {
    let capture = Capture::new();
    let result = capture.run_blocking(|| {
        tool("t").trace_blocking(|_| {
            tracing::error!("first mirror is down");
            Ok::<_, String>("error: none found")
        })
    });
    assert_eq!(result, Ok("error: none found"));
    let row = &capture.tool_calls()[0];
    assert_eq!(
        (row.ok, row.is_error, &row.error_channel),
        (Some(true), Some(false), &None)
    );
    assert_eq!(capture.spans()[0].status, Status::Ok);
}

#[test]
fn leaving_by_question_mark_is_a_tool_result() {
    let capture = Capture::new();
    let parse = |_| Ok::<_, std::num::ParseIntError>("x".parse::<u8>()? + 1);
    assert!(
        capture
            .run_blocking(|| tool("t").trace_blocking(parse))
            .is_err()
    );
    assert_failed(&capture, Some(true), "tool_result", "tool_error");
}

#[test]
fn outcomes_given_by_hand_reach_their_channels() {
    for (outcome, channel, error_type) in [
        (Outcome::Protocol(-32602), "protocol", "-32602"),
        (Outcome::Refused, "protocol", "refused"),
        (Outcome::Timeout, "transport", "timeout"),
        (Outcome::Disconnected, "transport", "connection_closed"),
    ] {
        let capture = Capture::new();
        capture.run_blocking(|| tool("t").start()).finish(outcome);
        assert_failed(&capture, None, channel, error_type);
    }
}

#[test]
fn a_refusal_is_on_the_protocol_channel() {
    let capture = Capture::new();
    let refuse = |call: turnscope::ToolCall| {
        call.refused();
        Err::<(), _>("not allowed")
    };
    assert!(
        capture
            .run_blocking(|| tool("t").trace_blocking(refuse))
            .is_err()
    );
    assert_failed(&capture, None, "protocol", "refused");
    assert_eq!(capture.tool_calls()[0].refused, Some(true));
}

fn explode() {
    panic!("on purpose");
}

#[test]
fn a_panic_is_a_crash() {
    let capture = Capture::new();
    let work =
        AssertUnwindSafe(|| capture.run_blocking(|| tool("t").trace_blocking(|_| explode())));
    assert!(std::panic::catch_unwind(work).is_err());
    assert_failed(&capture, None, "crash", "panic");
}

#[tokio::test]
async fn a_panic_cancels_the_calls_beside_it_and_crashes_the_run() {
    let capture = Capture::new();
    let both = async |_| {
        tokio::join!(biased; tool("waits").trace(|_| std::future::pending::<()>()), tool("panics").trace(async |_| explode()));
    };
    assert!(
        AssertUnwindSafe(capture.run(async { run("a").trace(both).await }))
            .catch_unwind()
            .await
            .is_err()
    );
    assert_eq!(
        capture.outline(),
        "agent.run (crash)\n  tool.waits (cancelled)\n  tool.panics (crash)\n"
    );
}

#[tokio::test]
async fn an_outer_time_out_cancels_the_call() {
    let capture = Capture::new();
    let hangs = async { tool("t").trace(|_| std::future::pending::<()>()).await };
    assert!(
        tokio::time::timeout(Duration::from_millis(5), capture.run(hangs))
            .await
            .is_err()
    );
    assert_failed(&capture, None, "cancelled", "cancelled");
}

#[tokio::test]
async fn a_stream_is_cancelled_if_abandoned_and_fails_at_an_error() {
    let capture = Capture::new();
    for (chunks, read) in [
        ([Ok("a"), Ok("b"), Ok("c")], 2),
        ([Ok("a"), Ok("stop"), Ok("c")], 2),
        ([Ok("a"), Err(()), Ok("c")], 3),
    ] {
        let stream = capture
            .run_blocking(|| model_call("p", "m").start())
            .stream(stream::iter(chunks), |call, chunk| {
                if *chunk == "stop" {
                    call.finish_reason(chunk);
                }
            });
        assert_eq!(stream.take(read).count().await, read);
    }
    assert_eq!(
        capture.outline(),
        "agent.model_call (cancelled)\nagent.model_call\nagent.model_call (error)\n"
    );
}

#[test]
fn an_error_that_leaves_the_run_is_named_by_its_type() {
    let capture = Capture::new();
    let fails = |_| turn().trace_blocking(|_| "x".parse::<u8>());
    assert!(
        capture
            .run_blocking(|| run("a").trace_blocking(fails))
            .is_err()
    );
    assert_eq!(
        capture.outline(),
        "agent.run (error)\n  agent.turn (error)\n"
    );
    assert!(
        attribute(&capture.spans()[1], "error.type")
            .unwrap()
            .as_str()
            .ends_with("ParseIntError")
    );
}

#[test]
fn shutdown_cancels_open_spans_once() {
    let scratch = Scratch::new();
    let (dispatch, telemetry) = subscriber(scratch.builder());
    tracing::dispatcher::with_default(&dispatch, || {
        in_a_turn(|| tool("t").trace_blocking(|_| assert!(telemetry.shutdown().is_ok())));
    });
    let ([call], [_, marker]) = (&scratch.rows("events.v1")[..], &scratch.rows("runs.v1")[..])
    else {
        panic!("{}", scratch.text())
    };
    assert_eq!(
        (
            &call["error_channel"],
            &marker["outcome"],
            &marker["tool_calls"]
        ),
        (&"cancelled".into(), &"cancelled".into(), &1.into())
    );
}
