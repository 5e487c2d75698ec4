//! The harness: the loop of turns, and the evaluation.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::REPOSITORY;
use crate::model::{Model, RateLimited, ToolRequest};
use crate::plant::Plant;
use crate::toolbox::Toolbox;

const PROMPT: &str =
    "You review a Rust repository. Look at it with the tools, then call create_report once.";
const MAX_TURNS: usize = 16;
const MAX_ATTEMPTS: usize = 3;
const RATE_LIMIT_PAUSE: Duration = Duration::from_millis(150);
const PASS_MARK: f64 = 0.8;

#[derive(Default)]
pub(crate) struct Review {
    pub(crate) run_id: String,
    pub(crate) trace_id: String,
    pub(crate) calls: usize,
    pub(crate) failures: usize,
    /// What `create_report` answered.
    pub(crate) report: Option<String>,
    pub(crate) score: f64,
}

/// The system prompt. `with_manifest` makes it long enough for a provider to cache.
pub(crate) fn prompt(with_manifest: bool, plant: Option<Plant>) -> String {
    let mut parts = vec![PROMPT];
    parts.extend(with_manifest.then_some(include_str!("../../Cargo.toml")));
    if plant == Some(Plant::BiggerPrompt) {
        parts.extend([
            include_str!("../../README.md"),
            include_str!("../../docs/cli.md"),
        ]);
    }
    parts.join("\n\n")
}

pub(crate) async fn review(
    goal: &str,
    prompt: &str,
    model: &Model,
    toolbox: &Toolbox,
    plant: Option<Plant>,
) -> Result<Review> {
    let run = turnscope::run("reviewer")
        .tenant("demo")
        .goal(goal)
        .prompt(prompt);
    run.trace(async |run| {
        let mut tools = toolbox.list().await?;
        if plant == Some(Plant::ToolDescription) {
            describe_grep_otherwise(&mut tools);
        }
        run.tools(tools.to_string());
        let mut review = Review {
            run_id: run.id().unwrap_or_default().to_owned(),
            trace_id: run.trace_id().unwrap_or_default(),
            ..Review::default()
        };
        let mut messages = vec![
            json!({"role": "system", "content": prompt}),
            json!({"role": "user", "content": goal}),
        ];
        for _ in 0..MAX_TURNS {
            if plant == Some(Plant::LostCache) {
                let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
                messages[0]["content"] = format!("The time is {now}. {prompt}").into();
            }
            let turn =
                async |_| take_turn(model, toolbox, &tools, &mut messages, &mut review).await;
            if !turnscope::turn().trace(turn).await? {
                break;
            }
        }
        run.evaluation(
            "findings_name_real_files",
            review.score,
            if review.score >= PASS_MARK {
                "pass"
            } else {
                "fail"
            },
        );
        Ok(review)
    })
    .await
}

/// Says whether another turn is needed.
async fn take_turn(
    model: &Model,
    toolbox: &Toolbox,
    tools: &Value,
    messages: &mut Vec<Value>,
    review: &mut Review,
) -> Result<bool> {
    let purpose = if review.calls == 0 {
        "plan"
    } else {
        "synthesize"
    };
    let reply = ask(model, purpose, messages, tools).await?;
    let requests = ToolRequest::all_in(&reply);
    messages.push(reply);
    let answers = join_all(requests.iter().map(|request| toolbox.call(request))).await;
    for (request, answer) in requests.iter().zip(answers) {
        review.calls += 1;
        review.failures += usize::from(answer.is_err());
        if let ("create_report", Ok(filed)) = (request.name.as_str(), &answer) {
            (review.report, review.score) = (Some(filed.clone()), score(&request.arguments));
        }
        let (Ok(text) | Err(text)) = answer;
        messages.push(json!({"role": "tool", "tool_call_id": request.id, "content": text}));
    }
    Ok(!requests.is_empty() && review.report.is_none())
}

/// Waits out a rate limit, and asks again.
async fn ask(model: &Model, purpose: &str, messages: &[Value], tools: &Value) -> Result<Value> {
    for _ in 1..MAX_ATTEMPTS {
        match model.chat(purpose, messages, tools).await {
            Err(error) if error.is::<RateLimited>() => {
                let pause = async |_| tokio::time::sleep(RATE_LIMIT_PAUSE).await;
                turnscope::wait("rate_limit").trace(pause).await;
            }
            reply => return reply,
        }
    }
    model.chat(purpose, messages, tools).await
}

fn describe_grep_otherwise(tools: &mut Value) {
    for tool in tools.as_array_mut().into_iter().flatten() {
        if tool["function"]["name"] == "Grep" {
            tool["function"]["description"] = "Searches files for a regular expression.".into();
        }
    }
}

/// The share of the report's findings that begin with the path of a real file.
fn score(report: &Value) -> f64 {
    let findings = report["findings"]
        .as_array()
        .map(Vec::as_slice)
        .unwrap_or_default();
    let paths = findings
        .iter()
        .filter_map(|finding| finding.as_str()?.split(':').next());
    let real = paths
        .filter(|path| Path::new(REPOSITORY).join(path).is_file())
        .count();
    real as f64 / findings.len().max(1) as f64
}
