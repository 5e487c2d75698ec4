//! A pipe as the events file never holds the agent up for good.

#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::tempdir;
use turnscope::Export;

use crate::support::again::{agent_process, is_agent};
use crate::support::exporting::{PATIENCE, call_tools};

/// Far more than a pipe holds.
const CALLS: usize = 2000;

fn play_agent() -> ! {
    let telemetry = turnscope::builder().export(Export::off()).init().unwrap();
    call_tools(CALLS as u64);
    drop(telemetry);
    // The test harness would write to stdout.
    std::process::exit(0)
}

fn start(folder: &Path, events_file: &str) -> Child {
    let mut agent = agent_process(folder, "");
    agent.env("EVENTS_FILE", events_file).stderr(Stdio::piped());
    agent.spawn().unwrap()
}

/// What the agent said on stderr.
#[track_caller]
fn alerts_at_exit(mut agent: Child) -> String {
    let start = Instant::now();
    while agent.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE / 3 {
        std::thread::sleep(Duration::from_millis(10));
    }
    agent.kill().unwrap();
    assert!(agent.wait().unwrap().success(), "the agent hung");
    let mut alerts = String::new();
    agent.stderr.unwrap().read_to_string(&mut alerts).unwrap();
    alerts
}

#[test]
fn a_reader_that_leaves_or_stops_reading_is_an_alert() {
    if is_agent() {
        play_agent();
    }
    for leaves in [true, false] {
        let folder = tempdir().unwrap();
        let mut agent = start(folder.path(), "/dev/stdout");
        let mut lines = BufReader::new(agent.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("events.v1")));
        let _kept_open = (!leaves).then_some(lines);
        assert!(alerts_at_exit(agent).contains("file_not_writable"));
    }
}

#[test]
fn a_fifo_with_no_reader_is_an_alert() {
    if is_agent() {
        play_agent();
    }
    let folder = tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(fifo).status().unwrap().success());
    assert!(alerts_at_exit(start(folder.path(), "fifo")).contains("file_not_writable"));
}

#[test]
fn a_reader_that_keeps_reading_gets_every_row() {
    if is_agent() {
        play_agent();
    }
    let folder = tempdir().unwrap();
    let mut agent = start(folder.path(), "/dev/stdout");
    let lines = BufReader::new(agent.stdout.take().unwrap()).lines();
    let rows = lines
        .map(Result::unwrap)
        .inspect(|_| std::thread::sleep(Duration::from_micros(200)))
        .filter(|line| line.contains("events.v1") && line.ends_with('}'));
    assert_eq!(rows.count(), CALLS);
    assert_eq!(alerts_at_exit(agent), "");
}
