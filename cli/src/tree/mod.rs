//! `turnscope tree`: runs as waterfalls, with findings.

mod list;

use std::io::{self, IsTerminal, Write};
use std::mem;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ColorChoice;
use foldhash::HashMap;
use serde_json::{Value, json};
use turnscope::events::{Kind, Node, Printable, Row, State};

use crate::findings::{Baselines, findings};
use crate::output::{self, Format};
use crate::read::{FileArgs, Inputs};
use crate::runs::{Ids, MAX_ROWS_IN_A_TREE, Picked, SelectArgs, Summary, each_tree};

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
    select: SelectArgs,
}

pub(crate) fn run(args: &TreeArgs) -> Result<ExitCode> {
    let mut select = args.select.clone();
    if !args.all && !args.list && select.runs.is_empty() {
        select.last = select.last.or(Some(NonZeroUsize::MIN));
    }
    let mut inputs = args.files.open()?;
    let picked = select.pick(&mut inputs, Ids::Abbreviated)?;
    picked.warn()?;
    if args.list {
        output::print(|out| list::list(out, &picked, args.format))?;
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
    output::print(|out| draw(out, args, &inputs, &picked))?;
    Ok(ExitCode::SUCCESS)
}

fn draw(
    out: &mut (dyn Write + Send),
    args: &TreeArgs,
    inputs: &Inputs,
    picked: &Picked,
) -> Result<()> {
    let colour = match args.color {
        ColorChoice::Auto => {
            io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|v| v.is_empty())
        }
        choice => choice == ColorChoice::Always,
    };
    // The JSON around the runs is written by hand, so that each run can leave memory when drawn.
    let damaged = picked.index.damaged.lines;
    let head = format!("{{\"damaged_lines\":{damaged},\"runs\":[\n");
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
                let mut json = json!(Summary::new(&picked.index, info));
                json["findings"] = json!(findings);
                json["spans"] = run.roots.iter().map(span).collect();
                json.to_string()
            }
            Format::Text => {
                let mut text = run.waterfall(colour).to_string();
                if !findings.is_empty() {
                    text += "\nFindings\n";
                }
                for finding in findings {
                    text += &format!("- {}\n", Printable(&finding.message));
                }
                text
            }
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

fn span(node: &Node) -> Value {
    let row = &node.row;
    let mut json = json!({
        "name": node.name(),
        "kind": match node.kind {
            Kind::Run => "run",
            Kind::Turn => "turn",
            Kind::ModelCall => "model_call",
            Kind::ToolCall => "tool_call",
            Kind::Wait => "wait",
            _ => "served",
        },
        "ended": node.state == State::Ended,
        "span_id": row.span_id(),
        "trace_id": row.trace_id(),
        "run_id": row.run_id(),
        "start_us": node.start_us,
        "latency_ms": node.latency_ms,
        "turn": row.turn(),
        "tool": row.tool(),
        "server": row.server(),
        "label": row.label(),
        "attempt": row.attempt(),
        "failure": node.failure(),
        "error_type": row.error_type(),
    });
    match row {
        Row::Run(run) => {
            json["agent"] = run.agent.as_deref().into();
            json["eval_score"] = run.eval_score.into();
            json["eval_verdict"] = run.eval_verdict.as_deref().into();
        }
        Row::Span(call) if node.kind == Kind::ModelCall => {
            json["model"] = call.model.as_deref().into();
            json["input_tokens"] = call.input_tokens.into();
            json["output_tokens"] = call.output_tokens.into();
        }
        _ => {}
    }
    json["children"] = node.children.iter().map(span).collect();
    json
}
