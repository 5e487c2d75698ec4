//! The library in unusual situations.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tracing_subscriber::layer::SubscriberExt;
use turnscope::{Export, Telemetry};

use crate::clock::{memory_mib, process_cpu_ns, quantile};
use crate::rounds::{Figures, SPANS, figures, measure};
use crate::sink::Sink;
use crate::stacks::{Payload, SPANS_PER_RUN, run_turnscope, start_turnscope};
use crate::{Options, case};

const PATIENCE: Duration = Duration::from_secs(300);

pub fn measure_all(options: &Options) -> Result<()> {
    let tables = [
        (
            "Shapes of work",
            vec![
                case!("1,000 concurrent runs on tokio" => "library", "concurrent", options.size(1000)),
                case!("10,000 concurrent runs on tokio" => "library", "concurrent", options.size(10_000)),
                case!("a run of 10,000 tool calls" => "library", "long-run", options.size(10_000)),
                case!("a run of 100,000 tool calls" => "library", "long-run", options.size(100_000)),
            ],
        ),
        (
            "A run of 21 spans, as the caller sees it",
            vec![
                case!("collector up" => "library", "collector-up", options.size(2000)),
                case!("collector never answers" => "library", "collector-down", options.size(2000)),
            ],
        ),
        (
            "Redacting a goal",
            vec![
                case!("4 KB" => "library", "redact", 4000),
                case!("10 MB" => "library", "redact", 10_000_000),
            ],
        ),
        (
            "Draining a full spool",
            vec![case!("up to 256 MiB" => "library", "drain", options.size(38_000))],
        ),
        (
            "An idle process with an open run",
            vec![case!("3 s" => "library", "idle", options.size(3000))],
        ),
    ];
    for (title, cases) in tables {
        measure(&cases, options.rounds.min(3))?.print(title);
    }
    Ok(())
}

pub fn soak(options: &Options) -> Result<()> {
    measure(
        &[case!("a run every 2 ms" => "library", "soak", options.size(600))],
        1,
    )?
    .print("Memory over ten minutes");
    Ok(())
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Situation {
    Concurrent,
    LongRun,
    CollectorUp,
    CollectorDown,
    Redact,
    Drain,
    Idle,
    Soak,
}

#[derive(clap::Args)]
pub struct Worker {
    #[arg(value_enum)]
    situation: Situation,
    size: usize,
}

impl Worker {
    pub fn run(self) -> Result<Figures> {
        let size = self.size;
        match self.situation {
            Situation::Concurrent => cost_of(|| concurrent_runs(size)),
            Situation::LongRun => cost_of(|| {
                turnscope::run("agent").trace_blocking(|_| {
                    (0..size)
                        .for_each(|n| turnscope::tool("Read").arguments(&n).trace_blocking(|_| ()))
                });
            }),
            Situation::CollectorUp => run_latency(size, true),
            Situation::CollectorDown => run_latency(size, false),
            Situation::Redact => redact(size),
            Situation::Drain => drain(size),
            Situation::Idle => idle(Duration::from_millis(size as u64)),
            Situation::Soak => soak_for(Duration::from_secs(size as u64)),
        }
    }
}

fn deliver(telemetry: Telemetry) -> Result<(&'static str, f64)> {
    Ok((
        SPANS,
        telemetry.shutdown_within(PATIENCE)?.spans.delivered as f64,
    ))
}

fn cost_of(work: impl FnOnce()) -> Result<Figures> {
    let (telemetry, before) = (turnscope::init()?, process_cpu_ns());
    work();
    let spans = deliver(telemetry)?;
    Ok(figures([
        spans,
        ("process ns/span", (process_cpu_ns() - before) / spans.1),
        ("peak MiB", memory_mib("self", "VmHWM")),
    ]))
}

#[tokio::main]
async fn concurrent_runs(runs: usize) {
    let turn = async |_| {
        turnscope::model_call("openai", "gpt-5")
            .trace(|_| tokio::task::yield_now())
            .await;
        let call = |name| turnscope::tool(name).trace(|_| tokio::task::yield_now());
        tokio::join!(call("Read"), call("Grep"), call("Bash"));
    };
    let run = async move |_| {
        for _ in 0..4 {
            turnscope::turn().trace(turn).await;
        }
    };
    let tasks: tokio::task::JoinSet<()> = (0..runs)
        .map(|_| turnscope::run("agent").trace(run))
        .collect();
    tasks.join_all().await;
}

fn run_latency(runs: usize, collector_up: bool) -> Result<Figures> {
    let deaf = TcpListener::bind("127.0.0.1:0")?;
    let export = if collector_up {
        Export::new()
    } else {
        Export::new().endpoint(format!("http://{}", deaf.local_addr()?))
    };
    let (running, payload) = (
        start_turnscope(turnscope::builder().export(export).quiet())?,
        Payload::new(100),
    );
    let mut micros = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        (running.run)(&payload);
        micros.push(start.elapsed().as_secs_f64() * 1e6);
        std::thread::sleep(Duration::from_millis(1));
    }
    if collector_up {
        (running.stop)()?;
    }
    let spans = if collector_up {
        runs * SPANS_PER_RUN
    } else {
        0
    };
    Ok(figures([
        ("p50 µs", quantile(&mut micros, 0.5)),
        ("p99 µs", quantile(&mut micros, 0.99)),
        (SPANS, spans as f64),
    ]))
}

