//! A span says the same wherever it is looked at: in its row, its export and its children.

use std::cell::Cell;

use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use serde_json::{Value, json};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{EnvFilter, Layer, registry};
use turnscope::testing::Capture;
use turnscope::{AlertKind, mcp, run, tool};

use crate::support::again::{agent_process, is_agent};
use crate::support::scratch::{Scratch, attribute, call, in_a_turn, named, traced};

#[test]
fn a_run_in_a_subprocess_is_a_sub_agent_of_the_run_that_started_it() {
    let (parent, mut env) = (Scratch::new(), Vec::new());
    traced(parent.builder(), || {
        let task = |_| tool("Task").trace_blocking(|_| env.extend(turnscope::trace_env()));
        run("lead").id("outer").trace_blocking(task);
    });
    let start_of = |work: &dyn Fn()| {
        let child = Scratch::new();
        traced(
            child.builder().env(env.clone()).events_file(child.file()),
            work,
        );
        child.rows("runs.v1").remove(0)
    };
    let plain = start_of(&|| in_a_turn(|| ()));
    assert_eq!(plain["parent_run_id"], "outer");
    assert_eq!(
        plain["ancestor_span_id"],
        parent.rows("events.v1")[0]["span_id"]
    );
    let in_main = start_of(&|| tracing::info_span!("main").in_scope(|| in_a_turn(|| ())));
    assert_eq!(in_main["parent_run_id"], "outer");
    let same_run = start_of(&|| run("worker").id("outer").trace_blocking(|_| ()));
    assert_eq!(same_run["parent_run_id"], Value::Null);
}

#[test]
fn a_hand_written_span_that_fails_inside_its_tool_call_fails_it() {
    #[tracing::instrument(fields(gen_ai.tool.name = "lookup"), err)]
    fn lookup() -> Result<(), &'static str> {
        Err("not found")
    }
    let capture = Capture::new();
    capture.run_blocking(|| tool("lookup").trace_blocking(|_| _ = lookup()));
    assert_eq!(capture.outline(), "tool.lookup (tool_result)\n");
}

#[test]
fn our_typed_values_are_not_scanned_and_free_text_is_scanned_once() {
    mod jsonwebtoken {
        #[derive(Debug)]
        pub(super) struct Error;
    }
    let capture = Capture::with(turnscope::builder().redact("webtoken|redacted|plum"));
    let failed = |_| Err::<(), _>(jsonwebtoken::Error);
    let _ = capture.run_blocking(|| run("webtoken").goal("a plum").trace_blocking(failed));
    let (span, name) = (
        &capture.spans()[0],
        std::any::type_name::<jsonwebtoken::Error>(),
    );
    assert_eq!(attribute(span, "error.type"), Some(name.into()));
    assert_eq!(span.status, Status::error(name));
    assert_eq!(
        attribute(span, "turnscope.goal"),
        Some("a [redacted]".into())
    );
}

#[test]
fn a_long_log_does_not_push_an_evaluation_out() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        run("reviewer").trace_blocking(|run| {
            (0..200).for_each(|step| tracing::info!(step));
            run.evaluation("quality", 0.5, "fail");
        });
    });
    let events = &capture.spans()[0].events;
    assert_eq!((events.len(), events.dropped_count), (129, 72));
    assert_eq!(events[128].name, "gen_ai.evaluation.result");
}

#[test]
fn the_random_flag_and_every_valid_vendor_entry_travel_on() {
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-";
    let tracestate = "a=1,tenant@systemfourteen=2, Bad=3,b=4";
    for (sent, passed_on) in [("03", "03"), ("02", "02"), ("09", "01")] {
        let meta = json!({"traceparent": format!("{traceparent}{sent}"), "tracestate": tracestate});
        let caller = mcp::extract(&json!({"params": {"_meta": meta}}));
        let mut env = Vec::new();
        Capture::new().run_blocking(|| {
            let inner = |_| tool("inner").trace_blocking(|_| env.extend(turnscope::trace_env()));
            tool("outer").served_for(caller).trace_blocking(inner);
        });
        assert_eq!(env[0].1.rsplit('-').next(), Some(passed_on));
        assert_eq!(
            env[1].1.split_once(',').unwrap().1,
            "a=1,tenant@systemfourteen=2,b=4"
        );
    }
}

