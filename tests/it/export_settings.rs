//! The standard variables and the builder decide where and how spans go.

use tempfile::tempdir;
use turnscope::Export;

use crate::support::again::{agent_process, is_agent};
use crate::support::collector::{Collector, Reply, Request};
use crate::support::exporting::{Agent, PATIENCE, builder_in, call_tools, to};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";

/// The requests that one span causes.
fn requests(collector: &Collector, variables: &[(&str, &str)], export: Export) -> Vec<Request> {
    let (folder, before) = (tempdir().unwrap(), collector.requests().len());
    let mut agent = Agent::from(
        builder_in(folder.path())
            .env(variables.iter().copied())
            .export(export),
    );
    agent.call_tools(1);
    agent.shutdown_within(PATIENCE);
    assert_eq!(agent.alert_kinds(), []);
    collector.requests().split_off(before)
}

#[test]
fn the_general_endpoint_gets_the_path_and_the_one_for_traces_is_used_as_given() {
    let collector = Collector::start();
    let path = |variables: &[(&str, &str)], export| {
        requests(&collector, variables, export)[0].path.clone()
    };
    let url = |path| format!("{}{path}", collector.url());
    for (given, expected) in [
        ("", "/v1/traces"),
        ("/", "/v1/traces"),
        ("/otlp/ \r\n", "/otlp/v1/traces"),
    ] {
        assert_eq!(path(&[(ENDPOINT, &url(given))], Export::new()), expected);
    }
    let both = [
        (ENDPOINT, &*url("/a")),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &*url("/b")),
    ];
    assert_eq!(path(&both, Export::new()), "/b");
    assert_eq!(
        path(&both, Export::new().endpoint(url("/c"))),
        "/c/v1/traces"
    );
}

#[test]
fn headers_are_decoded_and_the_builder_wins() {
    let collector = Collector::start();
    let variables = [(
        HEADERS,
        "Authorization=Basic%20YQ==, x-team = env ,x-raw=Bearer b,",
    )];
    let headers = &requests(
        &collector,
        &variables,
        to(&collector).header("X-Team", "100%20"),
    )[0]
    .headers;
    assert_eq!(
        ["authorization", "x-team", "x-raw"].map(|name| &headers[name]),
        ["Basic YQ==", "100%20", "Bearer b"]
    );
    assert_eq!(headers["content-type"], "application/x-protobuf");
}

#[test]
fn gzip_is_used_when_asked_for() {
    let collector = Collector::start();
    let variables = [("OTEL_EXPORTER_OTLP_COMPRESSION", "GZIP")];
    let encoding = |export| {
        requests(&collector, &variables, export)[0]
            .headers
            .get("content-encoding")
            .cloned()
    };
    assert_eq!(encoding(to(&collector)).as_deref(), Some("gzip"));
    assert_eq!(encoding(to(&collector).gzip(false)), None);
    assert_eq!(collector.spans().len(), 2);
}

/// The tests are built with the upstream exporter's async client and its own gzip turned on.
#[test]
fn features_of_the_upstream_exporter_need_no_runtime_and_compress_nothing_twice() {
    if is_agent() {
        let _telemetry = turnscope::init().unwrap();
        return call_tools(3);
    }
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let mut agent = agent_process(folder.path(), &collector.url());
    agent
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .output()
        .unwrap();
    assert_eq!(collector.spans().len(), 3);
}

#[test]
fn export_can_be_switched_off() {
    let collector = Collector::start();
    for switch in [
        ("OTEL_SDK_DISABLED", "True"),
        ("OTEL_TRACES_EXPORTER", "none"),
    ] {
        assert!(requests(&collector, &[switch], to(&collector)).is_empty());
    }
    assert!(requests(&collector, &[(ENDPOINT, &collector.url())], Export::off()).is_empty());
    assert_eq!(
        requests(
            &collector,
            &[("OTEL_TRACES_EXPORTER", "console,otlp")],
            to(&collector)
        )
        .len(),
        1
    );
}

#[test]
fn metrics_follow_their_own_variables_and_a_traces_only_backend_causes_no_alert() {
    let collector = Collector::start();
    collector.script(|request| {
        if request.path == "/v1/traces" {
            Reply::Accept
        } else {
            Reply::Status(404)
        }
    });
    let variables = [
        ("OTEL_METRICS_EXPORTER", "otlp"),
        (HEADERS, "x-for=all"),
        ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "x-for=metrics"),
    ];
    let seen = requests(&collector, &variables, to(&collector));
    let seen: Vec<_> = seen
        .iter()
        .map(|request| (&*request.path, &*request.headers["x-for"]))
        .collect();
    assert_eq!(seen, [("/v1/traces", "all"), ("/v1/metrics", "metrics")]);
}

#[test]
fn the_desktop_preset_sends_nothing_after_a_bad_header() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let export = to(&collector).header("x key", "secret");
    let mut agent = Agent::from(builder_in(folder.path()).desktop().export(export));
    agent.call_tools(1);
    agent.shutdown();
    assert!(
        agent
            .alert(turnscope::AlertKind::BadSetting)
            .message
            .contains("Export::header")
    );
    assert!(collector.requests().is_empty());
}

#[test]
fn metrics_variables_are_the_applications_own_while_our_metrics_are_off() {
    let variables = [("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/json")];
    let collector = Collector::start();
    let export = Export::new().endpoint(collector.url());
    assert_eq!(requests(&collector, &variables, export).len(), 1);
}
