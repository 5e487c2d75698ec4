//! The figures of each model.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;
use turnscope::events::Millis;

use super::group::By;
use crate::latencies::Latencies;
use crate::money::{Cost, ModelCall, ModelTotals, Prices};
use crate::output::round;
use crate::read::{Brief, What};
use crate::runs::{Name, Names};
use crate::table::Table;

/// One line of the table by model.
#[derive(Serialize)]
pub(super) struct ModelEntry {
    group: Option<String>,
    provider: Option<String>,
    /// The model that answered or, where none did, the one requested.
    model: Option<String>,
    calls: u64,
    errors: u64,
    refused_calls: u64,
    calls_without_usage: u64,
    total_ms: Option<f64>,
    p95_ms: Option<f64>,
    input_tokens: u64,
    cached_tokens: u64,
    cache_write_tokens: u64,
    output_tokens: u64,
    reasoning_tokens: u64,
    #[serde(flatten)]
    pub(super) cost: Cost,
}

/// The columns of the CSV, which are keys of the JSON.
const EXACT_FIGURES: [&str; 13] = [
    "calls",
    "errors",
    "refused_calls",
    "calls_without_usage",
    "total_ms",
    "p95_ms",
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cost",
    "least_cost",
];

#[derive(Default)]
struct Sums {
    totals: ModelTotals,
    errors: u64,
    latencies: Latencies,
}

pub(super) struct ModelTally<'a> {
    by: Option<By>,
    prices: &'a Prices,
    names: Names,
    /// By group, provider and model. Where the group is a sha, the run stands for it.
    sums: HashMap<[Option<Name>; 3], Sums>,
    /// A model call's row has no shas, so it takes those of its run's markers.
    run_shas: HashMap<Option<Name>, Name>,
}

impl<'a> ModelTally<'a> {
    pub(super) fn new(by: Option<By>, prices: &'a Prices) -> Self {
        Self {
            by,
            prices,
            names: Names::default(),
            sums: HashMap::default(),
            run_shas: HashMap::default(),
        }
    }

    fn is_by_sha(&self) -> bool {
        matches!(self.by, Some(By::PromptSha | By::ToolsSha))
    }

    /// Takes each model call once, and the run markers.
    pub(super) fn add(&mut self, row: &Brief<'_>) {
        let group = || self.by.and_then(|by| by.group(row));
        match row.what {
            What::ModelCall => {
                let call = ModelCall::of(row);
                let group = if self.is_by_sha() {
                    row.run_id
                } else {
                    group()
                };
                let key = [group, call.provider, call.model].map(|text| self.names.add(text));
                let sums = self.sums.entry(key).or_default();
                sums.totals
                    .add(&ModelTotals::of_call(&call, Some(self.prices)));
                sums.errors += u64::from(row.outcome.is_some_and(|outcome| outcome != "ok"));
                row.latency_ms
                    .into_iter()
                    .for_each(|ms| sums.latencies.add(ms));
            }
            What::RunStart | What::RunEnd if self.is_by_sha() => {
                let [run, sha] = [row.run_id, group()].map(|text| self.names.add(text));
                self.run_shas.extend(sha.map(|sha| (run, sha)));
            }
            _ => {}
        }
    }

    /// The entries by group, and within each the most called first.
    pub(super) fn finish(mut self) -> Vec<ModelEntry> {
        if self.is_by_sha() {
            for ([run, provider, model], more) in std::mem::take(&mut self.sums) {
                let sha = self.run_shas.get(&run).copied();
                let sums = self.sums.entry([sha, provider, model]).or_default();
                sums.totals.add(&more.totals);
                sums.errors += more.errors;
                sums.latencies.append(more.latencies);
            }
        }
        let entry = |(key, mut sums): ([Option<Name>; 3], Sums)| {
            let [group, provider, model] = key.map(|name| self.names.text(name).map(str::to_owned));
            let (totals, tokens) = (sums.totals, sums.totals.tokens);
            ModelEntry {
                group,
                provider,
                model,
                calls: totals.calls,
                errors: sums.errors,
                refused_calls: totals.refused,
                calls_without_usage: totals.without_usage,
                total_ms: sums.latencies.total_ms().map(|ms| round(ms, 3)),
                p95_ms: sums.latencies.quantile_ms(0.95).map(|ms| round(ms, 3)),
                input_tokens: tokens.input,
                cached_tokens: tokens.cached,
                cache_write_tokens: tokens.cache_write,
                output_tokens: tokens.output,
                reasoning_tokens: tokens.reasoning,
                cost: totals.cost(),
            }
        };
        let mut entries: Vec<ModelEntry> = self.sums.into_iter().map(entry).collect();
        entries.sort_by_cached_key(|entry| {
            (
                entry.group.clone(),
                Reverse(entry.calls),
                entry.model.clone(),
                entry.provider.clone(),
            )
        });
        entries
    }
}

fn table_of(
    entries: &[ModelEntry],
    group_by: Option<&str>,
    figures: &[&str],
    cells: impl Fn(&ModelEntry) -> Vec<String>,
) -> Table {
    let names: Vec<&str> = group_by.into_iter().chain(["provider", "model"]).collect();
    let mut table = Table::new(&names, figures);
    for entry in entries {
        let names = group_by
            .map(|_| &entry.group)
            .into_iter()
            .chain([&entry.provider, &entry.model]);
        let names = names.map(|name| name.clone().unwrap_or_default());
        table.rows.push(names.chain(cells(entry)).collect());
    }
    table
}

/// For people: units, and lower bounds marked.
pub(super) fn table(entries: &[ModelEntry], group_by: Option<&str>, prices: &Prices) -> Table {
    let figures = [
        "calls",
        "errors",
        "refused",
        "total time",
        "p95",
        "input",
        "cached",
        "output",
        "cost",
    ];
    table_of(entries, group_by, &figures, |entry| {
        let time = |ms: Option<f64>| ms.map(|ms| Millis(ms).to_string()).unwrap_or_default();
        let tokens = |count: u64| match (entry.calls_without_usage, count) {
            (0, _) => count.to_string(),
            (_, 0) if entry.input_tokens == 0 => "unknown".into(),
            _ => format!("≥ {count}"),
        };
        vec![
            entry.calls.to_string(),
            entry.errors.to_string(),
            entry.refused_calls.to_string(),
            time(entry.total_ms),
            time(entry.p95_ms),
            tokens(entry.input_tokens),
            tokens(entry.cached_tokens),
            tokens(entry.output_tokens),
            prices.show(entry.cost),
        ]
    })
}

/// For programs: bare numbers.
pub(super) fn exact_table(entries: &[ModelEntry], group_by: Option<&str>) -> Table {
    table_of(entries, group_by, &EXACT_FIGURES, |entry| {
        Table::numbers(entry, &EXACT_FIGURES)
    })
}