#[test]
fn a_capture_works_beside_a_global_subscriber() {
    if !is_agent() {
        let folder = tempfile::tempdir().unwrap();
        let output = agent_process(folder.path(), "").output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    tracing::subscriber::set_global_default(registry()).unwrap();
    let capture = Capture::new();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // The call outlives its run, so the worker's thread closes both spans.
    let call = runtime.block_on(capture.run(async {
        let (mut call, (release, released)) = (None, tokio::sync::oneshot::channel::<()>());
        let spawn = async |_| call = Some(tokio::spawn(tool("Read").trace(|_| released)));
        run("agent").trace(spawn).await;
        release.send(()).unwrap();
        call
    }));
    runtime.block_on(call.unwrap()).unwrap().unwrap();
    assert_eq!(capture.outline(), "agent.run\n  tool.Read\n");
}

#[test]
fn requests_inside_a_tool_span_of_another_name_are_calls_of_their_own() {
    let (client, server, mut requests) = (Capture::new(), Capture::new(), Vec::new());
    client.run_blocking(|| {
        tool("Research").trace_blocking(|_| {
            for name in ["Read", "Read", "Research"] {
                let mut request = json!({"method": "tools/call", "params": {"name": name}});
                mcp::inject(&mut request);
                requests.push(request);
            }
        });
    });
    for request in &requests {
        let served =
            || tool(request["params"]["name"].as_str().unwrap()).served_for(mcp::extract(request));
        server.run_blocking(|| served().trace_blocking(|_| ()));
    }
    let (outer, served) = (client.tool_calls().remove(0).call_id, server.tool_calls());
    let shares_id: Vec<_> = served.iter().map(|row| row.call_id == outer).collect();
    assert_eq!(shares_id, [false, false, true]);
}

#[test]
fn captured_content_is_serialised_once() {
    struct Once(Cell<Option<&'static str>>);
    impl serde::Serialize for Once {
        fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.serialize_str(self.0.take().expect("a second use"))
        }
    }
    let (capture, once) = (
        Capture::with(turnscope::builder().capture_content(true)),
        |text| Once(Some(text).into()),
    );
    let _ = capture.run_blocking(|| {
        let read = tool("Read").arguments(&once("asked"));
        read.trace_blocking(|_| Ok::<_, &str>(once("told")))
    });
    let (row, span) = (&capture.tool_calls()[0], &capture.spans()[0]);
    assert_eq!((row.bytes_in, row.bytes_out), (Some(7), Some(6)));
    assert_eq!(
        attribute(span, "gen_ai.tool.call.result"),
        Some("\"told\"".into())
    );
}

#[test]
fn a_filter_on_the_applications_own_otel_layer_raises_an_alert() {
    let (scratch, exporter) = (Scratch::new(), InMemorySpanExporter::default());
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(exporter)
        .build();
    let theirs = tracing_opentelemetry::layer().with_tracer(provider.tracer("app"));
    let (ours, _telemetry) = scratch.builder().build().unwrap();
    let subscriber = registry()
        .with(ours)
        .with(theirs.with_filter(EnvFilter::new("myapp=info")));
    tracing::subscriber::with_default(subscriber, || in_a_turn(|| call("Read")));
    assert_eq!(scratch.next_alert().kind, AlertKind::SpansFiltered);
    let (call, run) = (&scratch.rows("events.v1")[0], &scratch.rows("runs.v1")[0]);
    assert_eq!(
        (&call["trace_id"], &call["sampled"]),
        (&run["trace_id"], &false.into())
    );
}

#[test]
fn a_call_far_below_its_turn_still_finds_it() {
    fn descend(levels: u32) {
        let _level = tracing::info_span!("level").entered();
        call("Read");
        if levels > 1 {
            descend(levels - 1);
        }
    }
    let capture = Capture::new();
    capture.run_blocking(|| in_a_turn(|| descend(40)));
    assert_eq!(capture.outline().matches("\n    tool.Read").count(), 40);
    assert_eq!(named(&capture.spans(), "agent.turn").status, Status::Ok);
}

#[test]
fn a_label_is_not_recorded_after_a_bad_redaction_pattern() {
    let capture = Capture::with(
        turnscope::builder()
            .quiet()
            .env([("TURNSCOPE_REDACT", "CUST-(")]),
    );
    capture.run_blocking(|| tool("Read").label("CUST-12345678").trace_blocking(|_| ()));
    assert_eq!(capture.tool_calls().len(), 1);
    assert!(!format!("{}{:?}", capture.events(), capture.spans()).contains("12345678"));
}
