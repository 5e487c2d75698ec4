//! The HTTP proxy, between sockets on which the test writes both sides by hand.

use std::io::{Read, Write};
use std::net::TcpListener;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::support::proxy::{Lines, Proxy, tool_call, tool_result};
use crate::support::sockets::{Both, EVENT_STREAM, SESSION};

#[test]
fn headers_pass_both_ways_and_the_body_gains_the_context() {
    let both = Both::new();
    let headers = "Mcp-Param-Region: planted\r\nAuthorization: Bearer planted\r\nOrigin: http://localhost\r\nAccept-Encoding: gzip, deflate\r\n";
    let mut client = both.send("POST /mcp?a=1", headers, &tool_call(1, "Read"));
    let mut server = both.accept();
    let (head, body) = server.head_and_body();
    assert!(
        head.starts_with("POST /mcp?a=1 HTTP/1.1\r\n") && head.contains(headers),
        "{head}"
    );
    assert!(
        head.contains(&both.upstream.local_addr().unwrap().to_string()),
        "{head}"
    );
    let request: Value = serde_json::from_slice(&body).unwrap();

    let reply_headers = "Content-Type: application/json\r\nX-Twice: 1\r\nX-Twice: 2\r\n";
    server.reply("200 OK", reply_headers, tool_result(1, true));
    let (head, body) = client.head_and_body();
    assert!(head.contains(reply_headers), "{head}");
    assert_eq!(body, tool_result(1, true).as_bytes());

    assert_eq!(both.proxy.calls(), ["Read:tool_result"]);
    let row = &both.proxy.rows("events.v1")[0];
    let traceparent = request["params"]["_meta"]["traceparent"].as_str().unwrap();
    assert!(traceparent.contains(row["span_id"].as_str().unwrap()));
    assert!(!row.to_string().contains("planted"));
}

#[test]
fn events_are_passed_on_as_they_come_and_exchanges_keep_their_ids_apart() {
    let both = Both::new();
    let (mut first, mut first_server) = both.post("", &tool_call(1, "first"));
    let (mut second, mut second_server) = both.post("", &tool_call(1, "second"));
    first_server.write(format!("{EVENT_STREAM}: keep-alive\n\n"));
    first.read_through(": keep-alive\n\n");
    first_server.write(format!(
        "event: message\r\ndata: {}\r\n\r\n",
        tool_result(1, true)
    ));
    first.read_through(&tool_result(1, true));
    second_server.write(format!("{EVENT_STREAM}data: {}\n\n", tool_result(1, false)));
    second.read_through(&tool_result(1, false));
    assert_eq!(both.proxy.calls(), ["first:tool_result", "second:ok"]);
}

#[test]
fn a_compressed_reply_is_read_and_passed_on_compressed() {
    let both = Both::new();
    let mut client = both.send(
        "POST /",
        "Accept-Encoding: br, gzip;q=0.5\r\n",
        &tool_call(1, "Read"),
    );
    let mut server = both.accept();
    let (head, _) = server.head_and_body();
    assert!(
        head.starts_with("POST /mcp ") && head.contains("Accept-Encoding: gzip;q=0.5\r\n"),
        "{head}"
    );
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(tool_result(1, false).as_bytes()).unwrap();
    let compressed = gzip.finish().unwrap();
    server.reply("200 OK", "Content-Encoding: gzip\r\n", &compressed);
    assert_eq!(client.head_and_body().1, compressed);
    assert_eq!(both.proxy.calls(), ["Read:ok"]);
}

#[test]
fn a_client_that_leaves_cancels_its_call_and_the_upstream_sees_it_leave() {
    let both = Both::new();
    for streaming in [false, true] {
        let (mut client, mut server) = both.post("", &tool_call(1, "Read"));
        if streaming {
            server.write(EVENT_STREAM);
            client.read_through("\r\n\r\n");
        }
        drop(client);
        assert_eq!(server.0.read(&mut [0]).unwrap(), 0);
    }
    both.expect_calls(&["Read:cancelled"; 2]);
}

