//! A run that waits, or is put aside and resumed.

use std::time::Duration;

use turnscope::{AlertKind, RunRef, run, turn, wait};

use crate::support::scratch::{Scratch, in_a_turn, traced};

#[test]
fn a_wait_has_a_row_and_is_no_stall() {
    let scratch = Scratch::new();
    let limit = Duration::from_millis(300);
    traced(scratch.builder().stall_after(Some(limit)), || {
        in_a_turn(|| {
            wait("approval").trace_blocking(|_| std::thread::sleep(limit * 4));
            assert!(scratch.alerts_so_far().is_empty());
            assert_eq!(
                scratch.next_alert().kind,
                AlertKind::RunStalled,
                "with no wait it is one"
            );
        });
    });
    let rows = scratch.rows("spans.v1");
    let ended = rows
        .iter()
        .find(|row| row["kind"] == "wait" && row["event"] == "end")
        .unwrap();
    assert_eq!(
        (&ended["reason"], &ended["turn"]),
        (&"approval".into(), &0.into())
    );
    assert!(ended["latency_ms"].as_f64().unwrap() >= 1200.0);
}

#[test]
fn a_resumed_run_keeps_its_id_and_trace_and_counts_its_turns_on() {
    let (scratch, mut stored) = (
        Scratch::new(),
        serde_json::to_string(&RunRef::default()).unwrap(),
    );
    for process in 0..3 {
        traced(scratch.builder(), || {
            let earlier = serde_json::from_str(&stored).unwrap();
            let first = || run("agent").tenant("acme").attribute("case", "refund");
            let run = if process == 0 { first() } else { run("agent") };
            run.resume(&earlier).trace_blocking(|run| {
                (0..2).for_each(|_| turn().trace_blocking(|_| ()));
                stored = serde_json::to_string(&run.reference()).unwrap();
            });
        });
    }
    let turns = scratch.rows("spans.v1");
    let ended = turns.iter().filter(|row| row["event"] == "end");
    assert_eq!(
        ended
            .map(|row| row["turn"].as_u64().unwrap())
            .collect::<Vec<_>>(),
        [0, 1, 2, 3, 4, 5]
    );
    for row in scratch.rows("runs.v1") {
        assert_eq!(
            (&row["run_id"], &row["trace_id"]),
            (&turns[0]["run_id"], &turns[0]["trace_id"])
        );
        assert!(row["parent_run_id"].is_null());
        assert_eq!(
            (&row["tenant"], &row["attributes"]["case"]),
            (&"acme".into(), &"refund".into())
        );
    }
}
