//! Each reply of a collector gives the right count and the right alert.

use std::time::{Duration, Instant, SystemTime};

use tempfile::{TempDir, tempdir};
use turnscope::AlertKind::{ExportFailing, ExportRecovered, SpansRejected};

use crate::support::collector::{Collector, Reply, Request, wait_until};
use crate::support::exporting::{Agent, PATIENCE, distinct_spans, to};

fn agent_with_spans(collector: &Collector, spans: u64) -> (Agent, TempDir) {
    let folder = tempdir().unwrap();
    let agent = Agent::start(folder.path(), to(collector));
    agent.call_tools(spans);
    (agent, folder)
}

fn web_page() -> Reply {
    Reply::Custom(
        200,
        "content-type: text/html\r\n".into(),
        b"<!doctype html><title>Jaeger UI</title>".into(),
    )
}

#[test]
fn a_passing_fault_is_retried_with_one_alert_and_one_recovery() {
    for fault in [429, 502, 503, 504]
        .map(Reply::Status)
        .into_iter()
        .chain([Reply::Reset])
    {
        let collector = Collector::start();
        collector.first([fault.clone(), fault.clone()]);
        let (mut agent, _folder) = agent_with_spans(&collector, 105);
        assert_eq!(agent.flush(PATIENCE).delivered, 105, "{fault:?}");
        agent.shutdown();
        assert_eq!(
            agent.alert_kinds(),
            [ExportFailing, ExportRecovered],
            "{fault:?}"
        );
        assert_eq!(collector.spans().len(), 105);
    }
}

#[test]
fn a_lasting_fault_leaves_every_span_in_the_spool_and_says_why() {
    let redirect = Reply::Custom(307, "location: /elsewhere\r\n".into(), Vec::new());
    for (fault, words) in [
        (Reply::Status(429), "HTTP 429"),
        (Reply::Status(503), "HTTP 503"),
        (Reply::Status(401), "check the key"),
        (Reply::Status(403), "check the key"),
        (Reply::Status(404), "check the URL"),
        (redirect, "redirects are not followed"),
        (Reply::Reset, "reset"),
        (web_page(), "web page"),
        (Reply::Hang, "no answer"),
    ] {
        let collector = Collector::start();
        collector.always(fault.clone());
        let (mut agent, _folder) = agent_with_spans(&collector, 105);
        let counts = agent.shutdown();
        assert_eq!((counts.ended, counts.spooled), (105, 105), "{fault:?}");
        let alert = agent.alert(ExportFailing);
        assert_eq!(alert.spans, Some(105));
        assert!(
            alert.message.contains(words) && alert.message.contains(&collector.url()),
            "{alert}"
        );
        assert_eq!(agent.alert_kinds(), [ExportFailing]);
        assert!(
            collector
                .requests()
                .iter()
                .all(|request| request.path == "/v1/traces")
        );
    }
}

#[test]
fn retry_after_is_obeyed_in_seconds_and_as_a_date_even_by_a_flush() {
    let in_seconds = || "1".to_owned();
    let as_date = || httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(2));
    for retry_after in [in_seconds, as_date] {
        let (collector, mut is_first) = (Collector::start(), true);
        collector.script(move |_| match std::mem::take(&mut is_first) {
            true => Reply::Custom(
                429,
                format!("retry-after: {}\r\n", retry_after()),
                Vec::new(),
            ),
            false => Reply::Accept,
        });
        let (agent, _folder) = agent_with_spans(&collector, 3);
        wait_until("delivery", || {
            agent.flush(Duration::from_millis(50)).delivered == 3
        });
        let requests = collector.requests();
        assert_eq!(requests.len(), 2);
        assert!(requests[1].at - requests[0].at >= Duration::from_millis(950));
    }
}

