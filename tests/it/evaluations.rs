//! A run's evaluations and attributes, during the run and after it.

use serde_json::{Value, json};
use turnscope::testing::Capture;
use turnscope::{Run, RunRef, run};

use crate::support::scratch::{Scratch, assert_child_of, attribute, named, traced};

#[test]
fn every_evaluation_is_a_row_and_a_later_pass_erases_no_failure() {
    let scratch = Scratch::new();
    traced(scratch.builder(), || {
        run("agent").id("r").trace_blocking(|run| {
            run.evaluation("right", 0.0, "fail");
            assert_eq!(scratch.rows("evals.v1").len(), 1, "it is written at once");
            run.evaluation("polite", 1.0, "ask ada@example.org");
            run.evaluation("length", 0.5, "");
        });
    });
    let rows = scratch.rows("evals.v1");
    let facts = |row: &Value| json!([row["run_id"], row["name"], row["score"], row["verdict"]]);
    assert_eq!(
        Value::from_iter(rows.iter().map(facts)),
        json!([
            ["r", "right", 0.0, "fail"],
            ["r", "polite", 1.0, "ask [redacted]"],
            ["r", "length", 0.5, null]
        ])
    );
    assert_eq!(
        rows[0]["parent_span_id"],
        scratch.rows("runs.v1")[0]["span_id"]
    );
}

#[test]
fn an_evaluation_after_the_end_reaches_the_same_run_and_trace() {
    let capture = Capture::new();
    let open = capture.run_blocking(|| run("agent").start());
    let run = Run::clone(&open);
    open.finish(turnscope::Outcome::Ok);
    run.evaluation("right", 0.0, "fail");
    assert_child_of(&capture.spans(), "evaluation right", "agent.run");
    let spans = capture.spans();
    assert_eq!(
        named(&spans, "evaluation right").events[0].name,
        "gen_ai.evaluation.result"
    );
    assert!(capture.tree().runs[0].roots[0].evaluations[0].failed());

    let (stored, judge) = (run.reference().to_string(), Scratch::new());
    traced(judge.builder(), || {
        RunRef::from(stored).evaluation("polite", 1.0, "for ada@example.org");
        RunRef::from("no run".to_owned()).evaluation("polite", 1.0, "pass");
    });
    let [row] = &judge.rows("evals.v1")[..] else {
        panic!("{}", judge.text())
    };
    assert_eq!(
        (row["run_id"].as_str(), row["trace_id"].as_str()),
        (run.id(), run.trace_id().as_deref())
    );
    assert_eq!(row["verdict"], "for [redacted]");
}

#[test]
fn a_runs_attributes_reach_the_file_redacted_and_without_content() {
    let capture = Capture::with(turnscope::builder().capture_content(true));
    capture.run_blocking(|| {
        let run = run("agent")
            .attribute("case", "refund")
            .attribute("seed", 7);
        run.attribute("input.value", "plum").trace_blocking(|run| {
            run.attribute("seed", 8);
            run.attribute("owner", "ada@example.org");
        });
    });
    let events = capture.events();
    let rows: Vec<Value> = events
        .lines()
        .map(|row| serde_json::from_str(row).unwrap())
        .collect();
    assert_eq!(
        rows[0]["attributes"],
        json!({"case": "refund", "seed": "7"})
    );
    assert_eq!(
        rows[1]["attributes"],
        json!({"case": "refund", "seed": "8", "owner": "[redacted]"})
    );
    assert_eq!(attribute(&capture.spans()[0], "seed"), Some(8.into()));
}
