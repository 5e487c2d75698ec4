//! Every ordinary way out of a program delivers or spools.

use std::sync::OnceLock;
use std::time::Duration;

use tempfile::tempdir;
use turnscope::Telemetry;

use crate::support::again::{agent_process, is_agent};
use crate::support::collector::{Collector, Reply, wait_until};
use crate::support::exporting::{Agent, PATIENCE, call_tools, spool_files, to};
use crate::support::scratch::in_a_turn;

/// Only a run's end or the exit can make a batch due.
const NO_SCHEDULE: (&str, &str) = ("OTEL_BSP_SCHEDULE_DELAY", "3600000");

/// Ends eight spans, or leaves the last two open, and never drops the guard.
fn leave(way: &str) {
    static GUARD: OnceLock<Telemetry> = OnceLock::new();
    let telemetry = turnscope::init().unwrap();
    match way {
        "exit" => {
            in_a_turn(|| call_tools(6));
            std::process::exit(1);
        }
        "exit_inside_a_run" => in_a_turn(|| {
            call_tools(6);
            std::process::exit(1);
        }),
        "exit_on_another_thread" => {
            call_tools(8);
            let _ = std::thread::spawn(|| std::process::exit(1)).join();
        }
        "static" => {
            GUARD.set(telemetry).unwrap();
            call_tools(8);
        }
        _ => {
            std::mem::forget(telemetry);
            call_tools(8);
        }
    }
}

#[test]
#[cfg_attr(windows, ignore = "`process::exit` runs no hook on Windows")]
fn a_guard_that_is_never_dropped_still_delivers_or_spools() {
    if is_agent() {
        return leave(&std::env::var("WAY").unwrap());
    }
    for way in [
        "exit",
        "exit_inside_a_run",
        "exit_on_another_thread",
        "static",
        "forget",
    ] {
        let (collector, folder) = (Collector::down(), tempdir().unwrap());
        let run = || {
            let mut agent = agent_process(folder.path(), &collector.url());
            agent.envs([("WAY", way), NO_SCHEDULE]).output().unwrap()
        };
        let told = String::from_utf8(run().stderr).unwrap();
        assert!(told.contains("export_failing"), "{way}: {told}");
        collector.up();
        let output = run();
        assert_eq!(output.status.code(), Some(way.starts_with("exit").into()));
        assert_eq!((collector.spans().len(), &*output.stderr), (16, &[][..]));
    }
}

#[test]
fn a_run_that_has_ended_is_sent_or_spooled_before_a_signal_can_take_it() {
    if is_agent() {
        let export = turnscope::Export::new().timeout(Duration::ZERO);
        let _telemetry = turnscope::builder().export(export).init().unwrap();
        in_a_turn(|| call_tools(6));
        return std::thread::sleep(2 * PATIENCE);
    }
    for reply in [Reply::Accept, Reply::Hang] {
        let (collector, folder) = (Collector::start(), tempdir().unwrap());
        collector.always(reply);
        let mut agent = agent_process(folder.path(), &collector.url());
        let mut agent = agent.envs([NO_SCHEDULE]).spawn().unwrap();
        let start = std::time::Instant::now();
        wait_until("the run to leave memory", || {
            let is_out = collector.spans().len() + spool_files(folder.path(), "batch").len() > 0;
            is_out || start.elapsed() > PATIENCE / 3
        });
        agent.kill().unwrap();
        agent.wait().unwrap();
        collector.always(Reply::Accept);
        Agent::start(folder.path(), to(&collector)).flush(PATIENCE);
        assert_eq!(crate::support::exporting::distinct_spans(&collector), 8);
    }
}
