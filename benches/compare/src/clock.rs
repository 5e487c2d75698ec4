//! CPU time, memory and quantiles.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;

fn read(clock: ClockId) -> f64 {
    Duration::from(clock.now().expect("a CPU clock")).as_nanos() as f64
}

pub fn thread_cpu_ns() -> f64 {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

pub fn process_cpu_ns() -> f64 {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

/// Of all child processes that have finished.
pub fn children_cpu_ns() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("resource usage");
    (usage.user_time() + usage.system_time()).num_nanoseconds() as f64
}

/// The most that any finished child process held.
pub fn children_peak_mib() -> f64 {
    getrusage(UsageWho::RUSAGE_CHILDREN)
        .expect("resource usage")
        .max_rss() as f64
        / 1024.0
}

/// `VmRSS` (now) or `VmHWM` (the peak) of a process, on Linux.
pub fn memory_mib(process: impl std::fmt::Display, key: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let kib = status.lines().find_map(|line| {
        line.strip_prefix(key)?
            .split_whitespace()
            .nth(1)?
            .parse()
            .ok()
    });
    kib.unwrap_or(f64::NAN) / 1024.0
}

pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}
