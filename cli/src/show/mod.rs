//! `turnscope show`: a run's conversation, from the content file.

mod file;
mod text;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use self::file::Conversations;
use crate::output::{self, Format};
use crate::read::FileArgs;
use crate::runs::{Ids, Picked, SelectArgs, Summary};

/// Print a run's conversation, with its tool calls, results and errors
///
/// The agent must have run with TURNSCOPE_KEEP_CONTENT=true, which keeps content in a private file
/// beside the events file. Shows the last run, or with options that pick runs, the last of those.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope show
  turnscope show 4f2a
  turnscope show --failed logs/events.jsonl")]
pub(crate) struct ShowArgs {
    /// A run's id or its start, and the events file [default: EVENTS_FILE, else events.jsonl]
    #[arg(value_name = "RUN|FILE")]
    runs_and_files: Vec<String>,

    /// How to print the conversation
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    select: SelectArgs,
}

pub(crate) fn run(args: &ShowArgs) -> Result<ExitCode> {
    let mut select = args.select.clone();
    let mut files = Vec::new();
    for word in &args.runs_and_files {
        let path = PathBuf::from(word);
        ensure!(
            path.extension().is_none_or(|ending| ending != "content"),
            "name the events file, not {word}: its content file is found beside it"
        );
        if path.is_file() || word.ends_with(".jsonl") {
            files.push(path);
        } else {
            select.runs.push(word.clone());
        }
    }
    if select.runs.is_empty() {
        select.last = select.last.or(Some(NonZeroUsize::MIN));
    }
    let files = FileArgs::new(files);
    let picked = select.pick(&mut files.open()?, Ids::Abbreviated)?;
    picked.warn()?;
    if picked.runs.is_empty() {
        bail!("no run matches; `turnscope tree --list` shows the runs");
    }

    let (index, positions) = (&picked.index, with_sub_agents(&picked));
    let ids = positions.iter().map(|&at| index.runs[at].id.as_deref());
    let conversations = Conversations::read(&files.paths(), ids)?;
    let runs = positions.iter().map(|&at| {
        let run = &index.runs[at];
        let parent = run.parent.map(|parent| &index.runs[parent as usize]);
        text::Run {
            run_id: run.id.as_deref(),
            parent_run_id: parent.and_then(|parent| parent.id.as_deref()),
            agent: index.names.text(run.agent),
            outcome: index.outcome(run),
            outcome_in_words: Summary::new(index, run).outcome_in_words(),
            messages: conversations.of(run.id.as_deref()),
        }
    });
    let runs: Vec<_> = runs.collect();
    ensure!(
        runs.iter().any(|run| !run.messages.is_empty()),
        "no content was kept for this run: it ran without TURNSCOPE_KEEP_CONTENT=true, was \
         handed no messages, or its lines are damaged or were rotated away"
    );
    output::print(|out| match args.format {
        Format::Json => output::json(out, &json!({ "runs": runs })),
        Format::Text => Ok(text::write(out, &runs)?),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The picked runs and their sub-agents, earliest first.
fn with_sub_agents(picked: &Picked) -> Vec<usize> {
    let all = 0..picked.index.runs.len();
    let mut positions: Vec<_> = all.filter(|&at| picked.owner_of(at).is_some()).collect();
    positions.sort_by_key(|&at| picked.index.order(at));
    positions
}
