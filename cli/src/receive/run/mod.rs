//! `turnscope run`: traces a command in any language, by receiving its OTLP.

mod launch;
mod library;
mod rows;
mod server;
mod summary;

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, ExitCode, ExitStatus};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};

use anyhow::{Context, Result};
use turnscope::receive::{Receiver, Report};
use turnscope::{Alert, Export, Open, Outcome, Run, Telemetry};

use self::rows::Rows;
use self::server::Server;
use super::setup;
use crate::money::PriceArgs;
use crate::output::{count, warn};
use crate::process::{self, SignalFlags};
use crate::runs::parse_attribute;

/// How many alerts are kept to be printed when the command has ended.
const ALERTS_SHOWN: usize = 16;

/// Trace an agent in any language, with no change to its code
///
/// Runs the command with its OpenTelemetry pointed at a receiver on this machine, and writes what
/// arrives to the events file as one run. The telemetry of Claude Code, Codex and Gemini CLI is
/// turned on. Spans go on to OTEL_EXPORTER_OTLP_ENDPOINT if that is set, without content.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope run -- claude -p \"Fix the failing test\"
  turnscope run -- codex exec \"Fix the failing test\"
  turnscope run --attribute case=refund -- opentelemetry-instrument python agent.py

The exit status is the command's.")]
pub(crate) struct RunArgs {
    /// The agent's name [default: that of the program or script]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,

    /// The run's id [default: a random one]
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,

    /// The run's tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,

    /// An attribute of the run; `case` names a test case. May be repeated
    #[arg(long = "attribute", value_name = "KEY=VALUE", value_parser = parse_attribute)]
    attributes: Vec<(String, String)>,

    /// Where rows go, or `off` [default: EVENTS_FILE, else events.jsonl]
    #[arg(long, value_name = "FILE")]
    events_file: Option<PathBuf>,

    #[command(flatten)]
    prices: PriceArgs,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &RunArgs) -> Result<ExitCode> {
    let prices = args.prices.load()?;
    let agent =
        given(&args.agent).map_or_else(|| launch::find_agent(&args.command).1, str::to_owned);
    let (telemetry, alerts) = start_telemetry(args, &agent)?;
    let (listener, address) = server::listen()?;
    let rows = telemetry.events_file().map(Rows::from_here);
    let run = start_run(args, &agent);
    let server = Arc::new(Server {
        token: address.token.clone(),
        receiver: Mutex::new(Receiver::for_run(&run).context("the run is not recorded")?),
    });

    let mut command = launch::command(&args.command, &address);
    command.env(
        "EVENTS_FILE",
        telemetry.events_file().unwrap_or("off".as_ref()),
    );
    command.envs(run.span().in_scope(turnscope::trace_env));
    process::end_with_parent(&mut command);
    let child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            server.receiver().report_gap("the command did not start");
            run.error_type("start_failed");
            run.finish(Outcome::Error);
            return Ok(process::cannot_start(&args.command[0], &error));
        }
    };
    let status = supervise(child, &server, listener)?;

    let mut report = server.receiver().finish(!status.success());
    let run_id = run.id().unwrap_or_default().to_owned();
    let has_calls = report.totals.model_calls + report.totals.tool_calls > 0;
    // A turnscope library that exports elsewhere, or not at all, still writes its rows.
    let is_usable = has_calls
        || rows
            .as_ref()
            .is_some_and(|rows| library::adopt_runs(rows, &run, &mut report))
        || report.has_library;
    if !is_usable {
        server
            .receiver()
            .report_gap(&nothing_usable(&report, &args.command));
    }
    let failure = end_run(run, status, &report);
    drop(telemetry);
    alerts.try_iter().for_each(warn);
    if is_usable {
        let line = summary::line(&run_id, rows.as_ref(), &report.totals, &prices);
        let failed = failure.map(|kind| format!(" failed ({kind})"));
        warn(format!(
            "run {run_id}{}: {line}",
            failed.unwrap_or_default()
        ));
    }
    Ok(process::exit_like(status))
}

/// An empty value is what an unset variable in a script becomes.
fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|value| !value.trim().is_empty())
}

