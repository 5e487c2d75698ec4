//! Each call counts once, in its turn, however its spans arrive.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::otlp::*;
use super::traced::{Traced, marker, rows, shape, turnscope};
use crate::support::events::{Folder, Ran};
use crate::support::proxy::{Lines, eventually, tool_call, tool_result};

fn shape_of(spans: &[Value]) -> String {
    let mut traced = Traced::start();
    traced.spans(spans);
    traced.finish()
}

/// An agent with wrappers, sub-agents and failures, and the shape that it must have.
fn random_agent(
    random: &mut fastrand::Rng,
    parent: u64,
    next: &mut u64,
    spans: &mut Vec<Value>,
) -> String {
    let fresh = |next: &mut u64| std::mem::replace(next, *next + 1);
    let (own, mut turns) = (fresh(next), Vec::new());
    for _ in 0..random.u8(1..4) {
        let (step, model) = (fresh(next), fresh(next));
        spans.push(chat(model, (model, step), (model, model + 1)));
        if random.bool() {
            spans.push(chat(model, (fresh(next), model), (model, model + 1)));
        }
        let mut calls = vec![format!("model:{model}")];
        for _ in 0..random.u8(..3) {
            let call = fresh(next);
            calls.push(match random.u8(..4) {
                0 if parent == 0 && call < 30 => format!(
                    "t{call}[run:helper[{}]]",
                    random_agent(random, call, next, spans)
                ),
                1 => {
                    spans.push(failed(
                        tool(&format!("t{call}"), (fresh(next), call), (call, call + 1)),
                        "",
                    ));
                    format!("t{call}!tool_result")
                }
                _ => format!("t{call}"),
            });
            spans.push(tool(&format!("t{call}"), (call, step), (call, *next)));
        }
        spans.push(span("step", (step, own), (step, *next), json!({})));
        turns.push(format!("turn[{}]", calls.join(" ")));
    }
    spans.push(agent("helper", (own, parent), (own, *next)));
    turns.join(" ")
}

#[test]
fn order_batching_and_repeats_do_not_change_a_run() {
    for seed in 0..40 {
        let (mut random, mut spans) = (fastrand::Rng::with_seed(seed), Vec::new());
        let expected = random_agent(&mut random, 0, &mut 1, &mut spans);
        spans.extend_from_within(..random.usize(..spans.len()));
        random.shuffle(&mut spans);
        let batches = spans
            .chunks(random.usize(1..20))
            .map(|batch| traces("framework", batch).to_string());
        let folder = Folder::with("");
        folder.write("saved.json", batches.collect::<Vec<_>>().join("\n"));
        folder.run("import saved.json").expect(0, "Imported 1 run");
        assert_eq!(shape(&folder), expected, "seed {seed}");
        assert_eq!(
            rows(&folder, "model_call").len(),
            expected.matches("model").count()
        );
    }
}

#[test]
fn a_sub_agents_calls_wait_for_its_span() {
    let mut traced = Traced::start();
    traced.spans(&[
        chat(100, (2, 1), (0, 1)),
        tool("read", (3, 1), (2, 3)),
        chat(200, (4, 1), (4, 5)),
    ]);
    traced.spans(&[chat(7, (7, 6), (7, 8)), tool("grep", (8, 6), (9, 10))]);
    eventually(|| (rows(&traced.folder, "model_call").len() == 2).then_some(()));
    // The same batch again, and a span inside a call that has its row.
    traced.spans(&[tool("read", (3, 1), (2, 3)), chat(100, (9, 2), (0, 1))]);
    traced.spans(&[
        failed(agent("helper", (6, 5), (6, 11)), ""),
        tool("delegate", (5, 1), (6, 11)),
    ]);
    assert_eq!(
        traced.finish(),
        "turn[model:100 read] turn[model:200 delegate[run:helper!error[turn[model:7 grep]]]]"
    );
    assert_eq!(marker(&traced.folder)["outcome"], "ok");
}

