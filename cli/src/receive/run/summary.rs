//! The line that `turnscope run` ends with.

use anyhow::{Context, Result};
use turnscope::events::Kind;
use turnscope::receive::Totals;

use super::rows::Rows;
use crate::findings::findings;
use crate::money::Prices;
use crate::output::count;
use crate::read::Inputs;
use crate::runs::{Picked, each_tree};

/// A run's tree is built to find its findings, and past this that would hold up the exit.
const MAX_BYTES_READ: u64 = 16 << 20;

/// From the rows where they can be read back, and otherwise from what was received.
pub(super) fn line(run_id: &str, rows: Option<&Rows>, totals: &Totals, prices: &Prices) -> String {
    let read_back = |inputs: &Inputs, picked: &Picked| describe(inputs, picked, prices);
    let from_rows = rows.and_then(|rows| {
        rows.with_run(run_id, Some(prices), MAX_BYTES_READ, read_back)
            .ok()
    });
    from_rows.unwrap_or_else(|| format!("{}, {}", steps(totals), count(totals.tokens, "token")))
}

fn steps(totals: &Totals) -> String {
    let failed = match totals.failed_tool_calls {
        0 => String::new(),
        calls => format!(" ({calls} failed)"),
    };
    format!(
        "{}, {}, {}{failed}",
        count(totals.turns, "turn"),
        count(totals.model_calls, "model call"),
        count(totals.tool_calls, "tool call"),
    )
}

fn describe(inputs: &Inputs, picked: &Picked, prices: &Prices) -> Result<String> {
    let run = picked.infos().next().context("the run has no rows")?;
    let (mut turns, mut kinds) = (0, Vec::new());
    each_tree(inputs, picked, &picked.runs, |_, tree| {
        turns += tree.nodes().filter(|node| node.kind == Kind::Turn).count();
        let problems = findings(&tree, None)
            .into_iter()
            .filter(|finding| finding.kind.is_problem());
        kinds.extend(problems.map(|finding| finding.kind.to_string()));
        Ok(())
    })?;
    let counts = &run.counts;
    let steps = steps(&Totals {
        turns: turns as u64,
        model_calls: counts.models.calls,
        tool_calls: counts.calls,
        failed_tool_calls: counts.errors,
        ..Totals::default()
    });
    let tokens = match (counts.models.tokens.total(), counts.models.without_usage) {
        (0, _) => "unknown tokens".into(),
        (tokens, 0) => count(tokens, "token"),
        (tokens, _) => format!("≥ {}", count(tokens, "token")),
    };
    let found = count(kinds.len(), "finding");
    kinds.dedup();
    let kinds = if kinds.is_empty() {
        String::new()
    } else {
        format!(" ({})", kinds.join(", "))
    };
    Ok(format!(
        "{steps}, {tokens}, cost {}, {found}{kinds}",
        prices.show(run.cost()),
    ))
}
