//! The ways in which real clients start, probe and stop a stdio server.
#![cfg(unix)]

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::proxy::{Lines, Proxy, eventually, tool_call, tool_result};

const PROBE: &str = r#"{"id":0,"method":"server/discover","params":{"_meta":{}}}"#;

fn send(proxy: &Proxy, line: &str) {
    writeln!(proxy.process.stdin.as_ref().unwrap(), "{line}").unwrap();
}

fn wait_for_file(proxy: &Proxy, name: &str) {
    eventually(|| proxy.folder.path().join(name).exists().then_some(()));
}

#[test]
fn a_probe_that_an_older_server_cannot_answer_is_no_failure() {
    let unknown = r#"echo '{"id":0,"error":{"code":-32601}}'"#;
    for (script, signal) in [
        ("exit 1", None),
        ("exit 0", None),
        (&*format!("{unknown}; exit 1"), None),
        ("exec sleep 120", Some(Signal::TERM)),
    ] {
        let proxy = Proxy::start(&[
            "--",
            "sh",
            "-c",
            &format!("read probe; touch asked; {script}"),
        ]);
        send(&proxy, PROBE);
        wait_for_file(&proxy, "asked");
        signal.into_iter().for_each(|signal| proxy.signal(signal));
        assert_eq!(proxy.marker()["outcome"], "ok", "{script}");
    }
}

#[test]
fn a_server_that_answers_the_probe_and_then_crashes_has_died() {
    let proxy = Proxy::start(&[
        "--",
        "sh",
        "-c",
        r#"read probe; echo '{"id":0,"result":{}}'; exit 1"#,
    ]);
    send(&proxy, PROBE);
    assert_eq!(proxy.marker()["error_type"], "server_died");
}

#[test]
fn an_ignored_probe_and_a_subscription_are_not_calls_that_a_server_left_unanswered() {
    let script = format!("read a; read b; read c; echo '{}'", tool_result(1, false));
    let proxy = Proxy::start(&["--", "sh", "-c", &script]);
    send(&proxy, PROBE);
    send(&proxy, r#"{"id":7,"method":"subscriptions/listen"}"#);
    send(&proxy, &tool_call(1, "Read"));
    assert_eq!(proxy.marker()["outcome"], "ok");
}

#[test]
fn a_signal_ends_the_proxy_though_the_client_does_not_read() {
    for ending in ["exit 0", "exec sleep 120"] {
        let script = format!("head -c 100000 /dev/zero; touch written; {ending}");
        let mut proxy = Proxy::start(&["--", "sh", "-c", &script]);
        wait_for_file(&proxy, "written");
        proxy.signal(Signal::TERM);
        let status = proxy.exit();
        assert!(status.success() || status.signal() == Some(Signal::TERM.as_raw()));
        assert_eq!(proxy.marker()["outcome"], "ok");
    }
}

fn has_files(folder: &Path) -> bool {
    let mut entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| {
        entry
            .metadata()
            .is_ok_and(|it| it.is_file() && it.len() > 0)
            || has_files(&entry.path())
    })
}

#[test]
fn the_marker_and_the_spool_wait_neither_for_a_slow_server_nor_for_the_signals_to_stop() {
    let silent_collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", silent_collector.local_addr().unwrap());
    let script = format!(
        "trap '' INT TERM; read call; echo '{}'; exec cat",
        tool_result(1, false)
    );
    let env = [
        ("EVENTS_FILE", "events.jsonl"),
        ("OTEL_TRACES_EXPORTER", "otlp"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint),
        ("TURNSCOPE_SPOOL_DIR", "spool"),
    ];
    let mut proxy = Proxy::start_in(TempDir::new().unwrap(), &["--", "sh", "-c", &script], &env);
    send(&proxy, &tool_call(1, "Read"));
    Lines::of(proxy.process.stdout.take().unwrap()).text();
    // A signal every few milliseconds: a later one must not put the marker off.
    eventually(|| {
        proxy.signal(Signal::INT);
        let is_marked = proxy.rows("runs.v1").len() == 2;
        (is_marked && has_files(&proxy.folder.path().join("spool"))).then_some(())
    });
    assert_eq!(proxy.marker()["outcome"], "ok");
}
