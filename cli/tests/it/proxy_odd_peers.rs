//! A session that works directly works through the stdio proxy, and is recorded as it went.
#![cfg(unix)]

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::pipes::Both;
use crate::support::proxy::{Lines, PATIENCE, Proxy, tool_call, tool_result};

fn gained_context(both: &mut Both, request: impl ToString) -> bool {
    let request = request.to_string();
    both.client_sends(&request) != format!("{request}\n").as_bytes()
}

fn error(id: u32, code: i32, message: &str) -> String {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}).to_string()
}

#[test]
fn only_tool_calls_and_requests_that_have_meta_gain_context() {
    let mut both = Both::new();
    for (request, gains) in [
        (json!({"method": "ping"}), false),
        (json!({"method": "tools/list", "params": {}}), false),
        (
            json!({"method": "initialize", "params": {"_meta": null}}),
            false,
        ),
        (
            json!({"method": "prompts/get", "params": {"name": "a"}}),
            false,
        ),
        (
            json!({"method": "tools/list", "params": {"_meta": {}}}),
            true,
        ),
        (
            json!({"method": "tools/call", "params": {"name": "a"}}),
            true,
        ),
    ] {
        let mut request = request;
        request["id"] = 1.into();
        assert_eq!(gained_context(&mut both, &request), gains, "{request}");
    }
}

#[test]
fn a_flag_leaves_every_request_as_it_is() {
    let mut both = Both::start(
        &["--events-file", "events.jsonl", "--no-trace-context"],
        &[],
    );
    assert!(!gained_context(&mut both, tool_call(1, "Read")));
    both.server_sends(tool_result(1, false));
    assert_eq!(both.proxy.calls(), ["Read:ok"]);
}

