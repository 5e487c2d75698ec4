//! `turnscope show`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tracing_subscriber::layer::SubscriberExt;
use turnscope::{Export, model_call, run, tool, turn};

fn record(folder: &Path, keep: bool, work: impl FnOnce()) {
    let builder = turnscope::builder().env([
        ("EVENTS_FILE", folder.join("events.jsonl").to_str().unwrap()),
        ("TURNSCOPE_KEEP_CONTENT", &keep.to_string()),
    ]);
    let (layer, _telemetry) = builder.export(Export::off()).quiet().build().unwrap();
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), work);
}

/// The exit status, standard output and standard error.
fn show(folder: &Path, arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_turnscope"));
    let command = command.env_remove("EVENTS_FILE").current_dir(folder);
    let output = command.arg("show").args(arguments).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

/// A run whose tool fails in a sub-agent's hands, and whose second model call is refused.
fn converse(id: &str) {
    let asks = json!({"role": "assistant", "stop_reason": "tool_use", "type": "message", "content": [
        {"type": "text", "text": "I will look.\n\u{1b}[2J"},
        {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a.txt"}},
    ]});
    let result = json!({"type": "tool_result", "tool_use_id": "t1", "content": "no such file"});
    let question = json!({"role": "user", "content": "What is in a.txt?"});
    let history = [
        question,
        asks.clone(),
        json!({"role": "user", "content": [result]}),
    ];
    let ask = |messages: &[Value], status, reply: &Value| {
        model_call("anthropic", "m").trace_blocking(|call| {
            call.request(&json!({"system": "Be brief.", "messages": messages}));
            call.http_status(status);
            call.response(reply);
        });
    };
    let _ = run("reader").id(id).trace_blocking(|_| {
        turn().trace_blocking(|_| {
            ask(&history[..1], 200, &asks);
            let _ = tool("read")
                .arguments(&json!({"path": "a.txt"}))
                .trace_blocking(|_| {
                    run("finder")
                        .id(format!("under-{id}"))
                        .trace_blocking(|run| {
                            run.input("Find it.");
                            run.evaluation("found", 0.0, "fail");
                        });
                    Err::<(), _>("no such file")
                });
        });
        turn().trace_blocking(|_| ask(&history, 429, &json!({"error": {"message": "Slow down."}})));
        Err::<(), _>("gave up")
    });
}

const SHOWN: &str = r#"run second  reader  error

── turn 0 ──
system
    Be brief.
user
    What is in a.txt?
assistant
    I will look.
    \u{1b}[2J
→ read  (t1)
    {"path":"a.txt"}
│ sub-agent under-second  finder  failed evaluation
│ user
│     Find it.
✗ read failed
    no such file

── turn 1 ──
✗ agent.model_call failed: 429
    Slow down.
✗ agent.run failed: &str
    gave up
"#;

#[test]
fn it_prints_the_last_or_the_named_run_with_its_tools_errors_and_sub_agents() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    record(folder, true, || {
        ["first", "second"].into_iter().for_each(converse)
    });
    assert_eq!(show(folder, &[]), (0, SHOWN.into(), String::new()));
    assert_eq!(
        show(folder, &["fir", "events.jsonl"]).1,
        SHOWN.replace("second", "first")
    );

    let json: Value = serde_json::from_str(&show(folder, &["--format", "json"]).1).unwrap();
    let messages = json["runs"][0]["messages"].as_array().unwrap();
    let roles: Vec<_> = messages.iter().map(|message| &message["role"]).collect();
    assert_eq!(
        roles,
        ["system", "user", "assistant", "tool", "error", "error"]
    );
}

#[test]
fn it_reads_across_a_rotation_and_names_a_damaged_line() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    record(folder, true, || converse("second"));
    let kept = std::fs::read_to_string(folder.join("events.content")).unwrap();
    let (old, new) = kept.split_once('\n').unwrap();
    std::fs::write(
        folder.join("events.content.1"),
        format!("\u{feff}{old}\r\n\r\n{{\"torn"),
    )
    .unwrap();
    std::fs::write(folder.join("events.content"), new).unwrap();
    let (status, shown, warning) = show(folder, &[]);
    assert_eq!((status, shown.as_str()), (0, SHOWN));
    assert!(
        warning.contains("1 damaged line of events.content.1: 3"),
        "{warning}"
    );
}

#[test]
fn with_no_content_it_says_what_to_turn_on() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for earlier_run_kept in [false, true] {
        record(folder, earlier_run_kept, || {
            converse(&format!("kept-{earlier_run_kept}"))
        });
        record(folder, false, || {
            converse(&format!("last-{earlier_run_kept}"))
        });
        let (status, shown, complaint) = show(folder, &[]);
        assert_eq!((status, shown.as_str()), (2, ""));
        assert!(
            complaint.contains("TURNSCOPE_KEEP_CONTENT=true"),
            "{complaint}"
        );
    }
}
