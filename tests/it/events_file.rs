//! The file under crashes, other writers, rotation and faults.

use std::fs;
use std::io::Write;

use tracing::dispatcher::with_default;
use turnscope::{AlertKind, tool};

use crate::support::collector::wait_until;
use crate::support::scratch::{Scratch, call, in_a_turn, subscriber, traced};

fn append(scratch: &Scratch, text: &str) {
    let mut file = fs::OpenOptions::new()
        .append(true)
        .create(true)
        .open(scratch.file())
        .unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

fn tools(scratch: &Scratch) -> Vec<String> {
    scratch
        .rows("events.v1")
        .iter()
        .map(|row| row["tool"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_tool_row_has_every_key_and_is_there_when_the_call_returns() {
    let scratch = Scratch::new();
    traced(scratch.builder(), || {
        in_a_turn(|| {
            call("a \"quoted\"\nname");
            assert_eq!(tools(&scratch), ["a \"quoted\"\nname"]);
            assert_eq!(
                (
                    scratch.rows("runs.v1").len(),
                    scratch.rows("spans.v1").len()
                ),
                (1, 1),
                "its ancestors"
            );
        });
    });
    let row = &scratch.rows("events.v1")[0];
    let docs = include_str!("../../docs/events-file.md");
    assert!(
        row.as_object()
            .unwrap()
            .keys()
            .all(|key| docs.contains(&format!("`{key}`")))
    );
    assert_eq!(row.as_object().unwrap().len(), 36);
    assert!(row["latency_ms"].is_f64() && row["server"].is_null() && row["bytes_in"] == 2);
    let ts = row["ts"].as_str().unwrap();
    assert!(ts.len() == 24 && ts.ends_with('Z'), "{ts}");
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&scratch.file().metadata().unwrap()) & 0o777,
        0o600
    );
}

#[test]
fn a_sampled_out_trace_has_its_rows() {
    let scratch = Scratch::new();
    let builder = scratch
        .builder()
        .env([("OTEL_TRACES_SAMPLER", "always_off")])
        .events_file(scratch.file());
    traced(builder, || in_a_turn(|| call("Read")));
    let row = &scratch.rows("events.v1")[0];
    assert_eq!(
        (&row["sampled"], &row["trace_id"]),
        (&false.into(), &scratch.rows("runs.v1")[0]["trace_id"])
    );
}

#[test]
fn a_torn_line_costs_no_other_row() {
    let scratch = Scratch::new();
    append(&scratch, r#"{"schema":"events.v1","tool":"unterminated"}"#);
    traced(scratch.builder(), || {
        call("first");
        append(&scratch, r#"{"schema":"events.v1","to"#);
        call("second");
        call("third");
    });
    assert_eq!(
        tools(&scratch),
        ["unterminated", "first", "second", "third"]
    );
}

#[test]
fn a_hanging_call_is_noted_with_its_ancestors() {
    let scratch = Scratch::new();
    traced(scratch.builder(), || {
        let noted = || {
            scratch
                .rows("spans.v1")
                .iter()
                .any(|row| row["event"] == "open" && row["tool"] == "Bash")
        };
        in_a_turn(|| tool("Bash").trace_blocking(|_| wait_until("the notice", noted)));
    });
    let kinds: Vec<_> = scratch
        .rows("spans.v1")
        .iter()
        .map(|row| format!("{} {}", row["event"], row["kind"]).replace('"', ""))
        .collect();
    assert_eq!(kinds, ["open turn", "open tool", "end turn"]);
}

#[test]
fn a_model_row_is_written_with_no_later_call() {
    let scratch = Scratch::new();
    traced(scratch.builder(), || {
        for calls in 1..=3 {
            turnscope::model_call("p", "m").trace_blocking(|_| ());
            wait_until("the row", || {
                scratch
                    .rows("spans.v1")
                    .iter()
                    .filter(|row| row["event"] == "end")
                    .count()
                    == calls
            });
        }
    });
}

#[cfg(unix)]
#[test]
fn writing_goes_on_after_the_file_is_renamed_truncated_or_deleted() {
    let scratch = Scratch::new();
    let (dispatch, telemetry) = subscriber(scratch.builder());
    let run = |name| with_default(&dispatch, || in_a_turn(|| call(name)));
    run("before");
    fs::rename(scratch.file(), scratch.folder.path().join("old")).unwrap();
    run("renamed");
    assert_eq!(tools(&scratch), ["renamed"]);
    fs::write(scratch.file(), "").unwrap();
    run("truncated");
    assert_eq!(
        (tools(&scratch), telemetry.counts().file_absences),
        (vec!["truncated".to_owned()], 0)
    );
    fs::remove_file(scratch.file()).unwrap();
    run("deleted");
    assert_eq!(
        (tools(&scratch), telemetry.counts().file_absences),
        (vec!["deleted".to_owned()], 1)
    );
    assert_eq!(scratch.next_alert().kind, AlertKind::FileMissing);
}

#[test]
fn an_unwritable_file_is_one_alert_and_a_count_and_writing_resumes() {
    let scratch = Scratch::new();
    // A folder in the file's place stops even root.
    fs::create_dir(scratch.file()).unwrap();
    let (dispatch, telemetry) = subscriber(scratch.builder());
    with_default(&dispatch, || {
        (0..5).for_each(|_| call("lost"));
        fs::remove_dir(scratch.file()).unwrap();
        call("kept");
    });
    assert_eq!(telemetry.shutdown().unwrap_err().counts.rows_lost, 5);
    assert_eq!(tools(&scratch), ["kept"]);
    assert_eq!(scratch.next_alert().kind, AlertKind::FileNotWritable);
    assert_eq!(scratch.alerts_so_far(), []);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_does_not_stop_the_agent_and_the_loss_is_told_at_exit() {
    let scratch = Scratch::new();
    traced(scratch.builder().events_file("/dev/full"), || call("lost"));
    assert!(scratch.next_alert().message.contains("No space left"));
    assert!(
        scratch
            .next_alert()
            .message
            .ends_with("1 rows not written to the events file")
    );
}

#[test]
fn writers_that_rotate_one_file_lose_no_row() {
    let scratch = Scratch::new();
    std::thread::scope(|scope| {
        for builder in [(); 4].map(|()| scratch.builder().rotate(50_000, 1000)) {
            scope.spawn(|| traced(builder, || (0..500).for_each(|_| call("t"))));
        }
    });
    let files: Vec<_> = fs::read_dir(scratch.folder.path())
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    let rows = files
        .iter()
        .flat_map(|file| file.lines())
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert_eq!(
        rows.filter(|row| row["schema"] == "events.v1").count(),
        2000
    );
    assert!(files.len() > 3, "{}", files.len());
    assert_eq!(scratch.alerts_so_far(), []);
}

#[test]
fn rotation_keeps_the_newest_files() {
    let scratch = Scratch::new();
    traced(scratch.builder().rotate(1, 2), || ["a", "b", "c"].map(call));
    let read =
        |suffix| fs::read_to_string(scratch.folder.path().join(format!("events.jsonl.{suffix}")));
    assert!(
        read(1).unwrap().contains(r#""tool":"c""#)
            && read(2).unwrap().contains(r#""tool":"b""#)
            && read(3).is_err()
    );
}
