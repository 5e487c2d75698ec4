//! Runs the current test again in a process of its own, to play the agent.

use std::path::Path;
use std::process::{Command, Stdio};

const VARIABLE: &str = "TURNSCOPE_TEST_IS_AGENT";

pub(crate) fn is_agent() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// The calling test, working in `folder` and exporting to `endpoint`, with no other settings.
pub(crate) fn agent_process(folder: &Path, endpoint: &str) -> Command {
    let test = std::thread::current()
        .name()
        .expect("a test's thread")
        .to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    isolated(&mut command, folder)
        .args([&test, "--exact", "--include-ignored", "--nocapture"])
        .envs([(VARIABLE, "1"), ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)])
        .stdout(Stdio::piped());
    command
}

/// Makes `command` work in `folder`, with no variables but the one that Windows' sockets need.
pub(crate) fn isolated<'a>(command: &'a mut Command, folder: &Path) -> &'a mut Command {
    let system = std::env::var_os("SYSTEMROOT").map(|root| ("SYSTEMROOT", root));
    command.env_clear().envs(system).current_dir(folder)
}
