//! A run drawn as text: a bar, a duration and a description for each span.

use std::fmt;

use jiff::Timestamp;

use super::node::{Kind, Node, Run, State, Tree};
use crate::events::row::{Row, RunRow, Side, SpanRow, ToolRow};
use crate::events::show::{Millis, Printable};

const BAR_CELLS: usize = 24;

/// Draws a run. The bars come first, so that no name needs padding or cutting.
#[derive(Clone, Copy, Debug)]
pub struct Waterfall<'a> {
    run: &'a Run,
    extent_us: Option<(u64, u64)>,
    colour: bool,
}

impl Run {
    /// The run as `Display` draws it, with or without ANSI colours.
    pub fn waterfall(&self, colour: bool) -> Waterfall<'_> {
        Waterfall {
            run: self,
            extent_us: self.extent_us(),
            colour,
        }
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runs
            .iter()
            .enumerate()
            .try_for_each(|(index, run)| write!(f, "{}{run}", if index > 0 { "\n" } else { "" }))
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.waterfall(false).fmt(f)
    }
}

impl fmt::Display for Waterfall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut heading = match &self.run.id {
            Some(id) => format!("run {id}"),
            None => "calls outside any run".to_owned(),
        };
        if let Some(tenant) = self.run.roots.iter().find_map(|root| root.row.tenant()) {
            heading += &format!("  tenant {tenant}");
        }
        let start = self.extent_us.and_then(|(start, _)| start.try_into().ok());
        if let Some(Ok(start)) = start.map(Timestamp::from_microsecond) {
            heading += &format!("  {start:.0}");
        }
        self.paint(f, "1", &heading)?;
        writeln!(f)?;
        let mut roots = self.run.roots.iter();
        roots.try_for_each(|root| self.draw(f, root, "", ""))
    }
}

impl Waterfall<'_> {
    fn draw(
        &self,
        f: &mut fmt::Formatter<'_>,
        node: &Node,
        branch: &str,
        indent: &str,
    ) -> fmt::Result {
        let colour = match node.kind {
            _ if node.state != State::Ended => "33",
            _ if node.failure().is_some() => "31",
            Kind::Run | Kind::Turn | Kind::Wait => "34",
            Kind::ModelCall => "35",
            Kind::ToolCall => "32",
            Kind::Served => "36",
        };
        self.paint(f, colour, &self.bar(node))?;
        let duration = match (node.latency_ms, node.state) {
            (Some(ms), State::Ended) => Millis(ms).to_string(),
            (Some(ms), _) if ms > 0.0 => format!(">{}", Millis(ms)),
            _ => "?".to_owned(),
        };
        write!(f, " {duration:>9}  {branch}{}", Printable(&node.title()))?;
        for (style, text) in [("2", node.details()), (colour, node.trouble())] {
            if !text.is_empty() {
                f.write_str("  ")?;
                self.paint(f, style, &text)?;
            }
        }
        writeln!(f)?;

        for (index, child) in node.children.iter().enumerate() {
            let last = index + 1 == node.children.len();
            let (branch, below) = if last {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            self.draw(
                f,
                child,
                &[indent, branch].concat(),
                &[indent, below].concat(),
            )?;
        }
        Ok(())
    }

    fn bar(&self, node: &Node) -> String {
        let cells = self.extent_us.zip(node.start_us.zip(node.end_us()));
        let cells = cells.map_or(0..0, |((first, last), (start, end))| {
            let share = |us: u64| us.saturating_sub(first) as f64 / (last - first).max(1) as f64;
            let cell = |us| (share(us) * BAR_CELLS as f64).round() as usize;
            let start = cell(start).min(BAR_CELLS - 1);
            start..cell(end).max(start + 1)
        });
        let filled = if node.state == State::Ended {
            '█'
        } else {
            '░'
        };
        (0..BAR_CELLS)
            .map(|cell| if cells.contains(&cell) { filled } else { ' ' })
            .collect()
    }

    fn paint(&self, f: &mut fmt::Formatter<'_>, style: &str, text: &str) -> fmt::Result {
        if self.colour {
            write!(f, "\x1b[{style}m{}\x1b[0m", Printable(text))
        } else {
            write!(f, "{}", Printable(text))
        }
    }
}

