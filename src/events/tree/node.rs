//! Runs as trees of spans.

use crate::events::row::{EvalRow, Row, Side};

/// The runs of an events file. `Display` draws each as a waterfall.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tree {
    /// The runs, in the order in which they started. A sub-agent's run is a node of its parent's.
    pub runs: Vec<Run>,
}

impl Tree {
    /// Every node, each before its children.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.runs.iter().flat_map(Run::nodes)
    }
}

/// The spans that share a run id. `Display` draws them as a waterfall.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Run {
    /// The run id; none for the calls that were made outside any run.
    pub id: Option<String>,
    /// The spans with no parent among the rows, earliest first. That is one [`Kind::Run`] for each
    /// writer of the run or, where the file has no run rows, the calls themselves.
    pub roots: Vec<Node>,
}

impl Run {
    /// Every node, each before its children.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.roots.iter().flat_map(Node::nodes)
    }

    /// The first start and the last end, in microseconds since 1970, if any row has a time.
    pub fn extent_us(&self) -> Option<(u64, u64)> {
        let start = self.nodes().filter_map(|node| node.start_us).min()?;
        Some((start, self.nodes().filter_map(Node::end_us).max()?))
    }
}

/// What a span stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// An agent's run, or one writer's part of it.
    Run,
    /// A turn.
    Turn,
    /// A call to a model.
    ModelCall,
    /// A wait for a person or a rate limit.
    Wait,
    /// A tool call, as its outermost side saw it. Each call is one such node.
    ToolCall,
    /// The same call as a proxy or server saw it: a child of the side before.
    Served,
}

/// How much the rows say about a span's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It ended.
    Ended,
    /// It has started, and no row says that it ended.
    Open,
    /// It is open, and its writer is known to be alive. The rows alone never say so.
    Running,
    /// A caller's span that has no row, and is known only from its server's. Its row is made up
    /// from the server's, with the caller's span id and the enclosing node as parent.
    StandIn,
}

/// One span.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// What it stands for.
    pub kind: Kind,
    /// Whether it ended.
    pub state: State,
    /// Its latest row, with the original ids. A tool call that has not ended has a [`Row::Span`].
    pub row: Row<'static>,
    /// Its start in microseconds since 1970, if its row has a time.
    pub start_us: Option<u64>,
    /// Its duration. If it did not end, the time up to the last that is known of its run.
    pub latency_ms: Option<f64>,
    /// A run's evaluations, earliest first. One that was added later is on the same node.
    pub evaluations: Vec<EvalRow<'static>>,
    /// The spans within it, earliest first.
    pub children: Vec<Node>,
}

impl Node {
    /// This node and all within it, each before its children.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let node = stack.pop()?;
            stack.extend(node.children.iter().rev());
            Some(node)
        })
    }

    /// The span's name, such as `agent.turn`, `tool.Read` or, on a server, `tools/call Read`.
    pub fn name(&self) -> String {
        let tool = self.row.tool().unwrap_or("unknown");
        match self.kind {
            Kind::Run => "agent.run".into(),
            Kind::Turn => "agent.turn".into(),
            Kind::ModelCall => "agent.model_call".into(),
            Kind::Wait => "agent.wait".into(),
            _ if self.row.side() > Some(Side::Client) => format!("tools/call {tool}"),
            Kind::ToolCall | Kind::Served => format!("tool.{tool}"),
        }
    }

    /// Its start plus its duration.
    pub fn end_us(&self) -> Option<u64> {
        let duration_us = (self.latency_ms.unwrap_or(0.0) * 1e3).round() as u64;
        Some(self.start_us?.saturating_add(duration_us))
    }

    /// How it failed, if it did: a tool call's `error_channel`, or another span's `outcome`.
    pub fn failure(&self) -> Option<&str> {
        let outcome = match &self.row {
            Row::Tool(row) if row.ok == Some(false) => {
                return Some(row.error_channel.as_deref().unwrap_or("error"));
            }
            Row::Run(row) => row.outcome.as_deref(),
            Row::Span(row) => row.outcome.as_deref(),
            _ => None,
        };
        outcome.filter(|&outcome| outcome != "ok")
    }
}
