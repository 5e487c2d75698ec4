//! From rows, in any order, to a tree.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};

use super::lineage::Lineage;
use super::node::{Kind, Node, Run, State, Tree};
use super::sides::CallSide;
use crate::events::read::{Damage, Reader};
use crate::events::row::{EvalRow, Row, SpanRow, Text};

/// A span nested deeper starts a new root, which bounds every recursion over a tree.
const MAX_DEPTH: usize = 200;

impl Tree {
    /// The tree of a whole file, or its first damaged line.
    pub fn parse(file: &[u8]) -> Result<Self, Damage> {
        let mut builder = TreeBuilder::default();
        let mut first_damage = None;
        // Reading from memory cannot fail.
        let _ = Reader::new("events", file).for_each(|row| match row {
            Ok(row) => builder.push(row),
            Err(damage) => _ = first_damage.get_or_insert(damage),
        });
        first_damage.map_or_else(|| Ok(builder.finish()), Err)
    }
}

/// Collects rows, in any order and from any number of files, into a [`Tree`].
#[derive(Debug, Default)]
pub struct TreeBuilder {
    nodes: Vec<Node>,
    by_span_id: HashMap<String, usize>,
    /// By run id.
    evaluations: HashMap<String, Vec<EvalRow<'static>>>,
}

impl TreeBuilder {
    /// Adds a row. A span's end replaces the notice of its start; alerts are ignored.
    pub fn push(&mut self, row: Row<'_>) {
        if let Row::Eval(evaluation) = row {
            let run_id = evaluation.run_id.as_deref().unwrap_or_default().to_owned();
            let of_run = self.evaluations.entry(run_id).or_default();
            return of_run.push(evaluation.into_owned());
        }
        let Some((kind, state)) = classify(&row) else {
            return;
        };
        let node = Node {
            kind,
            state,
            start_us: row.start_us(),
            latency_ms: row.latency_ms(),
            row: row.into_owned(),
            evaluations: Vec::new(),
            children: Vec::new(),
        };
        if let Some(id) = identity(&node) {
            match self.by_span_id.entry(id) {
                Entry::Vacant(entry) => _ = entry.insert(self.nodes.len()),
                Entry::Occupied(entry) => {
                    if state == State::Ended {
                        self.nodes[*entry.get()] = node;
                    }
                    return;
                }
            }
        }
        self.nodes.push(node);
    }

    /// The tree of all the rows.
    pub fn finish(mut self) -> Tree {
        self.attach_evaluations();
        let lineage = self.lineage();
        let mut parents = self.place(&lineage);
        let outermost = |(run, _): (&str, _)| (run.to_owned(), lineage.root(run).to_owned());
        let outermost_runs = lineage.sub_agents().map(outermost).collect();
        self.chain_sides(&mut parents);
        group_by_run(nest(self.nodes, &parents), &outermost_runs)
    }

    /// Gives a run's evaluations to the first of its nodes, a harness's before a proxy's.
    fn attach_evaluations(&mut self) {
        let mut runs: Vec<&mut Node> = self.nodes.iter_mut().collect();
        runs.retain(|node| node.kind == Kind::Run);
        runs.sort_by_key(|node| (node.row.server().is_some(), node.start_us));
        for node in runs {
            let Row::Run(row) = &node.row else { continue };
            let run_id = row.run_id.as_deref().unwrap_or_default();
            node.evaluations = match self.evaluations.get_mut(run_id) {
                Some(rows) => std::mem::take(rows),
                None => row.last_evaluation().into_iter().collect(),
            };
            node.evaluations.sort_by_key(|row| row.start_us);
            node.evaluations
                .dedup_by(|a, b| a.start_us.is_some() && a == b);
        }
    }

    fn lineage(&self) -> Lineage<&str> {
        let runs: HashSet<&str> = self
            .nodes
            .iter()
            .filter_map(|node| node.row.run_id())
            .collect();
        let links = self.nodes.iter().filter_map(|node| {
            let Row::Run(row) = &node.row else {
                return None;
            };
            let parent = *runs.get(row.parent_run_id.as_deref()?)?;
            Some((node.start_us, row.run_id.as_deref()?, parent))
        });
        Lineage::new(links.collect())
    }

