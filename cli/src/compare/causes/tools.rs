//! Suspects among the tools: more calls, more errors, slower calls and larger results.

use super::search::{LEAST_MOVE, Search};
use crate::compare::figure::{Figure, Unit};
use crate::compare::run_set::SetRun;
use crate::compare::work::ToolUse;
use crate::findings::FindingKind;

/// How many tools are looked into for each way of getting worse.
const SUSPECTS: usize = 4;
const BYTES_IN_A_TOKEN: f64 = 4.0;

type Measure = fn(&ToolUse) -> f64;
type Suspect = fn(&mut Search<'_>, &str) -> Option<()>;

pub(super) fn suspects(search: &mut Search<'_>) {
    let sets = [search.sides.before, search.sides.after];
    let [before, after] = sets.map(|set| (set.tools(), set.finished().count() as f64));
    let worse = |figures: &[Figure]| figures.iter().any(|figure| search.is_worse(figure));
    let sizes = [
        Figure::Tokens,
        Figure::Cost,
        Figure::CacheShare,
        Figure::ResultBytes,
    ];
    let kinds: [(bool, Measure, Suspect); 5] = [
        (
            worse(&[Figure::Repeats]),
            |used| used.repeats().unwrap_or(0.0),
            repeats,
        ),
        (true, |used| used.calls.into(), calls),
        (
            worse(&[Figure::ToolErrors]),
            |used| used.errors.into(),
            errors,
        ),
        (worse(&sizes), |used| used.result_bytes, results),
        (worse(&[Figure::Time]), |used| used.ms, time),
    ];
    for (_, measure, suspect) in kinds.into_iter().filter(|&(could_matter, ..)| could_matter) {
        let growth = after.0.iter().filter_map(|(&tool, used)| {
            let old = before
                .0
                .get(tool)
                .map_or(0.0, |used| measure(used) / before.1);
            let by = measure(used) / after.1 - old;
            // A tool whose mean fell stays in, since one outlier before can do that.
            (by.abs() > LEAST_MOVE * old).then_some((by, tool))
        });
        let mut grown: Vec<_> = growth.collect();
        grown.sort_by(|a, b| b.0.total_cmp(&a.0));
        for &(_, tool) in grown.iter().take(SUSPECTS) {
            suspect(search, tool);
        }
    }
}

fn for_a_call(run: SetRun<'_>, tool: &str, total: Measure) -> Option<f64> {
    let used = run.tool(tool);
    (used.calls > 0).then(|| total(&used) / f64::from(used.calls))
}

fn calls_after(search: &Search<'_>, tool: &str) -> f64 {
    search.mean(true, |run| Some(run.tool(tool).calls.into()))
}

/// The part that `bytes` more of results play. A result is sent again with each later model call,
/// which on average is half of them.
fn part_of_results(search: &Search<'_>, bytes: f64) -> f64 {
    let sends = search.mean(true, |run| Some(run.work.answers.into())) / 2.0;
    let tokens = bytes / BYTES_IN_A_TOKEN * sends.max(1.0);
    f64::max(
        search.part_of_tokens(tokens),
        search.part_of(&Figure::ResultBytes, bytes),
    )
}

fn repeats(search: &mut Search<'_>, tool: &str) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| run.tool(tool).repeats())?;
    let part = search.part_of(&Figure::Repeats, shift.by());
    let message = format!(
        "repeats of an identical call to {tool} {} a run",
        shift.words
    );
    let cause = search.blame("repeats", &shift, part, message)?;
    cause.about(tool).shown_by(&[
        FindingKind::Loop,
        FindingKind::RetriedUnchanged,
        FindingKind::RepeatedCall,
    ]);
    Some(())
}

fn calls(search: &mut Search<'_>, tool: &str) -> Option<()> {
    if search.has("repeats", Some(tool)) {
        return None;
    }
    let shift = search.rise(Unit::Count, |run| Some(run.tool(tool).calls.into()))?;
    let in_all =
        |total: Measure| shift.by() * search.mean(true, |run| for_a_call(run, tool, total));
    // Each further call may bring a further model call, but no more of them than there were.
    let answers = |is_after| search.mean(is_after, |run| Some(run.work.answers.into()));
    let new_answers =
        shift.by().min(answers(true) - answers(false)).max(0.0) / answers(true).max(1.0);
    let tokens = new_answers * search.mean(true, |run| Figure::Tokens.measure(run));
    let model_ms = new_answers * search.mean(true, |run| Some(run.work.answers_ms));
    let parts = [
        search.part_of(&Figure::Turns, shift.by()),
        search.part_of(&Figure::Calls, shift.by()),
        search.part_of(&Figure::Time, in_all(|used| used.ms) + model_ms),
        search.part_of_tokens(tokens) + part_of_results(search, in_all(|used| used.result_bytes)),
    ];
    let part = parts.into_iter().fold(0.0, f64::max);
    let message = format!("calls to {tool} {} a run", shift.words);
    let cause = search.blame("more_calls", &shift, part, message)?;
    cause
        .about(tool)
        .shown_by(&[FindingKind::DriftingLoop, FindingKind::Loop]);
    Some(())
}

fn errors(search: &mut Search<'_>, tool: &str) -> Option<()> {
    let shift = search.rise(Unit::Count, |run| Some(run.tool(tool).errors.into()))?;
    let part = search.part_of(&Figure::ToolErrors, shift.by());
    let message = format!("failed calls to {tool} {} a run", shift.words);
    let cause = search.blame("tool_errors", &shift, part, message)?;
    cause.about(tool).shown_by(&[
        FindingKind::Hung,
        FindingKind::RetriesExhausted,
        FindingKind::RetriedUnchanged,
    ]);
    Some(())
}

fn results(search: &mut Search<'_>, tool: &str) -> Option<()> {
    let shift = search.rise(Unit::Bytes, |run| {
        for_a_call(run, tool, |used| used.result_bytes)
    })?;
    let part = part_of_results(search, shift.by() * calls_after(search, tool));
    let message = format!("the size of a result of {tool} {}", shift.words);
    let cause = search.blame("large_result", &shift, part, message)?;
    cause.about(tool).shown_by(&[FindingKind::ContextGrowth]);
    Some(())
}

fn time(search: &mut Search<'_>, tool: &str) -> Option<()> {
    let shift = search.rise(Unit::Millis, |run| for_a_call(run, tool, |used| used.ms))?;
    let part = search.part_of(&Figure::Time, shift.by() * calls_after(search, tool));
    let message = format!("the time of a call to {tool} {}", shift.words);
    let cause = search.blame("slow_tool", &shift, part, message)?;
    cause.about(tool).shown_by(&[FindingKind::Hung]);
    Some(())
}
