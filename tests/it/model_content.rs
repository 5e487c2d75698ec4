//! Content: nowhere by default, and for those who opt in on spans or in a private file.

use std::path::Path;

use serde_json::{Value, json};
use turnscope::testing::Capture;
use turnscope::{Export, model_call, run, tool, turn};

use crate::support::again::peer;
use crate::support::asking::*;
use crate::support::collector::{Collector, wait_until};
use crate::support::model::{Api, Fault, Model, Reply};
use crate::support::scratch::{Scratch, attribute, named, traced};

const PHRASE: &str = "plum-harbour";
const KEY: &str = concat!("sk-", "live0123456789abcdefghij");

fn capturing() -> Capture {
    Capture::with(turnscope::builder().capture_content(true))
}

fn text_of(capture: &Capture, span: &str, key: &str) -> String {
    let value = attribute(named(&capture.spans(), span), key);
    value
        .unwrap_or_else(|| panic!("{span} has no {key}"))
        .to_string()
}

fn messages(capture: &Capture, key: &str) -> Value {
    serde_json::from_str(&text_of(capture, "agent.model_call", key)).unwrap()
}

fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    (entries.flat_map(|path| {
        if path.is_dir() {
            files_in(&path)
        } else {
            vec![path]
        }
    }))
    .collect()
}

/// A run in which the phrase is in every prompt, reply, tool call and error.
async fn talk_of_the_phrase() {
    let says = Reply::text(PHRASE).and_call("read", json!({ "path": PHRASE }));
    let replies = [
        says.clone(),
        says.fault(Fault::InStream(PHRASE.into())),
        Reply::default().fault(Fault::Status(400, PHRASE.into())),
        Reply::default().fault(Fault::Raw(
            "application/json",
            json!({"error": {"code": format!("no {PHRASE}")}})
                .to_string()
                .into(),
        )),
    ];
    let failed = run("agent").trace(async |run| {
        run.input(PHRASE);
        run.output(PHRASE);
        for reply in replies {
            let model = Model::start(move |_| reply.clone());
            for (api, stream) in every_form() {
                ask(&model, api, stream, PHRASE).await;
            }
        }
        let read = tool("read").arguments(PHRASE);
        turn()
            .trace(|_| read.trace(async |_| Err::<(), _>(PHRASE)))
            .await
    });
    failed.await.unwrap_err();
}

#[test]
fn with_capture_off_a_planted_phrase_is_in_no_sink() {
    for opted_in in [false, true] {
        // One collector takes spans and metrics; the other is down, so that spans reach the spool.
        for (collector, is_up) in [(Collector::start(), true), (Collector::down(), false)] {
            let scratch = Scratch::new();
            let builder = scratch
                .builder()
                .metrics(true)
                .export(Export::default().endpoint(collector.url()));
            let builder = builder.capture_content(opted_in).keep_content(opted_in);
            traced(builder, || block_on(talk_of_the_phrase()));

            let holds_phrase = |path: &std::path::PathBuf| {
                String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(PHRASE)
            };
            let mut files = files_in(scratch.folder.path());
            files.retain(holds_phrase);
            assert_eq!(
                files.len().min(2),
                usize::from(opted_in) * (1 + usize::from(!is_up))
            );
            assert_eq!(collector.saw("gen_ai.client.token.usage"), is_up);
            assert_eq!(collector.saw(PHRASE), opted_in && is_up);
            assert_eq!(model_calls(&scratch).len(), 40);
            assert!(!scratch.text().contains(PHRASE));
            assert!(!format!("{:?}", scratch.alerts_so_far()).contains(PHRASE));
        }
    }
}

#[test]
fn every_apis_messages_are_exported_in_the_conventions_shape() {
    for (api, stream) in every_form() {
        let (model, capture) = (Model::start(|_| full_reply()), capturing());
        block_on(capture.run(ask(&model, api, stream, &format!("Use {KEY}"))));
        let text = |text| json!({"type": "text", "content": text});
        let call = |id, name, arguments| json!({"type": "tool_call", "id": id, "name": name, "arguments": arguments});
        assert_eq!(
            messages(&capture, "gen_ai.system_instructions"),
            json!([text(SYSTEM)])
        );
        assert_eq!(
            messages(&capture, "gen_ai.input.messages"),
            json!([
                {"role": "user", "parts": [text("Use [redacted]")]},
                {"role": "assistant", "parts": [call("c1", "read", json!({"path": "a.txt"}))]},
                {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "file text"}]},
            ]),
            "{api:?}"
        );
        let bill = &model.bills()[0];
        let parts = [
            text(ANSWER),
            call(&bill.calls[0].0, "read", json!({"path": "b.txt"})),
            call(&bill.calls[1].0, "list", json!({})),
        ];
        assert_eq!(
            messages(&capture, "gen_ai.output.messages"),
            json!([{"role": "assistant", "parts": parts, "finish_reason": bill.finish_reason}]),
            "{api:?} {stream}"
        );
    }
}

