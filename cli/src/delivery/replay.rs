//! `turnscope replay`: an events file's spans, sent over OTLP.

use std::collections::hash_map::{Entry, HashMap};
use std::process::ExitCode;

use anyhow::Result;
use turnscope::Export;
use turnscope::admin::SendError;

use super::jaeger::{Jaeger, LookbackArgs};
use super::shared::{EndpointArgs, each_run, exit_code, is_sampled, report_sent, sender};
use crate::output::Format;
use crate::read::FileArgs;
use crate::runs::SelectArgs;

/// Send the spans of an events file over OTLP
///
/// Spans keep their ids, times, tree and service. One that never ended is marked unfinished.
/// Headers, protocol and certificates come from the OTEL_EXPORTER_OTLP_* variables.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope replay
  turnscope replay --last --endpoint http://localhost:4318
  turnscope replay --jaeger http://localhost:16686")]
pub(crate) struct ReplayArgs {
    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    endpoint: EndpointArgs,

    /// Send only the spans that this Jaeger lacks, so that none is there twice
    #[arg(long, value_name = "URL")]
    jaeger: Option<String>,

    #[command(flatten)]
    lookback: LookbackArgs,

    /// Also send the spans of traces that were sampled out
    #[arg(long)]
    unsampled: bool,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    select: SelectArgs,
}

pub(crate) fn run(args: &ReplayArgs) -> Result<ExitCode> {
    let admin = args.endpoint.builder(Export::new()).admin()?;
    let mut sender = sender(&admin)?;
    let jaeger = args.jaeger.as_deref().map(Jaeger::connect).transpose()?;
    let (mut unsampled, mut present, mut too_old) = (0, 0, 0);
    let replayed = each_run(&args.files, &args.select, |spans| {
        let mut traces = HashMap::new();
        for span in &spans {
            if !is_sampled(span) && !args.unsampled {
                unsampled += 1;
                continue;
            }
            if let Some(jaeger) = &jaeger {
                let trace = match traces.entry(span.trace_id()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(jaeger.trace(&span.trace_id(), &spans)?),
                };
                if trace.contains_key(&span.span_id()) {
                    present += 1;
                    continue;
                }
                if args.lookback.excludes(span) {
                    too_old += 1;
                    continue;
                }
            }
            sender.replay(span)?;
        }
        Ok(())
    });
    let failure = match replayed {
        Ok(()) => sender.flush().err(),
        Err(error) => Some(error.downcast::<SendError>()?),
    };
    let sent = sender.sent();
    let unsent = [
        ("already_there", present, "already in Jaeger"),
        (
            "too_old",
            too_old,
            "too old for Jaeger to show (a longer --lookback sends them)",
        ),
        (
            "unsampled",
            unsampled,
            "sampled out (--unsampled sends them)",
        ),
        (
            "timeless",
            sent.timeless,
            "without a `ts` that has a date, a time and a zone",
        ),
    ];
    report_sent(&admin, &sender, failure.as_ref(), &unsent, args.format)?;
    Ok(exit_code(
        failure.is_none() && sent.rejected + sent.timeless == 0,
    ))
}