#[test]
fn calls_in_traces_of_their_own_are_one_run() {
    let spans = [
        chat(1, (101, 0), (0, 1)),
        tool("read", (201, 0), (2, 3)),
        chat(2, (301, 0), (4, 5)),
    ];
    assert_eq!(shape_of(&spans), "turn[model:1 read] turn[model:2]");
}

#[test]
fn agents_that_work_at_once_are_kept_apart_though_their_spans_never_come() {
    let spans = [
        chat(1, (102, 101), (0, 5)),
        chat(2, (202, 201), (1, 4)),
        tool("second", (203, 201), (5, 6)),
        tool("first", (103, 101), (6, 7)),
    ];
    assert_eq!(
        shape_of(&spans),
        "turn[model:1 first] run:agent[turn[model:2 second]]"
    );
}

#[test]
fn a_model_span_around_several_is_none_of_its_own() {
    let spans = [
        failed(chat(0, (2, 1), (0, 1)), ""),
        chat(100, (3, 1), (2, 3)),
        tool("read", (4, 1), (4, 5)),
        chat(200, (5, 1), (6, 7)),
        chat(300, (1, 0), (0, 8)),
    ];
    assert_eq!(
        shape_of(&spans),
        "turn[model:0!error model:100 read] turn[model:200]"
    );
}

#[test]
fn two_instrumentations_of_one_model_call_count_once() {
    let mut traced = Traced::start();
    // Parallel calls can be alike in every way.
    traced.spans(&[chat(5, (2, 1), (0, 10)), chat(5, (3, 1), (0, 10))]);
    traced.send(&traces(
        "sdk",
        &[
            chat(5, (101, 0), (1, 9)),
            chat(5, (201, 0), (1, 9)),
            chat(5, (301, 0), (11, 12)),
        ],
    ));
    traced.finish();
    assert_eq!(rows(&traced.folder, "model_call").len(), 3);
}

#[test]
fn a_tool_that_calls_itself_or_another_makes_two_calls() {
    let deeper = with(
        tool("walk", (2, 1), (1, 2)),
        json!({"gen_ai.tool.call.arguments": "b"}),
    );
    let spans = [
        deeper,
        tool("read", (3, 1), (3, 4)),
        chat(9, (4, 1), (5, 6)),
        tool("walk", (1, 0), (0, 7)),
    ];
    assert_eq!(shape_of(&spans), "walk[walk read model:9]");
}

#[test]
fn a_cycle_of_parents_loses_no_call() {
    assert_eq!(
        shape_of(&[
            tool("a", (1, 2), (0, 1)),
            tool("b", (2, 1), (0, 1)),
            tool("c", (3, 3), (2, 3))
        ]),
        "b[a] c"
    );
}

#[test]
fn a_servers_view_goes_below_the_agents() {
    let on_the_wire = span(
        "MCP send tools/call read",
        (2, 1),
        (1, 4),
        json!({"mcp.method.name": "tools/call"}),
    );
    let spans = [
        served(tool("read", (3, 2), (2, 3))),
        on_the_wire,
        tool("files_read", (1, 0), (0, 5)),
        served(tool("write", (101, 0), (1001, 1002))),
        tool("write", (201, 0), (1000, 1003)),
        served(tool("write", (301, 0), (2000, 2001))),
    ];
    let mut traced = Traced::start();
    traced.spans(&spans);
    assert_eq!(traced.finish(), "files_read[server] write[server] write");
    assert_eq!(rows(&traced.folder, "events.v1").len(), 3);
}

