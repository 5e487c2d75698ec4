//! What a tap makes of the messages that go by.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use turnscope::testing::Capture;
use turnscope::{Outcome, mcp};

use super::test_support::{assert_child_of, attribute, named, outcomes, rows};
use super::{Channel, Tap};

struct Wire(Channel);

impl Wire {
    fn client(&self, message: Value) -> Value {
        let mut message = message.to_string().into_bytes();
        self.0.client_sent(&message).apply(&mut message);
        serde_json::from_slice(&message).unwrap()
    }

    fn server(&self, message: Value) {
        assert!(self.0.server_sent(message.to_string().as_bytes()));
    }

    fn exchange(&self, method: &str, params: Value, result: Value) -> Value {
        let sent = self.client(json!({"id": 9, "method": method, "params": params}));
        self.server(json!({"id": 9, "result": result}));
        sent
    }
}

fn call(id: Value, tool: &str) -> Value {
    json!({"id": id, "method": "tools/call", "params": {"name": tool}})
}

/// Calls still open at the end are recorded as `transport`.
fn tapped(talk: impl FnOnce(&Wire)) -> Capture {
    let capture = Capture::new();
    capture.run_blocking(|| {
        let run = turnscope::run("proxy").start();
        let tap = Tap::new(&run, "unnamed").named_by_server();
        let wire = Wire(tap.pipe());
        talk(&wire);
        tap.close(Outcome::Disconnected);
        run.finish(Outcome::Ok);
    });
    capture
}

#[test]
fn ids_are_kept_apart_by_type_and_direction_also_in_batches() {
    let capture = tapped(|wire| {
        let sent = wire.client(json!([call(json!(1), "number"), {"method": "notifications/initialized"}, call(json!("1"), "text")]));
        assert_ne!(sent[0]["params"]["_meta"], sent[2]["params"]["_meta"]);
        wire.server(json!({"id": 1, "method": "ping"}));
        wire.client(json!({"id": 1, "error": {"code": -32601}}));
        wire.server(json!([{"id": "1", "result": {"isError": true}}, {"id": 1, "result": {}}]));
    });
    assert_eq!(
        outcomes(&capture.events(), "proxy"),
        ["text:tool_result", "number:ok"]
    );
}

