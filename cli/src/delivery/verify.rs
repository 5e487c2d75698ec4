//! `turnscope verify`: which spans of an events file does Jaeger lack?

use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use turnscope::admin::RecordedSpan;
use turnscope::events::{Printable, State};

use super::jaeger::{Jaeger, LookbackArgs, Trace};
use super::shared::{each_run, exit_code, is_sampled};
use crate::output::{self, Format, count};
use crate::read::FileArgs;
use crate::runs::SelectArgs;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(250);
const SHOWN: usize = 50;

/// List the spans of an events file that Jaeger lacks
///
/// Also lists orphans: spans in those traces whose parent is not in Jaeger.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope verify --jaeger http://localhost:16686
  turnscope verify --since 1h --jaeger http://localhost:16686")]
pub(crate) struct VerifyArgs {
    #[command(flatten)]
    files: FileArgs,

    /// Jaeger's UI, which also serves its query API
    #[arg(long, value_name = "URL")]
    jaeger: String,

    #[command(flatten)]
    lookback: LookbackArgs,

    /// How long to wait in all for spans that are still on their way
    #[arg(long, value_name = "SECONDS", default_value_t = 3)]
    wait: u32,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    select: SelectArgs,
}

#[derive(Default, Serialize)]
struct Findings {
    /// How many of the file's spans were judged.
    spans: usize,
    unsampled: usize,
    /// Not shown by Jaeger, but older than the look-up window.
    too_old: usize,
    missing: Vec<Missing>,
    orphans: Vec<Orphan>,
}

#[derive(Serialize)]
struct Missing {
    trace_id: String,
    span_id: String,
    name: String,
    service: Option<String>,
    unfinished: bool,
}

#[derive(Serialize)]
struct Orphan {
    trace_id: String,
    span_id: String,
    parent_span_id: String,
}

pub(crate) fn run(args: &VerifyArgs) -> Result<ExitCode> {
    let jaeger = Jaeger::connect(&args.jaeger)?;
    let deadline = Instant::now() + Duration::from_secs(args.wait.into());
    let mut findings = Findings::default();
    each_run(&args.files, &args.select, |spans| {
        let mut traces = BTreeMap::<_, Vec<_>>::new();
        for span in spans {
            match is_sampled(&span) {
                true => traces.entry(span.trace_id()).or_default().push(span),
                false => findings.unsampled += 1,
            }
        }
        for (trace_id, spans) in traces {
            let found = loop {
                let trace = jaeger.trace(&trace_id, &spans)?;
                let found = compare(&trace, &trace_id, &spans, &args.lookback);
                if found.is_whole() || Instant::now() >= deadline {
                    break found;
                }
                std::thread::sleep(ASK_AGAIN_AFTER);
            };
            findings.spans += found.spans;
            findings.too_old += found.too_old;
            findings.missing.extend(found.missing);
            findings.orphans.extend(found.orphans);
        }
        Ok(())
    })?;
    ensure!(
        findings.spans > 0 || findings.too_old == 0,
        "Jaeger shows none of the spans, but all are older than --lookback; give a longer one if it looks further back"
    );
    ensure!(
        findings.spans > 0,
        "every span was sampled out, so there is nothing to look for"
    );
    // Runs that share a trace each see its orphans.
    findings
        .orphans
        .sort_by(|a, b| (&a.trace_id, &a.span_id).cmp(&(&b.trace_id, &b.span_id)));
    findings
        .orphans
        .dedup_by(|a, b| a.trace_id == b.trace_id && a.span_id == b.span_id);
    output::print(|out| match args.format {
        Format::Json => output::json(out, &findings),
        Format::Text => Ok(findings.write(out)?),
    })?;
    Ok(exit_code(findings.is_whole()))
}

fn compare(
    trace: &Trace,
    trace_id: &str,
    spans: &[RecordedSpan<'_>],
    lookback: &LookbackArgs,
) -> Findings {
    let (too_old, missing): (Vec<_>, Vec<_>) = spans
        .iter()
        .filter(|span| !trace.contains_key(&span.span_id()))
        .partition(|span| lookback.excludes(span));
    let missing = missing.into_iter().map(|span| Missing {
        trace_id: trace_id.to_owned(),
        span_id: span.span_id(),
        name: span.node().name(),
        service: span.node().row.service().map(str::to_owned),
        unfinished: span.node().state != State::Ended,
    });
    // What lies above a run belongs to someone else, who may export elsewhere or not at all.
    let mut outside: HashSet<String> = spans
        .iter()
        .filter(|span| span.is_root())
        .chain(too_old.iter().copied())
        .map(RecordedSpan::span_id)
        .collect();
    let mut climbing: Vec<String> = outside.iter().cloned().collect();
    while let Some(id) = climbing.pop() {
        let parents = trace.get(&id).into_iter().flatten();
        climbing.extend(
            parents
                .filter(|&parent| outside.insert(parent.clone()))
                .cloned(),
        );
    }
    let is_known = |parent: &String| {
        parent.is_empty() || trace.contains_key(parent) || outside.contains(parent)
    };
    let orphans = trace
        .iter()
        .filter(|(_, parents)| !parents.iter().any(is_known))
        .map(|(id, parents)| Orphan {
            trace_id: trace_id.to_owned(),
            span_id: id.clone(),
            parent_span_id: parents[0].clone(),
        });
    Findings {
        spans: spans.len() - too_old.len(),
        unsampled: 0,
        too_old: too_old.len(),
        missing: missing.collect(),
        orphans: orphans.collect(),
    }
}

impl Findings {
    fn is_whole(&self) -> bool {
        self.missing.is_empty() && self.orphans.is_empty()
    }

    fn write(&self, out: &mut dyn std::io::Write) -> std::io::Result<()> {
        for Missing {
            trace_id,
            span_id,
            name,
            unfinished,
            ..
        } in self.missing.iter().take(SHOWN)
        {
            let note = if *unfinished { " (unfinished)" } else { "" };
            writeln!(
                out,
                "missing  {trace_id} {span_id} {}{note}",
                Printable(name)
            )?;
        }
        for Orphan {
            trace_id,
            span_id,
            parent_span_id,
        } in self.orphans.iter().take(SHOWN)
        {
            writeln!(
                out,
                "orphan   {trace_id} {} lacks its parent {}",
                Printable(span_id),
                Printable(parent_span_id)
            )?;
        }
        if self.missing.len().max(self.orphans.len()) > SHOWN {
            writeln!(out, "and more; --format json lists them all")?;
        }
        let (found, orphans) = (
            self.spans - self.missing.len(),
            count(self.orphans.len(), "orphan"),
        );
        writeln!(
            out,
            "Jaeger has {found} of {}, and {orphans}",
            count(self.spans, "span")
        )?;
        if self.unsampled > 0 {
            writeln!(
                out,
                "not looked for: {}, sampled out",
                count(self.unsampled, "span")
            )?;
        }
        if self.too_old > 0 {
            let spans = count(self.too_old, "span");
            writeln!(
                out,
                "not judged: {spans}, too old for Jaeger to show (see --lookback)"
            )?;
        }
        if !self.missing.is_empty() {
            writeln!(out, "`turnscope replay --jaeger URL` sends what it lacks")?;
        }
        Ok(())
    }
}
