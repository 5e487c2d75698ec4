//! `turnscope doctor`: does a span reach the backend with these settings?

use std::fs::OpenOptions;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use turnscope::Export;
use turnscope::admin::{Admin, SpoolState};
use turnscope::events::Printable;

use super::shared::{EXPORT_IS_OFF, EndpointArgs, exit_code};
use crate::output::{self, Format, count};

/// Check that a span reaches the backend with the settings in force
///
/// Prints the settings with secrets hidden, checks that the events file and the spool can be
/// written, and sends one span named turnscope.probe. Run it with your program's environment.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope doctor
  turnscope doctor --endpoint https://otlp.example.com")]
pub(crate) struct DoctorArgs {
    #[command(flatten)]
    endpoint: EndpointArgs,

    /// Take the defaults of a program built with the desktop preset
    #[arg(long)]
    desktop: bool,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<String>,
}

impl Check {
    fn passed(name: &'static str, detail: String) -> Self {
        Self {
            name,
            ok: true,
            detail,
            fix: None,
        }
    }

    fn failed(name: &'static str, detail: impl ToString, fix: Option<&str>) -> Self {
        Self {
            name,
            ok: false,
            detail: detail.to_string(),
            fix: fix.map(str::to_owned),
        }
    }
}

pub(crate) fn run(args: &DoctorArgs) -> Result<ExitCode> {
    let builder = args.endpoint.builder(Export::new());
    let builder = if args.desktop {
        builder.desktop()
    } else {
        builder
    };
    let (settings, checks) = match builder.admin() {
        Ok(admin) => (admin.describe(), examine(&admin)),
        Err(error) => (Vec::new(), vec![Check::failed("settings", error, None)]),
    };
    let ok = checks.iter().all(|check| check.ok);
    output::print(|out| {
        if args.format == Format::Json {
            let settings: serde_json::Map<_, _> = settings
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect();
            return output::json(
                out,
                &json!({"ok": ok, "settings": settings, "checks": checks}),
            );
        }
        for (name, value) in &settings {
            writeln!(out, "{name:<12} {}", Printable(value))?;
        }
        writeln!(out)?;
        for Check {
            name,
            ok,
            detail,
            fix,
        } in &checks
        {
            writeln!(
                out,
                "{:<4} {name}: {}",
                if *ok { "ok" } else { "FAIL" },
                Printable(detail)
            )?;
            fix.iter()
                .try_for_each(|fix| writeln!(out, "     fix: {fix}"))?;
        }
        Ok(())
    })?;
    Ok(exit_code(ok))
}

fn examine(admin: &Admin) -> Vec<Check> {
    let file = admin.events_file().map(|path| match can_append_to(path) {
        Ok(()) => Check::passed("events_file", "writable".into()),
        Err(error) => Check::failed(
            "events_file",
            error,
            Some("set EVENTS_FILE to a writable path"),
        ),
    });
    let spool = admin.spool_dir().map(|path| {
        match can_write_in(path).and_then(|()| spool_contents(admin)) {
            Ok(contents) => Check::passed("spool", contents),
            Err(error) => Check::failed(
                "spool",
                error,
                Some("set TURNSCOPE_SPOOL_DIR to a writable folder"),
            ),
        }
    });
    let export = match admin.sender().map(|mut sender| sender.probe()) {
        Some(Ok(trace)) => Check::passed(
            "export",
            format!("the collector accepted a probe span in trace {trace}"),
        ),
        Some(Err(failure)) => Check::failed("export", failure.cause(), failure.fix()),
        None => Check::failed(
            "export",
            EXPORT_IS_OFF,
            Some("with the desktop preset, also give an endpoint"),
        ),
    };
    file.into_iter().chain(spool).chain([export]).collect()
}

fn can_append_to(file: &Path) -> io::Result<()> {
    match OpenOptions::new().read(true).append(true).open(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => can_write_in(file),
        opened => opened.map(drop),
    }
}

/// Tries the nearest folder that exists, and leaves nothing behind.
fn can_write_in(path: &Path) -> io::Result<()> {
    let folder = path
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(path);
    io::Write::write_all(&mut tempfile::tempfile_in(folder)?, b"\n")
}

fn spool_contents(admin: &Admin) -> io::Result<String> {
    let batches = admin.spooled()?;
    let unsent = batches
        .iter()
        .filter(|batch| batch.state != SpoolState::Damaged);
    Ok(match unsent.map(|batch| batch.spans).sum::<u64>() {
        0 => "writable".to_owned(),
        spans => format!(
            "writable, and holds {}: see `turnscope spool list`",
            count(spans, "unsent span")
        ),
    })
}
