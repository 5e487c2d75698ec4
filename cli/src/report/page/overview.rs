//! What the page opens with: how the runs went, and what they cover.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use turnscope::events::Millis;

use super::charts::ToolTotals;
use super::run::UNNAMED;
use super::sources::Sources;
use crate::money::Cost;
use crate::output::{self, count, round, some_of, thousands};
use crate::report::figures::Report;
use crate::runs::{Picked, RunInfo};

const MAX_SCORES: usize = 30;

pub(super) struct Overview {
    pub(super) headline: String,
    /// A class of the style sheet: `bad`, `warn` or none.
    pub(super) tone: &'static str,
    /// Each fact's name, with its value.
    pub(super) scope: Vec<(&'static str, String)>,
    pub(super) tiles: [Tile; 4],
    pub(super) scores: Vec<Score>,
    /// How many evaluations have no room in `scores`.
    pub(super) more_scores: usize,
}

pub(super) struct Tile {
    pub(super) label: &'static str,
    pub(super) value: String,
    pub(super) note: String,
    pub(super) tone: &'static str,
    /// The filters that list the runs behind it, as keys of the address with their values.
    pub(super) filters: Vec<(&'static str, String)>,
}

#[derive(Default)]
pub(super) struct Score {
    pub(super) name: String,
    pub(super) runs: usize,
    pub(super) failed_runs: usize,
    scores: Vec<f64>,
}

impl Score {
    pub(super) fn mean(&self) -> String {
        let sum = self.scores.iter().copied().reduce(|sum, score| sum + score);
        shown(sum.map(|sum| sum / self.scores.len() as f64))
    }

    pub(super) fn lowest(&self) -> String {
        shown(self.scores.iter().copied().reduce(f64::min))
    }
}

fn shown(score: Option<f64>) -> String {
    score.map_or("none".into(), |score| round(score, 3).to_string())
}

impl Overview {
    pub(super) fn new(sources: &Sources<'_>, tools: &[ToolTotals<'_>]) -> Self {
        let runs = sources.picked.infos();
        let runs: Vec<&RunInfo> = runs
            .filter(|run| run.id.is_some() && !run.is_bystander())
            .collect();
        let outcomes = Outcomes::of(&runs);
        let mut scores = scores(sources.picked, &runs);
        let more_scores = scores.split_off(scores.len().min(MAX_SCORES)).len();
        Self {
            headline: outcomes.headline(sources.report),
            tone: if outcomes.failed > 0 { "bad" } else { "" },
            scope: scope(sources),
            tiles: [
                outcomes.failed_tile(),
                outcomes.unfinished_tile(),
                cost_tile(sources, runs.len()),
                worst_tool_tile(tools),
            ],
            scores,
            more_scores,
        }
    }
}

/// How many runs ended in each way. One run can fail in several.
struct Outcomes {
    runs: u64,
    failed: u64,
    ended_well: u64,
    ended_badly: u64,
    failed_evaluation: u64,
    never_ended: u64,
    running: u64,
}

impl Outcomes {
    fn of(runs: &[&RunInfo]) -> Self {
        let how_many =
            |test: fn(&RunInfo) -> bool| runs.iter().filter(|run| test(run)).count() as u64;
        Self {
            runs: runs.len() as u64,
            failed: how_many(RunInfo::failed_so_far),
            ended_well: how_many(|run| run.is_complete() && !run.failed()),
            ended_badly: how_many(RunInfo::ended_badly),
            failed_evaluation: how_many(|run| run.evaluations.iter().any(|one| one.failed)),
            never_ended: how_many(|run| run.is_unfinished() && !run.is_running),
            running: how_many(|run| run.is_running),
        }
    }

    fn headline(&self, report: &Report<'_>) -> String {
        let of_all = |part| {
            let noun = if self.runs == 1 { "run" } else { "runs" };
            format!("{} of {} {noun}", thousands(part), thousands(self.runs))
        };
        let unknown = self.runs - self.ended_well;
        match (self.runs, self.failed) {
            (0, _) if report.calls == 0 => "No runs".into(),
            (0, _) => format!(
                "No runs are recorded; {} of {} failed",
                thousands(report.errors),
                count(report.calls, "tool call")
            ),
            (_, 1..) => format!("{} failed", of_all(self.failed)),
            _ if unknown == 0 => format!("{} ended well", of_all(self.runs)),
            _ if unknown == self.running => {
                format!("{} still running, none failed so far", of_all(unknown))
            }
            _ => format!("No outcome is recorded for {}", of_all(unknown)),
        }
    }

    fn failed_tile(&self) -> Tile {
        let ways = [
            (self.ended_badly, "ended badly"),
            (self.failed_evaluation, "failed an evaluation"),
            (self.never_ended, "never ended"),
        ];
        let value = match self.failed {
            0 if self.ended_well + self.running == 0 => "unknown".into(),
            0 => "0".into(),
            failed => format!("{} ({})", thousands(failed), percent(failed, self.runs)),
        };
        let tile = Tile::new("Failed runs", value, listed(&ways));
        tile.alarming(self.failed > 0, "bad", "failed")
    }

