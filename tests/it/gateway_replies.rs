//! What stands in front of a collector cannot make spans vanish.

use tempfile::tempdir;
use turnscope::AlertKind;

use crate::support::collector::{Collector, Reply, wait_until};
use crate::support::exporting::{Agent, PATIENCE, spool_files, to};

fn json(status: u16, body: &str) -> Reply {
    let headers = "content-type: application/json\r\n".into();
    Reply::Custom(status, headers, body.into())
}

#[test]
fn a_status_that_blames_no_span_and_allows_no_retry_holds_the_batch() {
    let with_words = [
        json(431, "Request Header Fields Too Large"),
        json(500, "backlog too large"),
        json(400, r#"{"error":"invalid api key"}"#),
        json(400, "<h1>400 Request Header Or Cookie Too Large</h1>"),
    ];
    let bare = [500, 408, 522, 501, 507, 402, 409].map(Reply::Status);
    for reply in bare.into_iter().chain(with_words) {
        let (collector, folder) = (Collector::start(), tempdir().unwrap());
        collector.first([reply.clone()]);
        let mut agent = Agent::start(folder.path(), to(&collector));
        agent.call_tools(10);
        assert_eq!(agent.flush(PATIENCE).spooled, 10, "{reply:?}");
        agent.call_tools(5);
        let counts = agent.shutdown_within(PATIENCE);
        assert_eq!((counts.spooled, counts.delivered), (10, 5));
        wait_until("the alert", || !agent.alert_kinds().is_empty());
        let alert = agent.alert(agent.alert_kinds()[0]);
        assert_eq!((alert.kind.as_str(), alert.spans), ("spans_held", Some(10)));
        assert!(alert.message.contains("turnscope spool send"), "{alert}");
        assert_eq!(agent.alert_kinds().len(), 1);

        let mut next = Agent::start(folder.path(), to(&collector));
        assert_eq!(next.shutdown().recovered, 0);
        assert_eq!(collector.requests().len(), 2);
        assert_eq!(spool_files(folder.path(), "held").len(), 1);
    }
}

#[test]
fn with_no_spool_to_hold_it_the_batch_counts_as_rejected() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    collector.always(Reply::Status(500));
    let mut agent = Agent::start(folder.path(), to(&collector).no_spool());
    agent.call_tools(10);
    assert_eq!(agent.shutdown_within(PATIENCE).rejected, 10);
    assert_eq!(agent.alert(AlertKind::SpansRejected).spans, Some(10));
}

#[test]
fn only_an_otlp_reply_counts_as_delivery() {
    let delivered = |reply: Reply| {
        let (collector, folder) = (Collector::start(), tempdir().unwrap());
        collector.always(reply);
        let mut agent = Agent::start(folder.path(), to(&collector));
        agent.call_tools(3);
        let counts = agent.shutdown();
        assert_eq!(counts.delivered + counts.spooled, 3);
        counts.delivered == 3
    };
    for body in [
        r#"{"error":"invalid api key"}"#,
        r#"{"partialSuccess":{},"error":"invalid api key"}"#,
        r#"{"status":"login required"}"#,
        r#""unauthorized""#,
        "[]",
        "null",
        // This text is valid protobuf.
        "hi",
    ] {
        assert!(!delivered(json(200, body)), "{body}");
    }
    for body in [
        "",
        "\n",
        "{}\n",
        r#"{"partialSuccess":{},"requestId":"x"}"#,
        r#"{"partialSuccess":{}}"#,
        r#"{"partial_success":null}"#,
        r#"{"name":"otel-ingestion-job","id":"7","attemptsMade":0}"#,
    ] {
        assert!(delivered(json(200, body)), "{body}");
    }
    let mut gzip = Vec::new();
    let mut encoder = flate2::read::GzEncoder::new(&b"\x0a\x00"[..], Default::default());
    std::io::copy(&mut encoder, &mut gzip).unwrap();
    let headers = "content-encoding: gzip\r\n".into();
    assert!(delivered(Reply::Custom(200, headers, gzip)));
}

#[test]
fn a_body_that_is_called_too_large_is_halved_whatever_the_status() {
    let status_message = b"\x08\x03\x12\x1chttp: request body too large";
    for refusal in [
        Reply::Custom(400, String::new(), status_message.into()),
        json(400, r#"{"message":"Payload Too Large"}"#),
        json(500, "grpc: received message larger than max (9 vs. 4)"),
    ] {
        let (collector, folder) = (Collector::start(), tempdir().unwrap());
        collector.script(move |request| match request.body.len() {
            ..100_000 => Reply::Accept,
            _ => refusal.clone(),
        });
        let agent = Agent::start(folder.path(), to(&collector));
        agent.call_tools(6);
        agent.end_huge_span(200_000);
        agent.call_tools(3);
        let counts = agent.flush(PATIENCE);
        assert_eq!((counts.delivered, counts.rejected), (9, 1));
    }
}
