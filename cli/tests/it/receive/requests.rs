//! What the receiver takes and refuses, and what it sends on.

use serde_json::json;

use super::otlp::*;
use super::traced::{JSON, PROTOBUF, Traced, post, root_names, rows, shape};
use crate::support::collector::Collector;

const GZIP: (&str, &str) = ("content-encoding", "gzip");

#[test]
fn protobuf_and_json_give_the_same_run_packed_or_not() {
    let message = traces("framework", &small_run());
    let (binary, text) = (protobuf(&message), message.to_string().into_bytes());
    for (headers, body) in [
        (&[PROTOBUF][..], binary.clone()),
        (&[PROTOBUF, GZIP], gzip(&binary)),
        (
            &[("content-type", "application/json; charset=utf-8")],
            text.clone(),
        ),
        (&[JSON, GZIP], gzip(&text)),
    ] {
        let mut traced = Traced::start();
        assert_eq!(post(&traced.url("/v1/traces"), headers, &body).0, 200);
        assert_eq!(
            post(&traced.url("/v1/metrics"), &[JSON], b"{}"),
            (200, "{}".into())
        );
        let line = ": 2 turns, 2 model calls, 2 tool calls (1 failed), 320 tokens, cost $0.000575, 0 findings\n";
        assert_eq!(traced.exit(0).expect(0, line).stderr.lines().count(), 1);
        assert_eq!(shape(&traced.folder), SMALL_RUN);
        traced.folder.run("gate --max-error-rate 0.6").expect(0, "");
    }
}

#[test]
fn only_a_process_with_the_token_may_post() {
    let mut traced = Traced::start();
    let url = traced.url("");
    let (origin, token) = url.rsplit_once('/').unwrap();
    let forged = protobuf(&traces("framework", &[tool("forged", (201, 0), (0, 1))]));
    for path in [
        "/v1/traces",
        "//v1/traces",
        "/proxy/v1/traces",
        &format!("/{}/v1/traces", &token[1..]),
    ] {
        let headers = [PROTOBUF, ("x-turnscope-token", "")];
        assert_eq!(
            post(&format!("{origin}{path}"), &headers, &forged).0,
            401,
            "{path}"
        );
    }
    let body = protobuf(&traces("framework", &small_run()));
    let headers = [PROTOBUF, ("x-turnscope-token", token)];
    assert_eq!(post(&format!("{origin}/v1/traces"), &headers, &body).0, 200);
    assert_eq!(traced.finish(), SMALL_RUN);
    // A stranger cannot spoil the run either.
    assert!(rows(&traced.folder, "telemetry_gap").is_empty());
    assert!(!traced.folder.read("events.jsonl").contains(token));
    assert_ne!(Traced::start().url("").rsplit('/').next(), Some(token));
}

