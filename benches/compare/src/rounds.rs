//! Runs each case in a fresh process, in shuffled rounds, and prints the medians.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::clock::quantile;
use crate::sink::Sink;

/// The first argument of a worker process.
pub const WORKER: &str = "--worker";
/// The figure in which a worker says how many spans the sink must have received.
pub const SPANS: &str = "spans";

pub type Figures = BTreeMap<String, f64>;

pub fn figures<const N: usize>(pairs: [(&str, f64); N]) -> Figures {
    pairs
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// A label, and a worker's arguments.
pub struct Case(pub String, pub Vec<String>);

#[macro_export]
macro_rules! case {
    ($label:expr => $($argument:expr),*) => {
        $crate::rounds::Case($label.to_string(), vec![$($argument.to_string()),*])
    };
}

/// Each case's label and median figures.
pub struct Medians(Vec<(String, Figures)>);

pub fn measure(cases: &[Case], rounds: usize) -> Result<Medians> {
    let sink = Sink::start("127.0.0.1:0")?;
    let mut samples = vec![BTreeMap::<String, Vec<f64>>::new(); cases.len()];
    let mut order: Vec<_> = (0..cases.len()).collect();
    for _ in 0..rounds {
        fastrand::shuffle(&mut order);
        for &index in &order {
            for (name, value) in run_worker(&cases[index], &sink)? {
                samples[index].entry(name).or_default().push(value);
            }
        }
    }
    let medians = |samples: BTreeMap<_, Vec<_>>| {
        samples
            .into_iter()
            .map(|(name, mut values)| (name, quantile(&mut values, 0.5)))
            .collect()
    };
    Ok(Medians(
        cases
            .iter()
            .map(|case| case.0.clone())
            .zip(samples.into_iter().map(medians))
            .collect(),
    ))
}

fn run_worker(Case(label, arguments): &Case, sink: &Sink) -> Result<Figures> {
    let folder = tempfile::tempdir()?;
    let output = Command::new(std::env::current_exe()?)
        .arg(WORKER)
        .args(arguments)
        .current_dir(&folder)
        .env("EVENTS_FILE", folder.path().join("events.jsonl"))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &sink.url)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "{label} failed");
    let mut figures: Figures = serde_json::from_slice(&output.stdout)?;
    let (sent, arrived) = (figures.remove(SPANS).unwrap_or(0.0), sink.take());
    ensure!(
        sent == arrived as f64,
        "{label}: {arrived} of {sent} spans arrived"
    );
    Ok(figures)
}

impl Medians {
    pub fn get(&self, label: &str, figure: &str) -> f64 {
        self.0
            .iter()
            .find(|(known, _)| known == label)
            .map_or(f64::NAN, |(_, figures)| figures[figure])
    }

    /// A Markdown table, with a row for each case.
    pub fn print(&self, title: &str) {
        let names: std::collections::BTreeSet<_> = self
            .0
            .iter()
            .flat_map(|(_, figures)| figures.keys())
            .collect();
        println!(
            "\n## {title}\n\n| |{}",
            names
                .iter()
                .map(|name| format!(" {name} |"))
                .collect::<String>()
        );
        println!("|---|{}", "--:|".repeat(names.len()));
        for (label, figures) in &self.0 {
            let cell = |name: &&String| match figures.get(*name) {
                Some(value) => format!(
                    " {value:.*} |",
                    if *value < 10.0 {
                        2
                    } else {
                        usize::from(*value < 100.0)
                    }
                ),
                None => " |".to_owned(),
            };
            println!("| {label} |{}", names.iter().map(cell).collect::<String>());
        }
        println!();
    }

    pub fn print_ratio(&self, figure: &str, ours: &str, theirs: &str, target: Option<f64>) {
        let ratio = self.get(ours, figure) / self.get(theirs, figure);
        let verdict = target.map(|target| {
            format!(
                " (target {target}: {})",
                if ratio <= target { "met" } else { "MISSED" }
            )
        });
        println!(
            "- {figure}, {ours} / {theirs}: {ratio:.2}{}",
            verdict.unwrap_or_default()
        );
    }
}
