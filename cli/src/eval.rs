//! `turnscope eval`: an evaluation, recorded after its run.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use turnscope::admin::recorded_spans;
use turnscope::events::{Kind, Printable};

use crate::output::{self, Format};
use crate::read::FileArgs;
use crate::runs::{Ids, SelectArgs, each_tree};

/// Record an evaluation of a run, in its events file and its trace
///
/// The span goes where the OTEL_EXPORTER_OTLP_* variables say.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope eval 7fe72c7d answer_is_right 0 --verdict fail
  turnscope eval last helpfulness 0.8")]
pub(crate) struct EvalArgs {
    /// The run's id, the start of it, its trace id, or `last`
    run: String,

    /// What was judged
    name: String,

    /// The score
    #[arg(allow_negative_numbers = true, value_parser = parse_score)]
    score: f64,

    /// A word such as pass or fail. The verdict `fail` fails the run
    #[arg(long)]
    verdict: Option<String>,

    /// The events file [default: EVENTS_FILE, else events.jsonl]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn parse_score(text: &str) -> Result<f64, String> {
    let score = text
        .trim()
        .parse()
        .ok()
        .filter(|score: &f64| score.is_finite());
    score.ok_or_else(|| "expected a number such as 0.8".into())
}

pub(crate) fn run(args: &EvalArgs) -> Result<ExitCode> {
    let file = (args.file.clone()).unwrap_or_else(FileArgs::default_path);
    ensure!(
        file.as_os_str() != "-" && file.extension().is_none_or(|ending| ending != "gz"),
        "an evaluation is appended to the file, so it must be a plain one"
    );
    let mut select = SelectArgs::default();
    match args.run.as_str() {
        "last" => select.last = 1.try_into().ok(),
        id => select.runs.push(id.to_owned()),
    }
    let mut inputs = FileArgs::one(&file, true).open()?;
    let picked = select.pick(&mut inputs, Ids::Abbreviated)?;
    ensure!(
        picked.runs.len() <= 1,
        "{:?} fits {} runs; give one whole id",
        args.run,
        picked.runs.len()
    );
    let mut found = None;
    each_tree(&inputs, &picked, &picked.runs, |_, tree| {
        let spans = recorded_spans(&tree);
        let runs = spans.iter().filter(|span| span.node().kind == Kind::Run);
        // A harness's own span, if a proxy shares its id.
        let run = runs.min_by_key(|span| span.node().row.server().is_some());
        found = run.or(spans.first()).and_then(|span| {
            let row = &span.node().row;
            let service = row.service().map(str::to_owned);
            Some((span.run_ref()?, row.run_id()?.to_owned(), service))
        });
        Ok(())
    })?;
    let (run, id, service) =
        found.with_context(|| format!("found no run {:?} in {}", args.run, file.display()))?;

    let builder = turnscope::builder().events_file(&file);
    let telemetry = service
        .into_iter()
        .fold(builder, turnscope::Builder::service)
        .init()?;
    run.evaluation(
        &args.name,
        args.score,
        args.verdict.as_deref().unwrap_or_default(),
    );
    let rows_lost = telemetry.counts().rows_lost;
    drop(telemetry);
    ensure!(rows_lost == 0, "cannot write {}", file.display());
    output::print(|out| match args.format {
        Format::Json => output::json(
            out,
            &json!({"run_id": id, "name": args.name, "score": args.score, "verdict": args.verdict}),
        ),
        _ => Ok(writeln!(
            out,
            "recorded {} {} for run {}",
            Printable(&args.name),
            args.score,
            Printable(&id)
        )?),
    })?;
    Ok(ExitCode::SUCCESS)
}
