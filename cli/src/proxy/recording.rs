//! The proxy's telemetry, and the run that lasts as long as it does.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use turnscope::mcp::Tap;
use turnscope::{Export, Open, Outcome, Run, Telemetry};

use super::ProxyArgs;

/// Clients wait about two seconds between closing a server's input and killing it.
const FLUSH_LIMIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) enum Fault {
    StartFailed,
    Died,
}

pub(super) struct Recording {
    pub(super) tap: Tap,
    /// None once the marker is written.
    run: Option<Open<Run>>,
    run_id: Option<String>,
    server: String,
    telemetry: Telemetry,
}

impl Recording {
    /// `known_as` names the server until it names itself, unless `--server` does.
    pub(super) fn start(args: &ProxyArgs, known_as: &str) -> anyhow::Result<Self> {
        // A client may well leave its server idle for days.
        let mut builder = turnscope::builder()
            .desktop()
            .env(environment(args))
            .stall_after(None);
        builder = match &args.events_file {
            Some(path) if path.as_os_str().eq_ignore_ascii_case("off") => builder.no_events_file(),
            Some(path) => builder.events_file(expand_home(path)),
            None => builder,
        };
        if let Some(url) = &args.otlp_endpoint {
            builder = builder.export(Export::new().endpoint(url));
        }
        let telemetry = builder.init()?;

        let server = args.server.as_deref().unwrap_or(known_as);
        // An empty id is what an unset variable in a client's configuration becomes.
        let run_id = args.run_id.as_deref().filter(|id| !id.trim().is_empty());
        let run = start_run(server, run_id);
        let tap = match args.server {
            Some(_) => Tap::new(&run, server),
            None => Tap::new(&run, server).named_by_server(),
        };
        Ok(Self {
            tap,
            run_id: run.id().map(Into::into),
            run: Some(run),
            server: server.into(),
            telemetry,
        })
    }

    /// Ends the open calls and writes the marker now, because there may be no later. New calls are
    /// still recorded after it.
    pub(super) fn mark_early(&mut self) {
        self.tap.close(Outcome::Cancelled);
        self.mark(None);
        let _ = self.telemetry.flush(FLUSH_LIMIT);
    }

    /// Ends the open calls with `outcome`. Spans that cannot be sent in time go to the spool.
    pub(super) fn finish(mut self, outcome: Outcome, fault: Option<Fault>) {
        self.tap.close(outcome);
        self.mark(fault);
        let _ = self.telemetry.shutdown_within(FLUSH_LIMIT);
    }

    fn mark(&mut self, fault: Option<Fault>) {
        let run = match (self.run.take(), fault) {
            (Some(run), _) => run,
            // A marker cannot be taken back, so a later fault gets one of its own.
            (None, Some(_)) => start_run(&self.server, self.run_id.as_deref()),
            (None, None) => return,
        };
        let never_came_up = self.tap.requests() > 0 && !self.tap.server_has_spoken();
        match fault.or(never_came_up.then_some(Fault::StartFailed)) {
            None => return run.finish(Outcome::Ok),
            Some(Fault::StartFailed) => run.error_type("server_start_failed"),
            Some(Fault::Died) => run.error_type("server_died"),
        }
        run.finish(Outcome::Error);
    }
}

fn start_run(server: &str, id: Option<&str>) -> Open<Run> {
    let run = turnscope::run("proxy").server(server);
    match id {
        Some(id) => run.id(id).start(),
        None => run.start(),
    }
}

fn environment(args: &ProxyArgs) -> HashMap<OsString, OsString> {
    let mut vars: HashMap<_, _> = env::vars_os().collect();
    // `RUST_LOG` is meant for the server, whose stderr this is.
    let log_filter = env::var_os("TURNSCOPE_LOG").unwrap_or("off".into());
    vars.insert("RUST_LOG".into(), log_filter);
    // Rotation deletes rows in the end, and a file that the user named is theirs to keep.
    if args.events_file.is_some() || env::var_os("EVENTS_FILE").is_some_and(|path| !path.is_empty())
    {
        vars.entry("TURNSCOPE_ROTATE_BYTES".into())
            .or_insert("0".into());
    }
    vars
}

/// No shell stands between a client's configuration file and our arguments.
fn expand_home(path: &Path) -> PathBuf {
    match path.strip_prefix("~").ok().zip(env::home_dir()) {
        Some((below_home, home)) => home.join(below_home),
        None => path.to_owned(),
    }
}
