//! The layers that trace an HTTP client's model calls.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tracing::Instrument;
use turnscope::{Usage, model_call};

use crate::support::again::{built, isolated};
use crate::support::asking::*;
use crate::support::http;
use crate::support::model::{Api, Fault, Model, Reply};
use crate::support::scratch::Scratch;

const ENDING: [&str; 3] = ["outcome", "error_type", "output_tokens"];

#[test]
fn rows_equal_the_bill_in_every_api_wherever_the_chunks_are_split() {
    for seed in 0..8 {
        let reply = [full_reply(), Reply::text(ANSWER)][seed % 2].clone();
        let model = Model::start(move |_| reply.clone()).seed(seed as u64);
        let rows = calls_of(async {
            for (api, stream) in every_form() {
                ask(&model, api, stream, "Look.").await;
            }
        });
        assert_as_billed(&rows, &model.bills());
        let providers = ["openai", "openai", "anthropic", "gcp.gemini", "ollama"];
        for (at, (row, (_, stream))) in rows.iter().zip(every_form()).enumerate() {
            assert_eq!(row["provider"], providers[at / 2]);
            assert_eq!(row["first_chunk_ms"].is_number(), stream, "{row}");
            assert!(row["attempt"] == 1 && row["messages"] == 3, "{row}");
        }
    }
}

#[test]
fn geminis_stream_is_read_as_an_array_too() {
    let model = Model::start(|_| full_reply());
    let rows = calls_of(async {
        let url = url(&model, Api::Gemini, true).replace("?alt=sse", "");
        let post = traced_client().post(url);
        let reply = post.json(&request(Api::Gemini, true, "Look.")).send();
        assert!(
            reply
                .await
                .unwrap()
                .json::<Value>()
                .await
                .unwrap()
                .is_array()
        );
    });
    assert_as_billed(&rows, &model.bills());
}

#[test]
fn the_caller_gets_the_reply_that_a_bare_client_gets() {
    let garbage = b"data: {\"odd\": \xff}\n\n\x00\x1f\x8b{{{".to_vec();
    let replies = [
        full_reply(),
        Reply::status(429),
        Reply::default().fault(Fault::Raw("text/event-stream", garbage)),
    ];
    for (reply, (api, stream)) in replies.iter().cycle().zip(every_form()) {
        let models = [(); 2].map(|()| Model::replying([reply.clone()]));
        let scratch = Scratch::new();
        in_a_run(scratch.builder().capture_content(true), async {
            let traced = send(&models[0], api, stream, "Look.").await;
            assert_eq!(traced.url().as_str(), url(&models[0], api, stream));
            assert_eq!(traced.remote_addr().unwrap().port(), models[0].port());
            let bare = http::client()
                .build()
                .unwrap()
                .post(url(&models[1], api, stream));
            let bare = bare
                .json(&request(api, stream, "Look."))
                .send()
                .await
                .unwrap();
            let head = |reply: &reqwest::Response| {
                (
                    reply.status(),
                    reply.headers().clone(),
                    reply.content_length(),
                )
            };
            assert_eq!(head(&traced), head(&bare));
            assert_eq!(traced.bytes().await.unwrap(), bare.bytes().await.unwrap());
        });
        let [traced, bare] = models.map(|model| model.requests().remove(0));
        assert_eq!(traced.body, bare.body);
        assert!(traced.headers.keys().eq(bare.headers.keys()));
    }
}

/// A server that sends the start of an event, and then nothing.
async fn stalling_server() -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1/messages", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut connection, _) = listener.accept().await.unwrap();
        let _ = connection.read(&mut [0; 4096]).await;
        let reply = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: {\"ty";
        connection.write_all(reply.as_bytes()).await.unwrap();
        std::future::pending::<()>().await;
    });
    url
}

#[test]
fn half_an_event_is_passed_on_at_once_and_a_stall_is_cancelled_or_times_out() {
    let rows = calls_of(async {
        let body = request(Api::Anthropic, true, "Look.");
        let post = traced_client().post(stalling_server().await).json(&body);
        let mut reply = post.send().await.unwrap();
        assert_eq!(reply.chunk().await.unwrap().unwrap(), "data: {\"ty");
        drop(reply);

        let post = traced_client().post(stalling_server().await).json(&body);
        match post.timeout(Duration::from_millis(300)).send().await {
            Ok(reply) => assert!(reply.bytes().await.unwrap_err().is_timeout()),
            Err(error) => assert!(error.is_timeout()),
        }
    });
    assert_eq!(
        columns(&rows, &ENDING),
        json!([["cancelled", "cancelled", null], ["error", "timeout", null]])
    );
}