#[test]
fn a_proxy_with_only_our_variable_joins_the_run() {
    let mut traced = Traced::start();
    let now = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_nanos()
            .to_string()
    };
    let mut call = tool("mcp__files__read", (1, 0), (0, 0));
    call["startTimeUnixNano"] = now().into();
    let server = format!("read _; echo '{}'; read _; exit 3", tool_result(1, false));
    let mut proxy = Command::new(env!("CARGO_BIN_EXE_turnscope"));
    proxy
        .args(["proxy", "--server", "files", "--", "/bin/sh", "-c", &server])
        .env_clear();
    proxy.env("HOME", traced.folder.path("home")).env(
        "TURNSCOPE_RECEIVER",
        &traced.variables["TURNSCOPE_RECEIVER"],
    );
    let mut proxy = proxy
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, replies) = (
        proxy.stdin.take().unwrap(),
        Lines::of(proxy.stdout.take().unwrap()),
    );

    writeln!(input, "{}", tool_call(1, "read")).unwrap();
    replies.text();
    call["endTimeUnixNano"] = now().into();
    writeln!(input, "{}", tool_call(2, "write")).unwrap();
    proxy.wait().unwrap();
    traced.spans(&[call]);
    assert_eq!(
        traced.finish(),
        "mcp__files__read[proxy] run:proxy!error write!transport"
    );
    assert_eq!(rows(&traced.folder, "served.v1")[0]["server"], "files");
    assert!(!traced.folder.path("home").exists());
    traced
        .folder
        .run("gate --max-error-rate 1")
        .expect(0, "the server files died");
}

#[test]
fn a_rust_agent_writes_its_own_rows_into_the_run() {
    if let Ok(exports) = std::env::var("PLAY_THE_AGENT") {
        let export = if exports == "yes" {
            turnscope::Export::new()
        } else {
            turnscope::Export::off()
        };
        let _telemetry = turnscope::builder().export(export).init().unwrap();
        let run = turnscope::run("inner").start();
        run.span().in_scope(|| {
            turnscope::tool("read")
                .start()
                .finish(turnscope::Outcome::Ok)
        });
        return run.finish(turnscope::Outcome::Ok);
    }
    for exports in ["yes", "no"] {
        let (folder, collector) = (
            Folder::with(""),
            crate::support::collector::Collector::start(),
        );
        let variables = [
            ("PLAY_THE_AGENT", exports),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url()),
        ];
        let mut command = turnscope(&folder, "run --", &variables);
        command
            .arg(std::env::current_exe().unwrap())
            .args([std::thread::current().name().unwrap(), "--exact"]);
        Ran::of(&mut command).expect(0, "0 model calls, 1 tool call,");
        assert_eq!(shape(&folder), "run:inner[read]");
        folder.run("gate").expect(0, "");
        let call = &rows(&folder, "events.v1")[0];
        let is_call = |span: &crate::support::collector::Span| {
            call["span_id"] == span.span_id && call["parent_span_id"] == span.parent_span_id
        };
        assert_eq!(collector.spans().iter().any(is_call), exports == "yes");
    }
}

#[test]
fn a_rust_agent_that_failed_fails_the_commands_run() {
    if let Ok(how) = std::env::var("PLAY_THE_AGENT") {
        let _telemetry = turnscope::init().unwrap();
        let other = || turnscope::run("other").start();
        let beside = (how == "error").then(other);
        let _ = turnscope::run("inner").trace_blocking(|run| {
            let _ = turnscope::run("helper").trace_blocking(|_| Err::<(), _>("recovered"));
            turnscope::tool("read").trace_blocking(|_| ());
            run.evaluation("correct", 0.5, &how);
            if how == "error" || how == "retried" {
                Err("broken")
            } else {
                Ok(())
            }
        });
        std::thread::sleep(std::time::Duration::from_millis(2));
        if let Some(last) = beside.or_else(|| (how == "retried").then(other)) {
            last.finish(turnscope::Outcome::Ok);
        }
        return;
    }
    for (how, status, words) in [
        ("pass", 0, "pass"),
        ("fail", 1, "failed the evaluation correct"),
        ("error", 1, "ended with error"),
        ("retried", 0, "pass"),
    ] {
        let folder = Folder::with("\n");
        let mut command = turnscope(&folder, "run --", &[("PLAY_THE_AGENT", how)]);
        command
            .arg(std::env::current_exe().unwrap())
            .args([std::thread::current().name().unwrap(), "--exact"]);
        Ran::of(&mut command).expect(0, "1 tool call");
        folder
            .run("check --min-score correct=0.5")
            .expect(status, words);
    }
}
