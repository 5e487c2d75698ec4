//! `turnscope spool`: what waits in the spool, and sending it by hand.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use turnscope::Export;
use turnscope::admin::{Admin, SpoolState, SpooledBatch};
use turnscope::events::Millis;

use super::shared::{EndpointArgs, exit_code, report_sent, sender};
use crate::output::{self, Format};
use crate::table::Table;

/// List or send the spans that wait in the spool
///
/// A program sends only what was meant for its own endpoint and account. After a move or a change
/// of key, `send` delivers the rest to the endpoint in force.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope spool list
  turnscope spool send --service reviewer --endpoint https://otlp.example.com")]
pub(crate) struct SpoolArgs {
    action: Action,

    /// The spool [default: TURNSCOPE_SPOOL_DIR, else .turnscope-spool beside the events file]
    #[arg(long)]
    dir: Option<PathBuf>,

    /// Only the batches of this service
    #[arg(long, value_name = "NAME")]
    service: Option<String>,

    /// Only the batches that were meant for this URL, as `list` shows it
    #[arg(long, value_name = "URL")]
    meant_for: Option<String>,

    #[command(flatten)]
    endpoint: EndpointArgs,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Show the batches by service, endpoint and state
    List,
    /// Send them to the endpoint in force, wherever they were meant to go
    Send,
}

#[derive(Default, Serialize)]
struct Group<'a> {
    service: &'a str,
    meant_for: &'a str,
    state: &'a str,
    batches: u64,
    spans: u64,
    bytes: u64,
    oldest_secs: u64,
}

pub(crate) fn run(args: &SpoolArgs) -> Result<ExitCode> {
    if let Some(dir) = &args.dir {
        dir.read_dir()
            .with_context(|| format!("cannot read {}", dir.display()))?;
    }
    let mut builder = args
        .endpoint
        .builder(args.dir.iter().fold(Export::new(), Export::spool_dir));
    if let Action::List = args.action {
        // Listing exports nothing, so the switches that forbid export do not concern it.
        let is_switch =
            |name: &OsStr| name == "OTEL_TRACES_EXPORTER" || name == "OTEL_SDK_DISABLED";
        builder = builder.env(std::env::vars_os().filter(|(name, _)| !is_switch(name)));
    }
    let admin = builder.admin()?;
    let dir = admin
        .spool_dir()
        .context("export or the spool is switched off")?;
    let picked = || -> Result<Vec<SpooledBatch>> {
        let mut batches = admin
            .spooled()
            .with_context(|| format!("cannot read {}", dir.display()))?;
        let admits = |wanted: &Option<String>, value: &str| {
            wanted.as_ref().is_none_or(|wanted| wanted == value)
        };
        batches.retain(|batch| {
            admits(&args.service, &batch.service) && admits(&args.meant_for, &batch.endpoint)
        });
        Ok(batches)
    };
    match args.action {
        Action::List => list(&picked()?, &dir.display().to_string(), args.format),
        Action::Send => send(&admin, picked, args.format),
    }
}

fn list(batches: &[SpooledBatch], dir: &str, format: Format) -> Result<ExitCode> {
    let mut groups = BTreeMap::new();
    for batch in batches {
        let (service, meant_for) = (batch.service.as_str(), batch.endpoint.as_str());
        let state = match batch.state {
            SpoolState::Waiting => "waiting",
            SpoolState::InUse => "in_use",
            SpoolState::Damaged => "damaged",
            _ => "held",
        };
        let group = groups.entry((service, meant_for, state)).or_insert(Group {
            service,
            meant_for,
            state,
            ..Group::default()
        });
        group.batches += 1;
        group.spans += batch.spans;
        group.bytes += batch.bytes;
        group.oldest_secs = group.oldest_secs.max(batch.age.as_secs());
    }
    let groups: Vec<_> = groups.into_values().collect();
    output::print(|out| match format {
        Format::Json => output::json(out, &json!({"spool": dir, "groups": groups})),
        Format::Text if groups.is_empty() => Ok(writeln!(out, "no such spans in {dir}")?),
        Format::Text => {
            let mut table = Table::new(
                &["service", "meant for", "state"],
                &["batches", "spans", "bytes", "oldest"],
            );
            for group in &groups {
                let names = [group.service, group.meant_for, group.state].map(str::to_owned);
                let figures =
                    [group.batches, group.spans, group.bytes].map(|figure| figure.to_string());
                let oldest = Millis(group.oldest_secs as f64 * 1e3).to_string();
                table
                    .rows
                    .push(names.into_iter().chain(figures).chain([oldest]).collect());
            }
            Ok(table.write_text(out)?)
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

fn send(
    admin: &Admin,
    picked: impl Fn() -> Result<Vec<SpooledBatch>>,
    format: Format,
) -> Result<ExitCode> {
    let mut sender = sender(admin)?;
    let failure = picked()?
        .iter()
        .try_for_each(|batch| sender.send_spooled(batch))
        .err();
    let left = picked()?;
    let spans = |state| {
        left.iter()
            .filter(|batch| batch.state == state)
            .map(|batch| batch.spans)
            .sum()
    };
    // What we hold ourselves after a failure shows as in use.
    let in_use = if failure.is_none() && sender.sent().rejected == 0 {
        spans(SpoolState::InUse)
    } else {
        0
    };
    let unsent = [
        ("in_use", in_use, "owned by a process that still runs"),
        ("damaged", spans(SpoolState::Damaged), "in damaged files"),
    ];
    report_sent(admin, &sender, failure.as_ref(), &unsent, format)?;
    Ok(exit_code(
        failure.is_none() && sender.sent().rejected == 0 && left.is_empty(),
    ))
}
