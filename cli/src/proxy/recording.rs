//! The proxy's telemetry, and the run that lasts as long as it does.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use sha2::{Digest, Sha256};
use turnscope::{Export, Open, Outcome, Run, Telemetry};

use super::args::ProxyArgs;
use crate::process::RECEIVER_VARIABLE;
use crate::proxy::tap::Tap;

/// Clients wait about two seconds between closing a server's input and killing it.
const FLUSH_LIMIT: Duration = Duration::from_millis(500);
/// After a signal. What is unsent after a quarter of this time goes to the spool.
const EARLY_FLUSH_LIMIT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) enum ServerFailure {
    StartFailed,
    Died,
}

pub(super) struct Recording {
    pub(super) tap: Tap,
    /// None once the marker is written.
    run: Option<Open<Run>>,
    run_id: Option<String>,
    server: String,
    server_sha: String,
    telemetry: Telemetry,
}

impl Recording {
    /// `known_as` names the server until it names itself, unless `--server` does.
    pub(super) fn start(args: &ProxyArgs, known_as: &str) -> anyhow::Result<Self> {
        // There is no alert for a stalled run, since a client may leave its server idle for days.
        let mut builder = turnscope::builder()
            .desktop()
            .env(environment(args))
            .stall_after(None);
        if let Some(url) = receiver() {
            // `turnscope run` writes the rows, since only it knows which of the agent's calls they are.
            builder = builder
                .no_events_file()
                .export(Export::new().endpoint(url).no_spool());
        } else if let Some(url) = given(&args.otlp_endpoint) {
            builder = builder.export(Export::new().endpoint(url));
        }
        let telemetry = builder.init()?;

        let (server, server_sha) = (given(&args.server).unwrap_or(known_as), server_sha(args));
        let run = start_run(server, &server_sha, given(&args.run_id));
        let mut tap = Tap::new(&run, server);
        if given(&args.server).is_none() {
            tap = tap.named_by_server();
        }
        if args.no_trace_context {
            tap = tap.without_context();
        }
        Ok(Self {
            tap,
            run_id: run.id().map(Into::into),
            run: Some(run),
            server: server.into(),
            server_sha,
            telemetry,
        })
    }

    /// Ends the open calls and writes the marker now, because there may be no later. New calls are
    /// still recorded after it.
    pub(super) fn mark_early(&mut self) {
        self.tap.close(Outcome::Cancelled);
        self.mark(None);
        self.telemetry.flush_to_spool(EARLY_FLUSH_LIMIT);
    }

    /// Ends the open calls with `outcome`. Spans that cannot be sent in time go to the spool.
    pub(super) fn finish(mut self, outcome: Outcome, failure: Option<ServerFailure>) {
        self.tap.close(outcome);
        self.mark(failure);
        let _ = self.telemetry.shutdown_within(FLUSH_LIMIT);
    }

    fn mark(&mut self, failure: Option<ServerFailure>) {
        let never_came_up = self.tap.requests() > 0 && !self.tap.server_has_spoken();
        let is_judged = !self.tap.was_only_probed();
        let run = match (self.run.take(), failure.filter(|_| is_judged)) {
            (Some(run), _) => run,
            // A marker cannot be taken back, so a later failure gets one of its own.
            (None, Some(_)) => start_run(&self.server, &self.server_sha, self.run_id.as_deref()),
            (None, None) => return,
        };
        let failure = failure.or(never_came_up.then_some(ServerFailure::StartFailed));
        match failure.filter(|_| is_judged) {
            None => return run.finish(Outcome::Ok),
            Some(ServerFailure::StartFailed) => run.error_type("server_start_failed"),
            Some(ServerFailure::Died) => run.error_type("server_died"),
        }
        run.finish(Outcome::Error);
    }
}

/// An empty value is what an unset variable in a client's configuration becomes.
fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|value| !value.trim().is_empty())
}

/// Tells apart servers that are all started by `npx`, say. It is too short to confirm a guess at
/// a password on the command line.
fn server_sha(args: &ProxyArgs) -> String {
    let mut sha = Sha256::new_with_prefix(args.upstream.as_deref().unwrap_or_default());
    for word in &args.command {
        sha.update([word.as_encoded_bytes(), b"\0"].concat());
    }
    let sha = sha.finalize();
    format!("{:02x}{:02x}", sha[0], sha[1])
}

fn start_run(server: &str, server_sha: &str, id: Option<&str>) -> Open<Run> {
    let run = turnscope::run("proxy").proxy_for(server);
    let run = run.attribute("server_sha", server_sha.to_owned());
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
    if let Some(path) = args.events_file.as_ref().filter(|path| !is_blank(path)) {
        vars.insert("EVENTS_FILE".into(), path.clone());
    }
    // Rotation deletes rows in the end, and a file that the user named is theirs to keep.
    if (vars.get(OsStr::new("EVENTS_FILE"))).is_some_and(|path| !is_blank(path)) {
        vars.entry("TURNSCOPE_ROTATE_BYTES".into())
            .or_insert("0".into());
    }
    if receiver().is_some() {
        vars.retain(|name, _| !name.as_encoded_bytes().starts_with(b"OTEL_"));
        let settings = [
            ("OTEL_TRACES_SAMPLER", "always_on"),
            ("OTEL_BSP_SCHEDULE_DELAY", "1"),
        ];
        vars.extend(settings.map(|(name, value)| (name.into(), value.into())));
    }
    vars
}

fn receiver() -> Option<String> {
    env::var(RECEIVER_VARIABLE)
        .ok()
        .filter(|url| !url.is_empty())
}

fn is_blank(path: &OsStr) -> bool {
    path.as_encoded_bytes().trim_ascii().is_empty()
}
