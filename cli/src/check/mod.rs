//! `turnscope check`: the gate on runs, by expectations and against a baseline.

mod conduct;
mod expectations;
mod junit;
mod limits;
mod outcome;
mod report;

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::expectations::Expectations;
use self::outcome::Status;
use self::report::Report;
use crate::compare::{Comparison, RunSet, Verdict};
use crate::money::PriceArgs;
use crate::output::{self, count};
use crate::read::FileArgs;
use crate::runs::{Gap, GapKind, Ids, SelectArgs};
use crate::verdict::Ruling;

/// Fail a CI job when runs failed or got worse, and say why
///
/// With no options it fails if any run ended badly, never ended or failed an evaluation. With
/// --baseline it fails if a figure got worse by enough to matter, and by more than chance gives.
/// Exits 1 on a failure, and 2 when the evidence is incomplete or the runs are too few to tell.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope check events.jsonl
  turnscope check branch.jsonl --baseline main.jsonl
  turnscope check --max-failed 10% --min-score correct=0.8 --must-not-call Bash --forbid loop
  turnscope check --expect expectations.toml --format junit > check.xml")]
pub(crate) struct CheckArgs {
    #[command(flatten)]
    files: FileArgs,

    /// Compare with the runs in this file, such as the main branch's. May be repeated
    #[arg(long, value_name = "FILE")]
    baseline: Vec<PathBuf>,

    /// Read expectations from this TOML file. Its keys are the flags' names, such as max_turns
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,

    /// Report as usual, but always exit 0
    #[arg(long)]
    observe: bool,

    /// How to print the verdict
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    prices: PriceArgs,

    #[command(flatten)]
    expectations: Expectations,

    #[command(flatten)]
    select: SelectArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Junit,
}

pub(crate) fn run(args: &CheckArgs) -> Result<ExitCode> {
    let mut report = Report::default();
    if let Err(error) = judge(args, &mut report) {
        report.gaps.push(format!("{error:#}"));
    }
    let ruling = Ruling::new(&report.gaps, &report.failures, args.observe);
    report.verdict = ruling.key;
    let mut summary = Vec::new();
    report.write_markdown(&ruling, &mut summary)?;
    ruling.announce(&summary, |out| match args.format {
        Format::Text => Ok(report.write_text(&ruling, out)?),
        Format::Json => output::json(out, &report),
        Format::Markdown => Ok(out.write_all(&summary)?),
        Format::Junit => Ok(junit::write(&report, out)?),
    })
}

fn judge(args: &CheckArgs, report: &mut Report) -> Result<()> {
    let mut expected = args.expectations.clone().over(args.expect.as_deref())?;
    let prices = args.prices.load()?;
    let read_baseline = || {
        let (files, select) = (
            args.files.others(&args.baseline),
            args.select.for_baseline(),
        );
        RunSet::read(&files, &select, Ids::Exact, &prices).context("the baseline")
    };
    // Each file's rows are summed on one thread, so the two sides are read at once.
    let (set, baseline) = std::thread::scope(|scope| {
        let baseline = (!args.baseline.is_empty()).then(|| scope.spawn(read_baseline));
        let set = RunSet::read(&args.files, &args.select, Ids::Exact, &prices);
        (
            set,
            baseline.map(|reader| reader.join().unwrap_or_else(|panic| resume_unwind(panic))),
        )
    });
    let set = set?;
    report.files = set
        .inputs
        .paths()
        .map(|path| path.display().to_string())
        .collect();
    report.runs = set.runs().len();
    report.failed_runs = set.runs().filter(|run| run.info.failed()).count();
    report.gaps.extend(gaps(&set));
    ensure!(report.runs > 0, "there is no run to judge");
    if let Some(least) = expected.expect_runs.filter(|&least| report.runs < least) {
        let runs = count(report.runs, "run");
        report
            .gaps
            .push(format!("{runs}, but --expect-runs is {least}"));
    }

    if let Some(baseline) = baseline.transpose()? {
        report
            .gaps
            .extend(gaps(&baseline).map(|gap| format!("the baseline: {gap}")));
        ensure!(
            baseline.runs().len() > 0,
            "the baseline has no run to compare with"
        );
        report.comparison = Some(Comparison::new(&baseline, &set, &expected.ignore)?);
    } else {
        expected.max_failed.get_or_insert(0.0);
    }
    let (must, must_not) = (&mut expected.must_call, &mut expected.must_not_call);
    for tool in must
        .iter_mut()
        .chain(must_not)
        .chain(&mut expected.in_order)
    {
        *tool = set.tool_name(tool)?;
    }
    report.expectations = limits::judge(&expected, &set);
    let conduct = conduct::judge(&expected, &set, report.comparison.as_ref())?;
    report.expectations.extend(conduct);
    conclude(report);
    Ok(())
}

/// What the files lack. A run that never ended is a failed run here, and no gap. So is one that
/// ended badly in the middle of a call.
fn gaps(set: &RunSet<'_>) -> impl Iterator<Item = String> + use<> {
    let mut gaps = set.picked.gaps();
    gaps.retain(|gap| match gap.kind {
        GapKind::NeverEnded => false,
        GapKind::OpenCall => !set.picked.is_in_bad_run(gap),
        _ => true,
    });
    Gap::describe(&gaps).into_iter()
}

/// What can't be told stands in the way of a pass, but takes nothing from a failure.
fn conclude(report: &mut Report) {
    let mut unknowns = Vec::new();
    if let Some(comparison) = &report.comparison {
        if comparison.is_worse() {
            report.failures.push(comparison.headline.clone());
        } else if comparison.too_few_runs {
            unknowns.push(comparison.headline.clone());
        }
        for figure in &comparison.figures {
            if figure.verdict == Verdict::Unknown && figure.before.runs > 0 {
                let (label, name) = (&figure.label, &figure.name);
                unknowns.push(format!(
                    "the baseline has the figure \"{label}\", and these runs don't; if that is meant, add --ignore {name}"
                ));
            }
        }
    }
    for outcome in &report.expectations {
        match outcome.status {
            Status::Met => {}
            Status::Missed => report.failures.push(outcome.message.clone()),
            Status::Unknown => unknowns.push(outcome.message.clone()),
        }
    }
    if report.failures.is_empty() {
        report.gaps.append(&mut unknowns);
    }
}
