//! What "the last run" means in a file that proxies write to.

use super::index::Index;
use super::run::RunInfo;

/// Keeps the last `wanted` of `runs`, which are in order of start.
pub(super) fn keep_last(runs: &mut Vec<usize>, index: &Index, wanted: usize) {
    drop_bystanders(runs, index);
    let mut sessions = sessions(runs, index);
    sessions.sort_by_key(|session| session.last().map(|&at| index.order(at)));
    sessions.drain(..sessions.len().saturating_sub(wanted));
    let is_uneventful = |run: &RunInfo| run.is_idle_proxy() && !run.failed();
    for session in &mut sessions {
        if !session.iter().all(|&at| is_uneventful(&index.runs[at])) {
            session.retain(|&at| !is_uneventful(&index.runs[at]));
        }
    }
    *runs = sessions.concat();
    runs.sort_by_key(|&at| index.order(at));
}

/// A client starts a proxy for each of its servers, so those that overlap go together. Any other
/// run stands alone.
fn sessions(runs: &[usize], index: &Index) -> Vec<Vec<usize>> {
    let (mut agents, mut proxies) = (Vec::new(), Vec::<Vec<usize>>::new());
    let mut proxies_end = None;
    for &at in runs {
        let run = &index.runs[at];
        if !run.is_proxy {
            agents.push(vec![at]);
            continue;
        }
        match proxies.last_mut() {
            Some(session) if run.start_us() < proxies_end => session.push(at),
            _ => proxies.push(vec![at]),
        }
        proxies_end = proxies_end.max(run.extent_us.map(|(_, end)| end));
    }
    agents.append(&mut proxies);
    agents
}

/// Leaves out what nobody means by "the last run": calls outside any run, where there are runs,
/// and the empty run of a proxy whose calls were all counted in an agent's run at the same time.
fn drop_bystanders(runs: &mut Vec<usize>, index: &Index) {
    if runs.len() > 1 {
        runs.retain(|&at| index.runs[at].id.is_some());
    }
    let mut agents_busy_until = None;
    runs.retain(|&at| {
        let run = &index.runs[at];
        if !run.is_proxy {
            agents_busy_until = agents_busy_until.max(run.extent_us.map(|(_, end)| end));
        }
        !(run.is_idle_proxy() && run.start_us() < agents_busy_until)
    });
}
