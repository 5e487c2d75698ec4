//! `turnscope watch` in a pipe, and how it follows a file.

use std::fs;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::events::{Events, Folder};
use crate::support::live::{append, append_text};
use crate::support::proxy::{Lines, eventually};

const FILE: &str = "events.jsonl";

struct Watch {
    process: Child,
    lines: Lines,
}

impl Watch {
    fn start(folder: &Folder, words: &str) -> Self {
        let mut process = folder
            .command(words)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = Lines::of(process.stdout.take().unwrap());
        Self { process, lines }
    }

    /// The next line without its time, and with one space between words.
    fn next(&self) -> String {
        let line = self.lines.text();
        line.split_whitespace()
            .skip(1)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[track_caller]
    fn expect_calls(&self, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            assert_eq!(self.next(), format!("- end tool.T{number}"));
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn calls(numbers: impl IntoIterator<Item = u32>) -> String {
    let row = |number| {
        format!(
            "{}\n",
            json!({"schema": "events.v1", "ok": true, "tool": format!("T{number}")})
        )
    };
    numbers.into_iter().map(row).collect()
}

#[test]
fn each_event_is_a_line_and_a_call_counts_once() {
    let mut events = Events::default();
    let wait =
        json!({"kind": "wait", "reason": "approval", "input_tokens": null, "output_tokens": null});
    events.start("r1", json!({"attributes": {"case": "refund"}}));
    events
        .model(json!({"model": "gpt-4o", "provider": "openai"}))
        .model(wait);
    events.call(
        "Read",
        json!({"label": "a\nb", "error_channel": "tool_result"}),
    );
    events.served("server", json!({}));
    let mut sub_agent = Events::default();
    sub_agent.start(
        "sub",
        json!({"agent": "scout", "parent_run_id": "r1", "span_id": "s1"}),
    );
    sub_agent
        .model(json!({"span_id": "s2"}))
        .end(json!({"model_calls": 1}));
    events.rows.extend(sub_agent.rows);
    events.end(json!({}));
    events.rows.extend([
        json!({"schema": "evals.v1", "run_id": "r1", "name": "correct", "score": 0, "verdict": "FAIL"}),
        json!({"schema": "alerts.v1", "kind": "export_failing", "message": "no collector"}),
        json!({"schema": "events.v1"}),
    ]);
    let folder = Folder::with(&events);
    let watch = Watch::start(&folder, "watch --from-start");
    for expected in [
        "r1 start agent.run reviewer case=refund",
        "r1 end agent.model_call gpt-4o 100 ms 1000 tokens in, 100 out, $0.00350",
        "r1 end agent.wait approval 100 ms",
        r"r1 end tool.Read → files 10.0 ms a\nb ✗ tool_result",
        "sub start agent.run scout",
        "sub end agent.model_call small 100 ms 1000 tokens in, 100 out",
        "sub end agent.run scout 100 ms",
        "r1 end agent.run reviewer 210 ms 2 turns, 1 call, 1 error, 2,200 tokens, cost ≥ $0.00350, case=refund",
        "r1 evaluation correct 0 FAIL ✗",
        "- alert export_failing no collector",
        "- notice skipped a damaged line: the row has no `ok`",
    ] {
        assert_eq!(watch.next(), expected);
    }
}

#[test]
fn a_finding_is_told_when_it_arises_and_again_only_at_the_end() {
    let folder = Folder::with("");
    let watch = Watch::start(&folder, "watch --from-start --format json");
    let next = || serde_json::from_str::<Value>(&watch.lines.text()).unwrap();
    let mut events = Events::default();
    let again = || json!({"args_hash": "a"});
    events
        .start("r1", json!({}))
        .call("Read", again())
        .call("Read", again());
    append(&folder, FILE, &mut events);
    let finding = [next(), next(), next(), next()][3].take();
    assert_eq!(
        json!([finding["event"], finding["kind"], finding["run_id"]]),
        json!(["finding", "repeated_call", "r1"])
    );

    // The finding about Grep shows that the run was looked at again.
    events
        .call("Grep", again())
        .call("Grep", again())
        .call("Read", again());
    append(&folder, FILE, &mut events);
    let title = [next(), next(), next(), next()][3]["title"].to_string();
    assert!(title.contains("Grep was called 2 times"), "{title}");
    append(&folder, FILE, events.end(json!({})));
    assert!(
        next()["title"]
            .to_string()
            .contains("Read was called 3 times")
    );
    assert_eq!(next()["event"], "end");
}

#[test]
fn it_waits_for_the_file_and_for_the_end_of_a_line() {
    let folder = Folder::with("");
    let watch = Watch::start(&folder, "watch later.jsonl");
    assert_eq!(watch.next(), "- notice waiting for later.jsonl to appear");
    let rows = calls(0..2);
    let (early, late) = rows.split_at(rows.len() - 10);
    append_text(
        &folder,
        "later.jsonl",
        &format!("\u{feff}{}", early.replace('\n', "\r\n\n")),
    );
    watch.expect_calls([0]);
    assert!(
        watch
            .next()
            .contains("notice the last line has no line feed")
    );
    append_text(&folder, "later.jsonl", late.trim_end());
    watch.expect_calls([1]);
}

#[test]
fn no_row_is_lost_or_repeated_across_rotations() {
    let folder = Folder::with(calls([0]));
    let watch = Watch::start(&folder, "watch --from-start");
    watch.expect_calls([0]);
    let name = |generation| match generation {
        0 => folder.path(FILE),
        _ => folder.path(&format!("{FILE}.{generation}")),
    };
    let (mut random, mut written) = (fastrand::Rng::with_seed(3), 1);
    for rotations in 0..30 {
        let rows = random.u32(0..20);
        append_text(&folder, FILE, &calls(written..written + rows));
        written += rows;
        for generation in (0..=rotations).rev() {
            fs::rename(name(generation), name(generation + 1)).unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(random.u64(0..40)));
    }
    append_text(&folder, FILE, &calls([written]));
    watch.expect_calls(1..=written);
}

#[test]
fn it_goes_on_after_the_file_is_truncated_renamed_or_deleted() {
    let folder = Folder::with(calls(100..103));
    folder.write("events.jsonl.1", calls([99]));
    let watch = Watch::start(&folder, "watch --from-start");
    watch.expect_calls(99..103);

    // The new content is longer than the old, so only the bytes show the truncation.
    folder.write(FILE, calls(0..5));
    watch.expect_calls(0..5);
    fs::rename(folder.path(FILE), folder.path("monday.jsonl")).unwrap();
    append_text(&folder, "monday.jsonl", &calls([5]));
    append_text(&folder, FILE, &calls([6]));
    watch.expect_calls(5..7);
    fs::remove_file(folder.path(FILE)).unwrap();
    append_text(&folder, FILE, &calls([7]));
    watch.expect_calls([7]);
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
#[test]
fn old_rows_are_skipped_but_a_running_run_is_told_of_even_after_a_rotation() {
    let folder = Folder::with(calls(0..3));
    let proxy = crate::support::live::stuck_proxy(&folder, "stuck");
    fs::rename(folder.path(FILE), folder.path("events.jsonl.1")).unwrap();
    let watch = Watch::start(&folder, "watch");
    let running = watch.next();
    assert!(
        running.starts_with("stuck running agent.run") && running.contains("running for"),
        "{running}"
    );
    append_text(&folder, FILE, &calls([3]));
    watch.expect_calls([3]);

    drop(proxy);
    assert_eq!(watch.next(), "stuck finding Never ended: Bash");
    let end = watch.next();
    assert!(
        end.starts_with("stuck never_ended") && end.ends_with("✗ its process is gone"),
        "{end}"
    );
}

#[cfg(unix)]
#[test]
fn it_leaves_when_its_reader_does() {
    let folder = Folder::with("");
    let mut process = folder
        .command("watch")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    drop(process.stdout.take());
    assert!(eventually(|| process.try_wait().unwrap()).success());
}

#[test]
fn what_cannot_grow_is_refused() {
    let folder = Folder::with("");
    for file in ["-", ".", "events.jsonl.gz"] {
        folder
            .run(&format!("watch {file}"))
            .expect(2, "name the plain file");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_grow_with_the_rows_of_a_run() {
    let folder = Folder::with("");
    let watch = Watch::start(&folder, "watch --from-start");
    let mut events = Events::default();
    events.start("endless", json!({}));
    let mut peak_kb_after = |rows: usize| {
        for _ in 0..rows {
            events.call(
                "Read",
                json!({"args_hash": null, "prompt_sha": "x".repeat(8000)}),
            );
        }
        events.call("Last", json!({}));
        append(&folder, FILE, &mut events);
        while !watch.next().contains("tool.Last") {}
        let status = fs::read_to_string(format!("/proc/{}/status", watch.process.id())).unwrap();
        let peak = status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next();
        peak.unwrap().parse::<u64>().unwrap()
    };
    let (early, late) = (peak_kb_after(400), peak_kb_after(4_000));
    assert!(
        late < early + 16_000,
        "32 MB of rows took it from {early} to {late} kB"
    );
}
