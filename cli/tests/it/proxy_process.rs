//! The stdio proxy starts, ends and takes signals as its server would.
#![cfg(unix)]

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::support::proxy::{Lines, PATIENCE, Proxy, eventually, tool_call, tool_result};

/// Returns once `script` has written its first line.
fn serve(script: &str) -> (Proxy, Lines, String) {
    let mut proxy = Proxy::start(&["--", "sh", "-c", script]);
    let output = Lines::of(proxy.process.stdout.take().unwrap());
    let first_line = output.text();
    (proxy, output, first_line)
}

const READY: &str = r#"echo '{"method":"ready"}'"#;

fn call(proxy: &Proxy, tool: &str) {
    writeln!(
        proxy.process.stdin.as_ref().unwrap(),
        "{}",
        tool_call(1, tool)
    )
    .unwrap();
}

#[test]
fn a_server_that_dies_mid_call_fails_the_call_and_the_run() {
    let (mut proxy, output, _) = serve(&format!("{READY}; read call; echo last words >&2; exit 3"));
    call(&proxy, "Bash");
    assert_eq!(output.text(), "");
    // The marker comes before the end of the output, after which a client may kill the proxy.
    assert_eq!(proxy.calls(), ["Bash:transport"]);
    assert_eq!(proxy.exit().code(), Some(3));
    assert_eq!(proxy.stderr(), "last words\n");
    let marker = proxy.marker();
    assert_eq!(
        json!([marker["outcome"], marker["error_type"]]),
        json!(["error", "server_died"])
    );
}

#[test]
fn a_server_that_fails_to_start_is_named_in_the_marker() {
    for (command, code) in [
        (&["--", "./missing"][..], 127),
        (&["--", "sh", "-c", "exit 1"], 1),
        (&["--", "true"], 0),
    ] {
        let mut proxy = Proxy::start(command);
        assert_eq!(proxy.exit().code(), Some(code));
        assert_eq!(proxy.marker()["error_type"], "server_start_failed");
    }
}

#[test]
fn a_reply_after_the_end_of_input_still_arrives() {
    let reply = tool_result(1, true);
    let (mut proxy, output, _) = serve(&format!("{READY}; cat >/dev/null; echo '{reply}'"));
    call(&proxy, "Read");
    drop(proxy.process.stdin.take());
    assert_eq!(output.text().trim(), reply);
    assert!(proxy.exit().success());
    assert_eq!(proxy.calls(), ["Read:tool_result"]);
    assert_eq!(proxy.marker()["outcome"], "ok");
}

#[test]
fn a_signal_reaches_the_server_and_the_marker_is_written() {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let (mut proxy, output, _) = serve(&format!("{READY}; read call; {READY}; exec cat"));
        call(&proxy, "Read");
        output.text();
        proxy.signal(signal);
        assert_eq!(proxy.exit().signal(), Some(signal.as_raw()));
        assert_eq!(proxy.calls(), ["Read:cancelled"]);
        assert_eq!(proxy.marker()["outcome"], "ok");
    }
}

#[test]
fn a_server_that_ignores_sigterm_serves_on_and_the_marker_does_not_wait_for_it() {
    let (mut proxy, output, _) = serve(&format!("trap '' TERM; {READY}; exec cat"));
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.marker()["outcome"], "ok");
    call(&proxy, "Read");
    assert!(output.text().contains("Read"));
    drop(proxy.process.stdin.take());
    assert!(proxy.exit().success());
}

#[test]
#[cfg(target_os = "linux")]
fn no_server_outlives_a_killed_proxy() {
    let (proxy, _, pid) = serve("echo $$; exec sleep 120");
    proxy.signal(Signal::KILL);
    let stat = format!("/proc/{}/stat", pid.trim());
    let is_running = || std::fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "));
    eventually(|| (!is_running()).then_some(()));
}

#[test]
fn the_client_sees_the_output_close_while_the_server_lives() {
    let (mut proxy, output, _) = serve(&format!("{READY}; exec cat >/dev/null"));
    assert_eq!(output.text(), "");
    assert_eq!(proxy.process.try_wait().unwrap(), None);
}

