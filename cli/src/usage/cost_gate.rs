//! `turnscope cost-gate`: the token and cost gate, which reads usage.json and nothing else.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use turnscope::events::Printable;

use super::document::{Document, UsageSums};
use crate::money::Cost;
use crate::output::count;
use crate::verdict::{Judgement, VerdictArgs};

/// Fail a CI job when the model calls took too many tokens or too much money
///
/// Exits 1 above a cap, and 2 when a price or a call's usage is unknown.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("cap").required(true).multiple(true))]
#[command(after_help = "Examples:
  turnscope cost-gate usage.json --cost-cap 0.50
  turnscope cost-gate --token-cap 200000 --per-run")]
pub(crate) struct CostGateArgs {
    /// What `turnscope usage` wrote; - is standard input
    #[arg(default_value = "usage.json")]
    file: PathBuf,

    /// The highest cost that passes, in the currency of the prices
    #[arg(long, value_name = "AMOUNT", group = "cap", value_parser = parse_amount)]
    cost_cap: Option<f64>,

    /// The most input and output tokens that pass
    #[arg(long, value_name = "N", group = "cap")]
    token_cap: Option<u64>,

    /// Hold each run, with its sub-agents, to the caps, instead of the total
    #[arg(long)]
    per_run: bool,

    /// Take all model calls that ended in an error without their usage as free, not only refused ones
    #[arg(long)]
    ignore_failed_calls: bool,

    #[command(flatten)]
    verdict: VerdictArgs,
}

fn parse_amount(text: &str) -> Result<f64, &'static str> {
    let amount = text.parse().ok();
    amount
        .filter(|amount| (0.0..f64::INFINITY).contains(amount))
        .ok_or("write an amount like 0.50, with no currency")
}

#[derive(Default, Serialize)]
struct CostFigures {
    total_tokens: Option<u64>,
    token_cap: Option<u64>,
    cost: Option<f64>,
    cost_cap: Option<f64>,
    currency: Option<String>,
    prices: Option<String>,
}

pub(crate) fn cost_gate(args: &CostGateArgs) -> Result<ExitCode> {
    let mut judgement = Judgement::<CostFigures>::new("Cost gate");
    judgement.figures.token_cap = args.token_cap;
    judgement.figures.cost_cap = args.cost_cap;
    match Document::load(&args.file) {
        Ok(document) => judge(args, &document, &mut judgement),
        Err(error) => judgement.gaps.push(format!("{error:#}")),
    }
    judgement.announce(&args.verdict)
}

fn judge(args: &CostGateArgs, document: &Document, judgement: &mut Judgement<CostFigures>) {
    let total = &document.total;
    let is_known = total.model_calls > 0 && unexcused(args, total) == 0;
    let total_tokens = is_known.then_some(total.total_tokens);
    let cost = total.least_cost().filter(|_| is_known);
    judgement.figures.total_tokens = total_tokens;
    judgement.figures.cost = cost;
    judgement.figures.currency.clone_from(&document.currency);
    let cost = cost.map_or("unknown".into(), |cost| document.money(cost));
    let total_tokens = total_tokens.map_or("unknown".into(), |tokens| tokens.to_string());
    let calls = count(total.model_calls, "model call");
    judgement
        .lines
        .push(format!("total_tokens={total_tokens} cost={cost} ({calls})"));
    judgement.figures.prices.clone_from(&document.prices);
    let source = document
        .prices
        .as_deref()
        .filter(|_| total.least_cost().is_some());
    judgement
        .lines
        .extend(source.map(|source| format!("prices: {}", Printable(source))));
    let gaps = gaps(args, document);
    judgement.gaps = gaps.iter().map(|gap| Printable(gap).to_string()).collect();

    let mut runs: BTreeMap<String, UsageSums> = BTreeMap::new();
    for run in document.runs.iter().filter(|_| args.per_run) {
        let name = run
            .root_run_id
            .as_deref()
            .map(|id| format!("run {}", Printable(id)));
        let name = name.unwrap_or_else(|| "the calls outside any run".into());
        runs.entry(name).or_default().add(&run.usage);
    }
    if runs.is_empty() {
        runs.entry("the model calls".into())
            .or_default()
            .add(&document.total);
    }
    for (name, usage) in runs {
        let tokens = usage.total_tokens;
        if let Some(cap) = args.token_cap.filter(|&cap| tokens > cap) {
            judgement.failures.push(format!(
                "{name} took {tokens} tokens, above the cap of {cap}"
            ));
        }
        if let Some((cost, cap)) = usage.least_cost().map(Cost::rounded).zip(args.cost_cap)
            && cost > cap
        {
            let cost = document.money(cost);
            judgement
                .failures
                .push(format!("{name} cost {cost}, above the cap of {cap}"));
        }
    }
}

/// How many calls without usage are not taken as free.
fn unexcused(args: &CostGateArgs, total: &UsageSums) -> u64 {
    let excused = u64::from(args.ignore_failed_calls) * total.failed_calls_without_usage;
    total.calls_without_usage.saturating_sub(excused)
}

/// Why the figures cannot be trusted.
fn gaps(args: &CostGateArgs, document: &Document) -> Vec<String> {
    let (total, mut gaps) = (&document.total, document.gaps.clone());
    if total.model_calls == 0 {
        return [gaps, vec!["no model call was recorded".into()]].concat();
    }
    let unknown = unexcused(args, total);
    if unknown > 0 {
        let hint = match total.failed_calls_without_usage {
            failed if failed == 0 || args.ignore_failed_calls => {
                "; a stream has it only at its end, and Chat Completions only with `include_usage`"
                    .into()
            }
            failed => format!("; --ignore-failed-calls takes the {failed} that failed as free"),
        };
        gaps.push(format!(
            "{} gave no usage{hint}",
            count(unknown, "model call")
        ));
    }
    // The first release wrote impossible usage into the file with no gap.
    let is_impossible = |usage: &UsageSums| {
        let answered = usage.model_calls
            > usage
                .calls_without_usage
                .saturating_add(usage.refused_calls);
        let through_cache = usage.cached_tokens.saturating_add(usage.cache_write_tokens);
        through_cache > usage.input_tokens || (answered && usage.total_tokens == 0)
    };
    if gaps.is_empty() && document.runs.iter().any(|run| is_impossible(&run.usage)) {
        gaps.push("a run has no tokens, or more cached tokens than input tokens".into());
    }
    if args.cost_cap.is_some() {
        let lacks_cost = total.least_cost().is_none()
            || (args.per_run
                && document
                    .runs
                    .iter()
                    .any(|run| run.usage.least_cost().is_none()));
        gaps.extend(document.missing_prices.iter().cloned());
        if lacks_cost && document.missing_prices.is_empty() {
            gaps.push("the cost is unknown: give `turnscope usage` your --prices".into());
        }
    }
    gaps
}