#[test]
fn a_reply_that_races_a_cancellation_is_ignored() {
    let capture = tapped(|wire| {
        wire.client(call(json!(1), "Read"));
        wire.client(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
        wire.server(json!({"id": 1, "result": {}}));
    });
    assert_eq!(outcomes(&capture.events(), "proxy"), ["Read:cancelled"]);
}

#[test]
fn progress_and_a_request_from_the_server_belong_to_their_call() {
    let capture = tapped(|wire| {
        wire.client(json!({"id": 1, "method": "tools/call", "params": {"name": "Read", "_meta": {"progressToken": "p"}}}));
        for token in ["p", "other"] {
            let params =
                json!({"progressToken": token, "progress": 1, "total": 2, "message": "planted"});
            wire.server(json!({"method": "notifications/progress", "params": params}));
        }
        wire.server(json!({"id": 1, "method": "sampling/createMessage"}));
        wire.client(json!({"id": 1, "result": {}}));
        wire.server(json!({"id": 1, "result": {}}));
    });
    let spans = capture.spans();
    assert_child_of(&spans, "sampling/createMessage", "tool.Read");
    assert_eq!(named(&spans, "tool.Read").events.len(), 1);
    assert!(!format!("{spans:?}").contains("planted"));
}

#[test]
fn rounds_are_tied_by_their_state_and_an_abandoned_one_is_no_success() {
    let capture = tapped(|wire| {
        let round = |state| json!({"resultType": "input_required", "requestState": state});
        let first = wire.exchange("tools/call", json!({"name": "book"}), round("a"));
        wire.exchange("tools/call", json!({"name": "book"}), round("abandoned"));
        wire.exchange(
            "tools/call",
            json!({"name": "book", "requestState": "a"}),
            json!({"resultType": "input_required"}),
        );
        let last = wire.exchange(
            "tools/call",
            json!({"name": "book", "inputResponses": {}}),
            json!({"isError": true}),
        );
        assert_eq!(first["params"]["_meta"], last["params"]["_meta"]);
        wire.exchange("prompts/get", json!({"name": "greet"}), round("b"));
    });
    assert_eq!(
        outcomes(&capture.events(), "proxy"),
        ["book:tool_result", "book:transport"]
    );
    assert_eq!(
        attribute(
            named(&capture.spans(), "prompts/get greet"),
            "gen_ai.prompt.name"
        ),
        Some("greet".into())
    );
}

#[test]
fn a_task_ends_its_call_by_poll_notification_result_or_cancellation() {
    let capture = tapped(|wire| {
        for id in ["polled", "notified", "cancelled", "forgotten"] {
            wire.exchange(
                "tools/call",
                json!({"name": id}),
                json!({"resultType": "task", "taskId": id}),
            );
        }
        wire.exchange(
            "tools/call",
            json!({"name": "old"}),
            json!({"task": {"taskId": "old"}}),
        );
        wire.exchange(
            "tasks/get",
            json!({"taskId": "forgotten"}),
            json!({"status": "working"}),
        );
        wire.exchange(
            "tasks/get",
            json!({"taskId": "old"}),
            json!({"status": "completed"}),
        );
        wire.exchange(
            "tasks/get",
            json!({"taskId": "polled"}),
            json!({"status": "completed", "result": {"isError": true}}),
        );
        wire.server(json!({"method": "notifications/tasks", "params": {"taskId": "notified", "status": "failed", "error": {"code": -32603}}}));
        wire.exchange("tasks/cancel", json!({"taskId": "cancelled"}), json!({}));
        wire.exchange(
            "tasks/result",
            json!({"taskId": "old"}),
            json!({"content": []}),
        );
    });
    assert_eq!(
        outcomes(&capture.events(), "proxy"),
        [
            "polled:tool_result",
            "notified:protocol",
            "cancelled:cancelled",
            "old:ok",
            "forgotten:transport"
        ]
    );
}

#[test]
fn the_servers_name_and_tool_list_reach_the_rows() {
    // printf "[1][2]" | sha256sum
    const SHA_OF_PAGES: &str = "2e5cb14953ad13e4dfd3107ce5f4c2be6288e99f178f1cb8b66d421908e449bf";
    let capture = tapped(|wire| {
        wire.exchange(
            "initialize",
            json!({}),
            json!({"serverInfo": {"name": "files"}}),
        );
        wire.exchange("tools/list", json!({}), json!({"tools": ["stale"]}));
        wire.exchange(
            "tools/list",
            json!({}),
            json!({"tools": [1], "nextCursor": "c"}),
        );
        wire.exchange("tools/list", json!({"cursor": "c"}), json!({"tools": [2]}));
        wire.exchange("tools/call", json!({"name": "Read"}), json!({}));
    });
    let rows = rows(&capture.events(), "proxy");
    assert_eq!(
        json!([rows.len(), rows[0]["server"], rows[0]["tools_sha"]]),
        json!([1, "files", SHA_OF_PAGES])
    );
}

#[test]
fn sizes_and_hashes_do_not_depend_on_how_the_json_is_spelled() {
    let capture = tapped(|wire| {
        for (arguments, content) in [
            (r#"{"a":"é","b":1}"#, r#"["é"]"#),
            (r#"{ "b": 1, "a": "\u00e9" }"#, r#"[ "\u00e9" ]"#),
        ] {
            let _ = wire.0.client_sent(format!(r#"{{"id":1,"method":"tools/call","params":{{"name":"Read","arguments":{arguments}}}}}"#).as_bytes());
            wire.0
                .server_sent(format!(r#"{{"id":1,"result":{{"content":{content}}}}}"#).as_bytes());
        }
    });
    let rows = rows(&capture.events(), "proxy");
    for row in &rows {
        assert_eq!(
            json!([row["bytes_in"], row["bytes_out"], row["args_hash"]]),
            json!([16, 6, rows[0]["args_hash"]])
        );
    }
}

#[test]
fn arguments_that_cannot_be_sized_still_make_a_row() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let capture = tapped(|wire| {
        for odd in [r#""half \ud83d""#, "1e999", &deep] {
            let _ = wire.0.client_sent(format!(r#"{{"id":1,"method":"tools/call","params":{{"name":"Read","arguments":{{"a":{odd}}}}}}}"#).as_bytes());
            wire.0.server_sent(
                format!(r#"{{"id":1,"result":{{"content":[{odd}],"isError":true}}}}"#).as_bytes(),
            );
        }
    });
    assert_eq!(
        outcomes(&capture.events(), "proxy"),
        ["Read:tool_result"; 3]
    );
    for row in rows(&capture.events(), "proxy") {
        assert_eq!(
            json!([row["bytes_in"], row["bytes_out"]]),
            json!([null, null])
        );
    }
}

#[test]
fn a_callers_trace_and_run_are_continued() {
    let capture = tapped(|wire| {
        turnscope::run("agent").id("theirs").trace_blocking(|_| {
            turnscope::tool("Read").server("files").trace_blocking(|_| {
                let mut request = call(json!(1), "Read");
                mcp::inject(&mut request);
                let served =
                    turnscope::tool("Read").served_for(mcp::extract(&wire.client(request)));
                served.trace_blocking(|_| ());
                wire.server(json!({"id": 1, "result": {}}));
            });
        });
    });
    let [client, proxy, server] =
        ["client", "proxy", "server"].map(|side| rows(&capture.events(), side).remove(0));
    assert_eq!(
        [&proxy["parent_span_id"], &server["parent_span_id"]],
        [&client["span_id"], &proxy["span_id"]]
    );
    assert_eq!(
        json!([server["run_id"], server["call_id"]]),
        json!(["theirs", client["span_id"]])
    );
    assert_eq!(capture.tool_calls().len(), 1);
}

#[test]
fn a_subscription_that_the_server_cancels_ends_at_once_and_well() {
    let capture = tapped(|wire| {
        wire.client(json!({"id": 1, "method": "subscriptions/listen"}));
        wire.server(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
        wire.exchange("ping", json!({}), json!({}));
    });
    let spans = capture.spans();
    let listen = named(&spans, "subscriptions/listen");
    assert!(listen.end_time <= named(&spans, "ping").end_time);
    assert_eq!(attribute(listen, "error.type"), None);
}

#[test]
fn a_stream_that_is_never_resumed_fails_in_time_and_its_latency_has_no_wait() {
    let capture = Capture::new();
    let mut broke_after = Duration::ZERO;
    capture.run_blocking(|| {
        let (run, start) = (turnscope::run("proxy").start(), Instant::now());
        let tap = Tap::new(&run, "files");
        let mut exchange = tap.http(&http::Request::new(()).into_parts().0);
        let _ = exchange.request_body(call(json!(1), "Read").to_string().as_bytes());
        exchange.event_id(b"7");
        exchange.retry_after(Duration::from_secs(60));
        exchange.close(Outcome::Disconnected);
        drop(exchange);
        broke_after = start.elapsed();
        std::thread::sleep(Duration::from_millis(20));
        tap.expire(start + Duration::from_secs(89));
        assert!(capture.tool_calls().is_empty());
        tap.expire(Instant::now() + Duration::from_secs(90));
        assert_eq!(outcomes(&capture.events(), "proxy"), ["Read:transport"]);
    });
    let latency = rows(&capture.events(), "proxy")[0]["latency_ms"].as_f64();
    assert!(latency.unwrap() <= broke_after.as_secs_f64() * 1000.0);
}

#[test]
fn tracestate_may_come_in_several_headers() {
    Capture::new().run_blocking(|| {
        let request = http::Request::builder()
            .header("traceparent", format!("00-{:032x}-{:016x}-01", 1, 1))
            .header("tracestate", "a=1")
            .header("tracestate", "b=2,c=3");
        let run = turnscope::run("proxy").start();
        let exchange = Tap::new(&run, "files").http(&request.body(()).unwrap().into_parts().0);
        let mut body = br#"{"id":1,"method":"tools/call","params":{"name":"Read"}}"#.to_vec();
        exchange.request_body(&body).apply(&mut body);
        let passed = String::from_utf8(body).unwrap();
        assert!(passed.contains(r#",a=1,b=2,c=3""#), "{passed}");
    });
}

#[test]
fn the_marker_has_a_hash_of_each_tool_and_a_row_the_id_that_the_agent_gave_its_call() {
    let capture = tapped(|wire| {
        wire.exchange(
            "tools/list",
            json!({}),
            json!({"tools": [{"name": "Read"}]}),
        );
        wire.exchange(
            "tools/list",
            json!({"cursor": "c"}),
            json!({"tools": [{"name": "Write"}]}),
        );
        for meta in [
            json!({"claudecode/toolUseId": "toolu_1"}),
            json!({"callId": "call_2"}),
        ] {
            wire.exchange(
                "tools/call",
                json!({"name": "Read", "_meta": meta}),
                json!({}),
            );
        }
    });
    let events = capture.events();
    let ids: Value = (rows(&events, "proxy").iter())
        .map(|row| row["tool_call_id"].clone())
        .collect();
    assert_eq!(ids, json!(["toolu_1", "call_2"]));
    let shas = &events.lines().last().unwrap().parse::<Value>().unwrap()["tool_shas"];
    assert!(shas["Read"].is_string() && shas["Write"].is_string() && shas["Read"] != shas["Write"]);
}