    /// Each node's parent: by span id or, where that row is missing, by run and turn.
    fn place<'a>(&'a self, lineage: &Lineage<&'a str>) -> Vec<Option<usize>> {
        let mut runs = HashMap::new();
        let mut turns = HashMap::new();
        for (index, Node { kind, row, .. }) in self.nodes.iter().enumerate() {
            match (kind, row.run_id(), row.turn()) {
                (Kind::Run, Some(run), _) => {
                    runs.entry((run, None)).or_insert(index);
                    runs.entry((run, row.writer())).or_insert(index);
                }
                (Kind::Turn, Some(run), Some(turn)) => _ = turns.insert((run, turn), index),
                _ => {}
            }
        }
        let parent = |node: &'a Node| {
            let (row, is_run) = (&node.row, node.kind == Kind::Run);
            // The run to look in: a sub-agent's parent, or any other span's own.
            let home = row.run_id().and_then(|run| {
                if is_run {
                    lineage.parent(run)
                } else {
                    Some(run)
                }
            });
            let by_id = |id: Option<&str>| {
                let parent = *self.by_span_id.get(id?)?;
                let run = self.nodes[parent].row.run_id();
                // A span id says where in its parent a run is, but not whose child it is.
                (!is_run || run == home.or(row.run_id())).then_some(parent)
            };
            let by_position = || {
                let (run, turn) = (home?, row.turn().filter(|_| node.kind != Kind::Turn));
                turn.and_then(|turn| turns.get(&(run, turn)))
                    .or_else(|| runs.get(&(run, row.writer())))
                    .or_else(|| runs.get(&(run, None)))
                    .copied()
            };
            by_id(row.ancestor_span_id())
                .or_else(|| by_id(row.parent_span_id()))
                .or_else(by_position)
        };
        self.nodes.iter().map(parent).collect()
    }

    /// Makes each side of a call the child of the side before it.
    fn chain_sides(&mut self, parents: &mut Vec<Option<usize>>) {
        let nodes = &self.nodes;
        let call = |&index: &usize| CallSide::of(&nodes[index].row).map(|side| side.call_id);
        let mut sides: Vec<usize> = (0..nodes.len()).filter(|i| call(i).is_some()).collect();
        sides.sort_by_key(|index| {
            let Node { row, start_us, .. } = &nodes[*index];
            CallSide::of(row).map(|side| (side.call_id, side.rank(*start_us)))
        });

        let mut served = Vec::new();
        let mut stand_ins = Vec::new();
        for sides in sides.chunk_by(|a, b| call(a) == call(b)) {
            let first = sides[0];
            // With no trace of the caller's run either, its rows are simply in another file.
            if let Some(parent) = parents[first].filter(|_| has_caller(&nodes[first].row)) {
                parents[first] = Some(parents.len());
                parents.push(Some(parent));
                stand_ins.push(stand_in(&nodes[first], &nodes[parent]));
                served.push(first);
            }
            for pair in sides.windows(2) {
                parents[pair[1]] = Some(pair[0]);
                served.push(pair[1]);
            }
        }
        for index in served {
            self.nodes[index].kind = Kind::Served;
        }
        self.nodes.append(&mut stand_ins);
    }
}

fn classify(row: &Row<'_>) -> Option<(Kind, State)> {
    let (kind, event) = match row {
        Row::Tool(_) => return Some((Kind::ToolCall, State::Ended)),
        Row::Run(row) => (Kind::Run, &row.event),
        Row::Span(row) => match row.kind.as_deref()? {
            "turn" => (Kind::Turn, &row.event),
            "model_call" => (Kind::ModelCall, &row.event),
            "wait" => (Kind::Wait, &row.event),
            "tool" => (Kind::ToolCall, &row.event),
            _ => return None,
        },
        Row::Eval(_) | Row::Alert(_) => return None,
    };
    match event.as_deref()? {
        "end" => Some((kind, State::Ended)),
        "start" | "open" => Some((kind, State::Open)),
        _ => None,
    }
}

/// What the rows of one span have in common.
fn identity(Node { kind, row, .. }: &Node) -> Option<String> {
    match (kind, row.span_id()) {
        // Another writer's `span_id` may be that of a span around many calls.
        (Kind::ToolCall, _) if CallSide::of(row).is_none() => None,
        (_, Some(id)) => Some(id.to_owned()),
        (Kind::Run, None) => Some(format!("{:?}", (row.run_id(), row.writer()))),
        _ => None,
    }
}

