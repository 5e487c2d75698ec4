//! The commands that read events files, on files that the library wrote.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;
use turnscope::{Export, Outcome, Usage};

use super::foreign_rows::{self, Writer};
use crate::clock::children_peak_mib;
use crate::rounds::{Case, Figures, SPANS, figures, measure};
use crate::{Options, case};

/// Rows that one run of `write` leaves: 2 for the run, and for each turn 2, 1 and 3.
const ROWS_PER_RUN: usize = 26;
const SPANS_PER_RUN: usize = 21;

/// The least that DuckDB must do: only the columns that it needs, and no merging of sides.
const CALLS: &str = "FROM read_ndjson(getvariable('file'), columns = {schema: 'VARCHAR', tool: 'VARCHAR', latency_ms: 'DOUBLE', ok: 'BOOLEAN', bytes_in: 'BIGINT', bytes_out: 'BIGINT'}) WHERE schema = 'events.v1'";
/// With each call counted once, as its outermost side saw it, which our commands always do.
const MERGED_CALLS: &str = "FROM (SELECT * FROM read_ndjson(getvariable('file'), columns = {schema: 'VARCHAR', tool: 'VARCHAR', latency_ms: 'DOUBLE', ok: 'BOOLEAN', bytes_in: 'BIGINT', bytes_out: 'BIGINT', call_id: 'VARCHAR', side: 'VARCHAR'}) WHERE schema IN ('events.v1', 'served.v1') QUALIFY call_id IS NULL OR 1 = row_number() OVER (PARTITION BY call_id ORDER BY side))";
const REPORT: &str = "SELECT tool, count(*), count_if(NOT ok), sum(bytes_in + bytes_out), sum(latency_ms), quantile_cont(latency_ms, 0.95)";
const GATE: &str = "SELECT count_if(NOT ok), count(*)";

pub fn compare(options: &Options) -> Result<()> {
    let (folder, cli) = (tempfile::tempdir()?, super::cli(options)?);
    let [small, medium, large] =
        ["small", "medium", "large"].map(|name| folder.path().join(name).display().to_string());
    let sizes = [
        (&small, 10),
        (&medium, options.size(200_000) / ROWS_PER_RUN),
        (&large, options.size(2_000_000).div_ceil(ROWS_PER_RUN)),
    ];
    measure(
        &sizes.map(|(file, runs)| case!("write" => "files", "write", file, runs)),
        1,
    )?;

    against_duckdb(options, &cli, &large, "2 million rows")?;

    let ours = |arguments: &[&str]| command(&cli, arguments);
    let mut cases = Vec::new();
    for (size, (file, runs)) in ["260 rows", "200,000 rows", "2 million rows"]
        .into_iter()
        .zip(sizes)
    {
        cases.push(timed(&format!("tree, {size}"), 0, ours(&["tree", file])));
        cases.push(timed(
            &format!("diff, {size} twice"),
            0,
            ours(&["diff", file, file]),
        ));
        let check = ours(&["check", "--observe", file, "--baseline", file]);
        cases.push(timed(&format!("check, {size} twice"), 0, check));
        cases.push(timed(
            &format!("HTML report, {size}"),
            0,
            ours(&["report", "--format", "html", file]),
        ));
        cases.push(timed(
            &format!("replay, {size}"),
            runs * SPANS_PER_RUN,
            ours(&["replay", file]),
        ));
    }
    measure(&cases, 1)?.print("The other commands");
    Ok(())
}

/// Rows that other programs wrote, which the reader was not tuned to.
pub fn compare_foreign(options: &Options) -> Result<()> {
    let (folder, cli) = (tempfile::tempdir()?, super::cli(options)?);
    let file = folder.path().join("rows").display().to_string();
    for (title, writers) in [
        (
            "2 million rows as Python writes them",
            &[Writer::Python][..],
        ),
        ("2 million rows from four kinds of writer", &Writer::ALL),
    ] {
        foreign_rows::write(&file, options.size(2_000_000), writers)?;
        against_duckdb(options, &cli, &file, title)?;
    }
    Ok(())
}

pub fn compare_huge(options: &Options) -> Result<()> {
    let (folder, cli) = (tempfile::tempdir()?, super::cli(options)?);
    let file = folder.path().join("huge").display().to_string();
    let runs = options.size(20_000_000).div_ceil(ROWS_PER_RUN);
    measure(&[case!("write" => "files", "write", file, runs)], 1)?;
    against_duckdb(options, &cli, &file, "20 million rows")
}

fn command(program: &str, arguments: &[&str]) -> Vec<String> {
    [&[program], arguments]
        .concat()
        .into_iter()
        .map(str::to_owned)
        .collect()
}

fn timed(label: &str, spans: usize, command: Vec<String>) -> Case {
    Case(
        label.to_owned(),
        [case!("" => "files", "time", spans).1, command].concat(),
    )
}