#[test]
fn a_server_that_refuses_the_context_gets_no_more_and_is_not_blamed() {
    let as_result = json!({"jsonrpc": "2.0", "id": 1, "result": {"isError": true, "content": [{"text": "Read() got\n_meta"}]}});
    for (refusal, is_certain) in [
        (error(1, -32602, "unknown field `_meta`"), true),
        (error(1, -32603, "Unrecognized key: traceparent"), true),
        (as_result.to_string(), true),
        (
            error(1, -32700, "unknown field `_meta`").replace(r#""id":1"#, r#""id":null"#),
            true,
        ),
        (error(1, -32602, "Invalid params"), false),
        (error(1, -32603, "Internal error"), false),
    ] {
        let mut both = Both::new();
        assert!(gained_context(&mut both, tool_call(1, "Read")));
        both.server_sends(&refusal);
        // The next line at the server is the client's next call, so none was sent twice.
        assert!(!gained_context(&mut both, tool_call(2, "Next")));
        both.server_sends(tool_result(2, false));
        let proxy = both.finish();
        assert_eq!(proxy.alerts("context_refused").len(), 1, "{refusal}");
        assert_eq!(proxy.gaps().len(), usize::from(is_certain));
        assert_eq!(
            proxy.calls(),
            ["Read:protocol", "Next:ok"][usize::from(is_certain)..]
        );
    }
}

#[test]
fn an_ordinary_failure_is_not_taken_for_a_refusal_of_the_context() {
    let mut both = Both::new();
    let grep = json!({"id": 1, "method": "tools/call", "params": {"name": "Grep", "arguments": {"for": "traceparent"}}});
    for (request, reply) in [
        (tool_call(1, "Raed"), error(1, -32602, "Unknown tool: Raed")),
        (tool_call(1, "Read"), error(1, -32603, "no file_metadata")),
        (grep.to_string(), error(1, -32603, "no traceparent found")),
        (tool_call(1, "Read"), tool_result(1, false)),
        (tool_call(1, "Read"), error(1, -32602, "Invalid params")),
        (
            tool_call(1, "Read"),
            error(1, -32602, "bad: {arguments: {}, _meta: {}}"),
        ),
        (tool_call(1, "Read"), tool_result(1, false)),
    ] {
        assert!(gained_context(&mut both, request));
        both.server_sends(reply);
    }
    let proxy = both.finish();
    assert_eq!((proxy.calls().len(), proxy.rows("alerts.v1").len()), (7, 0));
}

#[test]
fn the_context_stops_at_a_later_refusal_and_after_three_calls_that_all_fail() {
    let cancel = r#"{"method":"notifications/cancelled","params":{"requestId":1}}"#;
    let unknown = error(1, -32602, r#"Unrecognized key: "_meta""#);
    for replies in [
        vec![Some(tool_result(1, false)), Some(unknown)],
        vec![
            Some(error(1, -32000, "oops")),
            Some(error(1, -32603, "oops")),
            None,
        ],
    ] {
        let mut both = Both::new();
        for reply in replies {
            assert!(gained_context(&mut both, tool_call(1, "Read")));
            match reply {
                Some(reply) => both.server_sends(reply),
                None => _ = both.client_sends(cancel),
            }
        }
        assert!(!gained_context(&mut both, tool_call(2, "Read")));
        assert_eq!(both.proxy.alerts("context_refused").len(), 1);
    }
}

#[test]
fn a_server_that_dies_at_its_first_call_gets_the_hint_about_the_flag() {
    let script = r#"read a; echo '{"id":0,"result":{}}'; read b; exit 1"#;
    let mut proxy = Proxy::start(&["--", "sh", "-c", script]);
    let output = Lines::of(proxy.process.stdout.take().unwrap());
    for request in [r#"{"id":0,"method":"initialize"}"#, &tool_call(1, "Read")] {
        writeln!(proxy.process.stdin.as_ref().unwrap(), "{request}").unwrap();
        output.text();
    }
    proxy.exit();
    assert!(proxy.stderr().contains("--no-trace-context"));
}

#[test]
fn a_line_of_a_json_log_is_not_taken_for_the_reply_with_its_id() {
    let mut both = Both::new();
    for (log, is_error) in [
        (r#"{"level":"info","id":1,"result":{"rows":0}}"#, true),
        (
            r#"{"level":"warn","id":1,"error":{"code":404,"message":"miss"}}"#,
            false,
        ),
        (r#"{"level":"warn","id":1,"error":"miss"}"#, false),
        (
            r#"{"method":"notifications/cancelled","params":{"requestId":1}}"#,
            false,
        ),
    ] {
        both.client_sends(tool_call(1, "Read"));
        both.server_sends(log);
        both.server_sends(tool_result(1, is_error));
    }
    let proxy = both.finish();
    assert_eq!(
        proxy.calls(),
        ["Read:tool_result", "Read:ok", "Read:ok", "Read:ok"]
    );
    assert!(proxy.gaps().is_empty());
}

/// The proxy in front of `cat`, and the client's ends of its pipes.
fn echoing() -> (Proxy, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(PATIENCE / 4)).unwrap();
    let folder = TempDir::new().unwrap();
    let process = Proxy::command(&folder, &["--events-file", "events.jsonl", "--", "cat"])
        .stdout(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    (Proxy { process, folder }, ours)
}

#[test]
fn other_framings_pass_untouched_and_at_once() {
    let call = tool_call(1, "Read");
    let length = call.len();
    for framed in [
        format!("Content-Length: {length}\r\n\r\n{call}"),
        format!("Content-Length: {}\r\n\r\n{call}\n", length + 1),
        format!("{length}:{call},"),
        format!("\u{1e}{call}\n"),
        format!("{call}\0"),
        serde_json::to_string_pretty(&call.parse::<Value>().unwrap()).unwrap(),
    ] {
        let (proxy, mut output) = echoing();
        for _ in 0..2 {
            write!(proxy.process.stdin.as_ref().unwrap(), "{framed}").unwrap();
            let mut echoed = vec![0; framed.len()];
            output.read_exact(&mut echoed).unwrap();
            assert_eq!(String::from_utf8_lossy(&echoed), framed);
        }
    }
}

#[test]
fn a_message_that_no_newline_follows_is_traced_and_not_held() {
    let (proxy, mut output) = echoing();
    let mut input = proxy.process.stdin.as_ref().unwrap();
    for message in [tool_call(1, "a}\"}"), tool_result(1, false)] {
        write!(input, "{message}").unwrap();
        let mut echoed = serde_json::Deserializer::from_reader(&mut output).into_iter::<Value>();
        assert_eq!(echoed.next().unwrap().unwrap()["id"], 1);
    }
    assert_eq!(proxy.calls(), ["a}\"}:ok"]);
}

#[test]
fn replies_are_read_as_leniently_as_the_official_clients_read_them() {
    let cases: [(&str, &[u8], &str); 9] = [
        ("3", br#"{"id":"3","result":{}}"#, "ok"),
        (r#""3""#, br#"{"id":3.0,"result":{}}"#, "ok"),
        (
            "3",
            br#"{"id":3,"result":{"a":NaN,"content":[-Infinity]}}"#,
            "ok",
        ),
        (
            "3",
            b"{\"id\":3,\"result\":{\"content\":[\"caf\xe9\"]}}",
            "ok",
        ),
        ("3", br#"{"id":3,"result":{},"error":null}"#, "ok"),
        (
            "3",
            br#"{"id":3,"result":{"isError":"true"}}"#,
            "tool_result",
        ),
        ("3", br#"{"id":3,"result":{"isError":1}}"#, "tool_result"),
        ("3", br#"{"id":3,"error":{"code":"-32603"}}"#, "protocol"),
        (
            "3",
            br#"{"id":3,"result":null,"error":{"code":-32603.0}}"#,
            "protocol",
        ),
    ];
    let mut both = Both::new();
    for (id, reply, channel) in cases {
        both.client_sends(format!(
            r#"{{"id":{id},"method":"tools/call","params":{{"name":"Read","arguments":{{"a":NaN}}}}}}"#
        ));
        both.server_sends(reply);
        assert_eq!(both.proxy.calls().pop(), Some(format!("Read:{channel}")));
    }
    let proxy = both.finish();
    assert_eq!((proxy.calls().len(), proxy.rows("alerts.v1").len()), (9, 0));
}

#[test]
fn a_reply_that_cannot_be_read_is_a_gap_and_no_failed_call() {
    for reply in [
        r#"{"jsonrpc":"2.0","id":2,"error":"text"}"#,
        r#"{"jsonrpc":"2.0","id":2,"error":{"message":"no code"}}"#,
        r#"{"jsonrpc":"2.0","id":2,"result":null}"#,
        r#"{"jsonrpc":"2.0","id":2}"#,
        r#"{"result":{}}"#,
        r#"{"id":2,"result":{}}"#,
        r#"{"jsonrpc":"2.0","id":2,"result":{"content":"hi"}}"#,
        r#"{"jsonrpc":"2.0","id":2,"result":{"content":[],"isError":null}}"#,
        &format!("\u{feff}{}", tool_result(2, false)),
        &format!("[{}]", tool_result(2, false)),
        r#"working... {"id":2,"result":{}}"#,
        "{'id': 2, 'result': {}}",
    ] {
        let mut both = Both::new();
        both.client_sends(tool_call(1, "good"));
        both.server_sends(tool_result(1, false));
        both.client_sends(tool_call(2, "odd"));
        both.server_sends(reply);
        both.client_sends(r#"{"method":"notifications/cancelled","params":{"requestId":2}}"#);
        let proxy = both.finish();
        assert_eq!(proxy.calls(), ["good:ok"], "{reply}");
        assert_eq!(proxy.gaps(), [proxy.marker()["run_id"].clone()], "{reply}");
    }
}

#[test]
fn noise_on_the_server_s_output_hides_neither_a_result_nor_a_hang() {
    let mut both = Both::new();
    both.client_sends(tool_call(1, "answered"));
    both.server_sends(r#"retrying after "error""#);
    both.server_sends(tool_result(1, false));
    both.client_sends(tool_call(2, "hangs"));
    both.server_sends("an error, in a log line");
    both.server_sends(r#"{"level":"warn","error":"slow"}"#);
    let proxy = both.finish();
    assert_eq!(proxy.calls().len(), 2);
    assert!(proxy.gaps().is_empty());
}

#[test]
fn structured_content_has_a_size_of_its_own() {
    let mut both = Both::new();
    let result = json!({"content": [], "structuredContent": {"a": "x".repeat(50_000)}});
    for reply in [
        json!({"jsonrpc": "2.0", "id": 1, "result": result}).to_string(),
        tool_result(1, false),
    ] {
        both.client_sends(tool_call(1, "Read"));
        both.server_sends(reply);
    }
    let rows = both.proxy.rows("events.v1");
    let sizes = rows
        .iter()
        .map(|row| json!([row["bytes_out"], row["structured_bytes"]]));
    assert_eq!(sizes.collect::<Value>(), json!([[2, 50_008], [2, null]]));
}

#[test]
fn a_task_that_has_expired_ends_its_call_at_once() {
    let mut both = Both::new();
    both.client_sends(tool_call(1, "Build"));
    both.server_sends(r#"{"jsonrpc":"2.0","id":1,"result":{"resultType":"task","taskId":"t"}}"#);
    for (code, calls) in [(-32603, &[][..]), (-32602, &["Build:protocol"])] {
        both.client_sends(
            r#"{"jsonrpc":"2.0","id":2,"method":"tasks/get","params":{"taskId":"t"}}"#,
        );
        both.server_sends(error(2, code, "no"));
        assert_eq!(both.proxy.calls(), calls);
    }
}

#[test]
fn a_server_that_names_itself_only_in_a_result_is_known_by_that_name() {
    let mut both = Both::new();
    let meta = json!({"io.modelcontextprotocol/serverInfo": {"name": "files"}});
    for reply in [
        json!({"jsonrpc": "2.0", "id": 1, "result": {"_meta": meta}}).to_string(),
        error(1, -32603, "no"),
    ] {
        both.client_sends(tool_call(1, "Read"));
        both.server_sends(reply);
        assert_eq!(
            both.proxy.rows("events.v1").pop().unwrap()["server"],
            "files"
        );
    }
}

#[test]
fn an_empty_flag_is_unset() {
    let flags = [
        "--events-file",
        "",
        "--server",
        "",
        "--otlp-endpoint",
        "",
        "--",
        "true",
    ];
    let mut proxy = Proxy::start(&flags);
    assert!(proxy.exit().success());
    assert_eq!(proxy.marker()["server"], "true");
    assert_eq!(proxy.stderr(), "");
}

#[test]
fn the_home_folder_is_expanded_in_the_flag() {
    for path in ["~/events.jsonl", "${HOME}/events.jsonl"] {
        let mut proxy = Proxy::start_in(
            TempDir::new().unwrap(),
            &["--events-file", path, "--", "true"],
            &[],
        );
        proxy.exit();
        assert_eq!(proxy.rows("runs.v1").len(), 2, "{path}");
    }
}