#[test]
fn a_final_status_is_not_retried_and_later_success_does_not_hide_it() {
    for status in [400, 422] {
        let collector = Collector::start();
        collector.first([Reply::Custom(
            status,
            String::new(),
            b"bad tenant\x1b[2J".into(),
        )]);
        let (mut agent, _folder) = agent_with_spans(&collector, 10);
        agent.flush(PATIENCE);
        agent.call_tools(5);
        let counts = agent.shutdown_within(PATIENCE);
        assert_eq!(
            (
                counts.rejected,
                counts.delivered,
                collector.requests().len()
            ),
            (10, 5, 2)
        );
        let alert = agent.alert(SpansRejected);
        assert!(
            alert.message.contains("bad tenant") && !alert.message.contains('\x1b'),
            "{alert}"
        );
    }
}

#[test]
fn a_collector_that_goes_from_failing_to_rejecting_has_not_recovered() {
    let collector = Collector::start();
    collector.first([503, 400].map(Reply::Status));
    let (mut agent, _folder) = agent_with_spans(&collector, 1);
    assert_eq!(agent.shutdown_within(PATIENCE).rejected, 1);
    assert_eq!(agent.alert_kinds(), [ExportFailing, SpansRejected]);
}

#[test]
fn partial_success_is_counted_and_not_retried() {
    let in_json = br#"{"partialSuccess":{"rejectedSpans":"52","errorMessage":"over quota"}}"#;
    for reply in [
        Reply::Partial(52, "over quota"),
        Reply::Custom(200, String::new(), in_json.into()),
    ] {
        let collector = Collector::start();
        collector.always(reply);
        let (mut agent, _folder) = agent_with_spans(&collector, 105);
        let counts = agent.shutdown();
        assert_eq!(
            (
                counts.delivered,
                counts.rejected,
                collector.requests().len()
            ),
            (53, 52, 1)
        );
        let alert = agent.alert(SpansRejected);
        assert!(
            alert.spans == Some(52) && alert.message.contains("over quota"),
            "{alert}"
        );
    }
}

#[test]
fn a_warning_that_rejects_nothing_is_success() {
    let collector = Collector::start();
    collector.always(Reply::Partial(0, "this endpoint is deprecated"));
    let (mut agent, _folder) = agent_with_spans(&collector, 3);
    assert_eq!(agent.shutdown().delivered, 3);
    assert_eq!(agent.alert_kinds(), []);
}

#[test]
fn one_huge_span_costs_no_other() {
    let collector = Collector::start();
    collector.script(|request| match request.body.len() {
        ..100_000 => Reply::Accept,
        _ => Reply::Status(413),
    });
    let (mut agent, _folder) = agent_with_spans(&collector, 60);
    agent.end_huge_span(1_200_000);
    agent.call_tools(39);
    let counts = agent.flush(PATIENCE);
    assert_eq!(
        (counts.delivered, counts.rejected, collector.spans().len()),
        (99, 1, 99)
    );
    assert!(agent.alert(SpansRejected).message.contains("413"));
    agent.shutdown();
}

#[test]
fn a_server_that_breaks_off_large_requests_gets_smaller_ones() {
    let collector = Collector::start();
    collector.script(|request| match request.body.len() {
        ..600_000 => Reply::Accept,
        _ => Reply::Reset,
    });
    let (agent, _folder) = agent_with_spans(&collector, 0);
    (0..4).for_each(|_| agent.end_huge_span(200_000));
    assert_eq!(agent.flush(PATIENCE).delivered, 4);
}

#[test]
fn a_batch_that_always_fails_does_not_hold_up_later_ones() {
    let collector = Collector::start();
    let is_huge = |request: &Request| request.body.len() > 1_000_000;
    collector.script(move |request| match is_huge(request) {
        true => Reply::Custom(503, "retry-after: 1\r\n".into(), Vec::new()),
        false => Reply::Accept,
    });
    let (agent, _folder) = agent_with_spans(&collector, 0);
    agent.end_huge_span(1_200_000);
    agent.alert(ExportFailing);
    agent.call_tools(20 * 512);
    wait_until("the later spans", || agent.counts().delivered == 20 * 512);
    let attempts = collector
        .requests()
        .iter()
        .filter(|request| is_huge(request))
        .count();
    assert!(attempts < 15, "{attempts} attempts for 20 later batches");
    assert_eq!(agent.alert_kinds(), [ExportFailing]);
}

