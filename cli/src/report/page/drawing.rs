//! What the page draws of an open run: its spans, and its tokens by turn. `data.js` has the same type.

use std::collections::BTreeMap;

use serde::Serialize;
use turnscope::events::{Kind, Node, Run, State};

use crate::amount::Amount;
use crate::money::{ModelTotals, Prices};
use crate::output::round;
use crate::spans::{cost_note, own_usage};

#[derive(Serialize)]
pub(super) struct Drawing {
    /// In the order of [`Run::nodes`].
    spans: Vec<Span>,
    turns: Vec<Turn>,
}

/// Depth, style, start and length in milliseconds, duration as text, title, details and trouble.
#[derive(Serialize)]
struct Span(
    usize,
    &'static str,
    Option<f64>,
    f64,
    String,
    String,
    String,
    String,
);

/// The turn, its cached input, other input and output tokens, and their sum and cost as text.
#[derive(Serialize)]
struct Turn(Option<u32>, u64, u64, u64, String, String);

struct Builder<'a> {
    prices: &'a Prices,
    run_id: Option<&'a str>,
    first_us: u64,
    spans: Vec<Span>,
    /// Each turn's model calls, and whether one of them has not ended.
    turns: BTreeMap<Option<u32>, (ModelTotals, bool)>,
}

impl Drawing {
    pub(super) fn new(run: &Run, prices: &Prices) -> Self {
        let mut builder = Builder {
            prices,
            run_id: run.id.as_deref(),
            first_us: run.extent_us().map_or(0, |(first, _)| first),
            spans: Vec::new(),
            turns: BTreeMap::new(),
        };
        builder.add(&run.roots, 0, None);
        let turns = builder
            .turns
            .into_iter()
            .filter(|(_, (models, _))| models.calls > 0);
        let turns = turns.map(|(turn, (models, is_partial))| {
            let tokens = &models.tokens;
            let cached = tokens.cached.min(tokens.input);
            let cost = Amount::cost(&models, is_partial, prices);
            let cost = cost.value.map(|_| cost.text).unwrap_or_default();
            let sum = Amount::tokens(&models, is_partial).text;
            Turn(
                turn,
                cached,
                tokens.input - cached,
                tokens.output,
                sum,
                cost,
            )
        });
        Self {
            spans: builder.spans,
            turns: turns.collect(),
        }
    }
}

impl Builder<'_> {
    /// A sub-agent's tokens go to `outer_turn`: the turn of the run that it works for.
    fn add(&mut self, nodes: &[Node], depth: usize, outer_turn: Option<u32>) {
        for node in nodes {
            let own_turn = node.row.turn().filter(|_| node.row.run_id() == self.run_id);
            let turn = own_turn.or(outer_turn);
            if node.kind == Kind::ModelCall {
                let (models, is_partial) = self.turns.entry(turn).or_default();
                models.add(&own_usage(node, self.prices));
                *is_partial |= node.state != State::Ended;
            }
            self.spans.push(self.span(node, depth));
            self.add(&node.children, depth + 1, turn);
        }
    }

    fn span(&self, node: &Node, depth: usize) -> Span {
        let style = match (node.state, node.kind) {
            (State::Running, _) => "running",
            (State::Open | State::StandIn, _) => "open",
            _ if node.failure().is_some() => "failed",
            (_, Kind::ModelCall) => "model",
            (_, Kind::ToolCall) => "tool",
            (_, Kind::Served) => "served",
            (_, Kind::Wait) => "wait",
            _ => "frame",
        };
        let start = node.start_us.map(|us| (us - self.first_us) as f64 / 1e3);
        let length = round(node.latency_ms.unwrap_or(0.0), 3);
        let duration = Amount::time(node.latency_ms, node.state != State::Ended).text;
        let details = [Some(node.details()), cost_note(node, self.prices)];
        let details: Vec<String> = details
            .into_iter()
            .flatten()
            .filter(|part| !part.is_empty())
            .collect();
        Span(
            depth,
            style,
            start,
            length,
            duration,
            node.title(),
            details.join(", "),
            node.trouble(),
        )
    }
}
