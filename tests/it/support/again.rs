//! Runs the current test again in a process of its own, to play the agent.

use std::path::{Path, PathBuf};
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

/// A binary or example that `cargo test --workspace` has built, such as `examples/demo`.
pub(crate) fn built(name: &str) -> PathBuf {
    let tests = std::env::current_exe().unwrap();
    let path = tests
        .ancestors()
        .nth(2)
        .unwrap()
        .join(name)
        .with_extension(std::env::consts::EXE_EXTENSION);
    assert!(
        path.exists(),
        "{} is missing: run `cargo test --workspace`",
        path.display()
    );
    path
}

/// The value of a variable that `.ci/run` sets for a real peer.
pub(crate) fn peer(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run .ci/run"))
}
