//! What an HTTP client makes good is no failed call, and neither is the proxy's own trouble.
#![cfg(unix)]

use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::support::proxy::{Proxy, eventually, tool_call, tool_result};
use crate::support::sockets::{Both, EVENT_STREAM, SESSION};

fn exchange(both: &Both, headers: &str, tool: &str, status: &str, reply: &str) {
    let (mut client, mut server) = both.post(headers, &tool_call(1, tool));
    server.reply(status, "", reply);
    assert_eq!(client.head_and_body().1, reply.as_bytes());
}

fn stop(mut both: Both) -> Proxy {
    both.proxy.signal(Signal::TERM);
    both.proxy.exit();
    both.proxy
}

#[test]
fn a_call_that_is_sent_again_with_a_new_token_or_session_counts_once() {
    let expired = json!({"id": null, "error": {"code": -32001, "message": "Session not found"}});
    let (old, new) = ("Authorization: Bearer a\r\n", "Authorization: Bearer b\r\n");
    let both = Both::new();
    for (before, status, body, after) in [
        (old, "401 Unauthorized", r#"{"error":"invalid_token"}"#, new),
        (
            "",
            "401 Unauthorized",
            r#"{"id":1,"error":{"code":-32001}}"#,
            new,
        ),
        (old, "403 Forbidden", "", new),
        (
            SESSION,
            "404 Not Found",
            &*expired.to_string(),
            "Mcp-Session-Id: s2\r\n",
        ),
    ] {
        exchange(&both, before, "Read", status, body);
        exchange(&both, after, "Read", "200 OK", &tool_result(1, false));
    }
    let proxy = stop(both);
    assert_eq!(proxy.calls(), ["Read:ok"; 4]);
    proxy.gate().expect(0, "(0/4)");
}

#[test]
fn a_call_that_is_turned_away_for_good_has_failed() {
    let both = Both::new();
    let (old, new) = ("Authorization: Bearer a\r\n", "Authorization: Bearer b\r\n");
    exchange(&both, old, "Read", "401 Unauthorized", "");
    exchange(&both, old, "Read", "401 Unauthorized", "");
    exchange(&both, new, "other", "200 OK", &tool_result(1, false));
    exchange(&both, "", "lost", "404 Not Found", "");
    let proxy = stop(both);
    assert_eq!(
        proxy.calls(),
        [
            "other:ok",
            "lost:transport",
            "Read:transport",
            "Read:transport"
        ]
    );
    assert_eq!(proxy.rows("events.v1")[2]["error_type"], "401");
}

#[test]
fn a_stream_that_is_resumed_with_no_session_is_a_success() {
    let both = Both::new();
    for tool in ["first", "second"] {
        let (mut client, mut server) = both.post("", &tool_call(1, tool));
        server.write(format!(
            "{EVENT_STREAM}id: {tool}-1\ndata:\n\nid: {tool}-2\ndata:\n\n"
        ));
        drop(server);
        client.read_through("0\r\n\r\n");
    }
    for (event, is_error) in [("first-1", false), ("second-2", true)] {
        let mut client = both.send("GET /mcp", &format!("Last-Event-ID: {event}\r\n"), "");
        let (mut server, reply) = (both.accept(), tool_result(1, is_error));
        server.head_and_body();
        server.write(format!("{EVENT_STREAM}data: {reply}\n\n"));
        client.read_through(&reply);
    }
    assert_eq!(both.proxy.calls(), ["first:ok", "second:tool_result"]);
}

#[test]
fn a_body_that_cannot_be_read_is_a_gap_but_one_that_broke_off_is_a_failure() {
    let both = Both::new();
    exchange(&both, "", "page", "200 OK", "<html>");
    exchange(&both, "", "text", "200 OK", r#"{"id":1,"error":"text"}"#);
    exchange(&both, "", "of 2024", "202 Accepted", "Accepted");
    let (_client, mut server) = both.post("", &tool_call(1, "cut"));
    server.write("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{\"id\":1,\"result\":{");
    drop(server);
    both.expect_calls(&["cut:transport"]);
    assert_eq!(both.proxy.gaps().len(), 3);
}

#[test]
fn an_http_error_that_names_the_context_stops_it() {
    let both = Both::new();
    exchange(
        &both,
        "",
        "Read",
        "422 Unprocessable Entity",
        "extra field: _meta",
    );
    let _client = both.send("POST /mcp", "", &tool_call(2, "Read"));
    let mut server = both.accept();
    assert_eq!(server.head_and_body().1, tool_call(2, "Read").as_bytes());
    assert!(both.proxy.calls().is_empty());
}

/// `limit` holds the arguments of `ulimit`.
fn under_limit(limit: &str) -> Both {
    Both::started_by("/mcp", |args| {
        let folder = tempfile::tempdir().unwrap();
        let plain = Proxy::command(&folder, args);
        let process = Command::new("sh")
            .args(["-c", &format!(r#"ulimit {limit}; exec "$@""#), "sh"])
            .arg(plain.get_program())
            .args(plain.get_args())
            .current_dir(&folder)
            .env_clear()
            .envs(
                plain
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .env("EVENTS_FILE", "events.jsonl")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Proxy { process, folder }
    })
}

#[test]
fn the_soft_limit_on_descriptors_is_raised() {
    let both = under_limit("-Sn 32");
    let open: Vec<_> = (0..50)
        .map(|id| both.post("", &tool_call(id, "Read")))
        .collect();
    for (id, (mut client, mut server)) in (0..).zip(open) {
        server.reply("200 OK", "", tool_result(id, false));
        assert!(client.head_and_body().0.contains("200"));
    }
    assert_eq!(both.proxy.calls(), ["Read:ok"; 50]);
}

#[test]
fn running_out_of_descriptors_is_an_alert_and_not_the_server_s_failure() {
    let both = under_limit("-n 32");
    let mut clients: Vec<_> = (0..32).map(|_| both.connect()).collect();
    eventually(|| both.proxy.alerts("proxy_overloaded").pop());
    let call = tool_call(1, "Read");
    let length = call.len();
    clients[0].write(format!(
        "POST /mcp HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{call}"
    ));
    assert!(clients[0].head_and_body().0.contains("503"));
    drop(clients);
    let proxy = stop(both);
    assert_eq!((proxy.calls().len(), proxy.gaps().len()), (0, 1));
    assert_eq!(proxy.marker()["outcome"], "ok");
}
