//! A model call that is handed its request and its reply.

use std::io::BufRead;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use turnscope::{ModelCall, model_call};

use crate::support::asking::*;
use crate::support::http;
use crate::support::model::{Api, Fault, Model, Reply};
use crate::support::scratch::Scratch;

async fn send_bare(model: &Model, api: Api, stream: bool) -> reqwest::Result<reqwest::Response> {
    let post = http::client().build()?.post(url(model, api, stream));
    post.json(&request(api, stream, "Look.")).send().await
}

/// The JSON of each event of a reply, as a client library would hand it on.
fn events(body: &[u8]) -> Vec<Value> {
    let lines = body.lines().map(Result::unwrap);
    let event = |line: String| serde_json::from_str(line.trim_start_matches("data: ")).ok();
    lines.filter_map(event).collect()
}

fn row_of(work: impl FnOnce(ModelCall)) -> Value {
    calls_of(async { model_call("p", "asked").trace_blocking(work) }).remove(0)
}

#[test]
fn a_reply_is_read_as_bytes_text_lines_or_values() {
    type HandOver = fn(&ModelCall, bytes::Bytes);
    let ways: [HandOver; 8] = [
        |call, body| call.response(&body),
        |call, body| call.response(&body.to_vec()),
        |call, body| call.response(str::from_utf8(&body).unwrap()),
        |call, body| call.response(&events(&body)),
        |call, body| body.chunks(7).for_each(|chunk| call.response_chunk(chunk)),
        |call, body| (body.lines()).for_each(|line| call.response_chunk(&line.unwrap())),
        |call, body| (events(&body).iter()).for_each(|event| call.response_chunk(event)),
        |call, body| {
            (events(&body).iter()).for_each(|event| call.response_chunk(&event.to_string()))
        },
    ];
    let model = Model::start(|_| full_reply());
    let rows = calls_of(async {
        for (api, stream) in every_form() {
            for hand_over in ways {
                let traced = model_call("p", "asked").trace(async |call| {
                    hand_over(&call, send_bare(&model, api, stream).await?.bytes().await?);
                    reqwest::Result::Ok(())
                });
                traced.await.unwrap();
            }
        }
    });
    assert_as_billed(&rows, &model.bills());
}

#[test]
fn a_traced_stream_is_read_and_fails_if_it_never_starts_or_is_cut() {
    let cut = full_reply().fault(Fault::Cut);
    let model = Model::replying([Reply::status(429), cut, full_reply()]);
    let rows = calls_of(async {
        for _ in 0..3 {
            let chunks = model_call("anthropic", "asked").trace_stream(async |call| {
                call.request(&request(Api::Anthropic, true, "Look."));
                let reply = send_bare(&model, Api::Anthropic, true).await?;
                call.http_status(reply.status().as_u16());
                reply
                    .error_for_status()
                    .map(reqwest::Response::bytes_stream)
            });
            if let Ok(chunks) = chunks.await {
                chunks.try_collect::<Vec<_>>().await.unwrap();
            }
        }
        let never = async |_| Err::<stream::Empty<Result<String, ()>>, _>(std::fmt::Error);
        assert!(model_call("p", "m").trace_stream(never).await.is_err());
    });
    assert_eq!(
        columns(&rows, &["attempt", "outcome", "error_type"]),
        json!([
            [1, "error", "429"],
            [2, "error", "stream_cut"],
            [3, "ok", null],
            [null, "error", "core::fmt::Error"],
        ])
    );
    assert_as_billed(&rows[2..3], &model.bills());
}

#[test]
fn a_stream_inside_another_wrapper_is_billed_once_wherever_it_is_read() {
    let model = Model::start(|_| full_reply());
    let open = async || {
        let chunks = model_call("anthropic", "asked").trace_stream(async |_| {
            let reply = send_bare(&model, Api::Anthropic, true).await;
            reply.map(reqwest::Response::bytes_stream)
        });
        chunks.await
    };
    let outer = || model_call("anthropic", "asked").purpose("plan");
    let rows = calls_of(async {
        let returned = outer().trace(|_| open()).await.unwrap();
        returned.try_collect::<Vec<_>>().await.unwrap();
        let read_inside = outer().trace(async |_| open().await?.try_collect::<Vec<_>>().await);
        read_inside.await.unwrap();
        drop(outer().trace(|_| open()).await.unwrap());
    });
    assert_eq!(
        columns(&rows, &["purpose", "outcome"]),
        json!([["plan", "ok"], ["plan", "ok"], ["plan", "cancelled"]])
    );
    assert_as_billed(&rows[..2], &model.bills()[..2]);
}

#[test]
fn a_stream_of_ones_own_that_ends_with_nothing_recorded_is_cut() {
    let rows = calls_of(async {
        let chunks = stream::iter([Ok::<_, ()>("Hel")]);
        let chunks = model_call("p", "m").start().stream(chunks, |_, _| ());
        assert_eq!(chunks.count().await, 1);
    });
    assert_eq!(
        columns(&rows, &["outcome", "error_type"]),
        json!([["error", "stream_cut"]])
    );
}

