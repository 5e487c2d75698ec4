//! Settings, the desktop preset, the watchdog and alert callbacks.

use std::time::Duration;

use turnscope::{AlertKind, Builder, run, tool};

use crate::support::collector::wait_until;
use crate::support::scratch::{Scratch, call, traced};

fn error_of(builder: Builder) -> String {
    builder
        .build::<tracing_subscriber::Registry>()
        .map(drop)
        .unwrap_err()
        .to_string()
}

#[test]
fn a_bad_value_in_code_is_an_error_that_names_it() {
    let scratch = Scratch::new();
    let error = error_of(scratch.builder().redact("hunter2("));
    assert!(
        error.starts_with("redact") && !error.contains("hunter2"),
        "{error}"
    );
    assert!(error_of(scratch.builder().rotate(1000, 0)).starts_with("rotate"));
}

#[test]
fn the_builder_wins_over_the_environment() {
    let scratch = Scratch::new();
    let env = [
        ("OTEL_SERVICE_NAME", "from-env"),
        ("EVENTS_FILE", "off"),
        ("PROMPT_SHA", "p1"),
    ];
    traced(scratch.builder().env(env), || call("unwritten"));
    assert!(!scratch.file().exists());
    traced(
        scratch.builder().env(env).events_file(scratch.file()),
        || call("t"),
    );
    traced(
        scratch
            .builder()
            .env(env)
            .events_file(scratch.file())
            .service("from-code"),
        || call("t"),
    );
    let rows = scratch.rows("events.v1");
    assert_eq!(
        [
            &rows[0]["service"],
            &rows[1]["service"],
            &rows[1]["prompt_sha"]
        ],
        ["from-env", "from-code", "p1"]
    );
}

#[test]
fn the_desktop_preset_uses_the_state_folder_and_goes_on_after_a_bad_setting() {
    let scratch = Scratch::new();
    let state = scratch.folder.path().to_str().unwrap();
    let builder = scratch.builder().export(turnscope::Export::new()).desktop();
    let (dispatch, telemetry) = crate::support::scratch::subscriber(
        builder.env([("XDG_STATE_HOME", state), ("TURNSCOPE_REDACT", "(")]),
    );
    tracing::dispatcher::with_default(&dispatch, || {
        run("a").goal("unscreened").trace_blocking(|_| ())
    });
    assert_eq!(
        telemetry.shutdown().unwrap().spans.ended,
        0,
        "no export without an endpoint"
    );
    assert_eq!(scratch.next_alert().kind, AlertKind::BadSetting);
    let file =
        std::fs::read_to_string(scratch.folder.path().join("turnscope/events.jsonl")).unwrap();
    assert!(
        file.contains("runs.v1") && !file.contains("unscreened"),
        "{file}"
    );
}

#[test]
fn a_silent_run_raises_an_alert_but_a_long_call_does_not() {
    let scratch = Scratch::new();
    traced(
        scratch
            .builder()
            .stall_after(Some(Duration::from_millis(300))),
        || {
            run("a").id("r9").trace_blocking(|_| {
                tool("slow").trace_blocking(|_| std::thread::sleep(Duration::from_millis(900)));
                assert_eq!(scratch.alerts_so_far(), []);
                let alert = scratch.next_alert();
                assert!(
                    alert.kind == AlertKind::RunStalled && alert.message.contains("r9"),
                    "{alert}"
                );
            });
        },
    );
}

#[test]
fn a_stuck_or_panicking_callback_harms_nothing() {
    let scratch = Scratch::new();
    let builder = scratch
        .builder()
        .on_alert(|_| panic!("on purpose"))
        .on_alert(|_| std::thread::sleep(Duration::from_secs(3600)));
    traced(builder.stall_after(Some(Duration::from_millis(1))), || {
        run("a").trace_blocking(|_| {
            wait_until("the alert's row", || !scratch.rows("alerts.v1").is_empty());
            call("after");
        });
    });
    assert_eq!(
        (scratch.next_alert().kind, scratch.rows("events.v1").len()),
        (AlertKind::RunStalled, 1)
    );
}

#[test]
fn redactions_and_distinct_tools_are_counted() {
    let scratch = Scratch::new();
    let (dispatch, telemetry) = crate::support::scratch::subscriber(scratch.builder());
    tracing::dispatcher::with_default(&dispatch, || {
        run("a")
            .goal("ask a@example.org")
            .trace_blocking(|_| ["x", "y", "x"].into_iter().for_each(call))
    });
    let counts = telemetry.shutdown().unwrap();
    assert_eq!((counts.redactions, counts.distinct_tools), (1, 2));
}
