//! The time between the end of one part of a run and its resumption, which is not the run's time.

use std::cmp::Reverse;

/// One writer's start or end marker.
#[derive(Clone, Copy)]
pub(crate) struct RunPart {
    pub(crate) is_proxy: bool,
    pub(crate) start_us: u64,
    /// None on a start marker.
    pub(crate) end_us: Option<u64>,
}

/// The start and end of each stretch in which all parts so far had ended and another was to come.
pub(crate) fn pauses_us(mut parts: Vec<RunPart>) -> Vec<(u64, u64)> {
    // A proxy that shares a harness's run id may stay up all through the pause.
    let has_harness = parts.iter().any(|part| !part.is_proxy);
    parts.retain(|part| !(part.is_proxy && has_harness));
    parts.sort_unstable_by_key(|part| (part.start_us, Reverse(part.end_us)));
    parts.dedup_by_key(|part| part.start_us);
    let (mut pauses, mut busy_until) = (Vec::new(), None);
    for part in parts {
        pauses.extend(
            busy_until
                .filter(|&end| end < part.start_us)
                .map(|end| (end, part.start_us)),
        );
        busy_until = busy_until.max(Some(part.end_us.unwrap_or(u64::MAX)));
    }
    pauses
}