fn redact(bytes: usize) -> Result<Figures> {
    let _telemetry = turnscope::builder()
        .export(Export::off())
        .no_events_file()
        .init()?;
    let line = "Review the parser, then write to ada@example.org about the token handling in src/auth.rs. ";
    let goal: String = line.chars().cycle().take(bytes).collect();
    let time = |_| {
        let start = Instant::now();
        turnscope::run("agent").goal(&goal).trace_blocking(|_| ());
        start.elapsed().as_secs_f64() * 1e6
    };
    let mut micros: Vec<_> = (0..50).map(time).collect();
    Ok(figures([
        ("first µs", micros[0]),
        ("p50 µs", quantile(&mut micros, 0.5)),
    ]))
}

/// Fills the spool while nothing listens, then lets a second layer find a sink on the same port.
fn drain(runs: usize) -> Result<Figures> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let builder = turnscope::builder()
        .export(Export::new().endpoint(format!("http://{address}")))
        .no_events_file()
        .quiet();
    let (layer, filling) = builder.clone().build()?;
    let payload = Payload::new(100);
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        (0..runs).for_each(|_| run_turnscope(&payload))
    });
    let spooled = filling
        .shutdown()
        .unwrap_or_else(|incomplete| incomplete.counts)
        .spans
        .spooled;

    let (sink, start) = (Sink::start(address)?, Instant::now());
    let counts = builder.init()?.shutdown_within(PATIENCE)?;
    ensure!(
        sink.take() == spooled && counts.spans.recovered == spooled,
        "{spooled} spooled, but {counts:?}"
    );
    Ok(figures([
        ("spans sent", spooled as f64),
        ("seconds", start.elapsed().as_secs_f64()),
    ]))
}

fn idle(time: Duration) -> Result<Figures> {
    let telemetry = turnscope::init()?;
    let run = turnscope::run("agent").start();
    run.in_scope(|| turnscope::tool("Read").trace_blocking(|_| ()));
    telemetry.flush(PATIENCE)?;
    std::thread::sleep(Duration::from_millis(500));
    let before = process_cpu_ns();
    std::thread::sleep(time);
    let used = process_cpu_ns() - before;
    Ok(figures([("CPU µs", used / 1000.0), deliver(telemetry)?]))
}

fn soak_for(time: Duration) -> Result<Figures> {
    let (running, payload) = (
        start_turnscope(turnscope::builder().rotate(64 << 20, 2))?,
        Payload::new(100),
    );
    let (start, mut runs, mut early) = (Instant::now(), 0, None);
    while start.elapsed() < time {
        (running.run)(&payload);
        runs += 1;
        std::thread::sleep(Duration::from_millis(2));
        if start.elapsed() > time / 10 {
            early.get_or_insert_with(|| memory_mib("self", "VmRSS"));
        }
    }
    let late = memory_mib("self", "VmRSS");
    (running.stop)()?;
    Ok(figures([
        ("MiB after a tenth", early.unwrap_or(late)),
        ("MiB at the end", late),
        (SPANS, (runs * SPANS_PER_RUN) as f64),
    ]))
}
