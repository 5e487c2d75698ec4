use tempfile::tempdir;

use super::collector::{Collector, Reply};
use super::{ENDPOINT, peer, turnscope};

#[test]
fn a_probe_arrives_secrets_stay_hidden_and_nothing_is_left_behind() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let url = format!(
        "http://me:hunter2@127.0.0.1:{}?key=hunter2",
        collector.port()
    );
    let variables = [
        (ENDPOINT, &*url),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=hunter2"),
        ("OTEL_SERVICE_NAME", "mine"),
    ];
    let ran = turnscope(folder.path(), &variables, &["doctor"])
        .expect(0)
        .says("x-key=…");
    let probe = &collector.spans()[0];
    assert_eq!((&*probe.name, &*probe.service), ("turnscope.probe", "mine"));
    assert!(!ran.says(&probe.trace_id).out.contains("hunter2"));

    let report = turnscope(folder.path(), &variables, &["doctor", "--format", "json"])
        .expect(0)
        .json();
    assert_eq!(
        report["settings"]["endpoint"],
        format!("{}/v1/traces", collector.url())
    );
    assert_eq!(report["checks"].as_array().unwrap().len(), 3);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn each_failure_is_named_with_its_fix() {
    let (collector, down, folder) = (Collector::start(), Collector::down(), tempdir().unwrap());
    let doctor =
        |url: &str| turnscope(folder.path(), &[], &["doctor", "--endpoint", url]).expect(1);
    doctor(&down.url())
        .says("connection refused")
        .says("fix: start the collector");
    doctor(&collector.url().replace("http", "https"))
        .says("TLS failed")
        .says("use http://");
    let http2_settings = Reply::Raw(b"\0\0\x06\x04\0\0\0\0\0\0\x05\0\0\x40\0");
    for (reply, cause, fix) in [
        (Reply::Status(401), "HTTP 401", "OTEL_EXPORTER_OTLP_HEADERS"),
        (Reply::Status(404), "HTTP 404", "/v1/traces is appended"),
        (
            http2_settings,
            "not HTTP/1",
            "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
        ),
        (
            Reply::Partial(1, "over quota"),
            "partial success",
            "over quota",
        ),
    ] {
        collector.always(reply);
        doctor(&collector.url()).says(cause).says(fix);
    }
}

#[test]
fn unwritable_paths_bad_settings_and_export_that_is_off_fail_the_check() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    std::fs::write(folder.path().join("file"), "").unwrap();
    let doctor = |setting| {
        turnscope(
            folder.path(),
            &[(ENDPOINT, &collector.url()), setting],
            &["doctor"],
        )
        .expect(1)
    };
    doctor(("EVENTS_FILE", "file/events.jsonl"))
        .says("FAIL events_file")
        .says("FAIL spool")
        .says("ok   export");
    doctor(("OTEL_EXPORTER_OTLP_TIMEOUT", "soon"))
        .says("FAIL settings: OTEL_EXPORTER_OTLP_TIMEOUT");
    doctor(("OTEL_SDK_DISABLED", "true")).says("export is off");
}

#[test]
#[ignore = "needs Jaeger"]
fn peer_doctor_tells_the_ports_of_real_jaeger_apart() {
    let folder = tempdir().unwrap();
    let doctor = |port, protocol| {
        let variables = [
            (ENDPOINT, &*peer(port)),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ];
        turnscope(folder.path(), &variables, &["doctor"])
    };
    doctor("TURNSCOPE_TEST_JAEGER_OTLP", "http/protobuf").expect(0);
    doctor("TURNSCOPE_TEST_JAEGER_GRPC", "grpc").expect(0);
    doctor("TURNSCOPE_TEST_JAEGER_GRPC", "http/protobuf")
        .expect(1)
        .says("HTTP port (usually 4318)");
    doctor("TURNSCOPE_TEST_JAEGER_OTLP", "grpc")
        .expect(1)
        .says("gRPC port (usually 4317)");
    doctor("TURNSCOPE_TEST_JAEGER_QUERY", "http/protobuf")
        .expect(1)
        .says("fix:");
}
