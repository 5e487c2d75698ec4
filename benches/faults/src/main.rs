//! Prints the fault table of docs/delivery.md. It takes about a minute.

mod agent;
#[path = "../../../tests/it/support/collector.rs"]
mod collector;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::{scope, sleep};
use std::time::Duration;

use agent::SPANS_IN_A_RUN;
use collector::{Collector, Reply};
use turnscope::events::{Reader, Row, Tree};

/// 100 spans a second.
const PACED_MS: u64 = 210;

#[derive(Clone)]
enum Fault {
    Burst,
    Outage,
    Down,
    Answer(Reply),
    /// A 413 for any request above this size.
    Limit(usize),
    Kill,
}

fn main() {
    if let [_, stack, runs, pause_ms] = &std::env::args().collect::<Vec<_>>()[..] {
        let pause = Duration::from_millis(pause_ms.parse().unwrap());
        return agent::main(stack, runs.parse().unwrap(), pause);
    }
    let page = Reply::Custom(
        200,
        "content-type: text/html\r\n".into(),
        "<html></html>".into(),
    );
    let faults = [
        ("down for 20 s of 30", Fault::Outage),
        ("down throughout", Fault::Down),
        ("429", Fault::Answer(Reply::Status(429))),
        ("503", Fault::Answer(Reply::Status(503))),
        ("401", Fault::Answer(Reply::Status(401))),
        ("413 above 10 kB", Fault::Limit(10_000)),
        (
            "partial success",
            Fault::Answer(Reply::Partial(52, "over quota")),
        ),
        ("connection reset", Fault::Answer(Reply::Reset)),
        ("200 with a web page", Fault::Answer(page)),
        ("never answers", Fault::Answer(Reply::Hang)),
        ("SIGKILL after 14 s", Fault::Kill),
    ];
    println!(
        "| fault | stock: delivered | stock: `shutdown()` | turnscope: delivered | turnscope: `shutdown()` | turnscope: alerts |"
    );
    println!("|---|---|---|---|---|---|");
    // The burst has the machine to itself. The others mostly wait.
    println!("{}", row("a burst", &Fault::Burst));
    scope(|scope| {
        let rows = faults
            .each_ref()
            .map(|(name, fault)| scope.spawn(|| row(name, fault)));
        rows.into_iter()
            .for_each(|row| println!("{}", row.join().unwrap()));
    });
}

fn row(name: &str, fault: &Fault) -> String {
    let (theirs, ours) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (stock, turnscope) = (
        measure("stock", fault, theirs.path()),
        measure("turnscope", fault, ours.path()),
    );
    format!(
        "| {name} | {stock} | {turnscope} | {} |",
        alerts(ours.path())
    )
}

fn measure(stack: &str, fault: &Fault, folder: &Path) -> String {
    let collector = Collector::down();
    let start = |runs: usize, pause_ms: u64| -> Child {
        Command::new(std::env::current_exe().unwrap())
            .args([stack, &runs.to_string(), &pause_ms.to_string()])
            .env_clear()
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
            .current_dir(folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    match fault.clone() {
        Fault::Answer(reply) => collector.always(reply),
        Fault::Limit(bytes) => collector.script(move |request| match request.body.len() > bytes {
            true => Reply::Status(413),
            false => Reply::Accept,
        }),
        _ => {}
    }
    if !matches!(fault, Fault::Outage | Fault::Down) {
        collector.up();
    }
    let (mut runs, pause_ms) = match fault {
        Fault::Burst => (100_000_usize.div_ceil(SPANS_IN_A_RUN), 0),
        Fault::Outage | Fault::Kill => (143, PACED_MS),
        _ => (5, 0),
    };
    let mut agent = start(runs, pause_ms);
    match fault {
        Fault::Outage => {
            sleep(Duration::from_secs(20));
            collector.up();
        }
        Fault::Kill => {
            sleep(Duration::from_secs(14));
            agent.kill().unwrap();
        }
        _ => {}
    }
    let said = String::from_utf8(agent.wait_with_output().unwrap().stdout).unwrap();
    let mut shutdown = said.lines().last().unwrap_or_default();
    let delivered = || {
        collector
            .map_spans(|span| span.span_id)
            .into_iter()
            .collect::<HashSet<_>>()
            .len()
    };
    let at_exit = delivered();

    collector.always(Reply::Accept);
    let mut remedy = "the next process";
    match fault {
        Fault::Down => collector.up(),
        Fault::Kill => {
            (runs, shutdown, remedy) = (said.lines().count(), "never called", "`replay`");
            replay(folder, &collector);
        }
        _ => {}
    }
    start(0, 0).wait_with_output().unwrap();
    let later = match delivered() {
        total if total > at_exit => format!("; {total} after {remedy}"),
        _ => String::new(),
    };
    format!("{at_exit} of {}{later} | {shutdown}", runs * SPANS_IN_A_RUN)
}

/// The stock stack leaves no file to replay.
fn replay(folder: &Path, collector: &Collector) {
    let Ok(file) = std::fs::read(folder.join("events.jsonl")) else {
        return;
    };
    let admin = turnscope::builder()
        .env([("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())])
        .admin();
    let mut sender = admin.unwrap().sender().unwrap();
    for span in Tree::parse(&file)
        .unwrap()
        .runs
        .iter()
        .flat_map(turnscope::admin::recorded_spans)
    {
        sender.replay(&span).unwrap();
    }
    sender.flush().unwrap();
}

fn alerts(folder: &Path) -> String {
    let (file, mut kinds) = (
        std::fs::File::open(folder.join("events.jsonl")).unwrap(),
        BTreeSet::new(),
    );
    let note = |row: Result<Row<'_>, _>| {
        if let Ok(Row::Alert(alert)) = row {
            kinds.extend(alert.kind.map(|kind| format!("`{kind}`")));
        }
    };
    Reader::new("events", file).for_each(note).unwrap();
    Vec::from_iter(kinds).join(", ")
}
