//! `turnscope import`: saved OTLP as rows.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use turnscope::Export;
use turnscope::receive::{Receiver, Sender};

use super::saved::Saved;
use super::setup;
use crate::output::{self, Format, count};
use crate::read::{Inputs, protect};

/// Turn traces, saved by a Collector or from Jaeger, into rows
///
/// Each trace with a model call or a tool call becomes a run, and so does each session of Claude
/// Code, Codex or Gemini CLI. Rows are appended, and only if every file can be read. Nothing is
/// exported.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope import traces.jsonl logs.jsonl
  curl http://localhost:16686/api/v3/traces/TRACE_ID | turnscope import -")]
pub(crate) struct ImportArgs {
    /// Files of OTLP JSON or from Jaeger's page, plain or .gz; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Where rows go [default: EVENTS_FILE, else events.jsonl]
    #[arg(long, value_name = "FILE")]
    events_file: Option<PathBuf>,

    /// How to print what was imported
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) fn run(args: &ImportArgs) -> Result<ExitCode> {
    let builder = || setup::builder(args.events_file.as_deref()).export(Export::off());
    let path = builder().admin()?.events_file().map(PathBuf::from);
    let path = path.context("the events file is off: name one with --events-file")?;
    protect(&args.files, &path)?;
    let saved = Saved::read(&Inputs::open(&args.files)?)?;
    let cut_off = saved.cut_off;

    let telemetry = builder().service("import").init()?;
    let (mut receiver, now) = (Receiver::for_files(&telemetry), Instant::now());
    saved.each_batch(|batch| receiver.accept(batch, Sender::File, now))?;
    if cut_off > 0 {
        output::warn(format!(
            "skipped the last message of {}, which is cut off",
            count(cut_off, "file")
        ));
    }
    // An agent whose own span is not in the files did not end.
    let report = receiver.finish(true);
    let totals = report.totals;
    (telemetry.shutdown()).with_context(|| format!("cannot write {}", path.display()))?;
    ensure!(
        totals.runs > 0,
        "no agent, model call or tool call is among {}. Spans must follow the GenAI conventions or \
         OpenInference; of Claude Code, import the traces too, and of Codex and Gemini CLI the logs",
        count(report.received, "record"),
    );
    output::print(|out| match args.format {
        Format::Json => output::json(
            out,
            &json!({"events_file": path.to_string_lossy(), "imported": totals}),
        ),
        Format::Text => {
            let counts = [
                (totals.runs, "run"),
                (totals.model_calls, "model call"),
                (totals.tool_calls, "tool call"),
            ];
            let [runs, model_calls, tool_calls] = counts.map(|(number, noun)| count(number, noun));
            Ok(writeln!(
                out,
                "Imported {runs} with {model_calls} and {tool_calls} into {}",
                path.display()
            )?)
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