/// Whether a side nearer the agent gave the call its id.
fn has_caller(row: &Row<'_>) -> bool {
    row.span_id().is_some() && CallSide::of(row).is_some_and(|side| !side.is_outermost())
}

fn stand_in(served: &Node, parent: &Node) -> Node {
    fn text(text: Option<&str>) -> Option<Text<'static>> {
        text.map(|text| text.to_owned().into())
    }
    let row = SpanRow {
        event: Some("open".into()),
        kind: Some("tool".into()),
        side: Some("client".into()),
        turn: served.row.turn(),
        attempt: served.row.attempt(),
        tool: text(served.row.tool()),
        server: text(served.row.server()),
        call_id: text(served.row.call_id()),
        run_id: text(served.row.run_id()),
        start_us: served.start_us,
        trace_id: text(served.row.trace_id()),
        span_id: text(served.row.call_id()),
        sampled: served.row.sampled(),
        parent_span_id: text(parent.row.span_id()),
        ancestor_span_id: text(parent.row.span_id()),
        service: text(parent.row.service()),
        writer: text(parent.row.writer()),
        tenant: text(parent.row.tenant()),
        ..SpanRow::default()
    };
    Node {
        kind: Kind::ToolCall,
        state: State::StandIn,
        row: Row::Span(row),
        start_us: served.start_us,
        latency_ms: None,
        evaluations: Vec::new(),
        children: Vec::new(),
    }
}

/// Moves each node into its parent, and returns the roots.
fn nest(nodes: Vec<Node>, parents: &[Option<usize>]) -> Vec<Node> {
    let mut children = vec![Vec::new(); nodes.len()];
    for (child, parent) in parents.iter().enumerate() {
        if let Some(parent) = *parent {
            children[parent].push(child);
        }
    }
    // Each node with its parent and depth, parents first. Nodes are too large to recurse over.
    let (mut order, mut is_placed) = (Vec::new(), vec![false; nodes.len()]);
    let orphans = (0..nodes.len()).filter(|&index| parents[index].is_none());
    // The second sweep picks up what no root reached: a cycle of ids.
    for root in orphans.chain(0..nodes.len()) {
        let mut queue = VecDeque::from([(root, None, 1)]);
        while let Some((index, parent, depth)) = queue.pop_front() {
            if !std::mem::replace(&mut is_placed[index], true) {
                order.push((index, parent));
                let (parent, depth) = if depth < MAX_DEPTH {
                    (Some(index), depth + 1)
                } else {
                    (None, 1)
                };
                queue.extend(children[index].iter().map(|&child| (child, parent, depth)));
            }
        }
    }
    // Siblings arrive last first.
    let sort = |siblings: &mut [Node]| {
        siblings.reverse();
        siblings.sort_by_key(|node| node.start_us);
    };
    let mut slots: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut roots = Vec::new();
    for (index, parent) in order.into_iter().rev() {
        let Some(mut node) = slots[index].take() else {
            continue;
        };
        sort(&mut node.children);
        let parent = parent.and_then(|parent| slots[parent].as_mut());
        parent
            .map_or(&mut roots, |parent| &mut parent.children)
            .push(node);
    }
    sort(&mut roots);
    roots
}

/// `outermost_runs` keeps a sub-agent with its run where the rows between them are missing.
fn group_by_run(roots: Vec<Node>, outermost_runs: &HashMap<String, String>) -> Tree {
    let mut runs: Vec<Run> = Vec::new();
    let mut positions = HashMap::new();
    for root in roots {
        let id = root
            .row
            .run_id()
            .map(|id| outermost_runs.get(id).map_or(id, |id| id).to_owned());
        let position = *positions.entry(id.clone()).or_insert(runs.len());
        match runs.get_mut(position) {
            Some(run) => run.roots.push(root),
            None => runs.push(Run {
                id,
                roots: vec![root],
            }),
        }
    }
    for run in &mut runs {
        if let Some((_, last_us)) = run.extent_us() {
            extend_unfinished(&mut run.roots, last_us);
        }
    }
    Tree { runs }
}

fn extend_unfinished(nodes: &mut [Node], last_us: u64) {
    for node in nodes {
        if node.state != State::Ended {
            node.latency_ms = node.start_us.map(|start| (last_us - start) as f64 / 1e3);
        }
        extend_unfinished(&mut node.children, last_us);
    }
}
