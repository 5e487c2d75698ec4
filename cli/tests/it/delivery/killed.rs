//! SIGKILL at random moments.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use turnscope::events::{Reader, Row};

use super::again::{agent_process, is_agent};
use super::collector::Collector;
use super::{peer, turnscope};

/// Works until it is killed, and prints each call's label once the call has returned.
#[allow(clippy::print_stdout)]
fn work() -> ! {
    let _telemetry = turnscope::init().unwrap();
    let mut random = fastrand::Rng::with_seed(std::env::var("SEED").unwrap().parse().unwrap());
    let mut turn = || {
        turnscope::model_call("scripted", "model").trace_blocking(|_| ());
        for _ in 0..3 {
            let label = format!("call-{}-of-{}", random.u32(..), random.u32(..));
            let pause = Duration::from_micros(if random.u16(..1000) == 0 { 300_000 } else { 50 });
            turnscope::tool("Read")
                .label(&label)
                .trace_blocking(|_| sleep(pause));
            println!("\n{label}");
        }
    };
    loop {
        turnscope::run("agent")
            .trace_blocking(|_| (0..4).for_each(|_| turnscope::turn().trace_blocking(|_| turn())));
    }
}

/// Kills agents that share one file and one spool. Every other one finds its collector down.
/// Then sends the spool to `endpoint`.
fn kill_agents(folder: &Path, endpoint: &str, kills: u64) {
    let (down, mut random, mut returned) =
        (Collector::down(), fastrand::Rng::with_seed(9), Vec::new());
    for seed in 0..kills {
        let url = if seed % 2 == 0 {
            down.url()
        } else {
            endpoint.to_owned()
        };
        let mut agent = agent_process(folder, &url)
            .env("SEED", seed.to_string())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let lines = BufReader::new(agent.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let mut labels = lines.filter(|line| line.starts_with("call-"));
        returned.extend(labels.by_ref().take(random.usize(1..900)));
        sleep(Duration::from_micros(random.u64(..20_000)));
        agent.kill().unwrap();
        agent.wait().unwrap();
        returned.extend(labels);
    }

    let (mut in_file, mut torn) = (HashSet::new(), 0);
    let rows = Reader::new(
        "events",
        std::fs::File::open(folder.join("events.jsonl")).unwrap(),
    );
    rows.for_each(|row| match row {
        Ok(row @ Row::Tool(_)) => assert!(in_file.insert(row.label().unwrap().to_owned())),
        Ok(_) => {}
        Err(_) => torn += 1,
    })
    .unwrap();
    assert!(returned.iter().all(|label| in_file.contains(label)));
    // The kernel may cut a write short when it kills.
    assert!(torn <= kills / 5, "{torn} torn lines");

    let sent = turnscope(
        folder,
        &[],
        &["spool", "send", "--format", "json", "--endpoint", endpoint],
    );
    assert!(sent.expect(0).json()["delivered"].as_u64().unwrap() > 0);
}

#[test]
fn after_kills_every_returned_call_has_its_row_and_replay_leaves_no_orphan() {
    if is_agent() {
        work();
    }
    let (collector, folder) = (Collector::start(), tempfile::tempdir().unwrap());
    kill_agents(folder.path(), &collector.url(), 8);
    turnscope(
        folder.path(),
        &[],
        &["replay", "--endpoint", &collector.url()],
    )
    .expect(0);
    let spans = collector.spans();
    let ids: HashSet<_> = spans
        .iter()
        .map(|span| &*span.span_id)
        .chain([""])
        .collect();
    assert!(spans.iter().all(|span| ids.contains(&*span.parent_span_id)));
    assert!(
        spans
            .iter()
            .any(|span| span.error.as_deref() == Some("unfinished"))
    );
}

#[test]
#[ignore = "needs Jaeger"]
fn peer_after_fifty_kills_and_a_replay_real_jaeger_lacks_nothing() {
    if is_agent() {
        work();
    }
    let (otlp, query) = (
        peer("TURNSCOPE_TEST_JAEGER_OTLP"),
        peer("TURNSCOPE_TEST_JAEGER_QUERY"),
    );
    let folder = tempfile::tempdir().unwrap();
    kill_agents(folder.path(), &otlp, 50);
    let run =
        |args: &[&str]| turnscope(folder.path(), &[], &[args, &["--jaeger", &query]].concat());
    run(&["verify"]).expect(1).says("missing");
    run(&["replay", "--endpoint", &otlp])
        .expect(0)
        .says("already in Jaeger");
    run(&["verify", "--wait", "60"])
        .expect(0)
        .says("and 0 orphans");
}
