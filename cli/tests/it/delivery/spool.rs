use std::path::Path;

use tempfile::tempdir;

use super::again::{agent_process, is_agent};
use super::collector::{Collector, Reply};
use super::turnscope;

fn leave_a_span(folder: &Path, collector: &Collector, service: &str) {
    let output = agent_process(folder, &collector.url())
        .env("OTEL_SERVICE_NAME", service)
        .output()
        .unwrap();
    assert!(output.status.success());
}

#[test]
fn batches_for_another_endpoint_are_listed_and_sent_only_on_command() {
    if is_agent() {
        let _telemetry = turnscope::init().unwrap();
        return turnscope::tool("Read").trace_blocking(|_| ());
    }
    let (old, new, folder) = (Collector::down(), Collector::start(), tempdir().unwrap());
    for service in ["one", "one", "two"] {
        leave_a_span(folder.path(), &old, service);
    }
    let spool = |collector: &Collector, args: &[&str]| {
        turnscope(
            folder.path(),
            &[],
            &[&["spool", "--endpoint", &collector.url()], args].concat(),
        )
    };
    spool(&old, &["list"]).expect(0).says("waiting");
    let off = [("OTEL_TRACES_EXPORTER", "none")];
    turnscope(folder.path(), &off, &["spool", "list"])
        .expect(0)
        .says(&old.url());
    turnscope(
        folder.path(),
        &off,
        &["spool", "send", "--endpoint", &new.url()],
    )
    .expect(2)
    .says("switched off");
    let group = &spool(&new, &["list", "--format", "json"]).expect(0).json()["groups"][0];
    assert_eq!(
        (&group["service"], &group["state"], &group["spans"]),
        (&"one".into(), &"held".into(), &2.into())
    );
    assert_eq!(group["meant_for"], format!("{}/v1/traces", old.url()));
    turnscope(folder.path(), &[], &["doctor", "--endpoint", &old.url()]).says("3 unsent spans");

    new.first([Reply::Status(401), Reply::Status(400)]);
    spool(&new, &["send"]).expect(1).says("HTTP 401");
    spool(&new, &["send", "--service", "two"])
        .expect(1)
        .says("rejected");
    spool(&new, &["send", "--service", "one"])
        .expect(0)
        .says("sent 2 spans");
    spool(&new, &["send"]).expect(0).says("sent 1 span ");
    assert_eq!(new.map_spans(|span| span.service), ["one", "one", "two"]);
    spool(&new, &["list"]).expect(0).says("no such spans");
    spool(&new, &["list", "--dir", "typo"])
        .expect(2)
        .says("cannot read typo");
}

/// Later releases must still open this.
#[test]
fn a_file_in_the_first_format_is_sent() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let name = "v1-1800000000000000-0000000000000001-1-120-0000000000000002-0000000000000003-0000000000000004.batch";
    let label = r#"{"format":"spool.v1","endpoint":"http://old:4318/v1/traces","service":"s","spans":1,"crc32":4242669564}"#;
    let one_span_named_hi = b"\x0a\x08\x12\x06\x12\x04\x2a\x02hi";
    std::fs::write(
        folder.path().join(name),
        [label.as_bytes(), b"\n", one_span_named_hi].concat(),
    )
    .unwrap();
    turnscope(
        folder.path(),
        &[],
        &[
            "spool",
            "send",
            "--dir",
            ".",
            "--endpoint",
            &collector.url(),
        ],
    )
    .expect(0);
    assert_eq!(collector.map_spans(|span| span.name), ["hi"]);
}
