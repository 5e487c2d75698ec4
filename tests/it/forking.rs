//! A child of `fork` is a writer and an exporter of its own.

#![cfg(unix)]
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::time::Instant;

use serde_json::Value;
use tempfile::tempdir;

use crate::support::again::{agent_process, is_agent};
use crate::support::collector::Collector;
use crate::support::exporting::{Agent, PATIENCE, call_tools, to};
use crate::support::scratch::{call, in_a_turn};

/// Runs `work` in a child, which must exit in good time.
fn in_a_child(work: impl FnOnce()) {
    // SAFETY: the test harness's other thread only waits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        work();
        std::process::exit(0);
    }
    let (start, mut status) = (Instant::now(), 0);
    // SAFETY: `child` is ours, and `status` outlives the call.
    while unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } == 0 {
        if start.elapsed() > PATIENCE / 2 {
            // SAFETY: as above.
            unsafe { libc::kill(child, libc::SIGKILL) };
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    assert_eq!(status, 0, "the child failed or hung");
}

#[test]
fn a_child_exports_and_writes_its_own_spans_and_none_of_its_parents() {
    if is_agent() {
        let _telemetry = turnscope::init().unwrap();
        return in_a_turn(|| {
            call("before");
            turnscope::model_call("p", "m").trace_blocking(|_| ());
            in_a_child(|| call("child"));
            call("after");
        });
    }
    for is_up in [true, false] {
        let (collector, folder) = (Collector::down(), tempdir().unwrap());
        if is_up {
            collector.up();
        }
        let output = agent_process(folder.path(), &collector.url()).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        if !is_up {
            collector.up();
            Agent::start(folder.path(), to(&collector)).flush(PATIENCE);
        }
        let spans = collector.spans();
        let names: HashSet<_> = spans.iter().map(|span| &*span.name).collect();
        assert!(names.contains("tool.child"), "{names:?}");
        assert_eq!((spans.len(), names.len()), (6, 6), "{names:?}");
        assert!(spans.iter().all(|span| span.error.is_none()));

        let text = std::fs::read_to_string(folder.path().join("events.jsonl")).unwrap();
        let rows = text.lines().map(|line| serde_json::from_str(line).unwrap());
        let rows: Vec<Value> = rows.collect();
        let writer = |tool: &str| &rows.iter().find(|row| row["tool"] == tool).unwrap()["writer"];
        assert!(writer("before") == writer("after") && writer("before") != writer("child"));
        let ends = rows.iter().filter(|row| row["event"] == "end");
        assert_eq!(ends.count(), 3, "the run, the turn and the model call");
    }
}

#[test]
fn no_child_hangs_on_what_our_threads_were_doing_at_the_fork() {
    const CHILDREN: usize = 30;
    if is_agent() {
        let _telemetry = turnscope::init().unwrap();
        for _ in 0..CHILDREN {
            in_a_child(|| {
                let run = turnscope::run("child").goal("mail jane@example.com");
                run.trace_blocking(|_| call("child"));
            });
            // A full batch sets the packer to work.
            tracing::info_span!("login", user = "jane@example.com").in_scope(|| call_tools(511));
        }
        return;
    }
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let output = agent_process(folder.path(), &collector.url()).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    let names = collector.map_spans(|span| span.name);
    assert!(names.iter().filter(|name| *name == "tool.child").count() >= CHILDREN);
}