fn against_duckdb(options: &Options, cli: &str, file: &str, title: &str) -> Result<()> {
    let duckdb = |query: String| {
        let program = "import duckdb, json, sys; db = duckdb.connect(config={'threads': 2}); db.execute('SET enable_progress_bar = false'); db.execute('SET VARIABLE file = ?', [sys.argv[1]]); print(json.dumps(db.sql(sys.argv[2]).fetchall()))";
        vec![
            options.python.display().to_string(),
            "-c".to_owned(),
            program.to_owned(),
            file.to_owned(),
            query,
        ]
    };
    let ours = |arguments: &[&str]| command(cli, arguments);
    let (our_report, their_report) = (
        ours(&["report", "--format", "json", file]),
        duckdb(format!("{REPORT} {CALLS} GROUP BY tool")),
    );
    let merging_report = duckdb(format!("{REPORT} {MERGED_CALLS} GROUP BY tool"));
    check_same_answer(&our_report, &their_report)?;
    check_same_answer(&our_report, &merging_report)?;

    let cases = [
        timed("report", 0, our_report),
        timed("DuckDB report", 0, their_report),
        timed("DuckDB report, merging", 0, merging_report),
        timed("gate", 0, ours(&["gate", file])),
        timed("DuckDB gate", 0, duckdb(format!("{GATE} {CALLS}"))),
        timed(
            "DuckDB gate, merging",
            0,
            duckdb(format!("{GATE} {MERGED_CALLS}")),
        ),
    ];
    let medians = measure(&cases, options.rounds.min(5))?;
    medians.print(title);
    for command in ["report", "gate"] {
        medians.print_ratio("seconds", command, &format!("DuckDB {command}"), Some(0.5));
        medians.print_ratio(
            "peak MiB",
            command,
            &format!("DuckDB {command}"),
            Some(0.25),
        );
        for figure in ["seconds", "peak MiB"] {
            medians.print_ratio(figure, command, &format!("DuckDB {command}, merging"), None);
        }
    }
    Ok(())
}

fn check_same_answer(ours: &[String], theirs: &[String]) -> Result<()> {
    let json = |command: &[String]| -> Result<Value> {
        Ok(serde_json::from_slice(
            &Command::new(&command[0])
                .args(&command[1..])
                .stderr(Stdio::inherit())
                .output()?
                .stdout,
        )?)
    };
    let (ours, theirs) = (json(ours)?, json(theirs)?);
    let (ours, theirs) = (
        ours["tools"].as_array().cloned().unwrap_or_default(),
        theirs.as_array().cloned().unwrap_or_default(),
    );
    let same = |tool: &Value, row: &Value| {
        let close = |(key, column): (&str, usize)| {
            tool[key]
                .as_f64()
                .zip(row[column].as_f64())
                .is_some_and(|(a, b)| (a - b).abs() < 0.01)
        };
        tool["tool"] == row[0]
            && ["calls", "errors", "payload_bytes", "total_ms", "p95_ms"]
                .into_iter()
                .zip(1..)
                .all(close)
    };
    let agree = !ours.is_empty()
        && ours.len() == theirs.len()
        && ours
            .iter()
            .all(|tool| theirs.iter().any(|row| same(tool, row)));
    ensure!(agree, "report and DuckDB differ: {ours:?} {theirs:?}");
    Ok(())
}

#[derive(clap::Subcommand)]
pub enum Worker {
    Write {
        file: PathBuf,
        runs: usize,
    },
    Time {
        spans: usize,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

impl Worker {
    pub fn run(self) -> Result<Figures> {
        match self {
            Self::Write { file, runs } => {
                let telemetry = turnscope::builder()
                    .events_file(file)
                    .export(Export::off())
                    .init()?;
                let mut rng = fastrand::Rng::with_seed(1);
                (0..runs).for_each(|_| write_run(&mut rng));
                telemetry.shutdown()?;
                Ok(Figures::new())
            }
            Self::Time { spans, command } => {
                let start = Instant::now();
                ensure!(
                    Command::new(&command[0])
                        .args(&command[1..])
                        .stdout(Stdio::null())
                        .status()?
                        .success()
                );
                Ok(figures([
                    ("seconds", start.elapsed().as_secs_f64()),
                    ("peak MiB", children_peak_mib()),
                    (SPANS, spans as f64),
                ]))
            }
        }
    }
}

fn write_run(rng: &mut fastrand::Rng) {
    let run = turnscope::run("reviewer")
        .tenant(format!("tenant-{}", rng.u8(..20)))
        .prompt("prompt")
        .tools("tools");
    run.trace_blocking(|_| {
        for _ in 0..4 {
            turnscope::turn().trace_blocking(|_| {
                turnscope::model_call("openai", "gpt-5")
                    .trace_blocking(|call| call.usage(Usage::new(rng.u64(..9000), rng.u64(..900))));
                for _ in 0..3 {
                    let name =
                        ["Read", "Grep", "Bash", "Edit", "search", "create_report"][rng.usize(..6)];
                    let call = turnscope::tool(name)
                        .server("files")
                        .arguments(&rng.u16(..200))
                        .start();
                    call.result(&rng.u64(..));
                    call.finish(if rng.u8(..20) == 0 {
                        Outcome::Error
                    } else {
                        Outcome::Ok
                    });
                }
            });
        }
    });
}
