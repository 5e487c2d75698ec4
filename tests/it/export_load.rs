//! Bursts, and a process that has nothing to do.

use tempfile::tempdir;
use turnscope::AlertKind;

use crate::support::collector::{Collector, Reply, wait_until};
use crate::support::exporting::{Agent, PATIENCE, builder_in, distinct_spans, to};

fn burst_is_delivered(spans: u64) {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let mut agent = Agent::start(folder.path(), to(&collector));
    agent.call_tools(spans);
    assert_eq!(agent.shutdown_within(2 * PATIENCE).delivered, spans);
    assert_eq!(distinct_spans(&collector), spans);
}

#[test]
fn a_burst_of_five_times_the_stock_queue_is_delivered() {
    burst_is_delivered(10_240);
}

#[test]
#[ignore = "needs half a minute in a debug build"]
fn slow_a_burst_of_a_hundred_thousand_is_delivered() {
    burst_is_delivered(100_000);
}

#[test]
fn a_stuck_request_does_not_keep_a_burst_from_the_disk() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    collector.always(Reply::Hang);
    let agent = Agent::start(folder.path(), to(&collector).timeout(2 * PATIENCE));
    (0..40).for_each(|_| agent.end_huge_span(300_000));
    wait_until("the spill", || agent.counts().spooled > 0);
    assert_eq!((agent.counts().dropped, collector.requests().len()), (0, 1));
}

#[test]
fn spans_beyond_the_queue_are_counted_and_reported() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let builder = builder_in(folder.path()).env([("OTEL_BSP_MAX_QUEUE_SIZE", "1")]);
    let mut agent = Agent::from(builder.export(to(&collector)));
    wait_until("an overflow", || {
        agent.call_tools(50);
        agent.counts().dropped > 0
    });
    assert!(
        agent
            .alert(AlertKind::SpansDropped)
            .message
            .contains("queue was full")
    );
    assert_eq!(
        agent.shutdown_within(PATIENCE).delivered,
        distinct_spans(&collector)
    );
}

#[test]
fn a_flush_does_not_wait_for_spans_that_end_after_it() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let agent = Agent::start(folder.path(), to(&collector));
    agent.call_tools(100);
    std::thread::scope(|scope| {
        let flush = scope.spawn(|| agent.flush(2 * PATIENCE));
        wait_until("the flush", || {
            agent.call_tools(10);
            flush.is_finished()
        });
        assert!(flush.join().unwrap().delivered >= 100);
    });
}

#[cfg(target_os = "linux")]
mod measured {
    use std::time::Duration;

    use super::*;
    use crate::support::again::{agent_process, is_agent};
    use crate::support::exporting::{balanced, call_tools};

    fn number_in(status: &str, key: &str) -> u64 {
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap();
        line.trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .unwrap()
    }

    fn passes_as_agent(collector: &Collector) {
        let folder = tempdir().unwrap();
        let output = agent_process(folder.path(), &collector.url())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// The request never ends, so a caller that waited on export would never finish.
    #[test]
    #[ignore = "needs a few minutes in a debug build"]
    fn slow_a_burst_of_a_million_stays_under_the_memory_cap_and_adds_up() {
        if !is_agent() {
            let collector = Collector::start();
            collector.always(Reply::Hang);
            return passes_as_agent(&collector);
        }
        let export = turnscope::Export::new().timeout(Duration::ZERO);
        let telemetry = turnscope::builder()
            .no_events_file()
            .export(export)
            .init()
            .unwrap();
        for _ in 0..1000 {
            call_tools(1000);
            balanced(telemetry.counts());
        }
        wait_until("the queue to empty", || {
            telemetry.counts().spans.pending == 0
        });
        let spans = balanced(telemetry.shutdown().unwrap_err().counts);
        assert_eq!(spans.spooled + spans.dropped, 1_000_000);
        assert!(spans.spooled > 500_000, "{spans:?}");
        let peak_kib = number_in(
            &std::fs::read_to_string("/proc/self/status").unwrap(),
            "VmHWM",
        );
        assert!(peak_kib < 320 * 1024, "{peak_kib} KiB");
    }

    #[test]
    fn the_export_threads_of_an_idle_process_never_wake() {
        if !is_agent() {
            return passes_as_agent(&Collector::start());
        }
        let telemetry = turnscope::init().unwrap();
        call_tools(3);
        telemetry.flush(PATIENCE).unwrap();
        let wake_ups = || -> Vec<u64> {
            let tasks = std::fs::read_dir("/proc/self/task").unwrap();
            tasks
                .filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok())
                .filter(|status| {
                    status.contains("turnscope-pack") || status.contains("turnscope-send")
                })
                .map(|status| number_in(&status, "voluntary_ctxt_switches"))
                .collect()
        };
        wait_until("two seconds without a wake-up", || {
            let before = wake_ups();
            std::thread::sleep(Duration::from_secs(2));
            before.len() == 2 && before == wake_ups()
        });
    }
}