#[test]
fn replies_of_kindred_servers_are_read_by_our_rule() {
    let keys = [
        "outcome",
        "finish_reason",
        "tool_calls_asked",
        "input_tokens",
        "output_tokens",
    ];
    let named = |id| json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "id": id, "function": {"name": "a"}}]}}]});
    let cases = [
        // Reasoning beside the output.
        (
            json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 16, "completion_tokens_details": {"reasoning_tokens": 5}}}),
            json!(["ok", "stop", 0, 9, 7]),
        ),
        // A name in every chunk, and one index for all calls.
        (
            json!([named("x"), named("x"), named("y"), {"choices": [{"finish_reason": "tool_calls"}]}]),
            json!(["ok", "tool_calls", 2, null, null]),
        ),
        (
            json!({"error": {"code": 502, "message": "The gateway failed."}}),
            json!(["error", null, null, null, null]),
        ),
        (
            json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output": [], "usage": {"input_tokens": 9, "output_tokens": 2}}),
            json!(["ok", "max_output_tokens", 0, 9, 2]),
        ),
        (
            json!({"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 9}}),
            json!(["ok", "SAFETY", 0, 9, 0]),
        ),
        (
            json!([
                {"candidates": [], "usageMetadata": {"promptTokenCount": 9, "toolUsePromptTokenCount": 1}},
                {"candidates": [], "usageMetadata": {"thoughtsTokenCount": 5}},
                {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"candidatesTokenCount": 2}},
            ]),
            json!(["ok", "STOP", 0, 10, 7]),
        ),
        (
            json!([
                {"type": "message_start", "message": {"usage": {"input_tokens": 1, "cache_read_input_tokens": 5, "output_tokens": 1}}},
                {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": 4, "cache_read_input_tokens": null, "output_tokens": 2}},
            ]),
            json!(["ok", "end_turn", 0, 9, 2]),
        ),
        (
            json!({"done": true, "done_reason": "length", "eval_count": 2}),
            json!(["ok", "length", 0, 0, 2]),
        ),
    ];
    for (reply, expected) in cases {
        let row = row_of(|call| call.response(&reply));
        assert_eq!(columns(&[row], &keys)[0], expected, "{reply}");
    }
}

fn rows_of_requests(scratch: &Scratch, requests: &[Value]) -> Vec<Value> {
    in_a_run(scratch.builder(), async {
        for request in requests {
            model_call("p", "asked").trace_blocking(|call| call.request(request));
        }
    });
    model_calls(scratch)
}

/// Which of the system prompt, the tools and the earlier messages the second request changed.
fn changes(first: &Value, second: &Value) -> [bool; 3] {
    let rows = rows_of_requests(&Scratch::new(), &[first.clone(), second.clone()]);
    assert!(rows[0]["prefix_hash"].is_null());
    let pairs = [
        ("system_hash", "system_hash"),
        ("tools_hash", "tools_hash"),
        ("messages_hash", "prefix_hash"),
    ];
    pairs.map(|(before, now)| rows[0][before].as_str().unwrap() != rows[1][now].as_str().unwrap())
}

fn replaced(request: &Value, old: &str, new: &str) -> Value {
    serde_json::from_str(&request.to_string().replace(old, new)).unwrap()
}

#[test]
fn the_hashes_tell_which_part_of_a_request_changed() {
    for api in Api::ALL {
        let first = request(api, false, "Look.");
        let mut longer = request(api, true, "Look.");
        let list = ["messages", "input", "contents"].into_iter();
        let list = list
            .filter(|&key| first[key].is_array())
            .collect::<String>();
        let messages = longer[list].as_array_mut().unwrap();
        messages.push(json!({"role": "system", "content": "Go on."}));
        for (old, new, expected) in [
            ("", "", [false, false, false]),
            (SYSTEM, "Be briefer.", [true, false, false]),
            ("object", "string", [false, true, false]),
            ("file text", "[trimmed]", [false, false, true]),
        ] {
            assert_eq!(
                changes(&first, &replaced(&longer, old, new)),
                expected,
                "{api:?} {old}"
            );
        }
    }
}

#[test]
fn moving_a_cache_mark_changes_no_hash() {
    let mark = json!({"type": "ephemeral"});
    let marked = |text| json!([{"type": "text", "text": text, "cache_control": mark}]);
    let plain = request(Api::Anthropic, false, "Look.");
    let mut with_marks = plain.clone();
    with_marks["system"] = marked(SYSTEM);
    with_marks["tools"][0]["cache_control"] = mark.clone();
    with_marks["messages"][0]["content"] = marked("Look.");
    with_marks["messages"][2]["content"][0]["cache_control"] = mark.clone();
    assert_eq!(changes(&with_marks, &plain), [false; 3]);
}

