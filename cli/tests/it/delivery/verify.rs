use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::collector::Collector;
use super::{KILLED_RUN, Ran, folder_with, turnscope};

/// Answers like Jaeger below `/`, with these spans and parents in every trace, one message each.
fn query_api(spans: &'static [(&str, &str)]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let id = |short: &str| format!("{short:0>16}");
    let message = move |(span, parent): &(&str, &str)| {
        let span = json!({"spanId": id(span), "parentSpanId": id(parent)});
        json!({"result": {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}}).to_string()
    };
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let (status, body) = match &head[0] {
                line if line.starts_with("GET /api/v3/services") => (200, "{}".to_owned()),
                // Like a storage that finds a trace of 2020 only if it is told where to look.
                line if line.contains("/traces/2020")
                    && !line.contains("start_time=2020-09-12") =>
                {
                    (404, String::new())
                }
                line if line.starts_with("GET /api/v3/traces/") && !spans.is_empty() => {
                    (200, spans.iter().map(message).collect())
                }
                line if line.starts_with("GET /login") => (200, "<html>".to_owned()),
                _ => (404, String::new()),
            };
            let _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}"
            );
        }
    });
    url
}

fn verify(url: &str, options: &[&str]) -> Ran {
    let args = [
        &[
            "verify",
            "--wait",
            "0",
            "--lookback",
            "100y",
            "--jaeger",
            url,
        ],
        options,
    ]
    .concat();
    turnscope(folder_with(KILLED_RUN).path(), &[], &args)
}

#[test]
fn a_whole_trace_passes_though_the_runs_own_parent_is_elsewhere() {
    let jaeger = query_api(&[
        ("a1", "ff"),
        ("a2", "a1"),
        ("a3", "a2"),
        ("a4", "a2"),
        ("a5", "a4"),
    ]);
    verify(&jaeger, &[])
        .expect(0)
        .says("Jaeger has 5 of 5 spans, and 0 orphans");
}

#[test]
fn missing_spans_and_orphans_are_listed() {
    let jaeger = query_api(&[("a1", "ff"), ("a2", "a1"), ("a5", "a4")]);
    verify(&jaeger, &[])
        .expect(1)
        .says("00000000000000a3 tool.Bash (unfinished)")
        .says("3 of 5");
    let report = verify(&jaeger, &["--format", "json"]).expect(1).json();
    assert_eq!(report["missing"].as_array().unwrap().len(), 2);
    assert_eq!(report["orphans"][0]["parent_span_id"], "00000000000000a4");
    verify(&query_api(&[]), &[]).expect(1).says("0 of 5");
}

#[test]
fn replay_can_send_only_what_jaeger_lacks() {
    let (jaeger, collector) = (query_api(&[("a5", "a4")]), Collector::start());
    let args = [
        "replay",
        "--lookback=100y",
        "--jaeger",
        &jaeger,
        "--endpoint",
        &collector.url(),
    ];
    turnscope(folder_with(KILLED_RUN).path(), &[], &args)
        .expect(0)
        .says("1 span, already in Jaeger");
    assert_eq!(collector.map_spans(|span| span.service), ["harness"; 4]);
}

#[test]
fn without_jaeger_there_is_no_verdict() {
    let (jaeger, down) = (query_api(&[]), Collector::down());
    verify(&format!("{jaeger}/wrong"), &[])
        .expect(2)
        .says("not from Jaeger");
    verify(&format!("{jaeger}/login"), &[])
        .expect(2)
        .says("not from Jaeger");
    verify("localhost:16686", &[]).expect(2).says("http://");
    let ran = verify(&down.url().replace("//", "//me:hunter2@"), &[])
        .expect(2)
        .says("cannot reach");
    assert!(!ran.err.contains("hunter2"));
}

#[test]
fn a_run_older_than_the_look_up_window_is_not_taken_for_a_lost_one() {
    let old_run = KILLED_RUN
        .replace("18000000", "16000000")
        .replace("0af7", "2020");
    let (folder, collector) = (folder_with(&old_run), Collector::start());
    let ask = |jaeger: &str, args: &[&str]| {
        let variables = [(super::ENDPOINT, &*collector.url())];
        turnscope(
            folder.path(),
            &variables,
            &[args, &["--jaeger", jaeger]].concat(),
        )
    };
    let (shows_nothing, shows_the_end) = (query_api(&[]), query_api(&[("a5", "a4")]));
    ask(&shows_nothing, &["verify"])
        .expect(2)
        .says("--lookback");
    ask(&shows_the_end, &["verify"])
        .expect(0)
        .says("1 of 1 span, and 0 orphans")
        .says("not judged: 4 spans");
    ask(&shows_nothing, &["replay"]).says("5 spans, too old");
    assert!(collector.requests().is_empty());

    ask(&shows_nothing, &["verify", "--wait=0", "--lookback=100y"]).expect(1);
    ask(&shows_the_end, &["replay", "--lookback=100y"]).expect(0);
    assert_eq!(collector.spans().len(), 4);
}
