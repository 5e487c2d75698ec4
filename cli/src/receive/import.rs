//! `turnscope import`: saved OTLP as rows.

use std::io::BufReader;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value, json};
use turnscope::Export;
use turnscope::receive::{Batch, Encoding, Receiver, Sender, Signal};

use super::{jaeger_page, setup};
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
    let mut inputs = Inputs::open(&args.files)?;
    inputs.keep()?;
    each_batch(&inputs, |batch| {
        ensure!(
            batch.is_whole(),
            "a trace id must have 32 hex digits, and a span id 16"
        );
        Ok(())
    })?;

    let telemetry = builder().service("import").init()?;
    let (mut receiver, now) = (Receiver::for_files(&telemetry), Instant::now());
    let cut_off = each_batch(&inputs, |batch| {
        receiver.accept(batch, Sender::File, now);
        Ok(())
    })?;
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

/// A file holds one JSON value, or one after another. Gives the number of files whose last is cut off.
fn each_batch(inputs: &Inputs, mut each: impl FnMut(Batch) -> Result<()>) -> Result<usize> {
    let mut cut_off = 0;
    inputs.each_text(|text| {
        let messages = Deserializer::from_reader(BufReader::with_capacity(64 << 10, text));
        for (index, message) in messages.into_iter::<Box<RawValue>>().enumerate() {
            let message = match message {
                Ok(message) => message,
                Err(error) if error.is_io() => return Err(error.into()),
                // As in a file that a Collector is still writing.
                Err(error) if error.is_eof() && index > 0 => {
                    cut_off += 1;
                    break;
                }
                Err(error) if index > 0 || error.is_eof() => bail!("it is not JSON: {error}"),
                Err(error) => bail!(
                    "it is not JSON: {error}. A Collector's file exporter needs `format: json` and no `compression`"
                ),
            };
            let batch = decode(message.get()).and_then(&mut each);
            batch.with_context(|| format!("in its message {}", index + 1))?;
        }
        Ok(())
    })?;
    Ok(cut_off)
}

fn decode(message: &str) -> Result<Batch> {
    /// The keys that tell what a message without spans or logs is.
    #[derive(Deserialize)]
    struct Other {
        data: Option<Value>,
        schema: Option<IgnoredAny>,
        #[serde(
            alias = "resourceMetrics",
            alias = "resourceSpans",
            alias = "resourceLogs",
            alias = "result"
        )]
        otlp: Option<IgnoredAny>,
    }
    let batch = Batch::decode(Signal::Traces, Encoding::Json, message.to_owned().into())
        .map_err(|error| anyhow!(error))?;
    if !batch.is_empty() || message == "{}" {
        return Ok(batch);
    }
    match serde_json::from_str(message) {
        Ok(Other { otlp: Some(_), .. }) | Err(_) => Ok(batch),
        Ok(Other {
            data: Some(traces), ..
        }) => decode(&jaeger_page::to_otlp(&traces).to_string()),
        Ok(Other {
            schema: Some(_), ..
        }) => bail!("it is a row of an events file, which needs no import"),
        Ok(_) => bail!("it is not OTLP: it has no resourceSpans or resourceLogs"),
    }
}
