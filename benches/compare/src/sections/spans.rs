//! The cost of a span.

use std::time::Duration;

use anyhow::Result;

use crate::clock::{memory_mib, process_cpu_ns, thread_cpu_ns};
use crate::rounds::{Figures, SPANS, figures, measure};
use crate::stacks::{Payload, Stack};
use crate::{Options, case};

const CALLER: &str = "caller ns/span";
const PROCESS: &str = "process ns/span";

pub fn compare_stacks(options: &Options) -> Result<()> {
    let stacks = [
        "turnscope",
        "stock-with-file",
        "tuned-with-file",
        "turnscope-export-only",
        "stock",
        "tuned",
        "logfire",
        "fastrace",
        "no-layer",
    ];
    for (title, runs, pause_ms) in [
        ("Hot: a tight loop", 2000, 0),
        ("Paced: 2 ms between runs", 500, 2),
    ] {
        let cases =
            stacks.map(|stack| case!(stack => "spans", stack, options.size(runs), pause_ms, 100));
        let medians = measure(&cases, options.rounds)?;
        medians.print(title);
        medians.print_ratio(CALLER, "turnscope", "tuned-with-file", Some(0.45));
        medians.print_ratio(PROCESS, "turnscope", "tuned-with-file", Some(0.5));
        medians.print_ratio(PROCESS, "turnscope", "stock-with-file", Some(0.42));
        let by_cost =
            |a: &&str, b: &&str| medians.get(a, PROCESS).total_cmp(&medians.get(b, PROCESS));
        let cheaper = std::cmp::min_by("fastrace", "tuned", by_cost);
        medians.print_ratio(PROCESS, "turnscope-export-only", cheaper, Some(0.9));
        medians.print_ratio(CALLER, "turnscope-export-only", "fastrace", None);
    }
    Ok(())
}

pub fn compare_mixes(options: &Options) -> Result<()> {
    let pairs = [
        ("turnscope", "tuned-with-file"),
        ("turnscope-export-only", "tuned"),
    ];
    for (title, runs, flag) in [
        ("Two threads end spans at once", 1000, "--threads=2"),
        (
            "Ten spans and log events of the application's for each of ours",
            300,
            "--own-spans=9",
        ),
    ] {
        let stacks = pairs.iter().flat_map(|&(ours, theirs)| [ours, theirs]);
        let cases =
            stacks.map(|stack| case!(stack => "spans", stack, options.size(runs), 0, 100, flag));
        let medians = measure(&cases.collect::<Vec<_>>(), options.rounds)?;
        medians.print(title);
        for (ours, theirs) in pairs {
            medians.print_ratio(CALLER, ours, theirs, None);
            medians.print_ratio(PROCESS, ours, theirs, Some(1.0));
        }
    }
    let mut cases = Vec::new();
    for (depth, runs) in [(50, 64), (400, 8), (3200, 1)] {
        let (runs, own) = (runs.min(options.size(runs)), format!("--own-spans={depth}"));
        cases.extend(["turnscope", "tuned-with-file"].map(|stack| case!(format!("{stack}, {depth} deep") => "spans", stack, runs, 0, 100, own, "--nested")));
    }
    measure(&cases, options.rounds)?.print("The application's spans, nested");
    Ok(())
}

pub fn compare_payloads(options: &Options) -> Result<()> {
    let mut cases = Vec::new();
    for (size, bytes, runs) in [
        ("100 B", 100, 1000),
        ("100 KB", 100_000, 100),
        ("10 MB", 10_000_000, 2),
    ] {
        cases.extend(["turnscope", "tuned-with-file"].map(|stack| case!(format!("{stack}, {size}") => "spans", stack, options.size(runs), 0, bytes)));
    }
    measure(&cases, options.rounds)?
        .print("Arguments and results by size (the peer sizes them, but does not hash)");
    Ok(())
}

#[derive(clap::Args)]
pub struct Worker {
    #[arg(value_enum)]
    stack: Stack,
    runs: usize,
    pause_ms: u64,
    payload_bytes: usize,
    /// Each makes all the runs
    #[arg(long, default_value_t = 1)]
    threads: usize,
    #[arg(long, default_value_t = 0)]
    own_spans: usize,
    #[arg(long)]
    nested: bool,
}

impl Worker {
    pub fn run(self) -> Result<Figures> {
        let (mut payload, running) = (Payload::new(self.payload_bytes), self.stack.start()?);
        (payload.own_spans, payload.nested) = (self.own_spans, self.nested);
        let (process_before, memory_before) = (process_cpu_ns(), memory_mib("self", "VmRSS"));
        let (run, payload) = (running.run, &payload);
        let make_runs = || {
            let mut caller = 0.0;
            for _ in 0..self.runs {
                let before = thread_cpu_ns();
                run(payload);
                caller += thread_cpu_ns() - before;
                if self.pause_ms > 0 {
                    std::thread::sleep(Duration::from_millis(self.pause_ms));
                }
            }
            caller
        };
        let caller = std::thread::scope(|scope| {
            let others: Vec<_> = (1..self.threads).map(|_| scope.spawn(make_runs)).collect();
            let own = make_runs();
            own + others
                .into_iter()
                .map(|other| other.join().expect("no run panics"))
                .sum::<f64>()
        });
        (running.stop)()?;
        let spans = (self.threads * self.runs * payload.spans_per_run()) as f64;
        Ok(figures([
            (CALLER, caller / spans),
            (PROCESS, (process_cpu_ns() - process_before) / spans),
            (
                "peak MiB added",
                memory_mib("self", "VmHWM") - memory_before,
            ),
            (
                SPANS,
                if self.stack == Stack::NoLayer {
                    0.0
                } else {
                    spans
                },
            ),
        ]))
    }
}
