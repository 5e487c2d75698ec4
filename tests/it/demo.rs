//! The demo, in its four processes, against a mock collector and against real backends.

use std::collections::{BTreeSet, HashMap};
use std::process::Command;

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};

use crate::support::again::{built, peer};
use crate::support::collector::{Collector, wait_until};
use crate::support::scratch::Scratch;

const SERVICES: [&str; 4] = ["files", "reports", "reviewer", "shell"];

/// Its standard output and error.
fn demo(
    scratch: &Scratch,
    endpoint: &str,
    adjust: impl FnOnce(&mut Command) -> &mut Command,
) -> (String, String) {
    let mut command = Command::new(built("examples/demo"));
    command
        .env("EVENTS_FILE", scratch.file())
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
    command
        .env("TMPDIR", scratch.folder.path())
        .env("RUST_LOG", "warn")
        .env_remove("OPENAI_API_KEY");
    let output = adjust(&mut command).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    (stdout, stderr)
}

fn patiently(command: &mut Command) -> &mut Command {
    command.args(["--deliver-within", "60"])
}

fn turnscope(arguments: &[&str], files: &[&Scratch]) -> String {
    let output = Command::new(built("turnscope"))
        .args(arguments)
        .args(files.iter().map(|scratch| scratch.file()))
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

struct Arrived {
    service: String,
    name: String,
    parent: String,
    failed: bool,
}

/// `spans` are one trace's, by id.
fn assert_is_the_demos_trace(scratch: &Scratch, spans: &HashMap<String, Arrived>) {
    assert_eq!(
        spans
            .values()
            .map(|span| span.service.as_str())
            .collect::<BTreeSet<_>>(),
        SERVICES.into()
    );
    let roots: Vec<_> = spans
        .values()
        .filter(|span| !spans.contains_key(&span.parent))
        .collect();
    assert!(matches!(roots[..], [root] if root.name == "agent.run" && root.parent.is_empty()));

    let rows = scratch.rows("events.v1");
    let count = |prefix| {
        spans
            .values()
            .filter(|span| span.name.starts_with(prefix))
            .count()
    };
    assert_eq!(
        (
            rows.len(),
            count("tool."),
            count("tools/call "),
            scratch.rows("served.v1").len()
        ),
        (7, 7, 7, 7)
    );
    for row in &rows {
        let (id, tool) = (
            row["span_id"].as_str().unwrap(),
            row["tool"].as_str().unwrap(),
        );
        assert_eq!(
            (&spans[id].name, spans[id].failed),
            (&format!("tool.{tool}"), row["ok"] == false)
        );
        let served = spans.values().find(|span| span.parent == id).unwrap();
        assert_eq!(
            (&served.name, served.service.as_str()),
            (
                &format!("tools/call {tool}"),
                row["server"].as_str().unwrap()
            )
        );
    }
    let channels: BTreeSet<_> = rows
        .iter()
        .filter_map(|row| row["error_channel"].as_str())
        .collect();
    assert_eq!(channels, ["protocol", "tool_result"].into());
}

#[test]
fn the_demo_is_one_trace_across_four_processes_even_with_rust_log_at_warn() {
    let (scratch, collector) = (Scratch::new(), Collector::start());
    let (stdout, stderr) = demo(&scratch, &collector.url(), patiently);
    let trace_id = scratch.rows("runs.v1")[0]["trace_id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(
        stdout.contains("tool.create_report") && stdout.contains("7 tool calls, and saw 2 fail"),
        "{stdout}"
    );
    assert!(
        stdout.contains(&format!("/trace/{trace_id}")) && stderr.is_empty(),
        "{stdout}{stderr}"
    );

    let spans = collector
        .spans()
        .into_iter()
        .filter(|span| span.trace_id == trace_id)
        .map(|span| {
            (
                span.span_id,
                Arrived {
                    service: span.service,
                    name: span.name,
                    parent: span.parent_span_id,
                    failed: span.error.is_some(),
                },
            )
        });
    assert_is_the_demos_trace(&scratch, &spans.collect());
}

#[test]
fn with_the_collector_down_the_demo_succeeds_and_says_so() {
    let (scratch, collector) = (Scratch::new(), Collector::down());
    let (stdout, stderr) = demo(&scratch, &collector.url(), |command| command);
    assert!(stdout.contains("Not exported: 0 of "), "{stdout}");
    assert!(
        stderr.contains(&collector.url()) && stderr.lines().count() <= 2,
        "{stderr}"
    );
}

#[test]
fn tree_and_diff_explain_the_demos_scenarios() {
    let (review, wander, collector) = (Scratch::new(), Scratch::new(), Collector::start());
    demo(&review, &collector.url(), |command| command);
    demo(&wander, &collector.url(), |command| {
        command.args(["--scenario", "wander"])
    });
    let has_line = |text: &str, words: &[&str]| {
        assert!(
            text.lines()
                .any(|line| words.iter().all(|word| line.contains(word))),
            "no line has {words:?}:\n{text}"
        );
    };
    has_line(
        &turnscope(&["tree"], &[&review]),
        &["Repeated", "Read", "src/lib.rs"],
    );
    let tree = turnscope(&["tree"], &[&wander]);
    has_line(&tree, &["Loop", "4 times"]);
    has_line(&tree, &["unchanged", "SAFETY.md"]);
    has_line(
        &turnscope(&["diff"], &[&review, &wander]),
        &["turns", "2", "6"],
    );
    has_line(
        &turnscope(&["gate"], &[&review]),
        &["tool_error_rate=0.286 (2/7)"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_openai_compatible_endpoint_takes_the_scripts_place() {
    let reply = async |Json(request): Json<Value>| {
        assert_eq!(
            (
                &request["model"],
                request["tools"].as_array().unwrap().len()
            ),
            (&json!("tiny"), 4)
        );
        let call = |name| json!({"id": name, "function": {"name": name, "arguments": r#"{"path":"Cargo.toml"}"#}});
        let first = request["messages"].as_array().unwrap().len() == 2;
        let message = if first {
            json!({"role": "assistant", "tool_calls": [call("Read"), call("Invented")]})
        } else {
            json!({"role": "assistant"})
        };
        Json(
            json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"prompt_tokens": 11, "completion_tokens": 3}}),
        )
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            listener,
            Router::new().route("/v1/chat/completions", post(reply)),
        )
        .into_future(),
    );

    let (scratch, collector) = (Scratch::new(), Collector::start());
    let (stdout, _) = demo(&scratch, &collector.url(), |command| {
        patiently(command).args(["--model-url", &url, "--model", "tiny"])
    });
    assert!(stdout.contains("2 tool calls, and saw 1 fail"), "{stdout}");
    let billed = collector
        .spans()
        .into_iter()
        .filter_map(|span| span.attributes.get("gen_ai.usage.input_tokens")?.as_u64());
    assert_eq!(billed.sum::<u64>(), 22);
}

fn get(url: &str, query: &[(&str, &str)]) -> Value {
    let request = ureq::get(url)
        .config()
        .proxy(None)
        .build()
        .query_pairs(query.iter().copied());
    request.call().map_or(Value::Null, |response| {
        serde_json::from_reader(response.into_body().into_reader()).unwrap()
    })
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[test]
#[ignore = "needs Jaeger"]
fn peer_jaeger_has_the_demos_trace() {
    let scratch = Scratch::new();
    demo(&scratch, &peer("TURNSCOPE_TEST_JAEGER_OTLP"), patiently);
    let url = format!(
        "{}/api/v3/traces/{}",
        peer("TURNSCOPE_TEST_JAEGER_QUERY"),
        scratch.rows("runs.v1")[0]["trace_id"].as_str().unwrap()
    );
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut spans = HashMap::new();
    // The run, 2 turns, 2 model calls, and both sides of 7 calls and 3 listings.
    wait_until("all 25 spans", || {
        for resource in items(&get(&url, &[])["result"]["resourceSpans"]) {
            let service = items(&resource["resource"]["attributes"])
                .find(|pair| pair["key"] == "service.name")
                .unwrap();
            for span in items(&resource["scopeSpans"]).flat_map(|scope| items(&scope["spans"])) {
                let (service, failed) = (
                    text(&service["value"]["stringValue"]),
                    span["status"]["code"] == 2,
                );
                spans.insert(
                    text(&span["spanId"]),
                    Arrived {
                        service,
                        name: text(&span["name"]),
                        parent: text(&span["parentSpanId"]),
                        failed,
                    },
                );
            }
        }
        spans.len() == 25
    });
    assert_is_the_demos_trace(&scratch, &spans);
}

#[test]
#[ignore = "needs Jaeger and Prometheus"]
fn peer_prometheus_has_the_demos_metrics_under_the_names_that_the_rules_use() {
    let scratch = Scratch::new();
    demo(&scratch, &peer("TURNSCOPE_TEST_JAEGER_OTLP"), |command| {
        patiently(command).env("OTEL_METRICS_EXPORTER", "otlp")
    });
    let instance = format!(
        r#"job="reviewer",instance={}"#,
        scratch.rows("runs.v1")[0]["writer"]
    );
    let url = format!("{}/api/v1/query", peer("TURNSCOPE_TEST_PROMETHEUS"));
    let sum = |metric: &str, labels: &str| {
        get(
            &url,
            &[("query", &format!("sum({metric}{{{instance},{labels}}})"))],
        )["data"]["result"][0]["value"][1]
            .clone()
    };
    wait_until("the recording rule", || {
        sum("turnscope:tool_calls:new10m", "") == "7"
    });
    assert_eq!(
        sum("turnscope_tool_calls_total", r#"turnscope_outcome!="ok""#),
        "2"
    );
    assert_eq!(sum("gen_ai_invoke_agent_duration_seconds_count", ""), "1");
    assert_eq!(
        sum(
            "otel_sdk_exporter_span_exported_total",
            r#"error_type="rejected""#
        ),
        "0"
    );
    let rules = include_str!("../../deploy/alerts.yml");
    let names = rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("turnscope_") && *word != "turnscope_outcome");
    for name in names.collect::<BTreeSet<_>>() {
        assert!(sum(name, "").is_string(), "{name}");
    }
}

#[test]
#[ignore = "needs Arize Phoenix"]
fn peer_phoenix_knows_the_demos_kinds_of_span_and_totals_its_tokens() {
    let (scratch, phoenix) = (Scratch::new(), peer("TURNSCOPE_TEST_PHOENIX"));
    demo(&scratch, &phoenix, patiently);
    let query = format!(
        "{{ getTraceByOtelId(traceId: {}) {{ spans(first: 100) {{ edges {{ node {{
            name spanKind cumulativeTokenCountPrompt cumulativeTokenCountCompletion
        }} }} }} }} }}",
        scratch.rows("runs.v1")[0]["trace_id"]
    );
    let mut spans = Vec::new();
    wait_until("all 25 spans", || {
        let request = ureq::post(format!("{phoenix}/graphql"))
            .config()
            .proxy(None)
            .build();
        let response = request
            .content_type("application/json")
            .send(json!({"query": query}).to_string());
        let reply: Value =
            serde_json::from_reader(response.unwrap().into_body().into_reader()).unwrap();
        assert!(reply["errors"].is_null(), "{reply}");
        let edges = items(&reply["data"]["getTraceByOtelId"]["spans"]["edges"]);
        spans = edges.map(|edge| edge["node"].clone()).collect();
        spans.len() == 25
    });

    for span in &spans {
        let kind = match span["name"].as_str().unwrap() {
            "agent.run" => "agent",
            "agent.model_call" => "llm",
            "agent.turn" | "tools/list" => "unknown",
            _ => "tool",
        };
        assert_eq!(span["spanKind"], kind, "{span}");
    }
    let run = spans
        .iter()
        .find(|span| span["name"] == "agent.run")
        .unwrap();
    let rows = scratch.rows("spans.v1");
    for (total, column) in [
        ("cumulativeTokenCountPrompt", "input_tokens"),
        ("cumulativeTokenCountCompletion", "output_tokens"),
    ] {
        let in_file: f64 = rows.iter().filter_map(|row| row[column].as_f64()).sum();
        assert!(
            in_file > 0.0 && run[total].as_f64() == Some(in_file),
            "{in_file} {run}"
        );
    }
}
