//! The cost of a span.

use std::time::Duration;

use anyhow::Result;

use crate::clock::{memory_mib, process_cpu_ns, thread_cpu_ns};
use crate::rounds::{Figures, SPANS, figures, measure};
use crate::stacks::{Payload, SPANS_PER_RUN, Stack};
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
        medians.print_ratio(CALLER, "turnscope", "stock-with-file", Some(0.3));
        medians.print_ratio(PROCESS, "turnscope", "stock-with-file", Some(0.33));
        medians.print_ratio(CALLER, "turnscope", "tuned-with-file", Some(0.5));
        medians.print_ratio(PROCESS, "turnscope", "tuned-with-file", Some(0.5));
        medians.print_ratio(PROCESS, "turnscope-export-only", "fastrace", Some(1.0));
        medians.print_ratio(CALLER, "turnscope-export-only", "fastrace", None);
        medians.print_ratio(PROCESS, "turnscope-export-only", "tuned", None);
    }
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
}

impl Worker {
    pub fn run(self) -> Result<Figures> {
        let (payload, running) = (Payload::new(self.payload_bytes), self.stack.start()?);
        let (process_before, memory_before) = (process_cpu_ns(), memory_mib("self", "VmRSS"));
        let mut caller = 0.0;
        for _ in 0..self.runs {
            let before = thread_cpu_ns();
            (running.run)(&payload);
            caller += thread_cpu_ns() - before;
            if self.pause_ms > 0 {
                std::thread::sleep(Duration::from_millis(self.pause_ms));
            }
        }
        (running.stop)()?;
        let spans = (self.runs * SPANS_PER_RUN) as f64;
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
