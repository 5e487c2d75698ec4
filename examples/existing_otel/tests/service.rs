//! The service as a process, against a collector that keeps what it is sent.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::{Router, routing::post};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What the collector got and what the file holds, after one request.
async fn serve_one_request() -> (ExportTraceServiceRequest, Vec<Value>) {
    let received = Arc::new(Mutex::new(ExportTraceServiceRequest::default()));
    let sink = Arc::clone(&received);
    let collect = async move |body: Bytes| sink.lock().unwrap().merge(body).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let routes = Router::new().route("/v1/traces", post(collect));
    tokio::spawn(axum::serve(listener, routes).into_future());

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("events.jsonl");
    let mut service = tokio::process::Command::new(env!("CARGO_BIN_EXE_existing-otel-example"))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .env("EVENTS_FILE", &file)
        .env("TURNSCOPE_SPOOL_DIR", folder.path().join("spool"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdout = BufReader::new(service.stdout.take().unwrap()).lines();
    let url = stdout.next_line().await.unwrap().unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = client
        .post(url)
        .header("traceparent", format!("00-{TRACE}-{CALLER}-01"));
    assert!(request.send().await.unwrap().status().is_success());
    drop(client);

    let exit = service.wait_with_output().await.unwrap();
    assert!(exit.status.success() && exit.stderr.is_empty(), "{exit:?}");
    let rows = std::fs::read_to_string(file).unwrap();
    let rows = rows.lines().map(|line| serde_json::from_str(line).unwrap());
    (received.lock().unwrap().clone(), rows.collect())
}

#[tokio::test]
async fn the_run_nests_under_its_request_and_each_span_is_exported_once() {
    let (received, rows) = serve_one_request().await;
    let scopes = received
        .resource_spans
        .iter()
        .flat_map(|resource| &resource.scope_spans);
    let spans: Vec<_> = scopes.flat_map(|scope| &scope.spans).collect();
    let chain = [
        "POST /ask",
        "agent.run",
        "agent.turn",
        "tool.search",
        "query_index",
    ];
    assert_eq!(spans.len(), chain.len());

    let mut parent = CALLER.to_owned();
    for name in chain {
        let span = spans.iter().find(|span| span.name == name).expect(name);
        assert_eq!(
            (hex(&span.trace_id), hex(&span.parent_span_id)),
            (TRACE.into(), parent.clone())
        );
        let id = hex(&span.span_id);
        let row = rows.iter().find(|row| row["span_id"] == id);
        assert_eq!(row.is_some(), name.contains('.'), "{name}");
        assert!(row.is_none_or(|row| row["trace_id"] == TRACE && row["parent_span_id"] == parent));
        parent = id;
    }
}

#[tokio::test]
async fn spans_leave_redacted_and_under_the_providers_resource() {
    let (received, _) = serve_one_request().await;
    let everything = format!("{received:?}");
    assert!(
        everything.contains("db/articles") && !everything.contains("hunter2"),
        "{everything}"
    );
    for spans in received.resource_spans {
        let resource = format!("{:?}", spans.resource);
        assert!(
            resource.contains("helpdesk") && resource.contains("staging"),
            "{resource}"
        );
    }
}
