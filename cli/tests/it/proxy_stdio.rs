//! The stdio proxy passes traffic on as it came. The test plays both client and server.
#![cfg(unix)]

use std::io::Write;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::pipes::Both;
use crate::support::proxy::{tool_call, tool_result};

#[test]
fn a_call_gets_a_row_before_its_reply_arrives_and_the_server_gets_its_context() {
    let flags = [
        "--events-file",
        "events.jsonl",
        "--server",
        "files",
        "--run-id",
        "monday",
    ];
    let mut both = Both::start(&flags, &[("EVENTS_FILE", "loses-to-the-flag.jsonl")]);
    let request: Value = serde_json::from_slice(&both.client_sends(tool_call(1, "Read"))).unwrap();
    both.server_sends(tool_result(1, false));

    let row = &both.proxy.rows("events.v1")[0];
    let ids = [&row["trace_id"], &row["span_id"]].map(|id| id.as_str().unwrap());
    assert_eq!(
        request["params"]["_meta"]["traceparent"],
        format!("00-{}-01", ids.join("-"))
    );
    assert_eq!(
        json!([
            row["tool"],
            row["server"],
            row["side"],
            row["run_id"],
            row["ok"]
        ]),
        json!(["Read", "files", "proxy", "monday", true])
    );
    let mut proxy = both.finish();
    let marker = proxy.marker();
    assert_eq!(
        json!([
            marker["run_id"],
            marker["server"],
            marker["outcome"],
            marker["tool_calls"]
        ]),
        json!(["monday", "files", "ok", 1])
    );
    assert_eq!(proxy.stderr(), "");
}