#[test]
fn a_collector_that_fails_every_other_request_does_not_flood_the_alerts() {
    let (collector, mut fails) = (Collector::start(), false);
    collector.script(move |_| {
        fails = !fails;
        if fails {
            Reply::Status(429)
        } else {
            Reply::Accept
        }
    });
    let (mut agent, _folder) = agent_with_spans(&collector, 0);
    for _ in 0..5 {
        agent.call_tools(1);
        agent.flush(PATIENCE);
    }
    assert_eq!(agent.shutdown_within(PATIENCE).delivered, 5);
    assert_eq!(
        agent.alert_kinds(),
        [ExportFailing, ExportRecovered].repeat(2)
    );
}

#[test]
fn a_silent_collector_is_reported_long_before_the_request_times_out() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    collector.always(Reply::Hang);
    let agent = Agent::start(folder.path(), to(&collector).timeout(2 * PATIENCE));
    agent.call_tools(7);
    assert!(
        agent
            .alert(ExportFailing)
            .message
            .contains("no answer within 4.0 s")
    );
    wait_until("the spill", || agent.counts().spooled == 7);
}

#[test]
fn no_alert_holds_a_credential_even_if_the_collector_echoes_it() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let echo = b"no such account: hunter2-header, hunter2-query or hunter2-path-0123456789";
    collector
        .first([401, 503, 400].map(|status| Reply::Custom(status, String::new(), echo.into())));
    let url = format!(
        "http://me:hunter2-login@127.0.0.1:{}/hunter2-path-0123456789?k=hunter2-query",
        collector.port()
    );
    let export = turnscope::Export::new()
        .endpoint(url)
        .header("x-team", "Key hunter2-header");
    assert!(!format!("{export:?}").contains("hunter2"));
    let mut agent = Agent::start(folder.path(), export);
    agent.call_tools(1);
    wait_until("the rejection", || {
        agent.flush(Duration::from_millis(50)).rejected == 1
    });
    agent.shutdown();
    assert!(
        agent
            .alert(SpansRejected)
            .message
            .contains("no such account")
    );
    let rows = std::fs::read_to_string(folder.path().join("events.jsonl")).unwrap();
    assert!(
        rows.contains("export_failing") && !rows.contains("hunter2"),
        "{rows}"
    );
    assert_eq!(
        collector.requests()[0].path,
        "/hunter2-path-0123456789/v1/traces?k=hunter2-query"
    );
}

#[test]
fn the_count_adds_up_whatever_the_collector_answers() {
    for seed in 0..4 {
        let (collector, mut random) = (Collector::start(), fastrand::Rng::with_seed(seed));
        let mut sizes = random.fork();
        collector.script(move |_| match random.u8(..9) {
            0 => Reply::Reset,
            1 => Reply::Status(503),
            2 => Reply::Status(400),
            3 => Reply::Partial(1, ""),
            4 | 5 => Reply::Status(413),
            _ => Reply::Accept,
        });
        let (mut agent, _folder) = agent_with_spans(&collector, 0);
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(300) {
            agent.call_tools(sizes.u64(..40));
            agent.flush(Duration::from_millis(sizes.u64(..10)));
        }
        let counts = agent.shutdown_within(PATIENCE);
        assert_eq!(
            counts.delivered + counts.rejected,
            counts.ended,
            "seed {seed}"
        );
        assert_eq!(counts.delivered, distinct_spans(&collector), "seed {seed}");
        assert_eq!(
            counts.delivered,
            collector.spans().len() as u64,
            "seed {seed}"
        );
    }
}
