//! The command keeps its input, output, signals and exit status.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::otlp::*;
use super::traced::{Traced, marker, rows, shape, turnscope};
use crate::support::events::{Folder, Ran};
use crate::support::proxy::eventually;

#[test]
fn input_output_and_status_are_the_commands() {
    let folder = Folder::with("");
    folder.write("input", "typed\n");
    let mut command = turnscope(
        &folder,
        "run --run-id r --tenant acme --attribute case=refund sh -c",
        &[],
    );
    let input = std::fs::File::open(folder.path("input")).unwrap();
    let ran = Ran::of(command.arg("cat; echo said >&2; exit 7").stdin(input));
    assert_eq!((ran.status, &*ran.stdout), (7, "typed\n"));
    assert!(ran.stderr.starts_with("said\nturnscope: "), "{ran:?}");
    let end = marker(&folder);
    let keys = ["run_id", "agent", "tenant", "outcome", "error_type"]
        .map(|key| end[key].as_str().unwrap());
    assert_eq!(keys, ["r", "sh", "acme", "error", "exit_7"]);
    assert_eq!(end["attributes"], json!({"case": "refund"}));
}

#[test]
fn a_command_that_cannot_start_fails_as_in_a_shell() {
    let folder = Folder::with("");
    folder
        .run("run -- no-such-program")
        .expect(127, "cannot start");
    assert_eq!(marker(&folder)["error_type"], "start_failed");
    folder
        .run("run -- ./events.jsonl")
        .expect(126, "cannot start");
    folder.run("gate").expect(2, "did not start");
}

#[test]
fn a_signal_reaches_the_command_and_comes_back_as_its_status() {
    let mut traced = Traced::start();
    traced.spans(&small_run());
    kill_process(Pid::from_child(&traced.process), Signal::TERM).unwrap();
    assert_eq!(traced.wait().signal(), Some(Signal::TERM.as_raw()));
    assert_eq!(marker(&traced.folder)["outcome"], "cancelled");
    assert_eq!(shape(&traced.folder), SMALL_RUN);
}

#[test]
fn a_killed_command_leaves_a_readable_run() {
    let mut traced = Traced::start();
    traced.spans(&small_run()[..4]);
    let command = Pid::from_raw(traced.variables["PID"].parse().unwrap()).unwrap();
    kill_process(command, Signal::KILL).unwrap();
    assert_eq!(traced.wait().signal(), Some(Signal::KILL.as_raw()));
    let end = marker(&traced.folder);
    assert_eq!([&end["outcome"], &end["error_type"]], ["crash", "SIGKILL"]);
    assert_eq!(shape(&traced.folder), SMALL_RUN);
}

#[test]
fn rows_are_written_while_the_agents_span_is_still_open() {
    let mut traced = Traced::start();
    traced.spans(&small_run()[..3]);
    eventually(|| (rows(&traced.folder, "turn").len() == 1).then_some(()));
    traced.process.kill().unwrap();
    traced.wait();
    assert_eq!(
        shape(&traced.folder),
        "turn[model:100 read write!tool_result]"
    );
    traced.folder.run("gate").expect(2, "never ended");
}

#[test]
fn an_agent_that_failed_fails_its_run_though_the_command_succeeds() {
    let mut traced = Traced::start();
    let gave_up = with(
        agent("planner", (1, 0), (0, 21)),
        json!({"error.type": "UsageLimitExceeded"}),
    );
    traced.spans(&small_run()[..4]).spans(&[gave_up]);
    traced
        .exit(0)
        .expect(0, " failed (UsageLimitExceeded): 2 turns");
    let end = marker(&traced.folder);
    assert_eq!(
        [&end["outcome"], &end["error_type"]],
        ["error", "UsageLimitExceeded"]
    );
}

#[test]
fn the_agent_is_named_after_its_program_and_codex_gets_its_exporter() {
    let folder = Folder::with("");
    for name in ["codex", "agent.py"] {
        folder.write(
            name,
            "#!/bin/sh\necho \"$* $OTEL_EXPORTER_OTLP_LOGS_HEADERS\"",
        );
        std::fs::set_permissions(folder.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    assert_eq!(
        folder.run("run -- env A=1 ./agent.py codex").stdout,
        "codex \n"
    );
    assert_eq!(marker(&folder)["agent"], "agent");

    for (words, name) in [
        ("timeout -s KILL 9 env -u A ./agent.py", "agent"),
        ("sh - secret", "sh"),
        ("nice -n 5 true secret", "nice"),
    ] {
        folder.pipe("", &format!("run -- {words}"));
        assert_eq!(marker(&folder)["agent"], name);
    }

    let said = folder.run("run -- env A=1 ./codex exec hello").stdout;
    let (arguments, token) = said.trim_end().split_once(" x-turnscope-token=").unwrap();
    assert!(
        arguments.starts_with("-c otel.exporter=") && arguments.ends_with(" exec hello"),
        "{said}"
    );
    assert!(
        !arguments.contains(token),
        "any user can read a command's arguments"
    );
}

#[test]
fn telemetry_never_goes_by_way_of_an_http_proxy() {
    let traced = Traced::with(
        "run",
        &[
            ("HTTP_PROXY", "http://proxy.invalid"),
            ("NO_PROXY", "corp.invalid"),
        ],
    );
    for name in ["no_proxy", "NO_PROXY"] {
        assert_eq!(traced.variables[name], "corp.invalid,127.0.0.1");
    }
}

#[test]
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn the_command_has_the_terminal_and_gets_ctrl_c_once() {
    let folder = Folder::with("");
    let script = r#"n=0; trap 'n=$((n+1)); echo "interrupt $n"' INT; test -t 0 && test -t 1 && stty size
        until read word && test "$word" = bye; do :; done; exit $n"#;
    let mut command = turnscope(&folder, "run sh -c", &[]);
    command.arg(script);
    let mut terminal = crate::support::terminal::Terminal::run(command, 91, 17);
    terminal.wait_for(&["17 91"]);
    terminal.press("\x03");
    terminal.wait_for(&["interrupt 1"]);
    terminal.press("bye\nbye\n");
    assert_eq!(terminal.exit().code(), Some(1));
}

#[test]
fn tool_arguments_are_not_asked_for_if_claudes_settings_send_them_elsewhere() {
    let (folder, name) = (tempfile::tempdir().unwrap(), "OTEL_LOG_TOOL_DETAILS");
    let of_user = [("CLAUDE_CONFIG_DIR", folder.path().to_str().unwrap())];
    assert_eq!(Traced::with("run", &of_user).variables[name], "1");
    let settings = r#"{"env":{"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT":"https://corp.invalid"}}"#;
    std::fs::write(folder.path().join("settings.json"), settings).unwrap();
    assert!(!Traced::with("run", &of_user).variables.contains_key(name));
}