#[test]
fn an_id_may_be_written_as_a_float() {
    let mut both = Both::new();
    for (asked, answered) in [("1.0", "1"), ("2.5", "2.5")] {
        both.client_sends(format!(
            r#"{{"id":{asked},"method":"tools/call","params":{{"name":"Read"}}}}"#
        ));
        both.server_sends(format!(r#"{{"id":{answered},"result":{{}}}}"#));
    }
    assert_eq!(both.finish().calls(), ["Read:ok"; 2]);
}

#[test]
fn telemetry_that_fails_leaves_the_traffic_alone() {
    let env = [
        ("OTEL_TRACES_EXPORTER", "nonsense"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "not a url"),
    ];
    let mut both = Both::start(&["--events-file", "in/no/folder/events.jsonl"], &env);
    assert!(both.client_sends(tool_call(1, "Read")).starts_with(b"{"));
    both.server_sends(tool_result(1, false));
    assert!(both.finish().stderr().contains("file_not_writable"));
}

#[test]
fn what_is_no_message_or_too_large_passes_untouched_and_is_counted() {
    let mut both = Both::new();
    both.client_sends(tool_call(1, "perhaps answered by the huge line"));
    let huge = tool_call(1, &"x".repeat(65 << 20));
    for line in [
        b"Listening\r",
        &b"{\"id\":1,\"method\":\"\xff\"}"[..],
        b"[1]",
        huge.as_bytes(),
    ] {
        assert!(both.client_sends(line) == [line, b"\n"].concat());
        both.server_sends(line);
    }
    both.client_sends(tool_call(2, "after"));
    both.server_sends(tool_result(2, false));
    both.client.write_all(b"{\"unfinished").unwrap();
    let Both {
        mut proxy,
        client,
        at_server,
        ..
    } = both;
    drop(client);
    assert_eq!(at_server.text(), "{\"unfinished");

    assert!(proxy.exit().success());
    assert_eq!(proxy.calls(), ["after:ok"]);
    let alert = proxy.rows("alerts.v1").pop().unwrap();
    assert_eq!(alert["kind"], "messages_untraced");
    assert!(
        alert["message"].as_str().unwrap().starts_with("7 "),
        "{alert}"
    );
}

fn any_json(rng: &mut Rng, depth: u32) -> String {
    #[rustfmt::skip]
    const LEAVES: [&str; 10] = [
        "null", "true", "-0.0", "1.50", "1E3", "123456789012345678901234567890",
        r#""é\u00e9\n""#, r#""\"_meta\":{}""#, "{ }", "[]",
    ];
    match rng.u32(..=depth.min(2)) {
        0 => rng.choice(LEAVES).unwrap().into(),
        1 => format!(
            "[{},{}]",
            any_json(rng, depth - 1),
            any_json(rng, depth - 1)
        ),
        _ => {
            let members =
                ["_meta", "traceparent", "params"].map(|key| (key, any_json(rng, depth - 1)));
            any_object(rng, &[], &members)
        }
    }
}

/// All of `always` and some of `maybe`, in any order and spacing.
fn any_object(rng: &mut Rng, always: &[(&str, String)], maybe: &[(&str, String)]) -> String {
    let mut members: Vec<_> = maybe.iter().filter(|_| rng.bool()).chain(always).collect();
    rng.shuffle(&mut members);
    let gap = rng.choice(["", " ", "\t"]).unwrap();
    let members: Vec<_> = members
        .iter()
        .map(|(key, value)| format!("{gap}\"{key}\":{gap}{value}"))
        .collect();
    format!("{{{}{gap}}}", members.join(","))
}

fn any_message(rng: &mut Rng) -> String {
    let parent = format!("\"00-{:032x}-{:016x}-03\"", rng.u128(1..), rng.u64(1..));
    let meta = [
        (
            "traceparent",
            rng.choice([parent, "\"bad\"".into(), "7".into()]).unwrap(),
        ),
        ("tracestate", "\"vendor=1\"".into()),
        ("baggage", "\"user=1\"".into()),
        ("progressToken", any_json(rng, 0)),
    ];
    let meta = [
        any_object(rng, &[], &meta),
        any_object(rng, &[], &meta),
        any_json(rng, 0),
    ];
    let params = [
        (
            rng.choice(["_meta", r"\u005fmeta"]).unwrap(),
            rng.choice(meta).unwrap(),
        ),
        ("name", "\"Read\"".into()),
        ("arguments", any_json(rng, 3)),
        ("requestState", any_json(rng, 0)),
    ];
    let params = [
        any_object(rng, &[], &params),
        any_object(rng, &params, &[]),
        any_json(rng, 0),
    ];
    let method = rng
        .choice(["tools/call", "tools/list", "notifications/progress"])
        .unwrap();
    let always = [
        (
            "id",
            rng.choice(["1", "\"1\"", "77", "null"]).unwrap().into(),
        ),
        ("params", rng.choice(params).unwrap()),
        (
            rng.choice(["method", "method", "method", "result"])
                .unwrap(),
            format!("\"{method}\""),
        ),
    ];
    let (skipped, extra) = (
        usize::from(rng.u8(..8) == 0),
        [("unknown", any_json(rng, 2))],
    );
    let always = [&always[..1], &always[1 + skipped..]].concat();
    any_object(rng, &always, &extra)
}

/// Takes the trace keys out, and what would be empty without them. Says whether there were any.
fn strip_trace_keys(message: &mut Value) -> bool {
    let meta = message
        .pointer_mut("/params/_meta")
        .and_then(Value::as_object_mut);
    let had_keys = meta.is_some_and(|meta| {
        meta.remove("tracestate");
        meta.remove("traceparent")
            .is_some_and(|parent| parent.as_str().is_some_and(|text| text.len() == 55))
    });
    for (parent, key) in [("/params", "_meta"), ("", "params")] {
        if let Some(Value::Object(parent)) = message.pointer_mut(parent) {
            parent.retain(|name, value| name != key || !(value.is_null() || *value == json!({})));
        }
    }
    had_keys
}

#[test]
fn any_message_passes_equal_but_for_the_trace_keys() {
    let (mut both, mut rng, mut traced) = (Both::new(), Rng::with_seed(4), 0);
    for _ in 0..4000 {
        let messages: Vec<_> = (0..rng.usize(1..4))
            .map(|_| any_message(&mut rng))
            .collect();
        let sent = match &messages[..] {
            [one] => format!("{one}\r"),
            batch => format!("[{}]", batch.join(", ")),
        };
        let seen = String::from_utf8(both.client_sends(&sent)).unwrap();
        both.server_sends(&sent);

        // Parsing would hide a number or an escape that was spelled anew.
        for spelling in [
            "1.50",
            "1E3",
            "-0.0",
            "123456789012345678901234567890",
            r"\u00",
            "\t",
            "\r",
        ] {
            assert_eq!(
                seen.matches(spelling).count(),
                sent.matches(spelling).count(),
                "{sent}\n{seen}"
            );
        }
        let [before, after] =
            [&sent, &seen].map(|text| match serde_json::from_str(text).unwrap() {
                Value::Array(batch) => batch,
                one => vec![one],
            });
        assert_eq!(before.len(), after.len());
        for (mut before, mut after) in before.into_iter().zip(after) {
            let is_request = before["method"].is_string() && !before["id"].is_null();
            let is_call = before["method"] == "tools/call" && before["params"]["name"].is_string();
            let meta = &before["params"]["_meta"];
            if is_request && (meta.is_object() || (is_call && meta.is_null())) {
                strip_trace_keys(&mut before);
                assert!(strip_trace_keys(&mut after), "{sent}\n{seen}");
                traced += 1;
            }
            assert_eq!(before, after, "{sent}\n{seen}");
        }
    }
    assert!(traced > 1000);
    both.finish();
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs some seconds"]
fn slow_memory_stays_flat_over_100_000_calls_of_which_some_are_never_answered() {
    let mut both = Both::new();
    let mut alerts = both.proxy.process.stderr.take().unwrap();
    std::thread::spawn(move || std::io::copy(&mut alerts, &mut std::io::sink()));
    let status = format!("/proc/{}/status", both.proxy.process.id());
    let mut kilobytes = Vec::new();
    for id in 1..=100_000 {
        both.client_sends(tool_call(id, "Read"));
        if id % 5 != 0 {
            both.server_sends(tool_result(id, false));
        }
        if id % 25_000 == 0 {
            let status = std::fs::read_to_string(&status).unwrap();
            let mut words = status
                .split_whitespace()
                .skip_while(|word| *word != "RssAnon:");
            kilobytes.push(words.nth(1).unwrap().parse::<u64>().unwrap());
        }
    }
    eprintln!("heap and stacks after each 25,000 calls: {kilobytes:?} kB");
    assert!(kilobytes[3] < kilobytes[0] + 1024, "{kilobytes:?}");
    let proxy = both.finish();
    let calls = proxy.calls();
    let cancelled = calls
        .iter()
        .filter(|call| *call == "Read:cancelled")
        .count();
    // A call that had to make room might still have been answered, so it is a gap.
    assert_eq!(calls.len() - cancelled, 80_000);
    assert_eq!(cancelled + proxy.gaps().len(), 20_000);
}