#[test]
fn http_failures_are_told_apart() {
    let both = Both::new();
    let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32020, "message": "no"}});
    for (tool, status, body) in [
        ("a", "400 Bad Request", error.to_string()),
        ("b", "500 Internal Server Error", "oops".into()),
    ] {
        let (mut client, mut server) = both.post("", &tool_call(1, tool));
        server.reply(status, "", &body);
        let (head, passed) = client.head_and_body();
        assert!(head.contains(status) && passed == body.as_bytes());
    }
    let (mut client, server) = both.post("", &tool_call(1, "c"));
    drop(server);
    assert!(client.head_and_body().0.contains("502"));
    let (_client, mut server) = both.post("", &tool_call(1, "d"));
    server.write(EVENT_STREAM);
    drop(server);

    both.expect_calls(&["a:protocol", "b:transport", "c:transport", "d:transport"]);
    let rows = both.proxy.rows("events.v1");
    assert_eq!(
        [&rows[0]["error_type"], &rows[1]["error_type"]],
        ["-32020", "500"]
    );
}

#[test]
fn in_a_session_a_call_is_followed_across_exchanges() {
    let both = Both::new();
    let (mut client, mut server) = both.post(SESSION, &tool_call(1, "resumed"));
    server.write(format!("{EVENT_STREAM}id: 7\ndata:\n\n"));
    drop(server);
    client.read_through("0\r\n\r\n");
    let (mut client, mut server) = (
        both.send("GET /mcp", &format!("{SESSION}Last-Event-ID: 7\r\n"), ""),
        both.accept(),
    );
    assert!(server.head_and_body().0.contains("Last-Event-ID: 7"));
    server.write(format!("{EVENT_STREAM}data: {}\n\n", tool_result(1, false)));
    client.read_through(&tool_result(1, false));

    let _other = both.post("Mcp-Session-Id: s2\r\n", &tool_call(2, "other"));
    let _open = [(2, "cancelled"), (3, "deleted")]
        .map(|(id, tool)| both.post(SESSION, &tool_call(id, tool)));
    both.post(
        SESSION,
        r#"{"method":"notifications/cancelled","params":{"requestId":2}}"#,
    );
    let (mut client, mut server) = (both.send("DELETE /mcp", SESSION, ""), both.accept());
    server.head_and_body();
    server.reply("200 OK", "", "");
    client.head_and_body();
    assert_eq!(
        both.proxy.calls(),
        ["resumed:ok", "cancelled:cancelled", "deleted:cancelled"]
    );
}

#[test]
fn a_redirect_stays_on_the_proxy_and_is_no_call() {
    let both = Both::new();
    let (mut client, mut server) = both.post("", &tool_call(1, "Read"));
    let location = format!(
        "Location: http://{}/mcp/\r\n",
        both.upstream.local_addr().unwrap()
    );
    server.reply("307 Temporary Redirect", &location, "");
    assert!(client.head_and_body().0.contains("Location: /mcp/\r\n"));
    assert!(both.proxy.calls().is_empty());
}

#[test]
fn only_the_upstream_is_reached_and_only_under_a_loopback_name() {
    let both = Both::new();
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let _client = both.send(
        &format!("GET http://{}/x", elsewhere.local_addr().unwrap()),
        "",
        "",
    );
    assert!(both.accept().head_and_body().0.starts_with("GET /x "));

    let mut client = both.connect();
    client.write("GET /mcp HTTP/1.1\r\nHost: rebound.invalid\r\n\r\n");
    assert!(client.head_and_body().0.contains("403"));
}