#[test]
fn sizes_are_those_of_the_json_and_hashes_differ_between_runs_but_tool_shas_do_not() {
    let sent = request(Api::Anthropic, false, "Look.");
    let mut other_tool = sent.clone();
    other_tool["tools"] = json!([{"name": "list"}, sent["tools"][0]]);
    other_tool["tools"][1]["cache_control"] = json!({"type": "ephemeral"});
    let scratch = Scratch::new();
    rows_of_requests(&scratch, std::slice::from_ref(&sent));
    let rows = rows_of_requests(&scratch, &[other_tool]);

    let bytes = |value: &Value| value.to_string().len();
    let messages: usize = sent["messages"].as_array().unwrap().iter().map(bytes).sum();
    assert_eq!(
        columns(
            &rows[..1],
            &["system_bytes", "tools_bytes", "messages", "messages_bytes"]
        ),
        json!([[bytes(&sent["system"]), bytes(&sent["tools"]), 3, messages]])
    );
    assert_ne!(rows[0]["messages_hash"], rows[1]["messages_hash"]);
    let mut runs = scratch.rows("runs.v1");
    runs.retain(|row| row["event"] == "end");
    let (first, second) = (&runs[0]["tool_shas"], &runs[1]["tool_shas"]);
    assert!(
        first["read"].is_string() && second["list"].is_string(),
        "{runs:?}"
    );
    assert_eq!(first["read"], second["read"]);
}

#[test]
fn damaged_requests_and_replies_never_cost_a_row() {
    let (model, scratch) = (Model::start(|_| full_reply()), Scratch::new());
    let mut rng = fastrand::Rng::with_seed(12);
    let mut damaged = |whole: &[u8]| {
        let mut bytes = whole.to_vec();
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(..=bytes.len());
            let end = bytes.len().min(at + rng.usize(..40));
            let inserted = (0..rng.usize(..3)).map(|_| rng.choice(*b"{}[]\"\\,:\n9\xff").unwrap());
            bytes.splice(at..end, inserted.collect::<Vec<_>>());
        }
        bytes
    };
    in_a_run(scratch.builder().capture_content(true), async {
        for (api, stream) in every_form() {
            let sent = request(api, stream, "Look.").to_string();
            let reply = send_bare(&model, api, stream).await.unwrap();
            let reply = reply.bytes().await.unwrap();
            for size in 1..=40 {
                model_call("p", "m").trace_blocking(|call| {
                    call.request(&damaged(sent.as_bytes()));
                    (damaged(&reply).chunks(size * size))
                        .for_each(|chunk| call.response_chunk(chunk));
                });
            }
        }
        let deep = format!("{{\"messages\":{}", "[{\"a\":".repeat(100_000));
        model_call("p", "m").trace_blocking(|call| {
            call.request(&deep);
            call.response(&deep);
        });
    });
    assert_eq!(model_calls(&scratch).len(), 401);
}

#[test]
fn a_running_count_is_not_the_bill_until_the_stream_confirms_it() {
    let chunk = |choices: Value, output: u64| {
        let usage = json!({"prompt_tokens": 9, "completion_tokens": output});
        json!({"choices": choices, "usage": usage})
    };
    let text = chunk(json!([{"delta": {"content": "a"}}]), 1);
    let finish = chunk(json!([{"delta": {}, "finish_reason": "stop"}]), 2);
    let (bill, done) = (chunk(json!([]), 500), json!("[DONE]"));
    let failure = json!({"error": {"message": "Too busy."}});
    for (events, expected) in [
        (vec![&text], None),
        (vec![&text, &failure], None),
        (vec![&text, &finish], None),
        (vec![&text, &finish, &done], Some(2)),
        (vec![&text, &finish, &bill], Some(500)),
        (vec![&finish], Some(2)),
    ] {
        let row = row_of(|call| {
            (events.iter()).for_each(|event| call.response_chunk(&format!("data: {event}\n\n")));
        });
        assert_eq!(row["output_tokens"].as_u64(), expected, "{events:?}");
    }

    // A client's typed events have no `[DONE]`, so how their stream ends decides.
    let rows = calls_of(async {
        for (items, read) in [(2, 3), (2, 2), (3, 3)] {
            let events = stream::iter([Ok(&text), Ok(&finish), Err(())]).take(items);
            let traced = model_call("p", "m").trace_stream(async |_| Ok::<_, ()>(events));
            traced.await.unwrap().take(read).count().await;
        }
    });
    assert_eq!(
        columns(&rows, &["outcome", "output_tokens"]),
        json!([["ok", 2], ["ok", null], ["error", null]])
    );
}

#[test]
fn a_stream_that_was_asked_for_and_brings_nothing_is_cut() {
    for api in Api::ALL {
        let row = row_of(|call| {
            call.request(&request(api, true, "Look."));
            call.http_status(200);
        });
        assert_eq!(row["error_type"], "stream_cut", "{api:?}");
    }
    let row = row_of(|call| {
        call.request(&request(Api::Chat, true, "Look."));
        call.response(": keep-alive\n\n");
    });
    assert_eq!(row["error_type"], "stream_cut");
}
