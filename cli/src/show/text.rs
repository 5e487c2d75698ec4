//! A conversation as text for a terminal.

use std::collections::HashMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;
use turnscope::events::Printable;

use super::file::Message;

#[derive(Serialize)]
pub(super) struct Run<'a> {
    pub(super) run_id: Option<&'a str>,
    pub(super) parent_run_id: Option<&'a str>,
    pub(super) agent: Option<&'a str>,
    pub(super) outcome: Option<&'a str>,
    pub(super) messages: &'a [Message],
}

pub(super) fn write(out: &mut dyn Write, runs: &[Run<'_>]) -> io::Result<()> {
    let with_content = runs.iter().filter(|run| !run.messages.is_empty());
    for (number, run) in with_content.enumerate() {
        let heading = [
            Some(
                run.run_id
                    .map_or("outside any run".into(), |id| format!("run {id}")),
            ),
            run.agent.map(String::from),
            run.parent_run_id.map(|id| format!("sub-agent of {id}")),
            run.outcome.map(String::from),
        ];
        let heading: Vec<_> = heading.into_iter().flatten().collect();
        let gap = if number == 0 { "" } else { "\n" };
        writeln!(out, "{gap}{}", Printable(&heading.join("  ")))?;
        write_messages(out, run.messages)?;
    }
    Ok(())
}

fn write_messages(out: &mut dyn Write, messages: &[Message]) -> io::Result<()> {
    let mut turn = None;
    // Most APIs name a result's tool only by the id of its call.
    let mut tools = HashMap::new();
    for message in messages {
        if let Some(number) = message.turn.filter(|_| message.turn != turn) {
            writeln!(out, "\n── turn {number} ──")?;
            turn = message.turn;
        }
        for part in &message.parts {
            let (id, role) = (part["id"].as_str(), &message.role);
            let tool = part["name"].as_str().or_else(|| tools.get(&id?).copied());
            let tool = tool.unwrap_or("a tool");
            let (heading, body) = match part["type"].as_str().unwrap_or_default() {
                _ if role == "error" => {
                    let span = message.span.as_deref().unwrap_or("a span");
                    let kind = message.error_type.as_deref().unwrap_or("error");
                    (format!("✗ {span} failed: {kind}"), &part["content"])
                }
                "text" => (role.clone(), &part["content"]),
                "reasoning" => (format!("{role} thinks"), &part["content"]),
                "tool_call" => {
                    tools.extend(id.map(|id| (id, tool)));
                    (format!("→ {tool}"), &part["arguments"])
                }
                "tool_call_response" if part["is_error"] == true => {
                    (format!("✗ {tool} failed"), &part["response"])
                }
                "tool_call_response" => (format!("← {tool}"), &part["response"]),
                other => (format!("{role} [{other}]"), &Value::Null),
            };
            // The id tells which of several calls to one tool a result belongs to.
            let id = id.map(|id| format!("  ({id})")).unwrap_or_default();
            writeln!(out, "{}", Printable(&(heading + &id)))?;
            write_body(out, body)?;
        }
    }
    Ok(())
}

/// Every line is indented, so that none can pass for a heading.
fn write_body(out: &mut dyn Write, body: &Value) -> io::Result<()> {
    let text = match body {
        Value::Null => return Ok(()),
        Value::String(text) => text.replace('\t', "    "),
        json => json.to_string(),
    };
    (text.lines()).try_for_each(|line| writeln!(out, "    {}", Printable(line)))
}