#[test]
fn a_body_past_the_limit_streams_through_untouched() {
    let both = Both::new();
    let huge = tool_call(1, &"x".repeat(65 << 20));
    std::thread::scope(|scope| {
        let client = scope.spawn(|| both.send("POST /mcp", "", &huge).head_and_body().1);
        let mut server = both.accept();
        assert!(server.head_and_body().1 == huge.as_bytes());
        server.reply("200 OK", "", &huge);
        assert!(client.join().unwrap() == huge.as_bytes());
    });
    // A call whose reply could not be read has no known outcome.
    let (mut client, mut server) = both.post("", &tool_call(1, "Read"));
    std::thread::scope(|scope| {
        scope.spawn(|| server.reply("200 OK", "", &huge));
        assert!(client.head_and_body().1 == huge.as_bytes());
    });
    assert!(both.proxy.calls().is_empty());
}

#[test]
#[cfg(unix)]
fn a_signal_ends_open_calls_and_writes_the_marker() {
    use rustix::process::Signal;
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let mut both = Both::new();
        let (mut client, mut server) = both.post("", &tool_call(1, "Read"));
        server.write(EVENT_STREAM);
        client.read_through("\r\n\r\n");
        both.proxy.signal(signal);
        assert!(both.proxy.exit().success());
        assert_eq!(both.proxy.calls(), ["Read:transport"]);
        let marker = both.proxy.marker();
        assert_eq!(
            json!([marker["outcome"], marker["tool_calls"]]),
            json!(["ok", 1])
        );
    }
}

#[test]
#[cfg(unix)]
fn under_nohup_a_hangup_is_ignored() {
    use std::process::{Command, Stdio};
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    upstream.set_nonblocking(true).unwrap();
    let url = format!("http://{}/mcp", upstream.local_addr().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let mut process = Command::new("nohup")
        .args([
            env!("CARGO_BIN_EXE_turnscope"),
            "proxy",
            "--events-file",
            "off",
        ])
        .args(["--listen", "0", "--upstream", &url])
        .current_dir(&folder)
        .env("OTEL_TRACES_EXPORTER", "none")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let notice = Lines::of(process.stderr.take().unwrap()).text();
    let address = notice.split('/').nth(2).unwrap().to_owned();
    let both = Both {
        proxy: Proxy { process, folder },
        address,
        upstream,
    };
    both.proxy.signal(rustix::process::Signal::HUP);
    let (mut client, mut server) = both.post("", &tool_call(1, "Read"));
    server.reply("200 OK", "", tool_result(1, false));
    assert!(client.head_and_body().0.contains("200"));
}

#[test]
#[cfg(unix)]
fn an_upstream_that_never_replied_failed_to_start() {
    let mut both = Both::new();
    let (mut client, server) = both.post("", r#"{"id":0,"method":"initialize"}"#);
    drop(server);
    assert!(client.head_and_body().0.contains("502"));
    both.proxy.signal(rustix::process::Signal::TERM);
    both.proxy.exit();
    both.proxy.gate().expect(2, "failed to start");
}

#[test]
fn the_endpoint_s_own_query_is_sent_once() {
    let both = Both::with_endpoint("/mcp?k=1");
    for (asked, sent) in [
        ("/", "k=1"),
        ("/mcp?k=1&x=2", "k=1&x=2"),
        ("/?x=2&x=2", "k=1&x=2&x=2"),
    ] {
        let _client = both.send(&format!("GET {asked}"), "", "");
        let (head, _) = both.accept().head_and_body();
        assert!(head.starts_with(&format!("GET /mcp?{sent} ")), "{head}");
    }
}

#[test]
fn a_bad_upstream_is_refused_without_repeating_it() {
    for url in [
        "localhost:1/planted",
        "ftp://localhost/planted",
        "http://me:planted@localhost/",
    ] {
        let mut proxy = Proxy::start(&["--listen", "0", "--upstream", url]);
        assert_eq!(proxy.exit().code(), Some(2));
        let message = proxy.stderr();
        assert!(
            message.contains("--upstream") && !message.contains("planted"),
            "{message}"
        );
    }
}