/// The words of a span's line in a waterfall. They hold users' text, unescaped.
impl Node {
    /// Which span it is, such as `agent.turn 2` or `tool.Read → files`.
    pub fn title(&self) -> String {
        let which = match (&self.row, self.kind) {
            (Row::Run(row), _) => row.agent.as_deref().map(str::to_owned),
            (row, Kind::Turn) => row.turn().map(|turn| turn.to_string()),
            (Row::Span(row), Kind::ModelCall) => row.model.as_deref().map(str::to_owned),
            (row, Kind::Served) if row.side() == Some(Side::Proxy) => Some("(proxy)".into()),
            (_, Kind::Served) => Some("(server)".into()),
            _ => None,
        };
        let server = self.row.server().filter(|_| self.kind != Kind::Served);
        let server = server.map(|server| format!("→ {server}"));
        join([Some(self.name()), which, server], " ")
    }

    /// What else is known of it: the goal and evaluation, tokens, or a label and attempt.
    pub fn details(&self) -> String {
        match (&self.row, self.kind) {
            (Row::Run(row), _) => run_details(row),
            (Row::Span(row), Kind::ModelCall) => model_details(row),
            (row, Kind::ToolCall) => {
                let attempt = row.attempt().filter(|&attempt| attempt > 1);
                let verified = matches!(row, Row::Tool(row) if row.verified == Some(true));
                let parts = [
                    row.label().map(str::to_owned),
                    attempt.map(|attempt| format!("attempt {attempt}")),
                    verified.then(|| "verified".into()),
                ];
                join(parts, ", ")
            }
            _ => String::new(),
        }
    }

    /// What went wrong with it; empty if it ended well.
    pub fn trouble(&self) -> String {
        let end = match (self.state, self.kind) {
            (State::Open, Kind::Run) => Some("never ended".into()),
            (State::Open, _) => Some("in flight".into()),
            (State::StandIn, _) => Some("in flight, known only from its server".into()),
            (State::Ended, _) => self.failure().map(|how| match self.row.error_type() {
                // These types say no more than the channel and the flags below.
                Some(kind) if ![how, "tool_error", "refused"].contains(&kind) => {
                    format!("✗ {how} ({kind})")
                }
                _ => format!("✗ {how}"),
            }),
        };
        let flag = |words: &str, is_set: fn(&ToolRow<'_>) -> bool| {
            let set = matches!(&self.row, Row::Tool(row) if is_set(row));
            set.then(|| words.to_owned())
        };
        let parts = [
            end,
            flag("refused", |row| row.refused == Some(true)),
            flag("retries exhausted", |row| {
                row.retries_exhausted == Some(true)
            }),
            flag("verification failed", |row| row.verified == Some(false)),
        ];
        join(parts, ", ")
    }
}

fn run_details(row: &RunRow<'_>) -> String {
    let evaluation = [
        row.eval_name.as_deref().map(str::to_owned),
        row.eval_score.map(|score| score.to_string()),
        row.eval_verdict.as_deref().map(str::to_owned),
    ];
    let evaluation = join(evaluation, " ");
    let parts = [
        row.goal.as_deref().map(|goal| format!("\"{goal}\"")),
        (!evaluation.is_empty()).then(|| format!("evaluation {evaluation}")),
    ];
    join(parts, ", ")
}

fn model_details(row: &SpanRow<'_>) -> String {
    let cached = row.cached_tokens.filter(|&tokens| tokens > 0);
    let is_limit = |reason: &&str| ["length", "max_tokens", "MAX_TOKENS"].contains(reason);
    let limit = row.finish_reason.as_deref().filter(is_limit);
    let parts = [
        row.purpose.as_deref().map(str::to_owned),
        row.input_tokens.map(|tokens| format!("{tokens} tokens in")),
        cached.map(|tokens| format!("{tokens} of them cached")),
        row.output_tokens.map(|tokens| format!("{tokens} out")),
        row.first_chunk_ms
            .map(|ms| format!("first chunk {}", Millis(ms))),
        limit.map(|_| "cut off at its token limit".to_owned()),
    ];
    join(parts, ", ")
}

fn join<const N: usize>(parts: [Option<String>; N], separator: &str) -> String {
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    parts.join(separator)
}
