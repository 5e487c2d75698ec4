//! The harness: the loop of turns, and the evaluation.

use std::path::Path;

use anyhow::Result;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::REPOSITORY;
use crate::model::{Model, ToolRequest};
use crate::toolbox::Toolbox;

const PROMPT: &str =
    "You review a Rust repository. Look at it with the tools, then call create_report once.";
const MAX_TURNS: usize = 8;
const PASS_MARK: f64 = 0.8;

#[derive(Default)]
pub(crate) struct Review {
    pub(crate) run_id: String,
    pub(crate) trace_id: String,
    pub(crate) calls: usize,
    pub(crate) failures: usize,
    /// What `create_report` answered.
    pub(crate) report: Option<String>,
    score: f64,
}

pub(crate) async fn review(goal: &str, model: &Model, toolbox: &Toolbox) -> Result<Review> {
    let run = turnscope::run("reviewer")
        .tenant("demo")
        .goal(goal)
        .prompt(PROMPT);
    run.trace(async |run| {
        let tools = toolbox.list().await?;
        run.tools(tools.to_string());
        let mut review = Review {
            run_id: run.id().unwrap_or_default().to_owned(),
            trace_id: run.trace_id().unwrap_or_default(),
            ..Review::default()
        };
        let mut messages = vec![
            json!({"role": "system", "content": PROMPT}),
            json!({"role": "user", "content": goal}),
        ];
        for _ in 0..MAX_TURNS {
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
    let reply = model.chat(purpose, messages, tools).await?;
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