#[test]
fn a_process_that_the_server_leaves_holding_the_pipe_does_not_hold_the_proxy() {
    let (mut proxy, ..) = serve(&format!("exec 3<&0; cat <&3 & {READY}; exit 5"));
    assert_eq!(proxy.exit().code(), Some(5));
}

#[test]
fn a_slow_client_gets_all_that_the_server_wrote_before_it_exited() {
    let mut proxy = Proxy::start(&["--", "sh", "-c", "head -c 100000 /dev/zero; touch done"]);
    eventually(|| proxy.folder.path().join("done").exists().then_some(()));
    outwait_the_proxy();
    assert_eq!(
        Lines::of(proxy.process.stdout.take().unwrap())
            .bytes()
            .len(),
        100_000
    );
}

#[test]
fn with_no_settings_rows_go_to_the_users_state_folder_and_not_the_working_one() {
    let mut proxy = Proxy::start_in(TempDir::new().unwrap(), &["--", "true"], &[]);
    assert!(proxy.exit().success());
    assert!(!proxy.folder.path().join("events.jsonl").exists());
    let mut find = std::process::Command::new("find");
    let found = find
        .arg(proxy.folder.path())
        .args(["-name", "events.jsonl"])
        .output();
    assert!(!found.unwrap().stdout.is_empty());
}

#[test]
fn a_server_that_never_answers_failed_to_start_however_it_is_stopped() {
    for (trap, signal) in [
        ("", None),
        ("", Some(Signal::TERM)),
        ("trap '' TERM;", Some(Signal::TERM)),
    ] {
        let (mut proxy, output, _) =
            serve(&format!("{trap} echo a; read request; echo b; exec cat"));
        writeln!(
            proxy.process.stdin.as_ref().unwrap(),
            r#"{{"id":0,"method":"initialize"}}"#
        )
        .unwrap();
        output.text();
        match signal {
            Some(signal) => proxy.signal(signal),
            None => drop(proxy.process.stdin.take()),
        }
        proxy.marker();
        proxy.gate().expect(2, "the server sh failed to start");
    }
}

#[test]
fn a_server_that_was_asked_nothing_may_stay_silent() {
    let mut proxy = Proxy::start(&["--", "cat"]);
    drop(proxy.process.stdin.take());
    assert_eq!(proxy.marker()["outcome"], "ok");
}

#[test]
fn a_call_that_hangs_until_sigkill_is_counted() {
    let (mut proxy, output, _) = serve(&format!(
        "trap '' TERM; {READY}; read call; {READY}; exec cat"
    ));
    call(&proxy, "Bash");
    output.text();
    proxy.signal(Signal::TERM);
    proxy.marker();
    proxy.signal(Signal::KILL);
    proxy.exit();
    assert_eq!(proxy.calls(), ["Bash:cancelled"]);
    proxy.gate().expect(1, "(1/1)");
}

#[test]
fn a_crash_after_a_signal_that_the_session_survived_is_a_crash() {
    let (mut proxy, ..) = serve(&format!("trap '' INT; {READY}; read call; exit 3"));
    proxy.signal(Signal::INT);
    proxy.marker();
    call(&proxy, "Bash");
    assert_eq!(proxy.exit().code(), Some(3));
    assert_eq!(proxy.calls(), ["Bash:transport"]);
    proxy
        .gate()
        .expect(2, "sh died without answering")
        .expect(2, "judged 1 run");
}

#[test]
fn a_slow_exit_after_a_signal_is_no_crash() {
    let (mut proxy, ..) = serve(&format!("trap '' TERM; {READY}; cat; exit 143"));
    proxy.signal(Signal::TERM);
    proxy.marker();
    drop(proxy.process.stdin.take());
    assert_eq!(proxy.exit().code(), Some(143));
    assert!(!proxy.gate().expect(0, "pass").stdout.contains("died"));
}