#[test]
fn a_long_conversation_stays_valid_json_within_the_limit_and_keeps_its_newest() {
    let mark = |number: usize| ('Ā'..).nth(number).unwrap();
    let mut rng = fastrand::Rng::with_seed(12);
    for _ in 0..40 {
        let limit = rng.usize(200..5000);
        let history: Vec<_> = (0..rng.usize(1..60))
            .map(|number| {
                let filler = ["word ", "\"\n\\", "語🌍", "\u{1}"][rng.usize(..4)];
                let text = format!("{} {}", mark(number), filler.repeat(rng.usize(..900)));
                match rng.bool() {
                    true => json!({"role": "user", "content": text}),
                    false => json!({"role": "tool", "content": json!([text]).to_string()}),
                }
            })
            .collect();
        let builder = turnscope::builder().capture_content(true);
        let capture = Capture::with(builder.max_text_bytes(limit));
        capture.run_blocking(|| model_call("p", "m").trace_blocking(|call| call.input(&history)));
        assert!(text_of(&capture, "agent.model_call", "gen_ai.input.messages").len() <= limit);
        let kept = messages(&capture, "gen_ai.input.messages");
        let kept = kept.as_array().unwrap();
        assert!(!kept.is_empty());
        for (message, number) in kept.iter().rev().zip((0..history.len()).rev()) {
            assert!(message.to_string().contains(mark(number)), "{message}");
        }
    }
}

#[test]
fn errors_have_their_redacted_text_and_never_the_calls_key() {
    let refusal = format!("The key open-sesame-7 is wrong, and so is {KEY}");
    let model = Model::replying([Reply::default().fault(Fault::Status(401, refusal))]);
    let capture = capturing();
    let in_turn = async |_| {
        let post = traced_client().post(url(&model, Api::Chat, false));
        let post = post
            .bearer_auth("open-sesame-7")
            .json(&request(Api::Chat, false, "Look."));
        post.send().await?.text().await?;
        Err::<(), _>(anyhow::anyhow!("No luck with {KEY}"))
    };
    let traced = capture.run(async { run("agent").trace(|_| turn().trace(in_turn)).await });
    block_on(traced).unwrap_err();
    for (span, text) in [
        (
            "agent.model_call",
            "The key [redacted] is wrong, and so is [redacted]",
        ),
        ("agent.turn", "No luck with [redacted]"),
        ("agent.run", "No luck with [redacted]"),
    ] {
        let status = named(&capture.spans(), span).status.clone();
        assert_eq!(status, opentelemetry::trace::Status::error(text));
    }
}

#[test]
fn a_runs_input_and_output_are_the_first_question_and_the_last_answer_unless_given() {
    for (given, expected) in [(false, ["First?", "Two."]), (true, ["In", "{\"out\":1}"])] {
        let model = Model::replying([Reply::text("One."), Reply::text("Two.")]);
        let capture = capturing();
        let work = async |run: turnscope::Run| {
            ask(&model, Api::Chat, true, "First?").await;
            if given {
                run.input("In");
                run.output(&json!({"out": 1}));
            }
            ask(&model, Api::Gemini, true, "Second?").await;
        };
        block_on(capture.run(async { run("agent").trace(work).await }));
        let texts = ["input.value", "output.value"].map(|key| text_of(&capture, "agent.run", key));
        assert_eq!(texts, expected);
    }
}

