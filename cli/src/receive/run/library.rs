//! A command that is a Rust agent. Its outermost runs decide the command's, as received agents do.

use turnscope::receive::Report;
use turnscope::{Outcome, Run};

use super::rows::Rows;
use crate::runs::{Picked, RunInfo};

/// Gives `run` the evaluations of the runs directly below it, and `report` the failure of one
/// that no other began after. Returns whether they made any call.
pub(super) fn adopt_runs(rows: &Rows, run: &Run, report: &mut Report) -> bool {
    let run_id = run.id().unwrap_or_default();
    let adopted = rows.with_run(run_id, None, u64::MAX, |_, picked| {
        Ok(adopt(picked, run, report))
    });
    adopted.unwrap_or(false)
}

fn adopt(picked: &Picked, run: &Run, report: &mut Report) -> bool {
    let (index, command) = (&picked.index, picked.runs.first().map(|&at| at as u32));
    let text = |name| index.names.text(name).unwrap_or_default();
    let outermost = index.runs.iter();
    let outermost =
        outermost.filter(|info| command.is_some() && info.parent == command && !info.is_proxy);
    for evaluation in outermost.clone().flat_map(|info| &info.evaluations) {
        let score = evaluation.score.unwrap_or((!evaluation.failed).into());
        run.evaluation(text(evaluation.name), score, text(evaluation.verdict));
    }
    let last_start = outermost
        .clone()
        .filter_map(|info| Some(info.extent_us?.0))
        .max();
    let end = |info: &&RunInfo| info.extent_us.map(|(_, end)| end);
    let failed =
        outermost.filter(|info| info.ended_badly() || (info.is_unfinished() && !info.is_running));
    if let Some(last) = failed
        .max_by_key(end)
        .filter(|last| last_start <= end(last))
    {
        let error_type = index.names.text(last.error_type).map(str::to_owned);
        report.failure = Some((Outcome::Error, error_type));
    }
    picked
        .infos()
        .any(|info| info.counts.calls + info.counts.models.calls > 0)
}
