//! What cannot be sent is kept, and goes out when and only where it may.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::tempdir;
use turnscope::AlertKind::{self, ExportFailing, ExportRecovered};
use turnscope::Export;
use turnscope::events::{Kind, Tree};

use crate::support::again::{agent_process, is_agent};
use crate::support::collector::{Collector, Reply, wait_until};
use crate::support::exporting::{
    Agent, PATIENCE, builder_in, call_tools, distinct_spans, spool_files, spool_in, to,
};

/// A process that ends with `spans` in the spool.
fn leave_in_spool(folder: &Path, export: Export, spans: u64) {
    let mut agent = Agent::start(folder, export);
    agent.call_tools(spans);
    assert!(agent.shutdown().spooled >= spans);
}

fn outage_under_load(length: Duration) {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    let agent = Agent::start(folder.path(), to(&collector));
    let start = Instant::now();
    while start.elapsed() < length || agent.counts().spooled == 0 {
        agent.call_tools(21);
        std::thread::sleep(Duration::from_millis(20));
    }
    collector.up();
    // Neither a flush nor a new span wakes it.
    agent.alert(ExportRecovered);
    wait_until("every span", || {
        agent.counts().delivered == agent.counts().ended
    });
    assert_eq!(distinct_spans(&collector), agent.counts().ended);
    assert_eq!(agent.alert_kinds(), [ExportFailing, ExportRecovered]);
    wait_until("an empty spool", || {
        spool_files(folder.path(), "batch").is_empty()
    });
}

#[test]
fn an_outage_under_load_loses_nothing() {
    outage_under_load(Duration::from_secs(1));
}

#[test]
#[ignore = "needs half a minute"]
fn slow_an_outage_of_twenty_seconds_loses_nothing() {
    outage_under_load(Duration::from_secs(20));
}

#[test]
fn the_next_process_delivers_what_the_last_could_not() {
    if is_agent() {
        let _telemetry = turnscope::init().unwrap();
        return call_tools(std::env::var("SPANS").unwrap().parse().unwrap());
    }
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    let run = |spans| {
        agent_process(folder.path(), &collector.url())
            .env("SPANS", spans)
            .output()
            .unwrap()
    };
    let told = String::from_utf8(run("1200").stderr).unwrap();
    assert!(
        told.contains("export_failing") && told.contains("connection refused"),
        "{told}"
    );
    collector.up();
    assert_eq!(run("0").stderr, b"");
    assert_eq!(
        (collector.spans().len(), distinct_spans(&collector)),
        (1200, 1200)
    );
}

#[test]
fn spans_taken_over_are_counted_and_need_no_flush() {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    leave_in_spool(folder.path(), to(&collector), 30);
    collector.up();
    let mut next = Agent::start(folder.path(), to(&collector));
    collector.wait_for(30);
    let counts = next.shutdown();
    assert_eq!(
        (counts.ended, counts.recovered, counts.delivered),
        (0, 30, 30)
    );
}

#[test]
fn a_running_process_keeps_its_own_batches() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    collector.first([Reply::Custom(
        429,
        "retry-after: 600\r\n".into(),
        Vec::new(),
    )]);
    let mut throttled = Agent::start(folder.path(), to(&collector));
    throttled.call_tools(5);
    wait_until("the spill", || {
        throttled.flush(Duration::from_millis(10)).spooled == 5
    });
    let other = Agent::start(folder.path(), to(&collector));
    assert_eq!(other.flush(PATIENCE).recovered, 0);
    throttled.shutdown();
    assert_eq!(other.flush(PATIENCE).delivered, 5);
}

#[test]
fn the_spool_never_goes_to_another_endpoint_or_account() {
    let (collector, elsewhere, folder) =
        (Collector::down(), Collector::start(), tempdir().unwrap());
    let account = |key| to(&collector).header("x-api-key", key);
    leave_in_spool(folder.path(), account("one"), 4);
    collector.up();
    let other_path = account("one").endpoint(format!("{}/other", collector.url()));
    for export in [
        account("two"),
        to(&collector),
        other_path,
        account("one").endpoint(elsewhere.url()),
    ] {
        assert_eq!(Agent::start(folder.path(), export).shutdown().recovered, 0);
    }
    assert!(collector.requests().is_empty() && elsewhere.requests().is_empty());
    assert_eq!(
        Agent::start(folder.path(), account("one"))
            .flush(PATIENCE)
            .delivered,
        4
    );
}

