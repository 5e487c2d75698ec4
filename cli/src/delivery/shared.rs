//! What these commands share: the endpoint flag, the walk over a file's spans, and the report.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use turnscope::admin::{Admin, RecordedSpan, SendError, Sender, recorded_spans};
use turnscope::events::Printable;
use turnscope::{Builder, Export};

use crate::output::{self, Format, count};
use crate::read::FileArgs;
use crate::runs::{Ids, MAX_ROWS_IN_A_TREE, SelectArgs, each_tree};

pub(super) const EXPORT_IS_OFF: &str =
    "export is off: unset OTEL_SDK_DISABLED and OTEL_TRACES_EXPORTER";

#[derive(clap::Args)]
pub(super) struct EndpointArgs {
    /// The collector's base URL [default: OTEL_EXPORTER_OTLP_ENDPOINT, else http://localhost:4318]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
}

impl EndpointArgs {
    pub(super) fn builder(&self, export: Export) -> Builder {
        turnscope::builder().export(self.endpoint.iter().fold(export, Export::endpoint))
    }
}

pub(super) fn sender(admin: &Admin) -> Result<Sender> {
    admin.sender().context(EXPORT_IS_OFF)
}

pub(super) fn exit_code(passed: bool) -> ExitCode {
    ExitCode::from(u8::from(!passed))
}

/// Hands `each` the spans of one picked run after another.
pub(super) fn each_run(
    files: &FileArgs,
    select: &SelectArgs,
    mut each: impl FnMut(Vec<RecordedSpan<'_>>) -> Result<()> + Send,
) -> Result<()> {
    let mut inputs = files.open()?;
    let picked = select.pick(&mut inputs, Ids::Abbreviated)?;
    picked.warn()?;
    ensure!(!picked.runs.is_empty(), "found no run or tool call");
    ensure!(
        picked
            .infos()
            .all(|run| run.counts.rows <= MAX_ROWS_IN_A_TREE),
        "a run, or the part outside any run, has more than {MAX_ROWS_IN_A_TREE} rows; split the file"
    );
    each_tree(&inputs, &picked, &picked.runs, |_, run| {
        each(recorded_spans(&run))
    })
}

/// Whether the span was meant for export. Rows of other tools have no `sampled` key, and were.
pub(super) fn is_sampled(span: &RecordedSpan<'_>) -> bool {
    span.node().row.sampled() != Some(false)
}

/// Says what a sender did. `unsent` is what was left for each reason, and why that is.
pub(super) fn report_sent(
    admin: &Admin,
    sender: &Sender,
    failure: Option<&SendError>,
    unsent: &[(&str, u64, &str)],
    format: Format,
) -> Result<()> {
    let (sent, endpoint) = (sender.sent(), admin.endpoint().unwrap_or_default());
    let failure = failure
        .or(sent.rejection.as_ref())
        .map(SendError::to_string);
    output::print(|out| {
        if format == Format::Json {
            let mut report = json!({"endpoint": endpoint, "delivered": sent.delivered, "rejected": sent.rejected, "failure": failure});
            unsent
                .iter()
                .for_each(|(key, spans, _)| report[key] = json!(spans));
            return output::json(out, &report);
        }
        writeln!(out, "sent {} to {endpoint}", count(sent.delivered, "span"))?;
        let rejected = [("", sent.rejected, "rejected by the collector")];
        for (_, spans, why) in rejected
            .iter()
            .chain(unsent)
            .filter(|(_, spans, _)| *spans > 0)
        {
            writeln!(out, "not sent: {}, {why}", count(*spans, "span"))?;
        }
        failure
            .iter()
            .try_for_each(|failure| Ok(writeln!(out, "failed: {}", Printable(failure))?))
    })
}
