//! A real rig agent against a scripted model. Each test holds for plain and for streamed prompts.

mod model;
mod tools;

use std::sync::Arc;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use rig_agent::Agent;
use rig_example::{ask, ask_streamed};
use serde_json::Value;
use tokio::sync::Notify;
use tracing::instrument::WithSubscriber;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use turnscope::Export;
use turnscope::events::{Row, Tree};
use turnscope::testing::Capture;

use self::model::{CONTENT, STREAMING_TIME, Step, scripted};

const STREAMED: [bool; 2] = [false, true];

async fn prompt(capture: &Capture, agent: &Agent, streamed: bool) -> anyhow::Result<()> {
    if streamed {
        capture.run(ask_streamed(agent, "Why?", drop)).await
    } else {
        capture.run(ask(agent, "Why?")).await.map(drop)
    }
}

async fn with_own_tools(steps: &[Step], reached: &Arc<Notify>) -> Agent {
    let tools = tools::in_process(reached);
    scripted(steps).await.dynamic_tools(tools).build()
}

fn rows(capture: &Capture, key: &str, value: &str) -> Vec<Value> {
    let events = capture.events();
    let rows = events
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.filter(|row| row[key] == value && row["event"] != "open")
        .collect()
}

/// The exported spans, each as `parent > name`, in the order in which they ended.
fn exported(capture: &Capture) -> Vec<String> {
    let spans = capture.spans();
    let name = |id| {
        spans
            .iter()
            .find(|span| span.span_context.span_id() == id)
            .map_or("", |span| &span.name)
    };
    spans
        .iter()
        .map(|span| format!("{} > {}", name(span.parent_span_id), span.name))
        .collect()
}

#[tokio::test]
async fn a_prompt_is_a_run_of_turns_with_one_span_and_one_row_for_each_call() {
    for streamed in STREAMED {
        let (capture, server) = (Capture::new(), Arc::new(Capture::new()));
        let steps = [
            Step::Call(&["read", "quick"]),
            Step::Call(&["read"]),
            Step::Answer,
        ];
        let agent = scripted(&steps)
            .await
            .dynamic_tools(tools::on_server(&server).await);
        let agent = agent
            .dynamic_tools(tools::in_process(&Arc::default()))
            .build();
        prompt(&capture, &agent, streamed).await.unwrap();

        assert_eq!(
            capture.outline(),
            "\
agent.run
  agent.turn
    agent.model_call
    tool.read
    tool.quick
  agent.turn
    agent.model_call
    tool.read
  agent.turn
    agent.model_call
"
        );
        let (chat, tool, turn) = (
            "agent.turn > chat",
            "agent.turn > execute_tool",
            "agent.run > agent.turn",
        );
        assert_eq!(
            exported(&capture),
            [
                chat,
                tool,
                tool,
                turn,
                chat,
                tool,
                turn,
                chat,
                turn,
                " > agent.run"
            ]
        );

        let (calls, served) = (capture.tool_calls(), server.tool_calls());
        let places: Vec<_> = calls
            .iter()
            .map(|row| (row.turn, row.server.as_deref()))
            .collect();
        assert_eq!(
            places,
            [
                (Some(0), Some("files")),
                (Some(0), None),
                (Some(1), Some("files"))
            ]
        );
        assert_eq!(served.len(), 2);
        for (call, served) in [&calls[0], &calls[2]].into_iter().zip(&served) {
            assert_eq!(
                (
                    &served.trace_id,
                    &served.parent_span_id,
                    &served.call_id,
                    served.turn
                ),
                (&call.trace_id, &call.span_id, &call.call_id, call.turn)
            );
            assert_eq!(
                (call.bytes_in, call.bytes_out),
                (Some(20), served.bytes_out)
            );
        }
    }
}

#[tokio::test]
async fn tokens_count_once_in_the_file_and_in_the_export() {
    for (streamed, wrapped) in [(false, false), (true, false), (false, true)] {
        let capture = Capture::new();
        let agent = with_own_tools(&[Step::Call(&["quick"]), Step::Answer], &Arc::default()).await;
        if wrapped {
            let call = || {
                turnscope::model_call("openai", "tiny").trace(async |_| agent.prompt("Why?").await)
            };
            capture.run(async { call().await }).await.unwrap();
        } else {
            prompt(&capture, &agent, streamed).await.unwrap();
        }
        let (rows, spans) = (rows(&capture, "schema", "spans.v1"), capture.spans());
        for (column, key, total) in [
            ("input_tokens", "input_tokens", 200),
            ("output_tokens", "output_tokens", 14),
            ("cached_tokens", "cache_read.input_tokens", 120),
            ("reasoning_tokens", "reasoning_tokens", 4),
        ] {
            let in_file: i64 = rows.iter().filter_map(|row| row[column].as_i64()).sum();
            let attributes = spans.iter().flat_map(|span| &span.attributes);
            let counts =
                attributes.filter(|pair| pair.key.as_str() == format!("gen_ai.usage.{key}"));
            let counts: Vec<_> = counts.map(|pair| pair.value.clone()).collect();
            assert_eq!(
                (in_file, counts),
                (total, vec![(total / 2).into(); 2]),
                "{column}"
            );
        }
    }
}

