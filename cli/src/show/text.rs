//! A conversation as text for a terminal.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;
use turnscope::events::Printable;

use super::file::Message;

/// Sub-agents that are nested deeper follow as conversations of their own.
const MAX_DEPTH: usize = 16;

#[derive(Serialize)]
pub(super) struct Run<'a> {
    pub(super) run_id: Option<&'a str>,
    pub(super) parent_run_id: Option<&'a str>,
    pub(super) agent: Option<&'a str>,
    pub(super) outcome: Option<&'a str>,
    #[serde(skip)]
    pub(super) outcome_in_words: &'a str,
    pub(super) messages: &'a [Message],
}

impl Run<'_> {
    fn heading(&self) -> String {
        let kind = self.parent_run_id.map_or("run", |_| "sub-agent");
        let name = (self.run_id).map_or("outside any run".into(), |id| format!("{kind} {id}"));
        let words = [&name, self.agent.unwrap_or_default(), self.outcome_in_words];
        let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
        words.join("  ")
    }

    /// The place of its first message in the files.
    fn start(&self) -> usize {
        self.messages
            .first()
            .map_or(usize::MAX, |first| first.place)
    }
}

/// Writes each run, with its sub-agents at the places where they began to speak.
pub(super) fn write(out: &mut dyn Write, runs: &[Run<'_>]) -> io::Result<()> {
    let mut printer = Printer {
        out,
        sub_agents: HashMap::new(),
        depth: 0,
    };
    let mut pending = Vec::new();
    let ids: HashSet<_> = runs.iter().map(|run| run.run_id).collect();
    for run in runs.iter().rev() {
        match run.parent_run_id.filter(|&id| ids.contains(&Some(id))) {
            Some(parent) => printer.sub_agents.entry(parent).or_default().push(run),
            None => pending.push(run),
        }
    }
    let mut gap = "";
    while let Some(run) = pending.pop() {
        write!(printer.out, "{}", std::mem::replace(&mut gap, "\n"))?;
        printer.run(run, &mut pending)?;
    }
    Ok(())
}

struct Printer<'a, 'w> {
    out: &'w mut dyn Write,
    /// By their parent's id.
    sub_agents: HashMap<&'a str, Vec<&'a Run<'a>>>,
    depth: usize,
}

impl<'a> Printer<'a, '_> {
    fn run(&mut self, run: &'a Run<'a>, too_deep: &mut Vec<&'a Run<'a>>) -> io::Result<()> {
        let sub_agents = run.run_id.and_then(|id| self.sub_agents.remove(id));
        let mut sub_agents = sub_agents.unwrap_or_default();
        sub_agents.sort_by_key(|run| Reverse(run.start()));
        if self.depth == MAX_DEPTH {
            too_deep.append(&mut sub_agents);
        }
        self.line(&run.heading())?;
        let (mut turn, mut tools) = (None, HashMap::new());
        for message in run.messages.iter().map(Some).chain([None]) {
            let place = message.map_or(usize::MAX, |message| message.place);
            while let Some(sub_agent) = sub_agents.pop_if(|run| run.start() <= place) {
                self.depth += 1;
                self.run(sub_agent, too_deep)?;
                self.depth -= 1;
            }
            let Some(message) = message else { break };
            if let Some(number) = message.turn.filter(|_| message.turn != turn) {
                self.line("")?;
                self.line(&format!("── turn {number} ──"))?;
                turn = message.turn;
            }
            self.message(message, &mut tools)?;
        }
        Ok(())
    }

    /// `tools` has the tool of each call's id, since most APIs name a result's tool only by that.
    fn message(
        &mut self,
        message: &'a Message,
        tools: &mut HashMap<&'a str, &'a str>,
    ) -> io::Result<()> {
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
            self.line(&(heading + &id))?;
            let text = match body {
                Value::Null => continue,
                Value::String(text) => text.replace('\t', "    "),
                json => json.to_string(),
            };
            // Every line is indented, so that none can pass for a heading.
            (text.lines()).try_for_each(|line| self.line(&format!("    {line}")))?;
        }
        Ok(())
    }

    fn line(&mut self, text: &str) -> io::Result<()> {
        let line = format!("{}{}", "│ ".repeat(self.depth), Printable(text));
        writeln!(self.out, "{}", line.trim_end())
    }
}
