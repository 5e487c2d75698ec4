//! A scripted stand-in for a model. It replies in the shape of OpenAI's chat completions.

use std::time::Duration;

use serde_json::{Value, json};

/// Long enough to see in a waterfall.
const THINKING_TIME: Duration = Duration::from_millis(40);
const BYTES_PER_TOKEN: usize = 4;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Scenario {
    /// Two turns, with a tool error, a refusal and a repeated read
    Review,
    /// The same job in six turns, going round in circles
    Wander,
}

pub(crate) async fn reply(scenario: Scenario, messages: &[Value]) -> Value {
    tokio::time::sleep(THINKING_TIME).await;
    let turn = messages
        .iter()
        .filter(|message| message["role"] == "assistant")
        .count();
    let call = |(n, (name, arguments)): (usize, (&str, Value))| json!({"id": format!("call_{turn}_{n}"), "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
    let calls: Vec<_> = calls(scenario, turn, messages)
        .into_iter()
        .enumerate()
        .map(call)
        .collect();
    let message = json!({"role": "assistant", "tool_calls": calls});
    let tokens = |value: &Value| value.to_string().len() / BYTES_PER_TOKEN;
    json!({
        "usage": {"prompt_tokens": messages.iter().map(tokens).sum::<usize>(), "completion_tokens": tokens(&message)},
        "choices": [{"message": message, "finish_reason": "tool_calls"}],
    })
}

fn calls(scenario: Scenario, turn: usize, messages: &[Value]) -> Vec<(&'static str, Value)> {
    let read = |path| ("Read", json!({"path": path}));
    let bash = |command| ("Bash", json!({"command": command}));
    let grep = (
        "Grep",
        json!({"pattern": r"\bunsafe (fn|\{)", "path": "src"}),
    );
    let report = || {
        (
            "create_report",
            json!({"title": "Unsafe code", "findings": findings(messages)}),
        )
    };
    match (scenario, turn) {
        (Scenario::Review, 0) => vec![
            grep,
            read("src/lib.rs"),
            read("SAFETY.md"),
            bash("cargo --version"),
            bash("git push --force"),
        ],
        (Scenario::Review, _) => vec![read("src/lib.rs"), report()],
        (Scenario::Wander, 0) => vec![grep],
        (Scenario::Wander, 1..5) => vec![read("src/lib.rs"), read("SAFETY.md")],
        (Scenario::Wander, _) => vec![report()],
    }
}

/// What `Grep`, the first call, really found.
fn findings(messages: &[Value]) -> Vec<&str> {
    let found = messages.iter().find(|message| message["role"] == "tool");
    found
        .and_then(|message| message["content"].as_str())
        .unwrap_or_default()
        .lines()
        .collect()
}
