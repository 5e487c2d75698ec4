//! The example configuration of the OpenTelemetry Collector passes spans on to Jaeger.

use tempfile::tempdir;
use turnscope::Export;

use crate::support::again::{built, isolated, peer};
use crate::support::exporting::{Agent, PATIENCE, call_tools};
use crate::support::scratch::in_a_turn;

#[test]
#[ignore = "needs an OpenTelemetry Collector and Jaeger"]
fn peer_a_run_reaches_jaeger_whole_though_one_span_is_too_large_for_the_collector() {
    let folder = tempdir().unwrap();
    let export = Export::new().endpoint(peer("TURNSCOPE_TEST_COLLECTOR_OTLP"));
    let mut agent = Agent::start(folder.path(), export);
    agent.within(|| in_a_turn(|| call_tools(6)));
    // The Collector's limit is 20 MiB.
    agent.end_huge_span(22 << 20);
    let counts = agent.shutdown_within(PATIENCE);
    assert_eq!((counts.delivered, counts.rejected), (8, 1));

    let mut verify = std::process::Command::new(built("turnscope"));
    let output = isolated(&mut verify, folder.path())
        .args(["verify", "--wait", "60", "--jaeger"])
        .arg(peer("TURNSCOPE_TEST_JAEGER_QUERY"))
        .output()
        .unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(report.contains("has 8 of 8 spans"), "{report}");
}