#[test]
fn batches_refused_for_key_or_path_go_out_once_the_same_service_reaches_the_same_host() {
    let (collector, elsewhere, folder) =
        (Collector::start(), Collector::start(), tempdir().unwrap());
    collector.script(|request| {
        match (request.path.as_str(), request.headers["x-api-key"].as_str()) {
            ("/v1/traces", "right") => Reply::Accept,
            ("/v1/traces", _) => Reply::Status(401),
            _ => Reply::Status(404),
        }
    });
    let right = || to(&collector).header("x-api-key", "right");
    leave_in_spool(
        folder.path(),
        to(&collector).header("x-api-key", "wrong"),
        4,
    );
    leave_in_spool(
        folder.path(),
        right().endpoint(format!("{}/wrong", collector.url())),
        3,
    );

    let other_service = builder_in(folder.path()).service("other").export(right());
    assert_eq!(Agent::from(other_service).shutdown().recovered, 0);
    assert_eq!(
        Agent::start(folder.path(), right().endpoint(elsewhere.url()))
            .shutdown()
            .recovered,
        0
    );
    assert_eq!(
        Agent::start(folder.path(), right())
            .flush(PATIENCE)
            .delivered,
        7
    );
}

#[test]
fn the_spool_is_private_ignored_by_git_and_free_of_secrets() {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    let url = format!(
        "http://me:hunter2@127.0.0.1:{}/?key=hunter2",
        collector.port()
    );
    let mut agent = Agent::start(
        folder.path(),
        Export::new().endpoint(url).header("x-key", "hunter2"),
    );
    agent.within(|| tracing::info_span!("login").in_scope(|| tracing::error!("password=hunter2")));
    assert_eq!(agent.shutdown().spooled, 1);

    let spool = spool_in(folder.path());
    let files: Vec<_> = fs::read_dir(&spool)
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert_eq!(files.len(), 2);
    assert_eq!(
        fs::read_to_string(spool.join(".gitignore")).unwrap(),
        "/v1-*\n/.gitignore\n"
    );
    let batch = &spool_files(folder.path(), "batch")[0];
    assert!(
        batch
            .file_name()
            .unwrap()
            .to_string_lossy()
            .starts_with("v1-")
    );
    let content = String::from_utf8_lossy(&fs::read(batch).unwrap()).into_owned();
    assert!(
        content.contains("[redacted]") && !content.contains("hunter2"),
        "{content}"
    );
    #[cfg(unix)]
    for path in files.iter().chain([&spool]) {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(
            fs::metadata(path).unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
}

#[test]
fn a_healthy_process_makes_no_spool() {
    let (collector, folder) = (Collector::start(), tempdir().unwrap());
    let mut agent = Agent::start(folder.path(), to(&collector));
    agent.call_tools(3);
    agent.flush(PATIENCE);
    agent.shutdown();
    assert!(!spool_in(folder.path()).exists());
}

#[test]
fn a_full_spool_evicts_its_oldest_spans_and_says_so() {
    const CAP: u64 = 64 * 1024;
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    let mut agent = Agent::start(folder.path(), to(&collector).spool_max_bytes(CAP));
    for _ in 0..20 {
        agent.call_tools(30);
        wait_until("the spill", || {
            agent.flush(Duration::from_millis(1)).pending == 0
        });
        let sizes = spool_files(folder.path(), "batch")
            .into_iter()
            .filter_map(|path| fs::metadata(path).ok());
        assert!(sizes.map(|file| file.len()).sum::<u64>() <= CAP);
    }
    agent.alert(AlertKind::SpoolFull);
    collector.up();
    let counts = agent.shutdown_within(PATIENCE);
    assert!(counts.dropped > 0 && counts.delivered >= 60, "{counts:?}");
    assert_eq!(counts.delivered, distinct_spans(&collector));
    let tree = Tree::parse(&fs::read(folder.path().join("events.jsonl")).unwrap()).unwrap();
    let newest = tree.nodes().last().unwrap().row.span_id().unwrap();
    assert!(collector.spans().iter().any(|span| span.span_id == newest));
}

#[test]
fn spans_past_the_age_cap_are_evicted_and_counted() {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    leave_in_spool(folder.path(), to(&collector), 6);
    collector.up();
    let mut next = Agent::start(
        folder.path(),
        to(&collector).spool_max_age(Duration::from_micros(1)),
    );
    let counts = next.shutdown();
    assert_eq!(
        (counts.recovered, counts.dropped, collector.requests().len()),
        (6, 6, 0)
    );
    assert_eq!(next.alert(AlertKind::SpoolFull).spans, Some(6));
}

#[test]
fn a_damaged_file_is_set_aside_and_costs_no_other() {
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..12 {
        let (collector, folder) = (Collector::down(), tempdir().unwrap());
        leave_in_spool(folder.path(), to(&collector), 3);
        leave_in_spool(folder.path(), to(&collector), 4);
        let victim = &spool_files(folder.path(), "batch")[0];
        let mut bytes = fs::read(victim).unwrap();
        let body = bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1;
        match (round % 2, random.usize(..bytes.len())) {
            (0, position) => bytes.truncate(position * round.min(1)),
            (_, position) => bytes[position.max(body)] ^= 1 << random.u8(..8),
        }
        fs::write(victim, bytes).unwrap();
        fs::write(
            spool_in(folder.path()).join("v2-from-a-later-release.batch"),
            "?",
        )
        .unwrap();

        collector.up();
        let mut next = Agent::start(folder.path(), to(&collector));
        let counts = next.shutdown();
        assert_eq!((counts.dropped, counts.delivered), (3, 4), "round {round}");
        assert_eq!(next.alert(AlertKind::SpoolDamaged).spans, Some(3));
        assert_eq!(
            Agent::start(folder.path(), to(&collector))
                .shutdown()
                .recovered,
            0
        );
        assert_eq!(spool_files(folder.path(), "damaged").len(), 1);
        assert_eq!(spool_files(folder.path(), "batch").len(), 1);
    }
}

#[test]
fn a_spool_deleted_under_us_is_counted_and_made_anew() {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    let mut agent = Agent::start(folder.path(), to(&collector));
    agent.call_tools(2);
    wait_until("the spill", || {
        agent.flush(Duration::from_millis(10)).spooled == 2
    });
    fs::remove_dir_all(spool_in(folder.path())).unwrap();
    assert!(
        agent
            .alert(AlertKind::SpansDropped)
            .message
            .contains("deleted")
    );
    agent.call_tools(3);
    let counts = agent.shutdown();
    assert_eq!((counts.dropped, counts.spooled), (2, 3));
}

#[test]
fn with_no_writable_folder_and_no_collector_the_agent_runs_on_and_is_told_what_was_lost() {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    // Nobody can write below a file, not even root.
    let unwritable = folder.path().join("file");
    fs::write(&unwritable, "").unwrap();
    let mut agent = Agent::start(&unwritable, to(&collector));
    agent.call_tools(9);
    agent.drop_guard();
    for kind in [
        AlertKind::FileNotWritable,
        ExportFailing,
        AlertKind::SpoolNotWritable,
    ] {
        agent.alert(kind);
    }
    assert_eq!(agent.alert(AlertKind::SpansDropped).spans, Some(9));
}

#[test]
fn without_a_spool_memory_bridges_an_outage() {
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    let agent = Agent::start(folder.path(), to(&collector).no_spool());
    agent.call_tools(600);
    agent.alert(ExportFailing);
    collector.up();
    assert_eq!(agent.flush(PATIENCE).delivered, 600);
    assert!(!spool_in(folder.path()).exists());
}

#[test]
fn eight_processes_on_one_file_and_one_spool_lose_and_garble_nothing() {
    const EACH: u64 = 300;
    if is_agent() {
        let telemetry = turnscope::init().unwrap();
        for _ in 0..10 {
            call_tools(EACH / 10);
            let _ = telemetry.flush(Duration::from_millis(5));
        }
        let counts = telemetry
            .shutdown()
            .unwrap_or_else(|incomplete| incomplete.counts);
        let spans = crate::support::exporting::balanced(counts);
        return assert_eq!(
            spans.delivered + spans.spooled,
            spans.ended + spans.recovered
        );
    }
    let (collector, folder) = (Collector::down(), tempdir().unwrap());
    let eight_at_once = || {
        let start = |_| {
            let mut agent = agent_process(folder.path(), &collector.url());
            agent.stderr(std::process::Stdio::piped()).spawn().unwrap()
        };
        for agent in [(); 8].map(start) {
            let output = agent.wait_with_output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
    };
    eight_at_once();
    let mut random = fastrand::Rng::with_seed(8);
    collector.script(move |_| {
        if random.u8(..20) == 0 {
            Reply::Status(503)
        } else {
            Reply::Accept
        }
    });
    collector.up();
    eight_at_once();
    Agent::start(folder.path(), to(&collector)).shutdown_within(PATIENCE);

    let tree = Tree::parse(&fs::read(folder.path().join("events.jsonl")).unwrap()).unwrap();
    let calls = tree.nodes().filter(|node| node.kind == Kind::ToolCall);
    let mut in_file: Vec<_> = calls
        .map(|node| node.row.span_id().unwrap().to_owned())
        .collect();
    let mut delivered = collector.map_spans(|span| span.span_id);
    in_file.sort();
    delivered.sort();
    // Delivery is at least once: a process may exit before it reads an answer.
    delivered.dedup();
    assert_eq!(in_file.len() as u64, 16 * EACH);
    assert!(in_file == delivered);
    assert_eq!(fs::read_dir(spool_in(folder.path())).unwrap().count(), 1);
}
