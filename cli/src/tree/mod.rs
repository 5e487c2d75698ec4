//! `turnscope tree`: runs as waterfalls, with findings.

mod json;
mod list;

use std::io::Write;
use std::mem;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ColorChoice;
use foldhash::HashMap;
use serde_json::json;
use turnscope::events::{Kind, Node, Printable, Run};

use crate::amount::Amount;
use crate::findings::{Baselines, Finding, findings};
use crate::money::{PriceArgs, Prices};
use crate::output::{self, Format};
use crate::read::{FileArgs, Inputs};
use crate::runs::{Ids, MAX_ROWS_IN_A_TREE, Picked, RunInfo, SelectArgs, Summary, each_tree};
use crate::spans::cost_note;

/// Draw runs as waterfalls, and say what stands out in them
///
/// Shows the last run, or with options that pick runs, the last of those.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope tree
  turnscope tree --list --since 2h
  turnscope tree --run 4f2a
  turnscope tree --failed --tenant acme --last=3")]
pub(crate) struct TreeArgs {
    #[command(flatten)]
    files: FileArgs,

    /// List the runs, one a line
    #[arg(long)]
    list: bool,

    /// Draw every run that is picked, not only the last
    #[arg(long, conflicts_with = "last")]
    all: bool,

    /// How to print the runs
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// When to use colour; auto means on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value_t)]
    color: ColorChoice,

    #[command(flatten)]
    prices: PriceArgs,

    #[command(flatten)]
    select: SelectArgs,
}

pub(crate) fn run(args: &TreeArgs) -> Result<ExitCode> {
    let mut select = args.select.clone();
    if !args.all && !args.list && select.runs.is_empty() {
        select.last = select.last.or(Some(NonZeroUsize::MIN));
    }
    let prices = args.prices.load()?;
    let mut inputs = args.files.open()?;
    let picked = select.pick_with(&mut inputs, Ids::Abbreviated, Some(&prices), |_, _, _| {})?;
    picked.warn()?;
    if args.list {
        output::print(|out| list::list(out, &picked, &prices, args.format))?;
        return Ok(ExitCode::SUCCESS);
    }
    if picked.runs.is_empty() {
        match args.select == SelectArgs::default() {
            true => bail!("there are no runs or tool calls to show"),
            false => bail!("no run matches; `turnscope tree --list` shows the runs"),
        }
    }
    if let Some(run) = picked
        .infos()
        .find(|run| run.counts.rows > MAX_ROWS_IN_A_TREE)
    {
        bail!(
            "{} has {} rows, and a tree may have {MAX_ROWS_IN_A_TREE}; try `turnscope report`",
            run.id
                .as_ref()
                .map_or("the part outside any run".into(), |id| format!(
                    "run {id:?}"
                )),
            run.counts.rows,
        );
    }
    output::print(|out| draw(out, args, &inputs, &picked, &prices))?;
    Ok(ExitCode::SUCCESS)
}

fn draw(
    out: &mut (dyn Write + Send),
    args: &TreeArgs,
    inputs: &Inputs,
    picked: &Picked,
    prices: &Prices,
) -> Result<()> {
    let colour = output::use_colour(args.color);
    // The JSON around the runs is written by hand, so that each run can leave memory when drawn.
    let head = format!(
        "{{\"damaged_lines\":{},\"prices\":{},\"currency\":{},\"runs\":[\n",
        picked.index.damaged.lines,
        json!(prices.source()),
        json!(prices.currency()),
    );
    let (start, between, end) = match args.format {
        Format::Text => ("", "\n", ""),
        Format::Json => (&*head, ",\n", "\n]}\n"),
    };
    out.write_all(start.as_bytes())?;
    let mut separator = "";
    let baselines = Baselines::new(&picked.index);
    // Trees come as their runs end, so a drawing waits for those of the runs that started earlier.
    let (mut due, mut drawn) = (picked.runs.iter().peekable(), HashMap::default());
    each_tree(inputs, picked, &picked.runs, |position, run| {
        let info = &picked.index.runs[position];
        let findings = findings(&run, Some((info, &baselines)));
        let drawing = match args.format {
            Format::Json => {
                let summary = Summary::new(&picked.index, info);
                json::run(&summary, &run, &findings, prices).to_string()
            }
            Format::Text => text(info, &run, &findings, prices, colour),
        };
        drawn.insert(position, drawing);
        while let Some(drawing) = due.peek().and_then(|&at| drawn.remove(at)) {
            write!(out, "{}{drawing}", mem::replace(&mut separator, between))?;
            due.next();
        }
        Ok(())
    })?;
    // A run whose every line turned out damaged has no tree, and must not hold up the rest.
    for drawing in due.filter_map(|at| drawn.remove(at)) {
        write!(out, "{}{drawing}", mem::replace(&mut separator, between))?;
    }
    Ok(out.write_all(end.as_bytes())?)
}

fn text(info: &RunInfo, run: &Run, findings: &[Finding], prices: &Prices, colour: bool) -> String {
    // The run's own cost has a line below, where missing rows count against it too.
    let is_the_run = |node: &Node| node.kind == Kind::Run && node.row.run_id() == run.id.as_deref();
    let cost = |node: &Node| (!is_the_run(node)).then(|| cost_note(node, prices))?;
    let mut text = run.waterfall(colour).with_notes(&cost).to_string();
    let counts = &info.counts;
    if counts.models.calls > 0 {
        text += &format!(
            "\nTokens {}, cost {} (prices: {})\n",
            Amount::tokens(&counts.models, counts.is_partial).text,
            prices.show(info.cost()),
            Printable(&prices.source()),
        );
    }
    if !findings.is_empty() {
        text += "\nFindings\n";
    }
    for finding in findings {
        text += &format!("- {}\n", Printable(&finding.message));
    }
    text
}