#[tokio::test]
async fn each_way_for_a_tool_to_fail_has_its_channel_and_no_content_gets_out() {
    for streamed in STREAMED {
        let capture = Capture::new();
        let steps = [
            Step::Call(&["missing", "broken", "fail", "refuse"]),
            Step::Answer,
        ];
        let agent = scripted(&steps).await.record_content_telemetry(true);
        let agent = agent.dynamic_tools(tools::on_server(&Arc::default()).await);
        let agent = agent
            .dynamic_tools(tools::in_process(&Arc::default()))
            .build();
        prompt(&capture, &agent, streamed).await.unwrap();

        let calls = capture.tool_calls();
        let failures = calls.iter().map(|row| {
            (
                row.error_channel.as_deref().unwrap(),
                row.error_type.as_deref().unwrap(),
            )
        });
        assert_eq!(
            failures.collect::<Vec<_>>(),
            [
                ("tool_result", "tool_error"),
                ("protocol", "-32603"),
                ("tool_result", "invalid_args"),
                ("protocol", "refused")
            ]
        );
        assert!(calls.iter().all(|row| row.bytes_in == Some(20)));
        assert!(capture.outline().starts_with("agent.run\n  agent.turn\n"));
        let everything = format!("{}{:?}", capture.events(), capture.spans());
        assert!(!everything.contains(CONTENT), "{everything}");
    }
}

#[tokio::test]
async fn a_model_call_that_fails_is_not_recorded_as_ok() {
    for streamed in STREAMED {
        let capture = Capture::new();
        let agent = scripted(&[Step::Fail]).await.build();
        prompt(&capture, &agent, streamed).await.unwrap_err();
        assert_eq!(
            capture.outline(),
            "agent.run (error)\n  agent.turn (error)\n    agent.model_call (error)\n"
        );
    }
}

#[tokio::test]
async fn a_dropped_prompt_ends_the_call_that_it_was_waiting_for() {
    for streamed in STREAMED {
        let reached = Arc::new(Notify::new());
        for (step, below_the_run) in [
            (
                Step::Call(&["hang", "quick"]),
                "  agent.turn (cancelled)\n    agent.model_call\n    tool.hang (cancelled)\n",
            ),
            (
                Step::Hang(Arc::clone(&reached)),
                "  agent.turn (error)\n    agent.model_call (error)\n",
            ),
        ] {
            let (capture, agent) = (Capture::new(), with_own_tools(&[step], &reached).await);
            tokio::select! {
                ended = prompt(&capture, &agent, streamed) => panic!("{ended:?}"),
                () = reached.notified() => {}
            }
            assert_eq!(
                capture.outline(),
                format!("agent.run (cancelled)\n{below_the_run}")
            );
        }
    }
}

#[tokio::test]
async fn a_calls_time_covers_its_stream_but_not_the_wait_for_the_tool_before_it() {
    let capture = Capture::new();
    let agent = with_own_tools(
        &[Step::Call(&["slow", "quick"]), Step::Answer],
        &Arc::default(),
    )
    .await;
    prompt(&capture, &agent, true).await.unwrap();

    let model_calls = rows(&capture, "model", "tiny");
    assert_eq!(model_calls.len(), 2);
    for row in model_calls {
        assert!(
            row["latency_ms"].as_f64().unwrap() >= STREAMING_TIME.as_millis() as f64,
            "{row}"
        );
    }
    let calls = rows(&capture, "schema", "events.v1");
    let start = |row: &Value| {
        row["ts"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    let apart = start(&calls[1]).duration_since(start(&calls[0]));
    assert!(
        apart.as_millis() >= tools::SLOW.as_millis() as i128,
        "{calls:?}"
    );
}

#[tokio::test]
async fn under_the_applications_own_layer_turns_are_in_the_file_and_rows_have_the_exported_ids() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("events.jsonl");
    let builder = turnscope::builder()
        .events_file(&file)
        .export(Export::off());
    let (layer, telemetry) = builder.build().unwrap();
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(exporter.clone())
        .build();
    let own = tracing_opentelemetry::layer().with_tracer(provider.tracer("app"));
    let subscriber = tracing_subscriber::registry()
        .with(layer)
        .with(own.with_filter(LevelFilter::INFO));
    let agent = with_own_tools(&[Step::Call(&["quick"]), Step::Answer], &Arc::default()).await;
    ask(&agent, "Why?")
        .with_subscriber(subscriber)
        .await
        .unwrap();
    telemetry.shutdown().unwrap();

    let tree = Tree::parse(&std::fs::read(file).unwrap()[..]).unwrap();
    let turns = &tree.runs[0].roots[0].children;
    assert_eq!(
        turns
            .iter()
            .map(|turn| turn.children.len())
            .collect::<Vec<_>>(),
        [2, 1]
    );
    let spans = exporter.get_finished_spans().unwrap();
    let names: Vec<_> = spans.iter().map(|span| &span.name).collect();
    assert_eq!(names, ["chat", "execute_tool", "chat", "agent.run"]);
    let Row::Tool(row) = &turns[0].children[1].row else {
        panic!("{tree}")
    };
    assert_eq!(
        [&row.span_id, &row.parent_span_id].map(|id| id.as_deref().unwrap().to_owned()),
        [&spans[1], &spans[3]].map(|span| span.span_context.span_id().to_string())
    );
}
