//! A chain of short processes drains a backlog to a slow collector.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use tempfile::tempdir;

use crate::support::collector::{Collector, Reply, decode, wait_until};
use crate::support::exporting::{Agent, PATIENCE, builder_in, distinct_spans, spool_files, to};

/// Leaves `batches` files of two spans in the spool of a collector that is down.
fn leave_backlog(folder: &Path, collector: &Collector, batches: u64) {
    let builder = builder_in(folder).env([("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2")]);
    let mut agent = Agent::from(builder.export(to(collector)));
    agent.call_tools(2 * batches);
    assert_eq!(agent.shutdown().spooled, 2 * batches);
}

#[test]
fn one_answer_within_a_process_clears_the_backlog_and_its_own_spans() {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    leave_backlog(folder.path(), &collector, 40);
    collector.always(Reply::Slow(Duration::from_millis(800)));
    collector.up();
    let mut agent = Agent::start(folder.path(), to(&collector));
    wait_until("the backlog's request", || !collector.requests().is_empty());
    agent.call_tools(2);
    assert_eq!(agent.shutdown().delivered, 82);
    assert_eq!(collector.spans().len(), 82);
}

#[test]
fn processes_too_short_for_any_answer_send_every_span_twice_at_most_and_delete_none() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    collector.always(Reply::Slow(PATIENCE));
    for _ in 0..6 {
        let before = collector.requests().len();
        let mut agent = Agent::start(folder.path(), to(&collector));
        if before > 0 {
            wait_until("the backlog", || collector.requests().len() > before);
        }
        agent.call_tools(2);
        agent.shutdown_within(Duration::from_millis(800));
    }
    let mut arrivals = HashMap::new();
    for id in collector.map_spans(|span| span.span_id) {
        *arrivals.entry(id).or_insert(0) += 1;
    }
    assert_eq!(arrivals.len(), 12);
    assert!(arrivals.values().all(|&times| times <= 2), "{arrivals:?}");

    collector.always(Reply::Accept);
    let mut idle = Agent::start(folder.path(), to(&collector));
    assert_eq!(idle.shutdown().delivered, 12);
}

#[test]
fn a_bad_batch_in_a_joined_request_costs_no_other() {
    for refusal in [Reply::Status(400), Reply::Status(503)] {
        let (collector, folder) = (Collector::down(), tempdir().unwrap());
        leave_backlog(folder.path(), &collector, 5);
        let mut bad = None;
        collector.script(move |request| {
            let spans = decode(&request.body);
            let bad = bad.get_or_insert_with(|| spans[0].span_id.clone());
            match spans.iter().any(|span| span.span_id == *bad) {
                true => refusal.clone(),
                false => Reply::Accept,
            }
        });
        collector.up();
        wait_until("short processes to get past the bad batch", || {
            Agent::start(folder.path(), to(&collector)).shutdown();
            distinct_spans(&collector) == 8
        });
    }
}

#[test]
fn a_batch_size_that_was_set_also_limits_the_backlogs_requests() {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    leave_backlog(folder.path(), &collector, 6);
    collector.up();
    let builder = builder_in(folder.path()).env([("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4")]);
    let agent = Agent::from(builder.export(to(&collector)));
    assert_eq!(agent.flush(PATIENCE).delivered, 12);
    assert_eq!(collector.requests().len(), 3);
}

#[test]
fn a_flush_that_gets_no_answer_leaves_its_spans_on_disk() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    collector.always(Reply::Hang);
    let agent = Agent::start(folder.path(), to(&collector));
    agent.call_tools(3);
    assert_eq!(agent.flush(Duration::from_secs(1)).spooled, 3);
    assert_eq!(spool_files(folder.path(), "batch").len(), 1);
}