#[test]
fn a_stream_without_its_finish_reason_is_cut_and_has_no_output_tokens() {
    for fault in [Fault::Cut, Fault::Disconnect] {
        let model = Model::start(move |_| full_reply().fault(fault.clone()));
        let rows = calls_of(async {
            for api in Api::ALL {
                let _ = send(&model, api, true, "Look.").await.bytes().await;
            }
        });
        let cut = vec![json!(["error", "stream_cut", null]); 5];
        assert_eq!(columns(&rows, &ENDING), json!(cut));
    }
}

#[test]
fn an_error_inside_a_stream_is_named_by_the_providers_word() {
    let model = Model::start(|_| full_reply().fault(Fault::InStream("Too busy.".into())));
    let rows = calls_of(async {
        for api in Api::ALL {
            ask(&model, api, true, "Look.").await;
        }
    });
    let kinds = [
        "server_error",
        "server_error",
        "overloaded_error",
        "UNAVAILABLE",
        "provider_error",
    ];
    let failed = kinds.map(|kind| json!(["error", kind, null]));
    assert_eq!(columns(&rows, &ENDING), json!(failed));
}

#[test]
fn a_refusal_is_named_by_its_status_and_attempts_are_numbered() {
    let model = Model::replying([Reply::status(429), Reply::status(529)]);
    let rows = calls_of(async {
        for _ in 0..4 {
            ask(&model, Api::Anthropic, true, "Look.").await;
        }
    });
    assert_eq!(
        columns(&rows, &["attempt", "outcome", "error_type", "http_status"]),
        json!([
            [1, "error", "429", 429],
            [2, "error", "529", 529],
            [3, "ok", null, 200],
            [1, "ok", null, 200],
        ])
    );
}

#[test]
fn a_server_that_cannot_be_reached_is_an_error() {
    let closed = crate::support::collector::Collector::down();
    let rows = calls_of(async {
        let post = traced_client().post(closed.url() + "/v1/chat/completions");
        let sent = post.json(&request(Api::Chat, true, "Look.")).send().await;
        assert!(sent.unwrap_err().is_connect());
    });
    assert_eq!(
        columns(&rows, &ENDING),
        json!([["error", "connection_failed", null]])
    );
}