#[test]
fn the_gate_knows_a_dead_server_s_answers_under_the_name_that_it_gave_itself() {
    let (named, reply) = (
        r#"{"id":0,"result":{"serverInfo":{"name":"files"}}}"#,
        tool_result(1, false),
    );
    let mut proxy = Proxy::start(&[
        "--",
        "sh",
        "-c",
        &format!("read a; echo '{named}'; read b; echo '{reply}'; exit 3"),
    ]);
    let output = Lines::of(proxy.process.stdout.take().unwrap());
    writeln!(
        proxy.process.stdin.as_ref().unwrap(),
        r#"{{"id":0,"method":"initialize"}}"#
    )
    .unwrap();
    output.text();
    call(&proxy, "Read");
    proxy.exit();
    proxy
        .gate()
        .expect(0, "the server sh died\n")
        .expect(0, "1 server: files");
}

/// Longer than the proxy waits for a pipe that is idle.
fn outwait_the_proxy() {
    std::thread::sleep(std::time::Duration::from_millis(400));
}

#[test]
fn a_server_outlives_its_launcher_until_the_client_is_done() {
    let reply = tool_result(1, false);
    for signal in [None, Some(Signal::TERM)] {
        let server = format!("read call; echo '{reply}'; exec cat");
        let (mut proxy, output, _) = serve(&format!("exec 3<&0; ({server}) <&3 & echo launched"));
        outwait_the_proxy();
        call(&proxy, "Read");
        assert_eq!(output.text().trim(), reply);
        match signal {
            Some(signal) => proxy.signal(signal),
            None => drop(proxy.process.stdin.take()),
        }
        assert!(proxy.exit().success());
        proxy.gate().expect(0, "(0/1)");
    }
}

#[test]
fn a_server_that_has_spoken_is_not_taken_for_a_launcher() {
    let reply = tool_result(1, false);
    // `cat` keeps both pipes for as long as the client does.
    let script =
        format!("echo started; read call; echo '{reply}'; read call; exec 3<&0; cat <&3 &");
    let (mut proxy, output, _) = serve(&script);
    call(&proxy, "Read");
    assert_eq!(output.text().trim(), reply);
    call(&proxy, "Read");
    assert!(proxy.exit().success());
    proxy.gate().expect(1, "(1/2)");
}

#[test]
fn pipes_that_do_not_block_are_waited_for() {
    let pair = || {
        let (ours, theirs) = UnixStream::pair().unwrap();
        theirs.set_nonblocking(true).unwrap();
        (ours, OwnedFd::from(theirs))
    };
    let ((mut input, its_input), (output, its_output)) = (pair(), pair());
    let folder = TempDir::new().unwrap();
    let server = ["--", "sh", "-c", "read go && head -c 3000000 /dev/zero"];
    let process = Proxy::command(&folder, &server)
        .stdin(its_input)
        .stdout(its_output)
        .spawn()
        .unwrap();
    let _proxy = Proxy { process, folder };
    outwait_the_proxy();
    writeln!(input).unwrap();
    outwait_the_proxy();
    assert_eq!(Lines::of(output).bytes().len(), 3_000_000);
}

#[test]
fn bytes_that_need_no_edit_do_not_wait_for_a_newline() {
    let script = r#"printf '{"id":'; exec cat"#;
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(PATIENCE)).unwrap();
    let folder = TempDir::new().unwrap();
    let process = Proxy::command(&folder, &["--", "sh", "-c", script])
        .stdout(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    let proxy = Proxy { process, folder };
    write!(proxy.process.stdin.as_ref().unwrap(), "yes").unwrap();
    let mut echoed = [0; 9];
    ours.read_exact(&mut echoed).unwrap();
    assert_eq!(&echoed, br#"{"id":yes"#);
}

#[test]
fn rows_never_go_to_the_client() {
    let mut proxy = Proxy::start(&["--events-file", "/dev/stdout", "--", "echo", "hello"]);
    let output = Lines::of(proxy.process.stdout.take().unwrap());
    assert_eq!([output.text(), output.text()], ["hello\n", ""]);
}

#[test]
fn an_empty_run_id_is_none() {
    let proxy = Proxy::start(&["--run-id", "", "--", "true"]);
    let marker = proxy.marker();
    assert_eq!(marker["run_id"], marker["span_id"]);
}
