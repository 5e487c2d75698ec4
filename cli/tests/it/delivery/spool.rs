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

/// Release 0.1.0 wrote these files: two of service `one` while its collector was down, and one of
/// service `two` after a 401.
#[test]
fn a_spool_of_the_first_release_opens_and_is_sent_whole() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/spool-0.1.0");
    for file in fixture.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    // `list` makes no request. A batch is `waiting` if these settings would send it unasked.
    for (service, key, states) in [
        ("one", "x-team=one", ["waiting", "held"]),
        ("two", "x-team=corrected", ["held", "waiting"]),
    ] {
        let settings = [
            (super::ENDPOINT, "http://127.0.0.1:44318"),
            ("OTEL_SERVICE_NAME", service),
            ("OTEL_EXPORTER_OTLP_HEADERS", key),
        ];
        let list = ["spool", "list", "--dir", ".", "--format", "json"];
        let list = turnscope(folder.path(), &settings, &list).expect(0).json();
        assert_eq!([0, 1].map(|n| &list["groups"][n]["state"]), states);
    }
    let send = [
        "spool",
        "send",
        "--dir",
        ".",
        "--endpoint",
        &collector.url(),
    ];
    turnscope(folder.path(), &[], &send).expect(0);
    assert_eq!(
        collector.map_spans(|span| format!("{} {}", span.service, span.name)),
        ["one", "one", "two"]
            .map(|service| ["tool.Read", "agent.run"].map(|name| format!("{service} {name}")))
            .concat()
    );
}

#[test]
fn a_batch_held_after_a_500_goes_out_on_command() {
    if is_agent() {
        let _telemetry = turnscope::init().unwrap();
        return turnscope::tool("Read").trace_blocking(|_| ());
    }
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    collector.first([500, 500].map(Reply::Status));
    leave_a_span(folder.path(), &collector, "one");
    let spool = |action| {
        let args = ["spool", action, "--endpoint", &collector.url()];
        turnscope(folder.path(), &[], &args)
    };
    spool("list").expect(0).says("held");
    spool("send").expect(1).says("HTTP 500");
    spool("send").expect(0).says("sent 1 span ");
    assert_eq!(collector.requests().len(), 3);
}
