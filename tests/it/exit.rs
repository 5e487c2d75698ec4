//! The end of a process: bounded in time, and with nothing left in memory.

use std::time::{Duration, Instant};

use tempfile::tempdir;
use turnscope::AlertKind;

use crate::support::again::{agent_process, is_agent};
use crate::support::collector::{Collector, Reply, wait_until};
use crate::support::exporting::{Agent, EXIT_LIMIT, PATIENCE, call_tools, spool_files, to};

#[cfg(unix)]
#[path = "../../examples/sigterm.rs"]
mod sigterm_example;

#[test]
fn a_program_that_returns_from_main_at_once_delivers_every_span() {
    if is_agent() {
        let _telemetry = turnscope::init().unwrap();
        return call_tools(105);
    }
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let output = agent_process(folder.path(), &collector.url())
        .output()
        .unwrap();
    assert_eq!((collector.spans().len(), output.stderr), (105, Vec::new()));
}

#[test]
fn flush_and_drop_work_inside_a_single_threaded_runtime() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    runtime.block_on(async {
        let mut agent = Agent::start(folder.path(), to(&collector));
        agent.call_tools(2);
        assert_eq!(agent.flush(PATIENCE).delivered, 2);
        agent.call_tools(1);
        collector.always(Reply::Hang);
        let start = Instant::now();
        agent.drop_guard();
        assert!(start.elapsed() < EXIT_LIMIT);
    });
    assert_eq!(spool_files(folder.path(), "batch").len(), 1);
}

#[test]
fn pending_spans_are_on_disk_before_the_long_wait() {
    if is_agent() {
        let export = turnscope::Export::new().timeout(Duration::ZERO);
        let telemetry = turnscope::builder().export(export).init().unwrap();
        call_tools(40);
        let _ = telemetry.shutdown_within(2 * PATIENCE);
        return;
    }
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    collector.first([Reply::Hang]);
    let mut server = agent_process(folder.path(), &collector.url())
        .spawn()
        .unwrap();
    wait_until("the spill", || {
        spool_files(folder.path(), "batch").len() == 1 && collector.requests().len() == 1
    });
    server.kill().unwrap();
    server.wait().unwrap();
    assert_eq!(
        Agent::start(folder.path(), to(&collector))
            .flush(PATIENCE)
            .delivered,
        40
    );
}

#[test]
fn open_spans_end_as_cancelled_and_later_ones_are_reported() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let mut agent = Agent::start(folder.path(), to(&collector));
    let _open = agent.within(|| turnscope::tool("Bash").start());
    assert_eq!(agent.shutdown().delivered, 1);
    assert_eq!(collector.spans()[0].error.as_deref(), Some("cancelled"));
    agent.call_tools(1);
    assert!(
        agent
            .alert(AlertKind::SpansDropped)
            .message
            .contains("after telemetry was shut down")
    );
}

#[test]
fn the_applications_open_spans_end_too_and_leave_no_orphan() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let mut agent = Agent::start(folder.path(), to(&collector));
    let _job = agent.within(|| {
        tracing::info_span!("done").in_scope(|| ());
        let job = tracing::info_span!("job");
        let step = tracing::info_span!(parent: &job, "step");
        step.in_scope(|| call_tools(1));
        (job, step)
    });
    assert_eq!(agent.shutdown().delivered, 4);
    let [done, call, job, step] = &collector.spans()[..] else {
        panic!("{:?}", collector.spans());
    };
    assert_eq!(
        (&done.error, job.error.as_deref()),
        (&None, Some("cancelled"))
    );
    assert_eq!(
        (&call.parent_span_id, &step.parent_span_id),
        (&step.span_id, &job.span_id)
    );
}

#[cfg(unix)]
#[test]
fn on_sigterm_the_example_keeps_sending_until_the_collector_is_back() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    if is_agent() {
        return sigterm_example::main().unwrap();
    }
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    let mut pod = agent_process(folder.path(), &collector.url())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(pod.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.contains("working")));
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill {}", pod.id())])
            .status()
            .unwrap()
            .success()
    );

    wait_until("the spill", || {
        !spool_files(folder.path(), "batch").is_empty()
    });
    // Longer than a default exit would have waited.
    std::thread::sleep(EXIT_LIMIT);
    collector.up();
    assert!(lines.any(|line| line.contains("delivered 3 spans")));
    assert!(pod.wait().unwrap().success());
    assert!(
        collector
            .spans()
            .iter()
            .all(|span| span.error.as_deref() == Some("cancelled"))
    );
}