#[test]
fn the_content_file_is_private_holds_each_message_once_and_exports_nothing() {
    let (scratch, collector) = (Scratch::new(), Collector::start());
    let model =
        Model::replying([Reply::text("Let me see.").and_call("read", json!({"path": "a.txt"}))]);
    let builder = scratch
        .builder()
        .export(Export::default().endpoint(collector.url()));
    in_a_run(builder.keep_content(true), async {
        let mut history = vec![json!({"role": "user", "content": format!("Go on. {KEY}")})];
        for turn in 0..3 {
            let post = traced_client().post(url(&model, Api::Chat, false));
            let reply = post
                .json(&json!({"model": "asked", "messages": history}))
                .send()
                .await;
            let reply: Value = reply.unwrap().json().await.unwrap();
            history.push(reply["choices"][0]["message"].clone());
            history.push(match turn {
                0 => {
                    let read = tool("read").arguments(&json!({"path": "a.txt"}));
                    let text = read
                        .trace_blocking(|_| Ok::<_, String>("file\ntext"))
                        .unwrap();
                    json!({"role": "tool", "tool_call_id": "c1", "content": text})
                }
                _ => history[0].clone(),
            });
        }
    });
    let path = scratch.folder.path().join("events.content");
    let kept = std::fs::read_to_string(&path).unwrap();
    let texts = [
        "Go on. [redacted]",
        "Let me see.",
        "a.txt",
        "file\\ntext",
        "Done.",
    ];
    assert_eq!(
        texts.map(|text| kept.matches(text).count()),
        [2, 1, 1, 1, 2],
        "{kept}"
    );
    assert!(collector.saw("agent.run") && !texts.iter().any(|text| collector.saw(text)));
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
#[ignore = "needs Arize Phoenix"]
fn peer_phoenix_shows_the_messages_and_the_runs_input_and_output() {
    let (scratch, phoenix) = (Scratch::new(), peer("TURNSCOPE_TEST_PHOENIX"));
    let model = Model::start(|_| full_reply());
    let builder = scratch
        .builder()
        .export(Export::default().endpoint(&phoenix));
    let (dispatch, telemetry) = crate::support::scratch::subscriber(builder.capture_content(true));
    // Long enough to be cut.
    let question = format!("What is this? {}", "And \"this\"? ".repeat(2000));
    let work = async |_| drop(ask(&model, Api::Anthropic, true, &question).await);
    tracing::dispatcher::with_default(&dispatch, || block_on(run("agent").trace(work)));
    telemetry
        .shutdown_within(crate::support::scratch::PATIENCE)
        .unwrap();

    let query = format!(
        "{{ getTraceByOtelId(traceId: {}) {{ spans(first: 9) {{ edges {{ node {{
            name attributes input {{ value }} output {{ value }}
        }} }} }} }} }}",
        scratch.rows("runs.v1")[0]["trace_id"]
    );
    let mut spans = Vec::new();
    wait_until("both spans", || {
        let post = ureq::post(format!("{phoenix}/graphql"))
            .config()
            .proxy(None)
            .build();
        let reply = post
            .content_type("application/json")
            .send(json!({"query": query}).to_string());
        let reply: Value =
            serde_json::from_reader(reply.unwrap().into_body().into_reader()).unwrap();
        assert!(reply["errors"].is_null(), "{reply}");
        let edges = reply["data"]["getTraceByOtelId"]["spans"]["edges"].as_array();
        spans = edges
            .into_iter()
            .flatten()
            .map(|edge| edge["node"].clone())
            .collect();
        spans.len() == 2
    });
    let span = |name| spans.iter().find(|span| span["name"] == name).unwrap();
    let asks = |text: &Value| {
        text.as_str()
            .is_some_and(|text| text.starts_with("What is this?"))
    };
    let run = span("agent.run");
    assert!(
        asks(&run["input"]["value"]) && run["output"]["value"] == ANSWER,
        "{run}"
    );

    let attributes = span("agent.model_call")["attributes"].as_str().unwrap();
    let llm = &serde_json::from_str::<Value>(attributes).unwrap()["llm"];
    let message = |list: &str, at: usize| &llm[list][at]["message"];
    let called =
        |message: &Value| message["tool_calls"][0]["tool_call"]["function"]["name"].clone();
    assert_eq!(message("input_messages", 0)["content"], SYSTEM, "{llm}");
    assert!(asks(&message("input_messages", 1)["content"]), "{llm}");
    assert_eq!(called(message("input_messages", 2)), "read");
    assert_eq!(message("input_messages", 3)["content"], "file text");
    assert_eq!(message("output_messages", 0)["content"], ANSWER);
    assert_eq!(called(message("output_messages", 0)), "read");
}

#[test]
fn a_result_is_kept_once_however_its_blocks_are_handed_to_the_model() {
    let blocks = json!([{"type": "text", "text": PHRASE}]);
    let whole = json!({"content": blocks, "isError": false});
    for handed in [
        PHRASE.into(),
        blocks.clone(),
        blocks.to_string().into(),
        whole.to_string().into(),
    ] {
        let scratch = Scratch::new();
        in_a_run(scratch.builder().keep_content(true), async {
            tool("lookup").trace_blocking(|call| call.result(&blocks));
            let message = json!({"role": "tool", "content": Value::clone(&handed)});
            model_call("p", "m").trace_blocking(|call| call.input(&message));
        });
        let kept = std::fs::read_to_string(scratch.folder.path().join("events.content")).unwrap();
        assert_eq!(kept.matches(PHRASE).count(), 1, "{kept}");
    }
}