/// Alerts are held back, because the terminal is the command's.
fn start_telemetry(args: &RunArgs, agent: &str) -> Result<(Telemetry, mpsc::Receiver<Alert>)> {
    let variable = |name| {
        std::env::var(name)
            .ok()
            .filter(|value| !value.trim().is_empty())
    };
    let (hold, alerts) = mpsc::sync_channel(ALERTS_SHOWN);
    let builder = setup::builder(args.events_file.as_deref()).quiet();
    let mut builder = builder.on_alert(move |alert| drop(hold.try_send(alert.clone())));
    let endpoints = [
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    ];
    if endpoints.into_iter().find_map(variable).is_none() {
        builder = builder.export(Export::off());
    }
    let resource = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    if variable("OTEL_SERVICE_NAME").is_none() && !resource.contains("service.name") {
        builder = builder.service(agent);
    }
    Ok((builder.init()?, alerts))
}

fn start_run(args: &RunArgs, agent: &str) -> Open<Run> {
    let mut run = turnscope::run(agent);
    if let Some(id) = given(&args.run_id) {
        run = run.id(id);
    }
    if let Some(tenant) = given(&args.tenant) {
        run = run.tenant(tenant);
    }
    for (key, value) in &args.attributes {
        run = run.attribute(key.clone(), value.clone());
    }
    run.start()
}

/// Passes signals on and takes telemetry until the command has exited.
fn supervise(
    mut child: Child,
    server: &Arc<Server>,
    listener: TcpListener,
) -> io::Result<ExitStatus> {
    let flags = SignalFlags::default();
    process::pass_signals_to(&child, flags.clone(), || {})?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (exit, exited) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let status = child.wait();
        flags.child_is_gone.store(true, SeqCst);
        exit.send(status)
    })?;
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let status = server.serve(listener, exited).await;
        status.unwrap_or_else(|| Err(io::ErrorKind::BrokenPipe.into()))
    })
}

/// If the last agent failed, so does the run, even if the command goes on to exit with 0.
fn end_run(run: Open<Run>, status: ExitStatus, report: &Report) -> Option<String> {
    let (outcome, error_type) = match (process::signal_name(status), status.code()) {
        (Some(signal @ ("SIGINT" | "SIGTERM" | "SIGHUP")), _) => {
            (Outcome::Cancelled, Some(signal.to_owned()))
        }
        (Some(signal), _) => (Outcome::Crash, Some(signal.to_owned())),
        (None, Some(0)) => report.failure.clone().unwrap_or((Outcome::Ok, None)),
        (None, code) => (Outcome::Error, code.map(|code| format!("exit_{code}"))),
    };
    let failure = (outcome != Outcome::Ok).then(|| error_type.clone().unwrap_or("error".into()));
    if let Some(error_type) = error_type {
        run.error_type(error_type.leak());
    }
    run.finish(outcome);
    failure
}

fn nothing_usable(report: &Report, command: &[OsString]) -> String {
    if report.gaps > 0 {
        return "no model call or tool call could be read, so the gates can't judge this run"
            .into();
    }
    let what = match report.received {
        0 => "the command sent no telemetry".to_owned(),
        received => format!(
            "the command sent {}, but no model call or tool call",
            count(received, "record")
        ),
    };
    let mentions = |text: &str| {
        command
            .iter()
            .any(|word| word.to_string_lossy().contains(text))
    };
    let advice = if launch::AGENTS.contains(&&*launch::find_agent(command).1) {
        "It may have exited before it sent any, or its own settings may send its telemetry elsewhere"
    } else if mentions("opentelemetry-instrument") {
        "Install opentelemetry-distro, opentelemetry-exporter-otlp-proto-http and the framework's instrumentation"
    } else if mentions("python") || mentions(".py") {
        "Put `opentelemetry-instrument` before `python`, and install the framework's instrumentation"
    } else {
        "It must export GenAI spans to OTEL_EXPORTER_OTLP_ENDPOINT, over HTTP and not gRPC, before it exits"
    };
    format!("{what}, so the gates can't judge this run. {advice}; see docs/agents.md")
}