#[test]
fn a_refused_request_is_a_gap_that_no_gate_judges() {
    let too_large = vec![b' '; (64 << 20) + 1];
    for (headers, body, status, reason) in [
        (&[JSON][..], too_large.clone(), 413, "over 64 MiB"),
        (
            &[JSON, GZIP],
            gzip(&too_large[..1 << 20]).repeat(65),
            413,
            "over 64 MiB",
        ),
        (&[PROTOBUF], b"\xff\xff".into(), 400, "not OTLP"),
        (
            &[JSON],
            br#"{"resourceSpans": "a secret"}"#.into(),
            400,
            "wrong type",
        ),
        (
            &[JSON],
            [&br#"{"a":"#.repeat(100_000)[..], b"\"resourceSpans\":"].concat(),
            400,
            "not JSON",
        ),
        (&[JSON, GZIP], b"{}".into(), 400, "bad gzip"),
        (
            &[JSON, ("content-encoding", "zstd")],
            b"{}".into(),
            415,
            "gzip",
        ),
        (
            &[("content-type", "text/plain")],
            b"{}".into(),
            415,
            "content type",
        ),
    ] {
        let mut traced = Traced::start();
        let refusal = post(&traced.url("/v1/traces"), headers, &body);
        assert!(
            refusal.0 == status && refusal.1.contains(reason),
            "{refusal:?}"
        );
        traced.spans(&small_run());
        assert!(!traced.exit(0).expect(0, reason).stderr.contains("a secret"));
        assert_eq!(shape(&traced.folder), SMALL_RUN);
        traced
            .folder
            .run("gate --max-error-rate 0.6")
            .expect(2, reason);
    }
}

#[test]
fn a_damaged_span_in_json_is_a_gap_and_takes_no_other_with_it() {
    for (key, value) in [
        ("spanId", json!("zz")),
        ("endTimeUnixNano", json!("soon")),
        ("attributes", json!("a secret")),
        ("name", json!(7)),
    ] {
        let mut damaged = chat(9, (90, 0), (0, 1));
        damaged[key] = value;
        let mut traced = Traced::start();
        let body = traces("framework", &[vec![damaged], small_run()].concat()).to_string();
        assert_eq!(
            post(&traced.url("/v1/traces"), &[JSON], body.as_bytes()).0,
            200
        );
        let ran = traced.exit(0);
        ran.expect(0, "spans were left out");
        assert!(!ran.stderr.contains("a secret"));
        assert_eq!(shape(&traced.folder), SMALL_RUN);
    }
}

#[test]
fn a_command_whose_requests_were_all_refused_is_not_said_to_have_sent_none() {
    let mut traced = Traced::start();
    assert_eq!(post(&traced.url("/v1/traces"), &[JSON], b"[]").0, 400);
    traced
        .exit(0)
        .expect(0, "no model call or tool call could be read");
}

#[test]
fn the_last_line_counts_failed_calls_without_the_file() {
    let mut traced = Traced::with("run --events-file off", &[]);
    traced.spans(&small_run());
    traced.exit(0).expect(0, "2 tool calls (1 failed)");
}

#[test]
fn json_as_collectors_and_javascript_write_it_is_read() {
    let mut spans = small_run();
    spans[0]["kind"] = "SPAN_KIND_CLIENT".into();
    (spans[1]["kind"], spans[1]["flags"]) = ("1".into(), 256.0.into());
    spans[1]["droppedEventsCount"] = "0".into();
    let seconds =
        json!({"key": "gen_ai.response.time_to_first_chunk", "value": {"doubleValue": "0.25"}});
    spans[0]["attributes"].as_array_mut().unwrap().push(seconds);
    spans[0]["traceState"] = json!(null);
    spans[2]["status"]["code"] = "STATUS_CODE_ERROR".into();
    spans[1]["attributes"].as_array_mut().unwrap().extend([
        json!({"key": "odd", "value": {"doubleValue": "NaN"}}),
        json!({"key": "list", "value": {"arrayValue": {}}}),
        json!({"key": "cut", "value": {"stringValue": "HALF \\ud83d"}}),
    ]);
    let body = traces("framework", &spans)
        .to_string()
        .replace("HALF", r"\ud83d\ude00\ud83d");
    let mut traced = Traced::start();
    assert_eq!(
        post(&traced.url("/v1/traces"), &[JSON], body.as_bytes()).0,
        200
    );
    assert_eq!(traced.finish(), SMALL_RUN);
    assert_eq!(
        rows(&traced.folder, "model_call")[0]["first_chunk_ms"],
        250.0
    );
}

#[test]
fn a_command_that_sends_nothing_usable_cannot_be_judged() {
    let mut traced = Traced::start();
    traced
        .exit(0)
        .expect(0, "sent no telemetry")
        .expect(0, "not gRPC");
    traced.folder.run("gate").expect(2, "sent no telemetry");

    let mut traced = Traced::start();
    traced.spans(&[span("GET", (1, 0), (0, 1), json!({}))]);
    traced.exit(0).expect(0, "sent 1 record, but no model call");
    traced.folder.run("gate").expect(2, "no model call");
}

#[test]
fn spans_go_on_as_one_trace_without_content() {
    const PHRASE: &str = "the planted phrase";
    let collector = Collector::start();
    let mut traced = Traced::with(
        "run --agent planner",
        &[(
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
            &format!("{}/v1/traces", collector.url()),
        )],
    );
    assert!(
        !traced
            .variables
            .contains_key("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    );
    let content = json!({
        "gen_ai.input.messages": PHRASE, "gen_ai.tool.call.arguments": PHRASE, "any.key": PHRASE,
        "gen_ai.response.finish_reasons": PHRASE, "error.type": PHRASE, "http.request.method": "POST",
    });
    let mut spans = small_run();
    let names = [
        "POST /trips/{id}",
        "sk-abcdefghijklmnopqrstuvwxyz123456",
        &format!("search:{PHRASE}"),
        &format!("\"{PHRASE}\""),
    ];
    for (id, name) in (6..).zip(names) {
        spans.push(span(
            name,
            (id, 3),
            (11, 12),
            json!({"http.route": "/trips/{id}"}),
        ));
    }
    spans.push(tool("elsewhere", (101, 0), (22, 23)));
    for span in &mut spans {
        *span = failed(with(span.take(), content.clone()), PHRASE);
        span["events"] = json!([{"name": PHRASE, "attributes": span["attributes"]}]);
    }
    traced
        .spans(&spans)
        .send(&logs("app", &[log(PHRASE, 0, content)]));
    assert!(!traced.exit(0).stderr.contains(PHRASE));

    // The run, its one turn of failed attempts, five calls, the agent and the other four.
    let spans = collector.wait_for(12);
    assert_eq!(root_names(&spans), ["agent.run"]);
    assert!(
        spans
            .iter()
            .all(|span| span.trace_id == spans[0].trace_id && span.service == "planner")
    );
    for name in ["POST /trips/{id}", "[redacted]", "search …", "…"] {
        let span = spans.iter().find(|span| span.name == name).expect(name);
        assert_eq!(span.attributes["http.request.method"], "POST");
    }
    assert!(!collector.saw(PHRASE) && !traced.folder.read("events.jsonl").contains(PHRASE));
}

#[test]
fn a_dead_backend_costs_the_command_nothing_and_the_spool_keeps_its_spans() {
    let collector = Collector::down();
    let (name, url) = ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
    let mut traced = Traced::with("run", &[(name, &url)]);
    assert_eq!(
        traced.variables["OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"],
        format!("{url}/v1/metrics")
    );
    traced.spans(&small_run());
    traced.exit(0).expect(0, "export_failing");
    assert_eq!(shape(&traced.folder), SMALL_RUN);
    collector.up();
    let mut flush = super::traced::turnscope(&traced.folder, "spool send", &[(name, &url)]);
    crate::support::events::Ran::of(&mut flush).expect(0, "");
    assert_eq!(collector.spans().len(), 8);
}

#[test]
#[ignore = "takes long in a debug build"]
fn spans_past_the_limit_on_waiting_are_placed_and_leave_a_gap() {
    let mut traced = Traced::start();
    for batch in 0..240 {
        let orphan = |number: u64| tool("read", (batch * 2000 + number * 2 + 1, u64::MAX), (0, 1));
        traced.spans(&(0..1000).map(orphan).collect::<Vec<_>>());
    }
    traced
        .exit(0)
        .expect(0, "over 150000 spans waited")
        .expect(0, "240000 tool calls");
    traced
        .folder
        .run("gate")
        .expect(2, "waited for their parents");
}