#[test]
fn a_reply_that_cannot_be_read_costs_only_its_usage() {
    let bodies = [
        ("text/html", "<style>p { color: red }</style>"),
        (
            "application/json",
            r#"{"choices": 7, "usage": {"prompt_tokens": "many"}}"#,
        ),
        ("application/json", r#"{"choices": [{"finish_reason": "#),
        ("text/event-stream", "data: {\"token\": \"hi\"}\n\n"),
    ];
    let raw = |(kind, body): (_, &str)| Reply::default().fault(Fault::Raw(kind, body.into()));
    let model = Model::replying(bodies.map(raw));
    let rows = calls_of(async {
        for (_, body) in bodies {
            assert_eq!(ask(&model, Api::Chat, false, "Look.").await, body);
        }
    });
    assert_eq!(
        columns(&rows, &ENDING),
        json!(vec![json!(["ok", null, null]); 4])
    );
}

#[test]
fn other_requests_are_no_model_calls() {
    let model = Model::replying([]);
    let rows = calls_of(async {
        let (client, base) = (traced_client(), model.url());
        let counted = request(Api::Anthropic, false, "Look.");
        for request in [
            client.get(format!("{base}/v1/responses")),
            client
                .post(format!("{base}/v1/messages/count_tokens"))
                .json(&counted),
            client
                .post(format!("{base}/channels/7/messages"))
                .json(&json!({"content": "hi"})),
        ] {
            request.send().await.unwrap().bytes().await.unwrap();
        }
    });
    assert_eq!(rows, [] as [Value; 0]);
}

#[test]
fn a_call_joins_the_model_call_around_it_even_if_its_stream_is_read_later() {
    let model = Model::start(|_| full_reply());
    let rows = calls_of(async {
        let outer = || model_call("gateway", "maker/asked").purpose("plan");
        let sent = async |_| Ok::<_, ()>(send(&model, Api::Anthropic, true, "Look.").await);
        outer().trace(sent).await.unwrap().bytes().await.unwrap();

        let also_by_hand = async |call: turnscope::ModelCall| {
            call.response(&ask(&model, Api::Anthropic, false, "Look.").await);
            call.usage(Usage::new(1, 1));
        };
        outer().trace(also_by_hand).await;
    });
    assert_as_billed(&rows, &model.bills());
    let names = columns(&rows, &["provider", "purpose"]);
    assert_eq!(names, json!([["gateway", "plan"], ["gateway", "plan"]]));
}

#[test]
fn each_attempt_inside_one_model_call_has_a_row_and_its_purpose() {
    let model = Model::replying([Reply::status(503)]);
    let rows = calls_of(async {
        let retried = async |call: turnscope::ModelCall| {
            ask(&model, Api::Chat, false, "Look.").await;
            call.response(&ask(&model, Api::Chat, false, "Look.").await);
        };
        model_call("openai", "asked")
            .purpose("plan")
            .trace(retried)
            .await;
    });
    assert_eq!(
        columns(&rows, &["attempt", "outcome", "purpose"]),
        json!([[1, "error", "plan"], [2, "ok", "plan"]])
    );
    assert_as_billed(&rows[1..], &model.bills());
}

#[test]
fn a_call_inside_a_frameworks_span_counts_once_in_the_file_and_the_trace() {
    let model = Model::replying([full_reply(), Reply::status(503), full_reply()]);
    let capture = turnscope::testing::Capture::new();
    block_on(capture.run(async {
        for attempts in [1, 2] {
            let chat = tracing::info_span!(
                "chat",
                gen_ai.operation.name = "chat",
                gen_ai.request.model = "asked",
                gen_ai.usage.input_tokens = tracing::field::Empty,
            );
            for _ in 0..attempts {
                let asking = ask(&model, Api::Anthropic, true, "Look.");
                asking.instrument(chat.clone()).await;
            }
            chat.record("gen_ai.usage.input_tokens", 7);
        }
    }));
    let events = capture.events();
    let rows = events
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows = rows.filter(|row| row["event"] == "end" && row["outcome"] == "ok");
    assert_as_billed(&rows.collect::<Vec<_>>(), &model.bills());
    let attributes = capture.spans().into_iter().flat_map(|span| span.attributes);
    let exported = attributes.filter(|pair| pair.key.as_str() == "gen_ai.usage.input_tokens");
    let exported = exported.map(|pair| pair.value.to_string().parse::<u64>().unwrap());
    assert_eq!(exported.sum::<u64>(), model.billed().input);
}

#[test]
fn the_async_openai_example_traces_a_run_in_five_lines() {
    let model = Model::replying([
        Reply::status(429),
        Reply::call("read_file", json!({"path": "missing.txt"})),
        Reply::text("It is not there."),
    ]);
    let scratch = Scratch::new();
    let output = isolated(
        &mut Command::new(built("examples/async_openai")),
        scratch.folder.path(),
    )
    .envs([
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OPENAI_API_KEY", "plum-harbour"),
    ])
    .env("OPENAI_BASE_URL", model.url() + "/v1")
    .args(["asked", "What is in missing.txt?"])
    .output()
    .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("It is not there."));

    let rows = model_calls(&scratch);
    assert_as_billed(&rows[1..], &model.bills());
    assert_eq!(
        columns(&rows, &["turn", "attempt", "http_status"]),
        json!([[0, 1, 429], [0, 2, 200], [1, 1, 200]])
    );
    let tools = columns(&scratch.rows("events.v1"), &["tool", "ok", "run_id"]);
    assert_eq!(tools, json!([["read_file", false, rows[0]["run_id"]]]));
    assert!(!scratch.text().contains("plum-harbour"));

    let source = include_str!("../../examples/async_openai.rs").lines();
    let code = source.filter(|line| !line.trim_start().starts_with("//"));
    assert!(code.filter(|line| line.contains("turnscope")).count() <= 5);
}