    fn unfinished_tile(&self) -> Tile {
        let ways = [
            (self.never_ended, "never ended"),
            (self.running, "still running"),
        ];
        let unfinished = self.never_ended + self.running;
        let tile = Tile::new("Unfinished runs", thousands(unfinished), listed(&ways));
        tile.alarming(
            unfinished > 0,
            if self.never_ended > 0 { "warn" } else { "" },
            "unfinished",
        )
    }
}

impl Tile {
    fn new(label: &'static str, value: String, note: String) -> Self {
        Self {
            label,
            value,
            note,
            tone: "",
            filters: Vec::new(),
        }
    }

    /// If `is_alarming`, colours it and links it to the runs with that status.
    fn alarming(mut self, is_alarming: bool, tone: &'static str, status: &str) -> Self {
        if is_alarming {
            self.tone = tone;
            self.filters.push(("status", status.into()));
        }
        self
    }
}

/// Such as `3 ended badly, 1 never ended`, without the zeros.
fn listed(ways: &[(u64, &str)]) -> String {
    let ways = ways.iter().filter(|&&(runs, _)| runs > 0);
    let ways: Vec<_> = ways
        .map(|&(runs, how)| format!("{} {how}", thousands(runs)))
        .collect();
    ways.join(", ")
}

/// A part that is neither none nor all never reads as 0% or 100%.
fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        share if share < 1.0 => "<1%".into(),
        share if share > 99.0 && part < whole => ">99%".into(),
        share => format!("{share:.0}%"),
    }
}

fn cost_tile(sources: &Sources<'_>, runs: usize) -> Tile {
    let (cost, prices) = (sources.report.cost, sources.prices);
    let note = match (cost.exact(), cost.least()) {
        _ if sources.report.models.is_empty() => "no model call was recorded".into(),
        (Some(sum), _) => {
            let mean = Cost::Exact(sum / runs.max(1) as f64);
            format!("{} a run", prices.show(mean))
        }
        (None, Some(_)) => "some prices, usage or calls are missing".into(),
        (None, None) => "prices or usage are missing; see --prices".into(),
    };
    let mut tile = Tile::new("Cost", prices.show(cost), note);
    tile.filters
        .extend(cost.least().map(|_| ("sort", "cost".into())));
    tile
}

/// The tool with the most errors or, where none failed, the one that took the most time.
fn worst_tool_tile(tools: &[ToolTotals<'_>]) -> Tile {
    let worst = tools.iter().max_by_key(|tool| {
        let fewer_calls = (tool.errors > 0).then_some(Reverse(tool.calls));
        (tool.errors, fewer_calls, tool.ms as u64)
    });
    let Some(tool) = worst else {
        return Tile::new("Worst tool", "none".into(), "no tool was called".into());
    };
    let note = match tool.errors {
        0 => format!("no call failed; it took the most time, {}", Millis(tool.ms)),
        errors => format!(
            "{} of {} failed ({})",
            thousands(errors),
            count(tool.calls, "call"),
            percent(errors, tool.calls)
        ),
    };
    let mut tile = Tile::new("Worst tool", tool.name.into(), note);
    tile.filters.push(("tool", tool.name.into()));
    tile.alarming(tool.errors > 0, "", "tool_error")
}

/// Each evaluation over the runs, those that failed most first.
fn scores(picked: &Picked, runs: &[&RunInfo]) -> Vec<Score> {
    let mut scores = BTreeMap::<&str, Score>::new();
    for run in runs {
        let mut failed_in_run = BTreeMap::<&str, bool>::new();
        for evaluation in &run.evaluations {
            let name = picked.index.names.text(evaluation.name).unwrap_or(UNNAMED);
            scores
                .entry(name)
                .or_default()
                .scores
                .extend(evaluation.score);
            *failed_in_run.entry(name).or_default() |= evaluation.failed;
        }
        for (name, failed) in failed_in_run {
            let score = scores.entry(name).or_default();
            score.runs += 1;
            score.failed_runs += usize::from(failed);
        }
    }
    let named = |(name, score): (&str, Score)| Score {
        name: name.into(),
        ..score
    };
    let mut scores: Vec<Score> = scores.into_iter().map(named).collect();
    scores.sort_by_key(|score| Reverse(score.failed_runs));
    scores
}

fn scope(sources: &Sources<'_>) -> Vec<(&'static str, String)> {
    let extents = sources.picked.infos().filter_map(|run| run.extent_us);
    let extent = extents.reduce(|(first, last), (start, end)| (first.min(start), last.max(end)));
    let moment = |us| Some(output::time(us)?.replace('T', " ").replace('Z', ""));
    let time = extent
        .and_then(|(first, last)| Some(format!("{} to {} UTC", moment(first)?, moment(last)?)));
    let filter = sources
        .select
        .is_asked()
        .then(|| sources.select.to_string());
    let mut scope = vec![
        ("Files", file_names(sources.inputs.paths())),
        ("Filter", filter.unwrap_or_else(|| "none".into())),
        ("Time", time.unwrap_or_else(|| "not recorded".into())),
    ];
    scope.extend((!sources.report.models.is_empty()).then(|| ("Prices", sources.prices.source())));
    scope
}

pub(super) fn file_names<'a>(paths: impl Iterator<Item = &'a Path>) -> String {
    let name = |path: &Path| match path == Path::new("-") {
        true => "standard input".into(),
        false => path.display().to_string(),
    };
    let names: Vec<String> = paths.map(name).collect();
    some_of(&names, names.len())
}
