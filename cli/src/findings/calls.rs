//! The calls that a finding may join, and how it names them.

use foldhash::HashMap;
use turnscope::events::{Kind, Node, Row, Run, SpanRow, ToolRow};

use crate::output::some_of;

/// The calls of one run in one trace, each list in order of start. A sub-agent has a thread of its
/// own, and so has each caller that brings its own trace through a shared proxy.
#[derive(Default)]
pub(super) struct Thread<'a> {
    pub(super) tool_calls: Vec<&'a Node>,
    pub(super) model_calls: Vec<&'a Node>,
    pub(super) waits: Vec<&'a Node>,
}

impl<'a> Thread<'a> {
    pub(super) fn all_in(run: &'a Run) -> Vec<Self> {
        let mut nodes: Vec<&Node> = run.nodes().collect();
        nodes.sort_by_key(|node| node.start_us);
        let (mut threads, mut positions) = (Vec::<Self>::new(), HashMap::default());
        for node in nodes {
            let id = (node.row.run_id(), node.row.trace_id());
            let position = *positions.entry(id).or_insert_with(|| {
                threads.push(Self::default());
                threads.len() - 1
            });
            match node.kind {
                Kind::ToolCall => threads[position].tool_calls.push(node),
                Kind::ModelCall => threads[position].model_calls.push(node),
                Kind::Wait => threads[position].waits.push(node),
                _ => {}
            }
        }
        threads
    }

    pub(super) fn spans(&self) -> impl Iterator<Item = &'a Node> {
        let lists = [&self.tool_calls, &self.model_calls, &self.waits];
        lists.into_iter().flatten().copied()
    }

    /// The tool calls that the model asked for, without the harness's retries of them.
    pub(super) fn first_attempts(&self) -> Vec<&'a Node> {
        let is_first = |call: &&Node| call.row.attempt().is_none_or(|attempt| attempt <= 1);
        self.tool_calls.iter().copied().filter(is_first).collect()
    }

    /// The model calls that gave their input tokens, in one list for each model.
    pub(super) fn answers_by_model(&self) -> Vec<Vec<Answer<'a>>> {
        let answer = |(position, &node): (usize, &&'a Node)| {
            let row = span_row(node)?;
            Some(Answer {
                node,
                row,
                position,
                input_tokens: row.input_tokens.filter(|&tokens| tokens > 0)?,
            })
        };
        let answers = self.model_calls.iter().enumerate().filter_map(answer);
        group_by(answers, |answer| answer.row.model.as_deref())
    }
}

/// A model call with usage.
#[derive(Clone, Copy)]
pub(super) struct Answer<'a> {
    pub(super) node: &'a Node,
    pub(super) row: &'a SpanRow<'static>,
    /// Its place among all the thread's model calls.
    pub(super) position: usize,
    pub(super) input_tokens: u64,
}

/// The items that share a key, in the order in which the keys first occur.
pub(super) fn group_by<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut groups, mut positions) = (Vec::<Vec<T>>::new(), HashMap::default());
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// The row of a tool call that ended.
pub(super) fn tool_row(call: &Node) -> Option<&ToolRow<'static>> {
    match &call.row {
        Row::Tool(row) => Some(row),
        _ => None,
    }
}

/// The row of a model call or a wait.
pub(super) fn span_row(span: &Node) -> Option<&SpanRow<'static>> {
    match &span.row {
        Row::Span(row) => Some(row),
        _ => None,
    }
}

/// The size of a tool's result. A server may give it as content, as structured content, or as both.
pub(super) fn result_bytes(call: &Node) -> Option<u64> {
    tool_row(call).and_then(|row| row.bytes_out.max(row.structured_bytes))
}

/// The tool, with its label if the harness gave one.
pub(super) fn named(call: &Node) -> String {
    let tool = call.row.tool().unwrap_or("unknown");
    call.row
        .label()
        .map_or(tool.into(), |label| format!("{tool} {label}"))
}

/// `lead` and then "in turn 2" or "in turns 2, 3"; nothing if the calls have no turns.
pub(super) fn in_turns(lead: &str, calls: &[&Node]) -> String {
    let mut turns: Vec<u32> = calls.iter().filter_map(|call| call.row.turn()).collect();
    turns.sort_unstable();
    turns.dedup();
    match turns[..] {
        [] => String::new(),
        [turn] => format!("{lead}in turn {turn}"),
        _ => format!("{lead}in turns {}", some_of(&turns, turns.len())),
    }
}

/// The start and end of a span, in microseconds.
pub(super) fn extent_us(span: &Node) -> Option<(u64, u64)> {
    span.start_us.zip(span.end_us())
}

/// How many microseconds at least one of `extents` covers.
pub(super) fn covered_us(extents: impl IntoIterator<Item = (u64, u64)>) -> u64 {
    let mut extents: Vec<(u64, u64)> = extents.into_iter().collect();
    extents.sort_unstable();
    let (mut covered, mut reached) = (0, 0);
    for (start, end) in extents {
        covered += end.saturating_sub(start.max(reached));
        reached = reached.max(end);
    }
    covered
}
